// The pretend solutions. A solution's speed and workspace follow from its number alone.
#pragma once
#include <cstddef>
#include <vector>

namespace fake::blaslt {

int configured_solutions();
// The fraction of the card's full speed.
double efficiency(int solution);
size_t workspace_needed(int solution);
// The numbers below `count`: the library's favourites, then the rest in an order of this process's own.
std::vector<int> listing_order(int count);

}  // namespace fake::blaslt
