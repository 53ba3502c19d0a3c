// Primary contexts, and peer access between them. A retained context is no leak: it may last until the process ends.
#include <map>
#include <mutex>

#include "cuda/status.hpp"

namespace fake::cuda {
namespace {

constexpr int kMaxPeers = 8;

std::mutex contexts_mutex;
// A context's handle is the address of its entry.
auto& retained = *new std::map<Card, char>;

Handle retain(Card card) {
    const std::lock_guard lock(contexts_mutex);
    return &retained[card];
}

Card card_of_context(Handle context) {
    const std::lock_guard lock(contexts_mutex);
    for (const auto& [card, entry] : retained)
        if (&entry == context) return card;
    reject(Misuse::Context, "stale handle: not a retained context");
}

int enabled_peers(Card card) {
    int count = 0;
    for (const Card peer : machine().visible) count += access_enabled(card, peer);
    return count;
}

}  // namespace

extern "C" {

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
    return driver_call(__func__, [&] {
        inject();
        out(context) = retain(card_of(device));
    });
}

int cuCtxSetCurrent(Handle context) {
    return driver_call(__func__, [&] {
        choose_card(context ? card_of_context(context) : kHost);
        inject();
    });
}

int cuCtxEnablePeerAccess(Handle peer_context, unsigned flags) {
    return context_call(__func__, [&] {
        const Card card = current_card(), peer = card_of_context(peer_context);
        if (peer == card) reject(Misuse::Context, "a context is not its own peer");
        if (!can_access(card, peer)) throw Failure{hip::kPeerAccessUnsupported};
        if (!access_enabled(card, peer) && enabled_peers(card) == kMaxPeers) throw Failure{kTooManyPeers};
        hip::hipDeviceEnablePeerAccess(ordinal_of(peer), flags);
    });
}

int cuCtxDisablePeerAccess(Handle peer_context) {
    return context_call(__func__, [&] { hip::hipDeviceDisablePeerAccess(ordinal_of(card_of_context(peer_context))); });
}

}  // extern "C"
}  // namespace fake::cuda
