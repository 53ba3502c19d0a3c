// The functions of hiprtc that nvrtc's are made from.
#pragma once
#include "core/objects.hpp"

namespace fake::hiprtc {

extern "C" {
int hiprtcCreateProgram(Handle* program, const char* source, const char* name, int header_count, const char** headers,
                        const char** header_names);
int hiprtcCompileProgram(Handle program, int option_count, const char** options);
int hiprtcGetProgramLogSize(Handle program, size_t* bytes);
int hiprtcGetProgramLog(Handle program, char* log);
int hiprtcGetCodeSize(Handle program, size_t* bytes);
int hiprtcGetCode(Handle program, char* image);
int hiprtcDestroyProgram(Handle* program);
}

}  // namespace fake::hiprtc
