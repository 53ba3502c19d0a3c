// The CUDA face. All work goes to the null stream.
#include <dlfcn.h>

#include <thread>

#include "check/harness.hpp"
#include "check/nvidia.hpp"

namespace cuda_cases {

constexpr int kI8 = 3, kI32 = 10, kCompute32I = 72, kAsIs = 0, kTransposed = 1, kTransposeA = 3;
constexpr uint64_t kWorkspaceBytes = 1 << 20;

void* context(int device) {
    void* context;
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, device));
    return context;
}

// Memory of the current context.
struct Memory {
    explicit Memory(const Ints& values) : bytes(values.size() * sizeof(int)) {
        OK(cuMemAlloc_v2(&address, bytes) || cuMemcpyAsync(address, DevicePointer(values.data()), bytes, nullptr));
    }
    ~Memory() { OK(cuMemFree_v2(address)); }

    Ints read() const {
        Ints values(bytes / sizeof(int));
        OK(cuMemcpyAsync(DevicePointer(values.data()), address, bytes, nullptr));
        return values;
    }

    DevicePointer address;
    size_t bytes;
};

// An INT8 GEMM of 4 x 4 matrices, with a column of A or B in each int.
struct Gemm {
    explicit Gemm(int operation_a) {
        OK(cuCtxSetCurrent(context(0)) || cublasLtCreate(&library));
        OK(cublasLtMatmulDescCreate(&description, kCompute32I, kI32));
        OK(cublasLtMatmulDescSetAttribute(description, kTransposeA, &operation_a, sizeof operation_a));
        OK(cublasLtMatrixLayoutCreate(&input, kI8, 4, 4, 4) || cublasLtMatrixLayoutCreate(&output, kI32, 4, 4, 4));
        OK(cublasLtMatmulPreferenceCreate(&preference));
        OK(cublasLtMatmulPreferenceSetAttribute(preference, 1, &kWorkspaceBytes, sizeof kWorkspaceBytes));
    }

    ~Gemm() {
        OK(cublasLtMatrixLayoutDestroy(input) || cublasLtMatrixLayoutDestroy(output));
        OK(cublasLtMatmulPreferenceDestroy(preference) || cublasLtMatmulDescDestroy(description));
        OK(cublasLtDestroy(library));
    }

    int list() {
        return cublasLtMatmulAlgoGetHeuristic(library, description, input, input, output, output, preference,
                                              std::size(solutions), solutions, &count);
    }

    void *library, *description, *input, *output, *preference;
    CudaHeuristic solutions[100];
    int count;
};

void all_reduce_between_threads() {
    UniqueId id;
    OK(ncclGetUniqueId(&id));
    const auto take_part = [&](int rank) {
        void* comm;
        OK(cuCtxSetCurrent(context(rank)) || ncclCommInitRank(&comm, 2, id, rank));
        const Memory memory({rank + 1});
        void* data = reinterpret_cast<void*>(memory.address);
        OK(ncclAllReduce(data, data, 1, kNcclInt32, kNcclSum, comm, nullptr));
        CHECK(memory.read() == Ints{3} && ncclCommDestroy(comm) == 0);
    };
    std::thread other(take_part, 1);
    take_part(0);
    other.join();
}

const Cases behaviour{
    {"CUDA's cards are H100s", nullptr,
     [] {
         setenv("HIP_VISIBLE_DEVICES", "0", 1);
         char name[64], id[13];
         int count, major, minor;
         OK(cuInit(0) || cuDeviceGetCount(&count) || cuDeviceGetName(name, sizeof name, 0));
         OK(cuDeviceGetAttribute(&major, 75, 0) || cuDeviceGetAttribute(&minor, 76, 0));
         OK(cuDeviceGetPCIBusId(id, sizeof id, 15));
         CHECK(count == 16 && std::string(name) == "NVIDIA H100 80GB HBM3" && major == 9 && minor == 0);
         CHECK(std::string(id) == "0000:0B:00.0");
     }},
    {"libcuda marks itself as a double, and has none of HIP's names", nullptr,
     [] {
         void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
         CHECK(library && dlsym(library, "collbench_test_double") && !dlsym(library, "hipMalloc"));
     }},
    {"a context has at most eight peers", nullptr,
     [] {
         OK(cuCtxSetCurrent(context(0)));
         for (int peer = 1; peer <= 8; peer++) OK(cuCtxEnablePeerAccess(context(peer), 0));
         CHECK(cuCtxEnablePeerAccess(context(9), 0) == 711 && cuCtxEnablePeerAccess(context(8), 0) == 704);
         OK(cuCtxDisablePeerAccess(context(1)) || cuCtxEnablePeerAccess(context(9), 0));
     }},
    {"faults go by CUDA's names and statuses", nullptr,
     [] {
         configure("INJECT", "error:hip*;error:cuMemAlloc_v2:nth=2:status=2;error:cublasLtMatmulAlgoGetHeuristic");
         Gemm gemm(kTransposed);
         const Memory first({1});
         DevicePointer second;
         const char* name;
         OK(cuGetErrorName(cuMemAlloc_v2(&second, 4), &name));
         CHECK(std::string(name) == "CUDA_ERROR_OUT_OF_MEMORY" && gemm.list() == 14);
     }},
    {"CUDA has no deadlock, no leak and no standing warning", nullptr,
     [] {
         configure("DEADLOCK", "always");
         all_reduce_between_threads();
         IpcHandle handle;
         size_t free, total;
         OK(cuIpcGetMemHandle(&handle, Memory({1}).address));
         CHECK(cuMemGetInfo_v2(&free, &total) == 0 && free == total && !*ncclGetLastError(nullptr));
     }},
    {"nvrtc's kernel runs", nullptr,
     [] {
         const char* source = R"(extern "C" __global__ void count(int* values) { values[threadIdx.x] = threadIdx.x; })";
         const char* option = "--gpu-architecture=sm_90";
         void *program, *module, *function;
         size_t bytes;
         OK(nvrtcCreateProgram(&program, source, "count", 0, nullptr, nullptr));
         OK(nvrtcCompileProgram(program, 1, &option) || nvrtcGetCUBINSize(program, &bytes));
         std::string image(bytes, 0);
         OK(nvrtcGetCUBIN(program, image.data()) || nvrtcDestroyProgram(&program) || cuCtxSetCurrent(context(0)));
         OK(cuModuleLoadData(&module, image.data()) || cuModuleGetFunction(&function, module, "count"));
         Memory memory(Ints(3));
         void* argument = &memory.address;
         OK(cuLaunchKernel(function, 1, 1, 1, 3, 1, 1, 0, nullptr, &argument, nullptr));
         CHECK(cuStreamQuery(nullptr) == kNotReady && memory.read() == Ints({0, 1, 2}));
         OK(cuModuleUnload(module));
     }},
    {"cuBLASLt's few solutions share ids, and multiply", nullptr,
     [] {
         Gemm gemm(kTransposed);
         OK(gemm.list());
         Ints ids;
         for (int index = 0; index < gemm.count; index++) ids.push_back(int(gemm.solutions[index].algorithm[0]));
         CHECK(ids == Ints({66, 66, 66, 67, 67, 67, 68, 68}));
         const Memory a({0x04030201, 0, 0, 0}), identity({1, 1 << 8, 1 << 16, 1 << 24}), d(Ints(16));
         const int one = 1, zero = 0;
         OK(cublasLtMatmul(gemm.library, gemm.description, &one, a.address, gemm.input, identity.address, gemm.input,
                           &zero, d.address, gemm.output, d.address, gemm.output, gemm.solutions[1].algorithm, 0, 0,
                           nullptr));
         CHECK(d.read() == Ints({1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4, 0, 0, 0}));
     }},
    {"cuBLASLt takes 8-bit types only in T/N", nullptr, [] { CHECK(Gemm(kAsIs).list() == 15); }},
};

const Cases rejections{
    {"a call before cuInit", "cuInit must come first",
     [] {
         int count;
         CHECK(cuDeviceGetCount(&count) == 3);
     }},
    {"a thread without a context", "no current context",
     [] {
         OK(cuCtxSetCurrent(context(0)));
         DevicePointer address;
         std::thread([&] { CHECK(cuMemAlloc_v2(&address, 4) == 201); }).join();
     }},
    {"a context that was not retained", "not a retained context",
     [] {
         int other;
         CHECK(cuInit(0) == 0 && cuCtxSetCurrent(&other) == 201);
     }},
    {"hipBLASLt's number for an operation", "operation 112 is unknown",
     [] {
         const int operation = 112;
         CHECK(cublasLtMatmulDescSetAttribute(Gemm(kAsIs).description, kTransposeA, &operation, sizeof operation) == 7);
     }},
    {"a leak of CUDA's memory", "leak: memory of card 15 from cuMemAlloc_v2",
     [] {
         DevicePointer address;
         OK(cuCtxSetCurrent(context(0)) || cuMemAlloc_v2(&address, 4));
     }},
};

}  // namespace cuda_cases
