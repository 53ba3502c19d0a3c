#include "cuda/status.hpp"

namespace fake::cuda {
namespace {

int status_of(Misuse misuse) {
    switch (misuse) {
        case Misuse::Uninitialised: return kNotInitialised;
        case Misuse::Handle: return hip::kInvalidHandle;
        case Misuse::Device:
        case Misuse::Context: return hip::kInvalidContext;
        case Misuse::PeerAccess: return hip::kPeerAccessNotEnabled;
        default: return hip::kInvalidValue;
    }
}

constexpr Statuses kStatuses{hip::kUnknown, status_of};

constexpr struct ErrorName {
    int status;
    const char* name;
} kErrorNames[] = {
    {0, "CUDA_SUCCESS"},
    {1, "CUDA_ERROR_INVALID_VALUE"},
    {2, "CUDA_ERROR_OUT_OF_MEMORY"},
    {3, "CUDA_ERROR_NOT_INITIALIZED"},
    {100, "CUDA_ERROR_NO_DEVICE"},
    {101, "CUDA_ERROR_INVALID_DEVICE"},
    {200, "CUDA_ERROR_INVALID_IMAGE"},
    {201, "CUDA_ERROR_INVALID_CONTEXT"},
    {205, "CUDA_ERROR_MAP_FAILED"},
    {209, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
    {217, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
    {400, "CUDA_ERROR_INVALID_HANDLE"},
    {500, "CUDA_ERROR_NOT_FOUND"},
    {600, "CUDA_ERROR_NOT_READY"},
    {700, "CUDA_ERROR_ILLEGAL_ADDRESS"},
    {704, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED"},
    {705, "CUDA_ERROR_PEER_ACCESS_NOT_ENABLED"},
    {711, "CUDA_ERROR_TOO_MANY_PEERS"},
    {712, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"},
    {719, "CUDA_ERROR_LAUNCH_FAILED"},
    {801, "CUDA_ERROR_NOT_SUPPORTED"},
    {999, "CUDA_ERROR_UNKNOWN"},
};

}  // namespace

int early_call(const char* name, const std::function<void()>& body) { return guarded(name, kStatuses, body); }

int driver_call(const char* name, const std::function<void()>& body) {
    return early_call(name, [&] {
        if (!is_cuda()) reject(Misuse::Uninitialised, "cuInit must come first");
        body();
    });
}

int context_call(const char* name, const std::function<void()>& body) {
    return driver_call(name, [&] {
        if (chosen_card() == kHost) reject(Misuse::Context, "wrong device: this thread has no current context");
        body();
    });
}

extern "C" int cuGetErrorName(int status, const char** name) {
    return early_call(__func__, [&] {
        out(name) = nullptr;
        for (const ErrorName& error : kErrorNames)
            if (error.status == status) *name = error.name;
        if (!*name) throw Failure{hip::kInvalidValue};
    });
}

}  // namespace fake::cuda
