// The frame around each of cuBLASLt's C functions. A body calls hipBLASLt's counterpart, which injects the faults.
#pragma once
#include "hipblaslt/api.hpp"

namespace fake::cublaslt {

constexpr int kInvalidValue = 7, kInternalError = 14, kNotSupported = 15;

inline int call(const char* name, const std::function<void()>& body) {
    return guarded(name, {kInternalError, [](Misuse) { return kInvalidValue; }}, body);
}

}  // namespace fake::cublaslt
