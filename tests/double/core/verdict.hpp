// How a call fails: as real hardware might (Failure), or because the caller broke a rule (Violation).
#pragma once
#include <functional>
#include <string>

namespace fake {

// The exit status of a process that broke a rule.
constexpr int kFailedExit = 86;

enum class Misuse { Value, Handle, Device, PeerAccess, Address, Context, Uninitialised };

struct Violation {
    Misuse misuse;
};

// Carries the library's own status, or kUsualError for the one that the library gives an injected fault.
struct Failure {
    int status;
};
constexpr int kUsualError = -1;

// A library's status codes.
struct Statuses {
    int usual_error;
    int (*of)(Misuse);
};

// Runs the body of the C function `call` and returns its status. Within another C function, as when a CUDA call
// runs its ROCm counterpart, the outer one gives the name and returns the status.
int guarded(const char* call, const Statuses& statuses, const std::function<void()>& body);
// The C function that this thread is running.
const char* current_call();

// For a process that met a hang which no rule planned, and so cannot tidy up.
void excuse_leaks();
// Prints the violation and makes the process fail at exit.
void report(const std::string& why);
// Reports, then leaves the current call.
[[noreturn]] void reject(Misuse misuse, const std::string& why);
void require(bool condition, const char* why);

// Where a C function's result goes.
template <class T>
T& out(T* pointer) {
    require(pointer, "a null pointer was given for a result");
    return *pointer;
}

}  // namespace fake
