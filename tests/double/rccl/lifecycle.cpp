// Making, querying and ending communicators.
#include <unistd.h>

#include <list>

#include "rccl/group.hpp"
#include "rccl/release.hpp"

namespace fake::rccl {

// ncclUniqueId.
struct UniqueId {
    FileAddress board;
    char unused[128 - sizeof(FileAddress)];
};

// The start of ncclConfig_t.
struct Config {
    size_t size;
    unsigned magic, version;
    int blocking;
};

namespace {

constexpr unsigned kConfigMagic = 0xcafebeef;
// Keeps a caller that polls for the other ranks from taking a core.
constexpr useconds_t kInProgressSleep = 500;

int call(const char* name, const std::function<void()>& body) { return plain_call(name, kStatuses, body); }

// The maker of an id keeps its file open until every rank has joined.
FileAddress new_board() {
    struct OpenBoard {
        SharedFile file{sizeof(Board)};
        std::shared_ptr<Board> board = Board::map(file);
    };
    static std::mutex mutex;
    static auto& open_boards = *new std::list<OpenBoard>;
    const std::lock_guard lock(mutex);
    open_boards.remove_if(
        [](const OpenBoard& open) { return open.board->joined && open.board->joined == open.board->ranks; });
    return open_boards.emplace_back().file.address();
}

void join(Handle* handle, int size, const UniqueId& id, int rank, bool blocking) {
    const auto comm = std::make_shared<Communicator>(id.board, size, rank);
    // A caller that is still blocked has no handle to destroy, so it leaks none.
    out(handle) = blocking ? nullptr : publish(comm);
    if (!blocking) throw Failure{kInProgress};
    at_group_end([comm, handle] {
        if (const int error = comm->await_ranks()) throw Failure{error};
        *handle = publish(comm);
    });
}

int ending_call(const char* name, Handle handle, void (Communicator::*end)()) {
    return call(name, [&] {
        const auto comm = find<Communicator>(handle);
        ((*comm).*end)();
        retire(handle);
        comm->disconnect();
    });
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
    return call(__func__, [&] { out(version) = version_code(); });
}

int ncclGetUniqueId(UniqueId* id) {
    return call(__func__, [&] { out(id) = {new_board(), {}}; });
}

int ncclCommInitRank(Handle* comm, int size, UniqueId id, int rank) {
    return call(__func__, [&] { join(comm, size, id, rank, true); });
}

int ncclCommInitRankConfig(Handle* comm, int size, UniqueId id, int rank, const Config* config) {
    return call(__func__, [&] {
        require(!config || config->magic == kConfigMagic, "the config is not initialised");
        join(comm, size, id, rank, !config || config->blocking != 0);
    });
}

int ncclCommDestroy(Handle comm) { return ending_call(__func__, comm, &Communicator::await_work); }

int ncclCommAbort(Handle comm) { return ending_call(__func__, comm, &Communicator::abort); }

int ncclCommGetAsyncError(Handle comm, int* error) {
    return call(__func__, [&] {
        if ((out(error) = find<Communicator>(comm)->state()) == kInProgress) usleep(kInProgressSleep);
    });
}

}  // extern "C"
}  // namespace fake::rccl
