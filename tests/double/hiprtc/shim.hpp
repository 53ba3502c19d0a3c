// What a kernel's source sees in place of HIP's built-in declarations, when the host compiler builds it.
// compile.cpp embeds kernel_entry.hpp and this file in libhiprtc.

#define __HIP__ 1
#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __HIP_PLATFORM_AMD__ 1
#define __AMDGCN__ 1

// compile.cpp finds the kernels by this attribute in the preprocessed source.
#define __global__ __attribute__((__used__))
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_nontemporal_load(pointer) (*(pointer))
#define __builtin_nontemporal_store(value, pointer) (void)(*(pointer) = (value))

using size_t = decltype(sizeof 0);

// Each loaded module is a private copy that runs one launch at a time, so plain variables will do.
static fake::Extent threadIdx, blockIdx, blockDim, gridDim;

// Threads run in turn, so plain code is atomic within a launch.
inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
    const unsigned long long old = *address;
    *address = old + value;
    return old;
}

inline unsigned long long atomicMin(unsigned long long* address, unsigned long long value) {
    const unsigned long long old = *address;
    if (value < old) *address = value;
    return old;
}

namespace fake {

template <class T>
constexpr Parameter kParameter{Parameter::kOther, sizeof(T), 1};
template <class T>
constexpr Parameter kParameter<T*>{Parameter::kOutput, sizeof(T), alignof(T)};
template <class T>
constexpr Parameter kParameter<const T*>{Parameter::kInput, sizeof(T), alignof(T)};
template <>
constexpr Parameter kParameter<void*>{Parameter::kOutput, 1, 1};
template <>
constexpr Parameter kParameter<const void*>{Parameter::kInput, 1, 1};
template <>
constexpr Parameter kParameter<unsigned long>{Parameter::kInteger, 8, 1};
template <>
constexpr Parameter kParameter<unsigned long long>{Parameter::kInteger, 8, 1};

// Steps `index` through `extent`, x first. Returns false once it has come round to zero.
inline bool advance(Extent& index, Extent extent) {
    if (++index.x < extent.x) return true;
    index.x = 0;
    if (++index.y < extent.y) return true;
    index.y = 0;
    return ++index.z < extent.z;
}

template <auto kernel>
struct Launcher;

template <class... Arguments, void (*kernel)(Arguments...)>
struct Launcher<kernel> {
    Launcher(bool skip_even_threads, Arguments... arguments) {
        blockIdx = {};
        do {
            threadIdx = {};
            do {
                if (!skip_even_threads || threadIdx.x % 2) kernel(arguments...);
            } while (advance(threadIdx, blockDim));
        } while (advance(blockIdx, gridDim));
    }

    static void run(Extent grid, Extent block, void** arguments, bool skip_even_threads) {
        gridDim = grid;
        blockDim = block;
        // Braces, unlike a call, evaluate from left to right.
        Launcher{skip_even_threads, *static_cast<Arguments*>(*arguments++)...};
    }

    static constexpr Parameter parameters[sizeof...(Arguments) + 1] = {kParameter<Arguments>...};
    static constexpr KernelEntry entry{sizeof...(Arguments), parameters, run};
};

}  // namespace fake
