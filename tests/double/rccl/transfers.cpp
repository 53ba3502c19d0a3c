// Send and receive.
#include "rccl/group.hpp"
#include "rccl/reduce.hpp"

namespace fake::rccl {
namespace {

int transfer_call(const char* name, bool sending, const void* data, size_t count, int type, int peer,
                  Handle comm_handle, Handle stream) {
    return guarded(name, kStatuses, [&] {
        const auto comm = find_current<Communicator>(comm_handle);
        comm->require_usable();
        require(0 <= peer && peer < comm->size, "the peer is out of range");
        const Span buffer = reach_own(data, count * element_type(type).bytes);
        const Fault fault = inject({buffer.bytes, comm->board->seats[peer].card});
        add_transfer(comm, stream_for_work(stream), {sending, peer, buffer, fault});
    });
}

}  // namespace

extern "C" {

int ncclSend(const void* data, size_t count, int type, int peer, Handle comm, Handle stream) {
    return transfer_call(__func__, true, data, count, type, peer, comm, stream);
}

int ncclRecv(void* data, size_t count, int type, int peer, Handle comm, Handle stream) {
    return transfer_call(__func__, false, data, count, type, peer, comm, stream);
}

}  // extern "C"
}  // namespace fake::rccl
