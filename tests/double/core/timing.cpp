#include "core/timing.hpp"

#include <mutex>
#include <set>

#include "core/settings.hpp"

namespace fake {
namespace {

Micros at_rate(double bytes, double gb_per_s) { return bytes / (gb_per_s * 1e3); }

}  // namespace

double time_scale() { return number(setting("TIME_SCALE", "100000")); }

Micros latency() { return number(setting("LATENCY_US", "2")); }

std::optional<Micros> first_launch(Card card, const std::string& code) {
    static std::mutex mutex;
    static auto& launched = *new std::set<std::pair<Card, std::string>>;
    const std::lock_guard lock(mutex);
    if (!launched.emplace(card, code).second) return std::nullopt;
    return number(setting("FIRST_LAUNCH_US", "3000"));
}

double slowdown(Card card) {
    for (const std::string& entry : split(setting("SLOW_CARD"), ','))
        if (const Assignment slow = assignment(entry); number(slow.key) == card) return number(slow.value);
    return 1;
}

Micros memory_time(Card card, double bytes) {
    return at_rate(bytes, number(setting("MEMORY_GBPS", "600"))) * slowdown(card);
}

Micros transfer_time(Card from, Card to, double bytes) {
    if (from == to && from != kHost) return memory_time(from, 2 * bytes);
    double factor = 1;
    for (const std::string& entry : split(setting("SLOW_LINK"), ','))
        if (const Assignment slow = assignment(entry); route_matches(slow.key, from, to))
            factor = std::max(factor, number(slow.value));
    return at_rate(bytes, number(setting("LINK_GBPS", "50"))) * factor;
}

}  // namespace fake
