#include "hipblaslt/solutions.hpp"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "core/machine.hpp"
#include "core/settings.hpp"

namespace fake::blaslt {
namespace {

constexpr int kFavourites = 3;
constexpr size_t kWorkspaceBytes = 1 << 20;
constexpr double kFirstEfficiency = 0.6, kMinEfficiency = 0.3, kMaxRunnerUpEfficiency = 0.8;

int fastest_solution() { return 2 * configured_solutions() / 3; }

}  // namespace

int configured_solutions() { return number(setting("SOLUTIONS", is_cuda() ? "8" : "700")); }

double efficiency(int solution) {
    if (solution == fastest_solution()) return 1;
    if (solution == 0) return kFirstEfficiency;
    constexpr int kLevels = 23, kShuffle = 7;
    return kMinEfficiency + (kMaxRunnerUpEfficiency - kMinEfficiency) * (solution * kShuffle % kLevels) / kLevels;
}

size_t workspace_needed(int solution) {
    return solution > 0 && (solution == fastest_solution() || solution % 4 == 3) ? kWorkspaceBytes : 0;
}

std::vector<int> listing_order(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    // cuBLASLt lists only what it has ranked.
    if (is_cuda()) return order;
    std::shuffle(order.begin() + std::min(count, kFavourites), order.end(), std::mt19937(getpid()));
    return order;
}

}  // namespace fake::blaslt
