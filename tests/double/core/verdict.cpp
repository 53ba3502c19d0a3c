#include "core/verdict.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "core/inject.hpp"
#include "core/objects.hpp"

namespace fake {
namespace {

std::atomic<bool> violated, leaks_excused;
thread_local const char* running_call = nullptr;

void judge_process(int status, void*) {
    // A process that hung, was interrupted or could not start is not expected to tidy up.
    if (status <= 1 && !leaks_excused && !hang_is_planned()) report_leaks();
    if (!violated) return;
    fflush(nullptr);
    _exit(kFailedExit);
}

[[gnu::constructor]] void judge_at_exit() { on_exit(judge_process, nullptr); }

}  // namespace

int guarded(const char* call, const Statuses& statuses, const std::function<void()>& body) {
    if (running_call) {
        body();
        return 0;
    }
    running_call = call;
    int status = 0;
    try {
        body();
    } catch (const Violation& violation) {
        status = statuses.of(violation.misuse);
    } catch (const Failure& failure) {
        status = failure.status == kUsualError ? statuses.usual_error : failure.status;
    }
    running_call = nullptr;
    return status;
}

const char* current_call() { return running_call ? running_call : "exit"; }

void excuse_leaks() { leaks_excused = true; }

void report(const std::string& why) {
    violated = true;
    fprintf(stderr, "collbench-double: violation: %s: %s (process %d)\n", current_call(), why.c_str(), getpid());
}

void reject(Misuse misuse, const std::string& why) {
    report(why);
    throw Violation{misuse};
}

void require(bool condition, const char* why) {
    if (!condition) reject(Misuse::Value, why);
}

}  // namespace fake
