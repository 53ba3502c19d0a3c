// The faults of COLLBENCH_DOUBLE_INJECT.
#pragma once
#include <functional>

#include "core/machine.hpp"
#include "core/verdict.hpp"

namespace fake {

enum class Effect { None, Error, Hang, Kill, StreamError, StreamHang, AsyncError, Corrupt, Flip, Skip };

struct Fault {
    Effect effect = Effect::None;
    int status = kUsualError;
    size_t byte = 0;  // of the output, for a Flip
};

// What a rule can ask about the current call.
struct CallFacts {
    size_t bytes = 0;
    Card peer = kHost;
    const char* kernel = "";
    int solution = -1;
};

// Fails, hangs or kills right here, or returns the fault that the call's work must show later.
Fault inject(const CallFacts& facts = {});
// `guarded`, for a call of which rules know only the name and the device.
int plain_call(const char* call, const Statuses& statuses, const std::function<void()>& body);

bool hang_is_planned();
[[noreturn]] void hang();

}  // namespace fake
