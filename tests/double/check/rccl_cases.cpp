// Collectives between processes.
#include <unistd.h>

#include <thread>

#include "check/ranks.hpp"

namespace rccl_cases {

const Cases cases{
    {"collectives reduce and move bytes", nullptr,
     [] {
         configure("DEADLOCK", "0");
         on_ranks([](const Rank& rank) {
             const Buffer buffer({rank.index, 10, 100, -1});
             int* own = buffer.data + rank.index;
             OK(rank.all_reduce(buffer, 4) || rank.wait());
             CHECK(buffer.read() == Ints({3, 30, 300, -3}));
             OK(ncclReduceScatter(buffer.data, own, 1, kNcclInt32, kNcclSum, rank.comm, rank.stream));
             OK(ncclAllGather(own, buffer.data, 1, kNcclInt32, rank.comm, rank.stream) || rank.wait());
             CHECK(buffer.read() == Ints({9, 90, 900, -3}) && ncclCommDestroy(rank.comm) == 0);
         });
     }},
    {"grouped sends and receives go round a ring", nullptr,
     [] {
         on_ranks([](const Rank& rank) {
             const Buffer sent({rank.index}), received({-1});
             const int next = (rank.index + 1) % kRanks, previous = (rank.index + kRanks - 1) % kRanks;
             OK(ncclGroupStart() || ncclSend(sent.data, 1, kNcclInt32, next, rank.comm, rank.stream));
             OK(ncclRecv(received.data, 1, kNcclInt32, previous, rank.comm, rank.stream) || ncclGroupEnd() ||
                rank.wait());
             CHECK(received.read() == Ints{previous} && ncclCommDestroy(rank.comm) == 0);
         });
     }},
    {"corruption strikes one rank, unless its workaround is set", nullptr,
     [] {
         configure("INJECT", "stream-hang:nccl*:unless=NCCL_PROTO=Simple;corrupt:ncclAllReduce:card=14");
         setenv("NCCL_PROTO", "Simple", 1);
         on_ranks([](const Rank& rank) {
             const Buffer buffer({1, 1});
             OK(rank.all_reduce(buffer, 2) || rank.wait() || ncclCommDestroy(rank.comm));
             CHECK(buffer.read() == Ints({3, rank.index == 1 ? 1 : 3}));
         });
     }},
    {"a hang and an asynchronous error last until the abort", nullptr,
     [] {
         configure("DEADLOCK", "0");
         configure("INJECT", "stream-hang:ncclAllReduce:card=15;async-error:ncclAllReduce:card=14");
         on_ranks([](const Rank& rank) {
             const Buffer buffer({1});
             OK(rank.all_reduce(buffer, 1));
             int error = 0;
             for (int polls = 0; polls < 20 || (rank.index == 1 && !error); polls++)
                 CHECK(hipStreamQuery(rank.stream) == kNotReady && ncclCommGetAsyncError(rank.comm, &error) == 0);
             CHECK(error == (rank.index == 1 ? 2 : 0));
             OK(ncclCommAbort(rank.comm) || rank.wait());
         });
     }},
    {"the trace has each rank's communicator", nullptr,
     [] {
         const Trace trace;
         on_ranks([](const Rank& rank) { OK(ncclCommDestroy(rank.comm)); });
         for (const std::string card : {"13", "14", "15"})
             CHECK(trace.lines("communicator card=" + card) == "communicator card=" + card + " size=3\n");
     }},
    {"a communicator that still waits for its ranks is no leak", nullptr,
     [] {
         static void* comm = &comm;
         std::thread([] {
             UniqueId id;
             OK(hipSetDevice(0) || ncclGetUniqueId(&id) || ncclCommInitRankConfig(&comm, 2, id, 0, nullptr));
         }).detach();
         while (__atomic_load_n(&comm, __ATOMIC_ACQUIRE) == &comm) usleep(1000);
         CHECK(comm == nullptr);
     }},
    {"two ranks cannot share a card", nullptr,
     [] {
         UniqueId id;
         OK(ncclGetUniqueId(&id));
         in_processes(2, [&](int index) {
             void* comm;
             CHECK(hipSetDevice(0) == 0 && ncclCommInitRank(&comm, 2, id, index) == 5);
         });
     }},
    {"ranks that disagree on the count", "ranks disagree",
     [] {
         configure("DEADLOCK", "0");
         on_ranks([](const Rank& rank) {
             const Buffer buffer({1, 1, 1});
             CHECK(rank.all_reduce(buffer, rank.index + 1) == 0 && rank.wait() && ncclCommDestroy(rank.comm) == 0);
         });
     }},
    {"buffers that half overlap", "without being in place",
     [] {
         on_ranks([](const Rank& rank) {
             const Buffer buffer({1, 1, 1});
             CHECK(ncclAllReduce(buffer.data, buffer.data + 1, 2, kNcclInt32, kNcclSum, rank.comm, rank.stream));
         });
     }},
    {"a leaked communicator", "leak: communicator", [] { on_ranks([](const Rank&) {}); }},
};

}  // namespace rccl_cases
