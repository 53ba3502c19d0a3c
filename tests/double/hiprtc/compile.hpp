// Compiles kernel source for the host, once for all processes.
#pragma once
#include <string>

namespace fake::hiprtc {

struct Compiled {
    std::string library;  // empty on failure
    std::string log;
};

Compiled compile(const std::string& source);

}  // namespace fake::hiprtc
