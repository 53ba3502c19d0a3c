// Allocation, IPC, copies and fills. A CUdeviceptr is a 64-bit integer, which is passed as a pointer is.
#include "cuda/status.hpp"

namespace fake::cuda {

extern "C" {

int cuMemAlloc_v2(void** pointer, size_t bytes) {
    return context_call(__func__, [&] {
        require(bytes > 0, "an allocation is empty");
        hip::hipMalloc(pointer, bytes);
    });
}

int cuMemFree_v2(void* pointer) {
    return context_call(__func__, [&] { hip::hipFree(pointer); });
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    return context_call(__func__, [&] { hip::hipMemGetInfo(free, total); });
}

int cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
    return context_call(__func__, [&] { hip::hipHostMalloc(pointer, bytes, flags); });
}

int cuMemFreeHost(void* pointer) {
    return context_call(__func__, [&] { hip::hipHostFree(pointer); });
}

int cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned flags) {
    return context_call(__func__, [&] { hip::hipHostRegister(pointer, bytes, flags); });
}

int cuMemHostUnregister(void* pointer) {
    return context_call(__func__, [&] { hip::hipHostUnregister(pointer); });
}

int cuIpcGetMemHandle(hip::IpcHandle* handle, void* pointer) {
    return context_call(__func__, [&] { hip::hipIpcGetMemHandle(handle, pointer); });
}

int cuIpcOpenMemHandle_v2(void** pointer, hip::IpcHandle handle, unsigned flags) {
    return context_call(__func__, [&] { hip::hipIpcOpenMemHandle(pointer, handle, flags); });
}

int cuIpcCloseMemHandle(void* pointer) {
    return context_call(__func__, [&] { hip::hipIpcCloseMemHandle(pointer); });
}

int cuMemcpyAsync(void* to, const void* from, size_t bytes, Handle stream) {
    return context_call(__func__, [&] { hip::hipMemcpyAsync(to, from, bytes, hip::kInferred, stream); });
}

int cuMemsetD8Async(void* to, uint8_t value, size_t bytes, Handle stream) {
    return context_call(__func__, [&] { hip::hipMemsetD8Async(to, value, bytes, stream); });
}

}  // extern "C"
}  // namespace fake::cuda
