#include "hip/status.hpp"

#include <utility>

namespace fake::hip {
namespace {

thread_local int last_error = 0;

int status_of(Misuse misuse) {
    switch (misuse) {
        case Misuse::Handle: return kInvalidHandle;
        case Misuse::Device: return kInvalidDevice;
        case Misuse::PeerAccess: return kPeerAccessNotEnabled;
        case Misuse::Context: return kInvalidContext;
        default: return kInvalidValue;
    }
}

constexpr Statuses kStatuses{kUnknown, status_of};

constexpr struct ErrorName {
    int status;
    const char* name;
} kErrorNames[] = {
    {0, "hipSuccess"},
    {kInvalidValue, "hipErrorInvalidValue"},
    {kOutOfMemory, "hipErrorOutOfMemory"},
    {3, "hipErrorNotInitialized"},
    {kInvalidDevicePointer, "hipErrorInvalidDevicePointer"},
    {35, "hipErrorInsufficientDriver"},
    {kNoDevice, "hipErrorNoDevice"},
    {kInvalidDevice, "hipErrorInvalidDevice"},
    {kInvalidImage, "hipErrorInvalidImage"},
    {kInvalidContext, "hipErrorInvalidContext"},
    {kMapFailed, "hipErrorMapFailed"},
    {kNoBinaryForGpu, "hipErrorNoBinaryForGpu"},
    {kPeerAccessUnsupported, "hipErrorPeerAccessUnsupported"},
    {kInvalidHandle, "hipErrorInvalidHandle"},
    {kNotFound, "hipErrorNotFound"},
    {kNotReady, "hipErrorNotReady"},
    {kIllegalAddress, "hipErrorIllegalAddress"},
    {kPeerAccessAlreadyEnabled, "hipErrorPeerAccessAlreadyEnabled"},
    {kPeerAccessNotEnabled, "hipErrorPeerAccessNotEnabled"},
    {kAlreadyRegistered, "hipErrorHostMemoryAlreadyRegistered"},
    {kLaunchFailure, "hipErrorLaunchFailure"},
    {801, "hipErrorNotSupported"},
};

int remembered(int status) {
    if (status != 0 && status != kNotReady) last_error = status;
    return status;
}

}  // namespace

int detailed_call(const char* name, const std::function<void()>& body) {
    return remembered(guarded(name, kStatuses, body));
}

int call(const char* name, const std::function<void()>& body) { return remembered(plain_call(name, kStatuses, body)); }

extern "C" {

const char* hipGetErrorName(int status) {
    for (const ErrorName& error : kErrorNames)
        if (error.status == status) return error.name;
    return "hipErrorUnknown";
}

int hipGetLastError() { return std::exchange(last_error, 0); }

// Not part of HIP: collbench looks for this symbol, and marks the run as simulated.
int collbench_test_double() { return 1; }

}  // extern "C"
}  // namespace fake::hip
