// The release that the library claims to be, and the deadlock that comes with one.
#pragma once
#include <cstddef>

namespace fake::rccl {

constexpr size_t kMaxDeadlockBytes = 913'532;

int version_code();
// Whether small all-reduces within a host deadlock. The first call reads NCCL_PROTO for the whole process.
bool has_deadlock();

}  // namespace fake::rccl
