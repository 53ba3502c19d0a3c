// Copies and fills.
#include <cstring>

#include "core/stream.hpp"
#include "core/trace.hpp"
#include "hip/status.hpp"

namespace fake::hip {
namespace {

void check_kind(int kind, const Span& to, const Span& from) {
    if (kind == kInferred || to.bytes == 0) return;
    const int actual = (from.card() == kHost ? 0 : kDeviceToHost) + (to.card() == kHost ? 0 : kHostToDevice);
    require(kind == actual, "the copy kind contradicts the pointers");
}

// The card other than the current one that the work touches, or kHost.
Card far_card(const Span& to, const Span& from = {}) {
    for (const Card card : {to.card(), from.card()})
        if (card != kHost && card != current_card()) return card;
    return kHost;
}

void copy(void* destination, const void* source, size_t bytes, int kind, Handle stream_handle, bool wait) {
    const auto stream = stream_for_work(stream_handle);
    const Span to = reach(destination, bytes), from = reach(source, bytes);
    check_kind(kind, to, from);
    require(to.data + bytes <= from.data || from.data + bytes <= to.data, "source and destination overlap");
    const Mark done =
        stream->submit({latency() + transfer_time(from.card(), to.card(), bytes),
                        [to, from] { memcpy(to.data, from.data, to.bytes); }, inject({bytes, far_card(to, from)}), to});
    if (from.card() != kHost && to.card() == kHost) trace("to-host", from.card(), "bytes", bytes);
    // A copy to or from pageable memory is synchronous, whatever its name.
    if (wait || !to.allocation || !from.allocation) stream->synchronize(done);
}

}  // namespace

extern "C" {

int hipMemcpy(void* to, const void* from, size_t bytes, int kind) {
    return detailed_call(__func__, [&] { copy(to, from, bytes, kind, nullptr, true); });
}

int hipMemcpyAsync(void* to, const void* from, size_t bytes, int kind, Handle stream) {
    return detailed_call(__func__, [&] { copy(to, from, bytes, kind, stream, false); });
}

int hipMemsetD8Async(void* destination, uint8_t value, size_t bytes, Handle stream_handle) {
    return detailed_call(__func__, [&] {
        const auto stream = stream_for_work(stream_handle);
        const Span to = reach_mapped(destination, bytes);
        stream->submit({latency() + memory_time(stream->card, bytes), [to, value] { memset(to.data, value, to.bytes); },
                        inject({bytes, far_card(to)}), to});
    });
}

}  // extern "C"
}  // namespace fake::hip
