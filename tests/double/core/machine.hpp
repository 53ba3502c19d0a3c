// The pretend cards: which exist, which this process sees, which one a thread has chosen, and what they may reach.
#pragma once
#include <string>
#include <vector>

namespace fake {

// A position in the list of bus ids, the same in every process. Ordinals exist only at the C interface.
using Card = int;
constexpr Card kHost = -1;

struct Machine {
    std::vector<std::string> bus_ids;
    std::vector<Card> visible;  // by ordinal
    std::string name, arch;
    size_t memory_bytes;
};
// Makes the cards NVIDIA's, for the rest of the process. It must come before the first use of `machine`.
void start_cuda();
bool is_cuda();
const Machine& machine();
bool is_gfx12();

// Fails as HIP does for an ordinal out of range.
Card card_of(int ordinal);
// -1 if this process cannot see the card.
int ordinal_of(Card card);
std::string describe(Card card);
std::string host_name();

void choose_card(Card card);
// kHost until this thread chooses one.
Card chosen_card();
// Rejects a thread that relies on the default device.
Card current_card();
void require_current(Card card, const char* kind);

// Whether `route`, written A>B, covers this direction.
bool route_matches(const std::string& route, Card from, Card to);
bool can_access(Card card, Card peer);
bool access_enabled(Card card, Card peer);
void set_access(Card card, Card peer, bool enabled);

}  // namespace fake
