// The heuristic, and the GEMM call itself.
#include "cublaslt/status.hpp"
#include "hipblaslt/problem.hpp"

namespace fake::cublaslt {

// cublasLtMatmulAlgo_t. Configurations of one algorithm, such as its tile sizes, share its id.
struct Algorithm {
    int32_t id;
    blaslt::Algorithm configuration;
    uint64_t unused[4];
};

// cublasLtMatmulHeuristicResult_t.
struct Heuristic {
    Algorithm algorithm;
    size_t workspace_bytes;
    int32_t state;
    float waves;
    int32_t reserved[4];
};
static_assert(sizeof(Algorithm) == 64 && sizeof(Heuristic) == 96);

namespace {

constexpr int kFirstId = 66, kSolutionsPerId = 3;
constexpr size_t kWorkspaceAlignment = 256;

bool columns_aligned(const blaslt::Problem& problem, size_t alignment) {
    for (const blaslt::Layout* layout : {&problem.a, &problem.b, &problem.d})
        if (layout->leading * blaslt::element_bytes(layout->type) % alignment != 0) return false;
    return true;
}

// Hopper's 8-bit kernels take only T/N, with aligned columns.
bool is_supported(const blaslt::Problem& problem) {
    if (problem.solution_count() == 0) return false;
    if (problem.a.type == blaslt::kFp8) return problem.is_tn() && columns_aligned(problem, 16);
    if (problem.a.type != blaslt::kI8) return true;
    return problem.is_tn() && columns_aligned(problem, 4) && problem.m % 4 == 0 && problem.k % 4 == 0 &&
           problem.description.epilogue == blaslt::kPlain;
}

Heuristic translated(const blaslt::Heuristic& entry) {
    const int id = kFirstId + entry.algorithm.solution / kSolutionsPerId;
    return {{id, entry.algorithm, {}}, entry.workspace_bytes, entry.state, entry.waves, {}};
}

}  // namespace

extern "C" {

int cublasLtMatmulAlgoGetHeuristic(Handle library, Handle description, Handle a, Handle b, Handle c, Handle d,
                                   Handle preference, int requested, Heuristic* results, int* returned) {
    return call(__func__, [&] {
        require(requested > 0 && results, "no solution is asked for");
        out(returned) = 0;
        if (!is_supported({description, a, b, c, d})) throw Failure{kNotSupported};
        std::vector<blaslt::Heuristic> entries(requested);
        blaslt::hipblasLtMatmulAlgoGetHeuristic(library, description, a, b, c, d, preference, requested, entries.data(),
                                                returned);
        for (int index = 0; index < *returned; index++) results[index] = translated(entries[index]);
    });
}

int cublasLtMatmul(Handle library, Handle description, const void* alpha, const void* a, Handle a_layout, const void* b,
                   Handle b_layout, const void* beta, const void* c, Handle c_layout, void* d, Handle d_layout,
                   const Algorithm* algorithm, void* workspace, size_t workspace_bytes, Handle stream) {
    return call(__func__, [&] {
        require(uintptr_t(workspace) % kWorkspaceAlignment == 0, "the workspace is not aligned to 256 bytes");
        if (!is_supported({description, a_layout, b_layout, c_layout, d_layout})) throw Failure{kNotSupported};
        blaslt::hipblasLtMatmul(library, description, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout,
                                algorithm ? &algorithm->configuration : nullptr, workspace, workspace_bytes, stream);
    });
}

}  // extern "C"
}  // namespace fake::cublaslt
