#include "core/machine.hpp"

#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "core/hip_statuses.hpp"
#include "core/settings.hpp"
#include "core/verdict.hpp"

namespace fake {
namespace {

constexpr int kMaxCards = 64;

std::atomic<bool> cuda_started;
thread_local Card thread_card = kHost;
std::atomic<bool> peer_access[kMaxCards][kMaxCards];

std::vector<std::string> read_bus_ids() {
    std::vector<std::string> ids = split(setting("BUS_IDS"), ',');
    const double count = ids.empty() ? number(setting("DEVICES", "16")) : ids.size();
    if (count > kMaxCards) bad_setting("more than " + std::to_string(kMaxCards) + " cards");
    for (int card = ids.size(); card < count; card++) {
        char id[32];
        snprintf(id, sizeof id, "%04x:%02x:00.0", card / 16, 0x0b + 0x0c * (card % 16));
        ids.push_back(id);
    }
    return ids;
}

std::vector<Card> read_order(int cards) {
    std::vector<Card> order;
    for (const std::string& card : split(setting("ORDER"), ',')) {
        order.push_back(number(card));
        if (order.back() >= cards) bad_setting("ORDER names card " + card + ", which does not exist");
    }
    if (order.empty())
        for (Card card = cards - 1; card >= 0; card--) order.push_back(card);
    return order;
}

// As in the real runtimes, the list ends at its first invalid entry.
std::vector<Card> select_visible(const std::vector<Card>& cards, const char* list) {
    if (!list) return cards;
    std::vector<Card> selected;
    for (const std::string& entry : split(list, ',')) {
        char* end = nullptr;
        const unsigned long ordinal = strtoul(entry.c_str(), &end, 10);
        if (*end || ordinal >= cards.size()) break;
        selected.push_back(cards[ordinal]);
    }
    return selected;
}

Machine* read_machine() {
    const std::vector<std::string> ids = read_bus_ids();
    if (is_cuda())
        return new Machine{ids, select_visible(read_order(ids.size()), getenv("CUDA_VISIBLE_DEVICES")),
                           setting("NAME", "NVIDIA H100 80GB HBM3"), setting("ARCH", "sm_90"),
                           size_t(number(setting("MEMORY", "80G")))};
    const char* hip = getenv("HIP_VISIBLE_DEVICES");
    const std::vector<Card> rocr = select_visible(read_order(ids.size()), getenv("ROCR_VISIBLE_DEVICES"));
    return new Machine{ids, select_visible(rocr, hip ? hip : getenv("CUDA_VISIBLE_DEVICES")),
                       setting("NAME", "AMD Radeon AI PRO R9600D"), setting("ARCH", "gfx1201"),
                       size_t(number(setting("MEMORY", "32G")))};
}

bool end_matches(const std::string& end, Card card) {
    return end == "*" || (end == "host" ? kHost : Card(number(end))) == card;
}

}  // namespace

void start_cuda() { cuda_started = true; }

bool is_cuda() { return cuda_started; }

// Shared state is never destroyed, here and elsewhere: stream threads may outlive main.
const Machine& machine() {
    static const Machine* const instance = read_machine();
    return *instance;
}

bool is_gfx12() { return machine().arch.rfind("gfx12", 0) == 0; }

Card card_of(int ordinal) {
    const std::vector<Card>& visible = machine().visible;
    if (visible.empty()) throw Failure{hip::kNoDevice};
    if (size_t(ordinal) >= visible.size()) throw Failure{hip::kInvalidDevice};
    return visible[ordinal];
}

int ordinal_of(Card card) {
    for (size_t ordinal = 0; ordinal < machine().visible.size(); ordinal++)
        if (machine().visible[ordinal] == card) return ordinal;
    return -1;
}

std::string describe(Card card) { return card == kHost ? "the host" : "card " + std::to_string(card); }

std::string host_name() {
    char name[HOST_NAME_MAX + 1] = {};
    gethostname(name, HOST_NAME_MAX);
    return name;
}

void choose_card(Card card) { thread_card = card; }

Card chosen_card() { return thread_card; }

Card current_card() {
    if (thread_card == kHost)
        reject(Misuse::Device, "wrong device: this thread never called hipSetDevice or cuCtxSetCurrent");
    return thread_card;
}

void require_current(Card card, const char* kind) {
    if (card == current_card()) return;
    reject(Misuse::Device, std::string("wrong device: the ") + kind + " belongs to " + describe(card) + " but " +
                               describe(thread_card) + " is current");
}

bool route_matches(const std::string& route, Card from, Card to) {
    const std::vector<std::string> ends = split(route, '>');
    if (ends.size() != 2) bad_setting("'" + route + "' is not A>B");
    return end_matches(ends[0], from) && end_matches(ends[1], to);
}

bool can_access(Card card, Card peer) {
    for (const std::string& route : split(setting("NO_PEER"), ','))
        if (route_matches(route, card, peer)) return false;
    return card != peer;
}

bool access_enabled(Card card, Card peer) { return peer_access[card][peer]; }

void set_access(Card card, Card peer, bool enabled) { peer_access[card][peer] = enabled; }

}  // namespace fake
