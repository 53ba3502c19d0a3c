// The C functions that the self-test calls, declared as a client of the real libraries would.
#pragma once
#include <cstddef>
#include <cstdint>

struct IpcHandle {
    char bytes[64];
};
struct UniqueId {
    char bytes[128];
};
struct Heuristic {
    uint64_t algorithm[3], workspace_bytes, rest[3];
};

constexpr int kToDevice = 1, kToHost = 2, kOnDevices = 3, kNotReady = 600;
constexpr int kNcclInt32 = 2, kNcclSum = 0;

extern "C" {
int hipGetDeviceCount(int*);
int hipDeviceGetPCIBusId(char*, int, int);
int hipSetDevice(int);
int hipDeviceCanAccessPeer(int*, int, int);
int hipDeviceEnablePeerAccess(int, unsigned);
int hipMemGetInfo(size_t*, size_t*);
int hipMalloc(int**, size_t);
int hipFree(void*);
int hipMemcpy(void*, const void*, size_t, int);
int hipMemcpyAsync(void*, const void*, size_t, int, void*);
int hipIpcGetMemHandle(IpcHandle*, void*);
int hipIpcOpenMemHandle(int**, IpcHandle, unsigned);
int hipIpcCloseMemHandle(void*);
int hipStreamCreateWithFlags(void**, unsigned);
int hipStreamQuery(void*);
int hipStreamSynchronize(void*);
int hipStreamDestroy(void*);
int hipEventCreateWithFlags(void**, unsigned);
int hipEventRecord(void*, void*);
int hipEventElapsedTime(float*, void*, void*);
int hipEventDestroy(void*);
int hipModuleLoadData(void**, const void*);
int hipModuleGetFunction(void**, void*, const char*);
int hipModuleLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
                          void**);
int hipModuleUnload(void*);

int hiprtcCreateProgram(void**, const char*, const char*, int, const char**, const char**);
int hiprtcCompileProgram(void*, int, const char**);
int hiprtcGetCodeSize(void*, size_t*);
int hiprtcGetCode(void*, char*);
int hiprtcDestroyProgram(void**);

int ncclGetVersion(int*);
const char* ncclGetLastError(void*);
int ncclGetUniqueId(UniqueId*);
int ncclCommInitRank(void**, int, UniqueId, int);
int ncclCommInitRankConfig(void**, int, UniqueId, int, const void*);
int ncclCommGetAsyncError(void*, int*);
int ncclCommDestroy(void*);
int ncclCommAbort(void*);
int ncclAllReduce(const void*, void*, size_t, int, int, void*, void*);
int ncclReduceScatter(const void*, void*, size_t, int, int, void*, void*);
int ncclAllGather(const void*, void*, size_t, int, void*, void*);
int ncclSend(const void*, size_t, int, int, void*, void*);
int ncclRecv(void*, size_t, int, int, void*, void*);
int ncclGroupStart();
int ncclGroupEnd();

int hipblasLtCreate(void**);
int hipblasLtDestroy(void*);
int hipblasLtMatrixLayoutCreate(void**, int, uint64_t, uint64_t, int64_t);
int hipblasLtMatrixLayoutDestroy(void*);
int hipblasLtMatmulDescCreate(void**, int, int);
int hipblasLtMatmulDescSetAttribute(void*, int, const void*, size_t);
int hipblasLtMatmulDescDestroy(void*);
int hipblasLtMatmulPreferenceCreate(void**);
int hipblasLtMatmulPreferenceSetAttribute(void*, int, const void*, size_t);
int hipblasLtMatmulPreferenceDestroy(void*);
int hipblasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, Heuristic*, int*);
int hipblasLtMatmul(void*, void*, const void*, const void*, void*, const void*, void*, const void*, const void*, void*,
                    void*, void*, const void*, void*, size_t, void*);
}
