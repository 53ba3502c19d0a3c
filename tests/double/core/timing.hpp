// The model behind the times that events report.
#pragma once
#include <optional>

#include "core/machine.hpp"

namespace fake {

using Micros = double;

// How many times longer than modelled the events say that everything took.
double time_scale();
Micros latency();
// The time that loading `code` adds to its first launch on this card in this process; none for a later launch.
std::optional<Micros> first_launch(Card card, const std::string& code);
// How many times slower this card's GEMMs and own memory are.
double slowdown(Card card);
// Reading or writing `bytes` of the card's own memory.
Micros memory_time(Card card, double bytes);
// Moving `bytes`, without the latency. Either end may be the host, and both may be the same card.
Micros transfer_time(Card from, Card to, double bytes);

}  // namespace fake
