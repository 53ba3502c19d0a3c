// The frame around each of the CUDA driver's C functions. Most bodies call HIP's counterpart, which injects the faults.
#pragma once
#include "core/hip_statuses.hpp"
#include "core/inject.hpp"
#include "hip/api.hpp"

namespace fake::cuda {

constexpr int kNotInitialised = 3, kTooManyPeers = 711;

// For the few calls that may come before cuInit.
int early_call(const char* name, const std::function<void()>& body);
int driver_call(const char* name, const std::function<void()>& body);
// For a call that needs a current context too.
int context_call(const char* name, const std::function<void()>& body);

}  // namespace fake::cuda
