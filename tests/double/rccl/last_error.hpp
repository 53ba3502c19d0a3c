// What ncclGetLastError returns: the process's latest warning, whether or not it explains a failure.
#pragma once

namespace fake::rccl {

// `text` must be a literal.
void warn(const char* text);
// Gives RCCL's standing warning, once a process.
void warn_at_start();

}  // namespace fake::rccl
