#include "check/harness.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace {

constexpr int kViolationExit = 86, kCheckFailedExit = 2;
constexpr unsigned kDeadlineSeconds = 120;

std::vector<Case>& all_cases() {
    static std::vector<Case> cases;
    return cases;
}

pid_t start_process(const std::function<void()>& body) {
    fflush(nullptr);
    if (const pid_t child = fork()) return child;
    alarm(kDeadlineSeconds);
    body();
    exit(0);
}

int exit_status(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string contents(FILE* file) {
    std::string text;
    rewind(file);
    for (int letter; (letter = fgetc(file)) != EOF;) text += char(letter);
    return text;
}

bool passes(const Case& test) {
    FILE* errors = tmpfile();
    const int status = exit_status(start_process([&] {
        dup2(fileno(errors), STDERR_FILENO);
        test.body();
    }));
    const std::string printed = contents(errors);
    fclose(errors);
    const bool passed = test.violation ? status == kViolationExit && printed.find(test.violation) != std::string::npos
                                       : status == 0 && printed.empty();
    printf("%s %s\n", passed ? "ok    " : "FAILED", test.name);
    if (!passed) printf("exit status %d\n%s", status, printed.c_str());
    return passed;
}

}  // namespace

void fail_check(const char* condition, const char* file, int line) {
    fprintf(stderr, "%s:%d: %s\n", file, line, condition);
    _exit(kCheckFailedExit);
}

Cases::Cases(std::initializer_list<Case> cases) { all_cases().insert(all_cases().end(), cases); }

void configure(const char* name, const char* value) {
    setenv((std::string("COLLBENCH_DOUBLE_") + name).c_str(), value, 1);
}

void in_processes(int count, const std::function<void(int)>& body) {
    std::vector<pid_t> children;
    for (int index = 0; index < count; index++) children.push_back(start_process([&] { body(index); }));
    int worst = 0;
    for (const pid_t child : children)
        if (const int status = exit_status(child); status != 0 && (worst == 0 || worst == kViolationExit))
            worst = status;
    if (worst != 0) _exit(worst);
}

Trace::Trace() { configure("TRACE", ("/proc/self/fd/" + std::to_string(fileno(file))).c_str()); }

std::string Trace::lines(const std::string& event) const {
    std::istringstream all(contents(file));
    std::string chosen;
    for (std::string line; getline(all, line);)
        if (line.rfind(event, 0) == 0) chosen += line + '\n';
    return chosen;
}

Buffer::Buffer(const Ints& values) : bytes(values.size() * sizeof(int)) {
    OK(hipMalloc(&data, bytes));
    OK(hipMemcpy(data, values.data(), bytes, kToDevice));
}

Buffer::~Buffer() { hipFree(data); }

Ints Buffer::read() const {
    Ints values(bytes / sizeof(int));
    OK(hipMemcpy(values.data(), data, bytes, kToHost));
    return values;
}

Device::Device(int ordinal) {
    OK(hipSetDevice(ordinal));
    OK(hipStreamCreateWithFlags(&stream, 1));
}

Device::~Device() { hipStreamDestroy(stream); }

double Device::time(const std::function<void()>& submit) const {
    void *start, *stop;
    configure("TIME_SCALE", "1");
    float milliseconds;
    OK(hipEventCreateWithFlags(&start, 0) || hipEventCreateWithFlags(&stop, 0) || hipEventRecord(start, stream));
    submit();
    OK(hipEventRecord(stop, stream) || hipStreamSynchronize(stream) || hipEventElapsedTime(&milliseconds, start, stop));
    OK(hipEventDestroy(start) || hipEventDestroy(stop));
    return milliseconds * 1e3;
}

size_t free_memory() {
    size_t free, total;
    OK(hipMemGetInfo(&free, &total));
    return free;
}

bool close_to(double value, double expected) { return fabs(value / expected - 1) < 1e-4; }

int main() {
    int failures = 0;
    for (const Case& test : all_cases()) failures += !passes(test);
    return failures > 0;
}
