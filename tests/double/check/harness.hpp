// The self-test's frame. Each case runs in a process of its own, since settings and verdicts are a process's.
#pragma once
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "check/vendor.hpp"

#define CHECK(condition) ((condition) ? void() : fail_check(#condition, __FILE__, __LINE__))
#define OK(call) CHECK((call) == 0)
[[noreturn]] void fail_check(const char* condition, const char* file, int line);

struct Case {
    const char* name;
    // The violation that the case must end with, or null if it must end cleanly.
    const char* violation;
    void (*body)();
};

// Constructing one adds its cases to the run.
struct Cases {
    Cases(std::initializer_list<Case> cases);
};

// Sets COLLBENCH_DOUBLE_<name>.
void configure(const char* name, const char* value);
// Runs `body` in `count` new processes, and ends this one if any of them fails. Call it before making a stream.
void in_processes(int count, const std::function<void(int)>& body);

// Turns the trace on, for this process and those that it starts.
struct Trace {
    Trace();
    // The lines that begin with `event`.
    std::string lines(const std::string& event) const;

    FILE* file = tmpfile();
};

using Ints = std::vector<int>;

// Memory of the device that is current.
struct Buffer {
    explicit Buffer(const Ints& values);
    Buffer(const Buffer&) = delete;
    ~Buffer();
    Ints read() const;

    int* data = nullptr;
    size_t bytes;
};

// Makes a device current and gives it a stream.
struct Device {
    explicit Device(int ordinal);
    ~Device();
    // The modelled microseconds of the work that `submit` queues. Waits for it.
    double time(const std::function<void()>& submit) const;

    void* stream = nullptr;
};

// Of the device that is current.
size_t free_memory();
bool close_to(double value, double expected);
