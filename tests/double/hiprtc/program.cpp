// hiprtc's C functions.
#include <cstdio>
#include <cstring>

#include "core/inject.hpp"
#include "core/objects.hpp"
#include "hiprtc/api.hpp"
#include "hiprtc/compile.hpp"
#include "hiprtc/image.hpp"

namespace fake::hiprtc {
namespace {

constexpr int kInvalidInput = 3, kInvalidProgram = 4, kCompilation = 6, kInternal = 11;
constexpr Statuses kStatuses{kInternal,
                             [](Misuse misuse) { return misuse == Misuse::Handle ? kInvalidProgram : kInvalidInput; }};

struct Program : Object {
    static constexpr const char* kKind = "hiprtc program";
    std::string source, log, image;
};

int call(const char* name, const std::function<void()>& body) { return plain_call(name, kStatuses, body); }

bool starts_with(const std::string& text, const char* prefix) { return text.rfind(prefix, 0) == 0; }

void compile_program(Program& program, const std::vector<std::string>& options) {
    ImageHeader header = {};
    std::string arch = options.empty() ? machine().arch : "";
    for (const std::string& option : options) {
        require(starts_with(option, "--offload-arch="), "the double takes no option but --offload-arch");
        arch = option.substr(option.find('=') + 1);
    }
    const Compiled compiled = compile(program.source);
    program.log = compiled.log;
    if (compiled.library.empty()) throw Failure{kCompilation};
    strcpy(header.magic, kImageMagic);
    snprintf(header.arch, sizeof header.arch, "%s", arch.c_str());
    header.library_bytes = compiled.library.size();
    program.image = std::string(reinterpret_cast<const char*>(&header), sizeof header) + compiled.library;
}

}  // namespace

extern "C" {

const char* hiprtcGetErrorString(int status) {
    switch (status) {
        case 0: return "HIPRTC_SUCCESS";
        case kInvalidInput: return "HIPRTC_ERROR_INVALID_INPUT";
        case kInvalidProgram: return "HIPRTC_ERROR_INVALID_PROGRAM";
        case kCompilation: return "HIPRTC_ERROR_COMPILATION";
        default: return "HIPRTC_ERROR_INTERNAL_ERROR";
    }
}

int hiprtcCreateProgram(Handle* handle, const char* source, const char*, int header_count, const char**, const char**) {
    return call(__func__, [&] {
        require(source && header_count == 0, "the double needs a source, and takes no headers");
        const auto program = std::make_shared<Program>();
        program->source = source;
        out(handle) = publish(program);
    });
}

int hiprtcCompileProgram(Handle program, int option_count, const char** options) {
    return call(__func__, [&] { compile_program(*find<Program>(program), {options, options + option_count}); });
}

int hiprtcGetProgramLogSize(Handle program, size_t* bytes) {
    return call(__func__, [&] { out(bytes) = find<Program>(program)->log.size(); });
}

int hiprtcGetProgramLog(Handle program, char* log) {
    return call(__func__, [&] { find<Program>(program)->log.copy(&out(log), std::string::npos); });
}

int hiprtcGetCodeSize(Handle program, size_t* bytes) {
    return call(__func__, [&] { out(bytes) = find<Program>(program)->image.size(); });
}

int hiprtcGetCode(Handle program, char* image) {
    return call(__func__, [&] { find<Program>(program)->image.copy(&out(image), std::string::npos); });
}

int hiprtcDestroyProgram(Handle* program) {
    return call(__func__, [&] { destroy<Program>(out(program)); });
}

}  // extern "C"
}  // namespace fake::hiprtc
