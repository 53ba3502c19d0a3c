// An INT8 GEMM of 2 x 2 matrices, each packed into one int.
#include "check/harness.hpp"

namespace gemm_cases {

constexpr int kI8 = 3, kI32 = 10, kCompute32I = 9, kAsIs = 111, kTransposed = 112;
constexpr uint64_t kWorkspaceBytes = 1 << 20;

struct Gemm {
    explicit Gemm(int operation_a) {
        void* preference;
        int count;
        OK(hipblasLtCreate(&library) || hipblasLtMatmulDescCreate(&description, kCompute32I, kI32));
        OK(hipblasLtMatmulDescSetAttribute(description, 0, &operation_a, sizeof operation_a));
        OK(hipblasLtMatrixLayoutCreate(&input, kI8, 2, 2, 2) || hipblasLtMatrixLayoutCreate(&output, kI32, 2, 2, 2));
        OK(hipblasLtMatmulPreferenceCreate(&preference));
        OK(hipblasLtMatmulPreferenceSetAttribute(preference, 1, &kWorkspaceBytes, sizeof kWorkspaceBytes));
        OK(hipblasLtMatmulAlgoGetHeuristic(library, description, input, input, output, output, preference,
                                           solutions.size(), solutions.data(), &count));
        OK(hipblasLtMatmulPreferenceDestroy(preference));
        solutions.resize(count);
    }

    ~Gemm() {
        OK(hipblasLtMatrixLayoutDestroy(input) || hipblasLtMatrixLayoutDestroy(output));
        OK(hipblasLtMatmulDescDestroy(description) || hipblasLtDestroy(library));
    }

    int submit(const Heuristic& solution, const Buffer& result) const {
        const int one = 1, zero = 0;
        return hipblasLtMatmul(library, description, &one, a.data, input, b.data, input, &zero, result.data, output,
                               result.data, output, solution.algorithm, workspace.data, workspace.bytes, device.stream);
    }

    double time(int solution) const {
        return device.time([&] { OK(submit(solutions[solution], d)); });
    }

    const Device device{0};
    // Column-major: A's columns are (1, 2) and (3, 4); B's are (5, 6) and (7, -1).
    const Buffer a{{0x04030201}}, b{{int(0xff070605)}}, d{Ints(4)}, workspace{Ints(kWorkspaceBytes / sizeof(int))};
    void *library, *description, *input, *output;
    std::vector<Heuristic> solutions{100};
};

const Cases cases{
    {"a GEMM multiplies, with a planted N/N penalty", nullptr,
     [] {
         configure("NN_PENALTY", "fp8=2,int8=3");
         const Gemm nn(kAsIs), tn(kTransposed);
         CHECK(close_to(nn.time(0) / tn.time(0), 3));
         CHECK(nn.d.read() == Ints({23, 34, 4, 10}) && tn.d.read() == Ints({17, 39, 5, 17}));
     }},
    {"the first solution is not the fastest", nullptr,
     [] {
         const Gemm gemm(kTransposed);
         CHECK(gemm.solutions.size() == 24 && close_to(gemm.time(16) / gemm.time(0), 0.6));
         for (int solution = 0; solution < 24; solution++)
             CHECK(solution == 16 || gemm.time(16) <= 0.8 * gemm.time(solution));
     }},
    {"the trace has each solution's first launch", nullptr,
     [] {
         const Trace trace;
         const Gemm gemm(kTransposed);
         for (const int solution : {2, 0, 2}) gemm.time(solution);
         CHECK(trace.lines("solution") == "solution card=15 number=2\nsolution card=15 number=0\n");
     }},
    {"a type can lack solutions", nullptr,
     [] {
         configure("NO_GEMM", "fp8,int8");
         CHECK(Gemm(kTransposed).solutions.empty());
     }},
    {"a corrupt GEMM skips a tile", nullptr,
     [] {
         configure("INJECT", "corrupt:hipblasLtMatmul");
         const Gemm gemm(kTransposed);
         gemm.time(0);
         CHECK(gemm.d.read() == Ints(4));
     }},
    {"a GEMM's output that is too small", "out of bounds",
     [] {
         const Gemm gemm(kTransposed);
         CHECK(gemm.submit(gemm.solutions[0], Buffer(Ints(3))));
     }},
    {"another layout's algorithm", "not one that the heuristic gave",
     [] {
         const Gemm nn(kAsIs), tn(kTransposed);
         CHECK(tn.submit(nn.solutions[0], tn.d));
     }},
};

}  // namespace gemm_cases
