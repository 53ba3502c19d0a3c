// NVIDIA's C functions that the self-test calls, declared as a client of the real libraries would.
#pragma once
#include "check/vendor.hpp"

using DevicePointer = unsigned long long;

struct CudaHeuristic {
    uint64_t algorithm[8], workspace_bytes, rest[3];
};

extern "C" {
int cuInit(unsigned);
int cuGetErrorName(int, const char**);
int cuDeviceGetCount(int*);
int cuDeviceGetName(char*, int, int);
int cuDeviceGetPCIBusId(char*, int, int);
int cuDeviceGetAttribute(int*, int, int);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuCtxEnablePeerAccess(void*, unsigned);
int cuCtxDisablePeerAccess(void*);
int cuMemGetInfo_v2(size_t*, size_t*);
int cuMemAlloc_v2(DevicePointer*, size_t);
int cuMemFree_v2(DevicePointer);
int cuMemcpyAsync(DevicePointer, DevicePointer, size_t, void*);
int cuIpcGetMemHandle(IpcHandle*, DevicePointer);
int cuStreamQuery(void*);
int cuModuleLoadData(void**, const void*);
int cuModuleGetFunction(void**, void*, const char*);
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
int cuModuleUnload(void*);

int nvrtcCreateProgram(void**, const char*, const char*, int, const char**, const char**);
int nvrtcCompileProgram(void*, int, const char**);
int nvrtcGetCUBINSize(void*, size_t*);
int nvrtcGetCUBIN(void*, char*);
int nvrtcDestroyProgram(void**);

int cublasLtCreate(void**);
int cublasLtDestroy(void*);
int cublasLtMatrixLayoutCreate(void**, int, uint64_t, uint64_t, int64_t);
int cublasLtMatrixLayoutDestroy(void*);
int cublasLtMatmulDescCreate(void**, int, int);
int cublasLtMatmulDescSetAttribute(void*, int, const void*, size_t);
int cublasLtMatmulDescDestroy(void*);
int cublasLtMatmulPreferenceCreate(void**);
int cublasLtMatmulPreferenceSetAttribute(void*, int, const void*, size_t);
int cublasLtMatmulPreferenceDestroy(void*);
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, CudaHeuristic*, int*);
int cublasLtMatmul(void*, void*, const void*, DevicePointer, void*, DevicePointer, void*, const void*, DevicePointer,
                   void*, DevicePointer, void*, const void*, DevicePointer, size_t, void*);
}
