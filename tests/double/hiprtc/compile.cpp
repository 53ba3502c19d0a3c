#include "hiprtc/compile.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include "hiprtc/image.hpp"

asm(R"(.pushsection .rodata
double_shim_text:
    .incbin "hiprtc/kernel_entry.hpp"
    .incbin "hiprtc/shim.hpp"
    .byte 0
.popsection)");
extern "C" [[gnu::visibility("hidden")]] const char double_shim_text[];

namespace fake::hiprtc {
namespace {

constexpr char kKernelMark[] = "__attribute__((__used__))";

std::string read_file(const std::string& path) {
    std::string text;
    FILE* file = fopen(path.c_str(), "re");
    if (!file) return text;
    char block[1 << 14];
    while (const size_t bytes = fread(block, 1, sizeof block, file)) text.append(block, bytes);
    fclose(file);
    return text;
}

void write_file(const std::string& path, const std::string& text) {
    FILE* file = fopen(path.c_str(), "we");
    if (!file) return perror(path.c_str());
    fwrite(text.data(), 1, text.size(), file);
    fclose(file);
}

// `cache`, beside the folder that holds this library.
std::string cache_folder() {
    Dl_info self = {};
    dladdr(double_shim_text, &self);
    const std::string library = self.dli_fname;
    const std::string folder = library.substr(0, library.rfind('/')) + "/../cache";
    mkdir(folder.c_str(), 0777);
    return folder;
}

bool run_compiler(std::vector<std::string> words, const std::string& log) {
    words.insert(words.begin(), {"c++", "-std=c++17"});
    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
    pid_t child = 0;
    int status = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0) write_file(log, std::string("cannot start c++: ") + strerror(status));
    else
        while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status == 0;
}

// A definition of a KernelEntry for each kernel. A kernel's name is the word before its parameter list.
std::string entries(const std::string& preprocessed) {
    std::string text;
    for (size_t at = 0; (at = preprocessed.find(kKernelMark, at)) != std::string::npos;) {
        at += strlen(kKernelMark);
        const size_t last = preprocessed.find_last_not_of(" \n", preprocessed.find('(', at) - 1);
        const size_t before = preprocessed.find_last_of(" \n", last);
        const std::string name = preprocessed.substr(before + 1, last - before);
        text += "\nextern \"C\" [[gnu::visibility(\"default\")]] const fake::KernelEntry " + (kEntryPrefix + name) +
                " = fake::Launcher<" + name + ">::entry;";
    }
    return text;
}

void build(const std::string& stem, const std::string& source) {
    const std::string input = stem + ".cpp", preprocessed = stem + ".ii", log = stem + ".log", built = stem + ".new";
    write_file(input, source);
    if (!run_compiler({"-E", "-P", input, "-o", preprocessed}, log)) return;
    write_file(input, source + entries(read_file(preprocessed)));
    if (run_compiler({"-O2", "-march=native", "-fno-strict-aliasing", "-fPIC", "-fvisibility=hidden", "-shared", input,
                      "-o", built},
                     log))
        rename(built.c_str(), (stem + ".so").c_str());
}

}  // namespace

Compiled compile(const std::string& source) {
    const std::string whole = double_shim_text + ("#line 1 \"kernel\"\n" + source);
    const std::string stem = cache_folder() + "/" + std::to_string(std::hash<std::string>{}(whole));

    const int lock = open((stem + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    while (flock(lock, LOCK_EX) != 0 && errno == EINTR) continue;
    if (access((stem + ".so").c_str(), R_OK) != 0) build(stem, whole);
    const Compiled compiled{read_file(stem + ".so"), read_file(stem + ".log")};
    close(lock);
    return compiled;
}

}  // namespace fake::hiprtc
