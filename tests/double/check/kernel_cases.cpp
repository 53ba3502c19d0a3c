// Compiling and launching a kernel.
#include "check/harness.hpp"

namespace kernel_cases {

constexpr char kSource[] = R"(
typedef int pair __attribute__((vector_size(8)));
extern "C" __global__ void __launch_bounds__(2) add(pair* values, unsigned long long count, int amount) {
    for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x)
        __builtin_nontemporal_store(values[at] + amount, values + at);
})";

// Adds 10 to `pairs` pairs, and returns the status of the wait.
int add_ten(const Device& device, const Buffer& buffer, unsigned long long pairs) {
    void *program, *module, *function;
    size_t bytes;
    OK(hiprtcCreateProgram(&program, kSource, "add", 0, nullptr, nullptr) || hiprtcCompileProgram(program, 0, nullptr));
    OK(hiprtcGetCodeSize(program, &bytes));
    std::string image(bytes, 0);
    OK(hiprtcGetCode(program, image.data()) || hiprtcDestroyProgram(&program));
    OK(hipModuleLoadData(&module, image.data()) || hipModuleGetFunction(&function, module, "add"));
    int *values = buffer.data, amount = 10;
    void* arguments[] = {&values, &pairs, &amount};
    OK(hipModuleLaunchKernel(function, 2, 1, 1, 2, 1, 1, 0, device.stream, arguments, nullptr));
    const int status = hipStreamSynchronize(device.stream);
    OK(hipModuleUnload(module));
    return status;
}

const Cases cases{
    {"a kernel runs from its source", nullptr,
     [] {
         const Device device(0);
         const Buffer buffer(Ints(14, 1));
         CHECK(add_ten(device, buffer, 7) == 0 && buffer.read() == Ints(14, 11));
     }},
    {"a corrupt kernel does half its work", nullptr,
     [] {
         configure("INJECT", "corrupt:hipModuleLaunchKernel:kernel=add");
         const Device device(0);
         const Buffer buffer({1, 2, 3, 4});
         CHECK(add_ten(device, buffer, 2) == 0 && buffer.read() == Ints({1, 2, 13, 14}));
     }},
    {"a kernel that writes just past the end", "out of bounds: in kernel add",
     [] {
         const Device device(0);
         CHECK(add_ten(device, Buffer({1, 2}), 2) == 700);
     }},
    {"a kernel that runs far past the end", "out of bounds: in kernel add",
     [] {
         const Device device(0);
         CHECK(add_ten(device, Buffer(Ints(64)), 1000) == 700);
     }},
};

}  // namespace kernel_cases
