// The defects of ROCm 7.2's HIP and RCCL that the double shares.
#include <cstring>
#include <thread>

#include "check/ranks.hpp"

namespace defect_cases {

constexpr size_t kMaxDeadlockInts = 913'532 / sizeof(int), kMiB = 1 << 20;

void completes(const Rank& rank) {
    const Buffer buffer({1});
    OK(rank.all_reduce(buffer, 1) || rank.wait() || ncclCommDestroy(rank.comm));
    CHECK(buffer.read() == Ints{kRanks});
}

// Leaks a buffer, which the deadlock excuses.
void deadlocks(const Rank& rank) {
    const Buffer& buffer = *new Buffer(Ints(kMaxDeadlockInts + 1, 1));
    OK(rank.all_reduce(buffer, kMaxDeadlockInts + 1) || rank.wait() || rank.all_reduce(buffer, kMaxDeadlockInts));
    for (int polls = 0; polls < 50; polls++) CHECK(hipStreamQuery(rank.stream) == kNotReady);
    OK(ncclCommAbort(rank.comm) || rank.wait());
    CHECK(buffer.read()[0] == kRanks);
}

// Makes and destroys a communicator of two threads, on ordinals 0 and 1. Returns rank 0's status.
int pair_of_threads() {
    UniqueId id;
    OK(ncclGetUniqueId(&id));
    const auto take_part = [&](int rank) {
        void* comm;
        OK(hipSetDevice(rank));
        const int status = ncclCommInitRank(&comm, 2, id, rank);
        return status ? status : ncclCommDestroy(comm);
    };
    std::thread other(take_part, 1);
    const int status = take_part(0);
    other.join();
    return status;
}

void export_and_free(size_t bytes) {
    IpcHandle handle;
    OK(hipIpcGetMemHandle(&handle, Buffer(Ints(bytes / sizeof(int))).data));
}

bool last_error_has(const char* words) { return strstr(ncclGetLastError(nullptr), words); }

const Cases deadlock{
    {"small all-reduces deadlock until the abort", nullptr, [] { on_ranks(deadlocks); }},
    {"they deadlock with NCCL_PROTO=LL", nullptr,
     [] {
         setenv("NCCL_PROTO", "LL", 1);
         on_ranks(deadlocks);
     }},
    {"NCCL_PROTO cures the deadlock if it is set before the first communicator", nullptr,
     [] {
         int version;
         CHECK(ncclGetVersion(&version) == 0 && version == 22707);
         setenv("NCCL_PROTO", "Simple", 1);
         on_ranks(completes);
     }},
    {"NCCL_PROTO comes too late after the first communicator", nullptr,
     [] {
         OK(pair_of_threads());
         setenv("NCCL_PROTO", "Simple", 1);
         on_ranks(deadlocks);
     }},
    {"the deadlock can be made incurable", nullptr,
     [] {
         configure("DEADLOCK", "always");
         setenv("NCCL_PROTO", "Simple", 1);
         on_ranks(deadlocks);
     }},
    {"another release has no deadlock", nullptr,
     [] {
         configure("RCCL_VERSION", "2.28.3");
         int version;
         CHECK(ncclGetVersion(&version) == 0 && version == 22803);
         on_ranks(completes);
     }},
    {"another architecture has no deadlock", nullptr,
     [] {
         configure("ARCH", "gfx942");
         on_ranks(completes);
     }},
    {"a communicator across hosts has no deadlock", nullptr,
     [] {
         UniqueId id;
         OK(ncclGetUniqueId(&id));
         in_processes(kRanks, [&](int index) {
             setenv("NCCL_HOSTID", index ? "far" : "near", 1);
             const Device device(index);
             Rank rank{index, nullptr, device.stream};
             OK(ncclCommInitRank(&rank.comm, kRanks, id, index));
             completes(rank);
         });
     }},
};

const Cases leak{
    {"exported memory never comes back", nullptr,
     [] {
         configure("MEMORY", "100");
         const Device device(0);
         export_and_free(60);
         int* memory;
         CHECK(free_memory() == 40 && hipMalloc(&memory, 60) == 2);
     }},
    {"a communicator leaks 32 MiB for each ring neighbour", nullptr,
     [] {
         configure("MEMORY", "100M");
         on_ranks([](const Rank& rank) { CHECK(ncclCommDestroy(rank.comm) == 0 && free_memory() == 36 * kMiB); });
         CHECK(pair_of_threads() == 0 && free_memory() == 68 * kMiB);
     }},
    {"leaked communicators exhaust the memory", nullptr,
     [] {
         configure("MEMORY", "40M");
         OK(pair_of_threads());
         CHECK(pair_of_threads() == 1 && last_error_has("out of memory"));
     }},
    {"the leak can be turned off", nullptr,
     [] {
         configure("MEMORY", "100M");
         configure("LEAK", "0");
         OK(pair_of_threads());
         export_and_free(60);
         CHECK(free_memory() == 100 * kMiB);
     }},
};

const Cases last_error{
    {"a communicator needs IPC even within a process", nullptr,
     [] {
         configure("NO_IPC", "export");
         CHECK(pair_of_threads() == 1 && last_error_has("hipIpcGetMemHandle"));
     }},
    {"the first communicator leaves a warning as the last error", nullptr,
     [] { CHECK(!last_error_has("iommu=pt") && pair_of_threads() == 0 && last_error_has("iommu=pt")); }},
};

}  // namespace defect_cases
