// Streams and events.
#include "core/stream.hpp"

#include "hip/status.hpp"

namespace fake::hip {
namespace {

constexpr unsigned kNonBlocking = 1, kNoTiming = 2;

struct Event : Object {
    static constexpr const char* kKind = "event";
    bool timed = false;
    std::shared_ptr<Stream> stream;  // none until recorded
    Mark mark;
};

}  // namespace

extern "C" {

int hipStreamCreateWithFlags(Handle* stream, unsigned flags) {
    return call(__func__, [&] {
        require(flags <= kNonBlocking, "unknown stream flags");
        out(stream) = publish(Stream::open(current_card(), flags != kNonBlocking));
    });
}

int hipStreamDestroy(Handle stream) {
    return call(__func__, [&] {
        find<Stream>(stream)->close();
        retire(stream);
    });
}

int hipStreamQuery(Handle handle) {
    return call(__func__, [&] {
        if (const auto stream = stream_of(handle); !stream->poll(stream->end())) throw Failure{kNotReady};
    });
}

int hipStreamSynchronize(Handle handle) {
    return call(__func__, [&] {
        const auto stream = stream_of(handle);
        stream->synchronize(stream->end());
    });
}

int hipEventCreateWithFlags(Handle* handle, unsigned flags) {
    return call(__func__, [&] {
        const auto event = std::make_shared<Event>();
        event->card = current_card();
        event->timed = !(flags & kNoTiming);
        out(handle) = publish(event);
    });
}

int hipEventDestroy(Handle event) {
    return call(__func__, [&] { destroy<Event>(event); });
}

int hipEventRecord(Handle handle, Handle stream) {
    return call(__func__, [&] {
        const auto event = find_current<Event>(handle);
        event->stream = stream_for_work(stream);
        event->mark = event->stream->submit({});
    });
}

int hipEventQuery(Handle handle) {
    return call(__func__, [&] {
        const auto event = find<Event>(handle);
        if (event->stream && !event->stream->poll(event->mark)) throw Failure{kNotReady};
    });
}

int hipEventElapsedTime(float* milliseconds, Handle start_handle, Handle stop_handle) {
    return call(__func__, [&] {
        const auto start = find<Event>(start_handle), stop = find<Event>(stop_handle);
        if (start->card != stop->card) reject(Misuse::Device, "wrong device: the events are of different devices");
        for (const auto& event : {start, stop}) {
            if (!event->stream || !event->timed) reject(Misuse::Handle, "an event is not recorded, or is not timed");
            if (!event->stream->reached(event->mark)) throw Failure{kNotReady};
        }
        out(milliseconds) = (stop->mark.time - start->mark.time) * time_scale() / 1e3;
    });
}

}  // extern "C"
}  // namespace fake::hip
