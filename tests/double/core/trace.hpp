// The file of COLLBENCH_DOUBLE_TRACE, in which tests see what a run did.
#pragma once
#include "core/machine.hpp"

namespace fake {

// Appends the line `EVENT card=CARD KEY=VALUE`.
void trace(const char* event, Card card, const char* key, size_t value);

}  // namespace fake
