// The frame around each of HIP's C functions.
#pragma once
#include "core/hip_statuses.hpp"
#include "core/inject.hpp"
#include "hip/api.hpp"

namespace fake::hip {

// For a body that calls `inject` itself, with what it knows about the call.
int detailed_call(const char* name, const std::function<void()>& body);
int call(const char* name, const std::function<void()>& body);

}  // namespace fake::hip
