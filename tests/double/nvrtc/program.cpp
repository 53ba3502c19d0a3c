// nvrtc's C functions, made from hiprtc's.
#include <cstring>

#include "core/inject.hpp"
#include "hiprtc/api.hpp"

namespace fake::nvrtc {
namespace {

constexpr int kInvalidInput = 3, kInvalidProgram = 4, kCompilation = 6, kInternal = 11;
constexpr Statuses kStatuses{kInternal,
                             [](Misuse misuse) { return misuse == Misuse::Handle ? kInvalidProgram : kInvalidInput; }};

int call(const char* name, const std::function<void()>& body) { return guarded(name, kStatuses, body); }

// Only a real architecture gives a cubin; a virtual one, such as compute_90, gives PTX alone.
std::string hiprtc_option(int count, const char** options) {
    require(count == 1 && std::string(options[0]).rfind("--gpu-architecture=sm_", 0) == 0,
            "the double needs --gpu-architecture=sm_N, and takes no other option");
    return std::string("--offload-arch") + strchr(options[0], '=');
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int status) {
    switch (status) {
        case 0: return "NVRTC_SUCCESS";
        case kInvalidInput: return "NVRTC_ERROR_INVALID_INPUT";
        case kInvalidProgram: return "NVRTC_ERROR_INVALID_PROGRAM";
        case kCompilation: return "NVRTC_ERROR_COMPILATION";
        default: return "NVRTC_ERROR_INTERNAL_ERROR";
    }
}

int nvrtcVersion(int* major, int* minor) {
    return plain_call(__func__, kStatuses, [&] {
        out(major) = 13;
        out(minor) = 0;
    });
}

int nvrtcCreateProgram(Handle* program, const char* source, const char* name, int header_count, const char** headers,
                       const char** header_names) {
    return call(__func__,
                [&] { hiprtc::hiprtcCreateProgram(program, source, name, header_count, headers, header_names); });
}

int nvrtcCompileProgram(Handle program, int option_count, const char** options) {
    return call(__func__, [&] {
        const std::string option = hiprtc_option(option_count, options);
        const char* text = option.c_str();
        hiprtc::hiprtcCompileProgram(program, 1, &text);
    });
}

// Unlike hiprtc's, the log ends in a NUL, which the size counts.
int nvrtcGetProgramLogSize(Handle program, size_t* bytes) {
    return call(__func__, [&] {
        hiprtc::hiprtcGetProgramLogSize(program, bytes);
        ++*bytes;
    });
}

int nvrtcGetProgramLog(Handle program, char* log) {
    return call(__func__, [&] {
        size_t length;
        hiprtc::hiprtcGetProgramLogSize(program, &length);
        hiprtc::hiprtcGetProgramLog(program, log);
        log[length] = 0;
    });
}

int nvrtcGetCUBINSize(Handle program, size_t* bytes) {
    return call(__func__, [&] { hiprtc::hiprtcGetCodeSize(program, bytes); });
}

int nvrtcGetCUBIN(Handle program, char* image) {
    return call(__func__, [&] { hiprtc::hiprtcGetCode(program, image); });
}

int nvrtcDestroyProgram(Handle* program) {
    return call(__func__, [&] { hiprtc::hiprtcDestroyProgram(program); });
}

}  // extern "C"
}  // namespace fake::nvrtc
