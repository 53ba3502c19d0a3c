// A communicator of three processes. Rank r has ordinal r, which is card 15 - r.
#pragma once
#include "check/harness.hpp"

constexpr int kRanks = 3;

struct Rank {
    int index;
    void *comm, *stream;

    int all_reduce(const Buffer& buffer, size_t count) const {
        return ncclAllReduce(buffer.data, buffer.data, count, kNcclInt32, kNcclSum, comm, stream);
    }
    int wait() const { return hipStreamSynchronize(stream); }
};

// `body` ends the communicator.
inline void on_ranks(void (*body)(const Rank&)) {
    UniqueId id;
    OK(ncclGetUniqueId(&id));
    in_processes(kRanks, [&](int index) {
        const Device device(index);
        Rank rank{index, nullptr, device.stream};
        OK(ncclCommInitRank(&rank.comm, kRanks, id, index));
        body(rank);
    });
}
