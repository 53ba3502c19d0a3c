// Allocation, and sharing it between processes.
#include <unistd.h>

#include "core/settings.hpp"
#include "core/stream.hpp"
#include "hip/status.hpp"

namespace fake::hip {
namespace {

constexpr unsigned kLazyEnablePeerAccess = 1;

int allocating_call(const char* name, void** pointer, size_t bytes, Card (*where)()) {
    return detailed_call(name, [&] {
        inject({bytes});
        out(pointer) = allocate(where(), bytes);
    });
}

// As in HIP, freeing first waits for the device. Work of other devices on this memory is the caller's to wait for.
int freeing_call(const char* name, void* pointer, Origin origin) {
    return call(name, [&] {
        if (!pointer) return;
        const Card card = origin == Origin::Device ? allocation_at(pointer, origin)->card : chosen_card();
        for (const auto& stream : streams_of(card)) stream->await(stream->end());
        release(pointer, origin);
    });
}

uint64_t host_hash() { return std::hash<std::string>{}(host_name()); }

void check_importable(const IpcHandle& handle) {
    require(handle.host == host_hash(), "the IPC handle was not made on this host");
    if (handle.file.process == getpid()) reject(Misuse::Context, "a process cannot open its own IPC handle");
    // Newer HIP looks the exporter's ordinal up in the importer's list of devices.
    if (ordinal_of(handle.card) != handle.ordinal)
        reject(Misuse::Device, "wrong device: the exporter sees other devices than this process");
}

}  // namespace

extern "C" {

int hipMalloc(void** pointer, size_t bytes) { return allocating_call(__func__, pointer, bytes, current_card); }

int hipHostMalloc(void** pointer, size_t bytes, unsigned) {
    return allocating_call(__func__, pointer, bytes, [] { return kHost; });
}

int hipHostRegister(void* pointer, size_t bytes, unsigned) {
    return call(__func__, [&] { register_memory(pointer, bytes); });
}

int hipFree(void* pointer) { return freeing_call(__func__, pointer, Origin::Device); }

int hipHostFree(void* pointer) { return freeing_call(__func__, pointer, Origin::Pinned); }

int hipHostUnregister(void* pointer) { return freeing_call(__func__, pointer, Origin::Registered); }

int hipIpcCloseMemHandle(void* pointer) { return freeing_call(__func__, pointer, Origin::Imported); }

int hipIpcGetMemHandle(IpcHandle* handle, void* pointer) {
    return call(__func__, [&] {
        const auto memory = allocation_at(pointer, Origin::Device);
        if (setting("NO_IPC") == "export") throw Failure{kInvalidValue};
        memory->exported = true;
        out(handle) = {memory->file->address(), memory->bytes, host_hash(), memory->card, ordinal_of(memory->card), {}};
    });
}

int hipIpcOpenMemHandle(void** pointer, IpcHandle handle, unsigned flags) {
    return detailed_call(__func__, [&] {
        require(flags == kLazyEnablePeerAccess, "flags must be hipIpcMemLazyEnablePeerAccess");
        check_importable(handle);
        inject({handle.bytes, handle.card});
        if (setting("NO_IPC") == "open") throw Failure{is_cuda() ? kMapFailed : kInvalidDevicePointer};
        if (handle.card != current_card() && !can_access(current_card(), handle.card))
            throw Failure{kPeerAccessUnsupported};
        auto file = std::make_unique<SharedFile>(handle.file);
        if (!file->is_open()) reject(Misuse::Handle, "stale handle: the exporter has freed the memory or has ended");
        out(pointer) = import_memory(std::move(file), handle.card, handle.bytes);
    });
}

}  // extern "C"
}  // namespace fake::hip
