// The heuristic, and the GEMM call itself.
#include <set>

#include "core/stream.hpp"
#include "core/trace.hpp"
#include "hipblaslt/multiply.hpp"

namespace fake::blaslt {

// hipblasLtMatmulAlgo_t.
struct Algorithm {
    int32_t solution;
    uint64_t family;
    size_t workspace_limit;
};

// hipblasLtMatmulHeuristicResult_t.
struct Heuristic {
    Algorithm algorithm;
    size_t workspace_bytes;
    int32_t state;
    float waves;
    int32_t reserved[4];
};
static_assert(sizeof(Algorithm) == 24 && sizeof(Heuristic) == 56);

namespace {

double scalar(const Problem& problem, const void* value) {
    require(value, "alpha or beta is null");
    if (problem.description.scale == kI32) return *static_cast<const int32_t*>(value);
    return *static_cast<const float*>(value);
}

Span bias(const Problem& problem) {
    if (!(problem.description.epilogue & kBias)) return {};
    return reach_own(problem.description.bias, problem.m * element_bytes(problem.bias_type()));
}

int chosen_solution(const Problem& problem, const Algorithm* algorithm) {
    if (problem.solution_count() == 0) throw Failure{kNotSupported};
    if (!algorithm) return 0;
    require(algorithm->family == problem.family() && unsigned(algorithm->solution) < unsigned(problem.solution_count()),
            "the algorithm is not one that the heuristic gave for these types, transposes and epilogue");
    return algorithm->solution;
}

bool is_first_launch(Card card, uint64_t family, int solution) {
    static std::mutex mutex;
    static auto& launched = *new std::set<std::tuple<Card, uint64_t, int>>;
    const std::lock_guard lock(mutex);
    return launched.emplace(card, family, solution).second;
}

}  // namespace

extern "C" {

int hipblasLtMatmulAlgoGetHeuristic(Handle library, Handle description, Handle a, Handle b, Handle c, Handle d,
                                    Handle preference, int requested, Heuristic* results, int* returned) {
    return plain_call(__func__, kStatuses, [&] {
        find_current<Library>(library);
        const Problem problem(description, a, b, c, d);
        const size_t limit = find<Preference>(preference)->workspace_bytes;
        require(requested > 0 && results, "no solution is asked for");
        int& count = out(returned) = 0;
        for (int solution = 0; solution < problem.solution_count() && count < requested; solution++)
            if (const size_t needed = workspace_needed(solution); needed <= limit)
                results[count++] = {{solution, problem.family(), limit}, needed, 0, 1, {}};
    });
}

int hipblasLtMatmul(Handle library, Handle description, const void* alpha, const void* a, Handle a_layout,
                    const void* b, Handle b_layout, const void* beta, const void* c, Handle c_layout, void* d,
                    Handle d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes,
                    Handle stream_handle) {
    return guarded(__func__, kStatuses, [&] {
        find_current<Library>(library);
        const auto stream = stream_for_work(stream_handle);
        const Problem problem(description, a_layout, b_layout, c_layout, d_layout);
        const int solution = chosen_solution(problem, algorithm);
        require(workspace_bytes >= workspace_needed(solution), "the workspace is too small for this solution");
        const Operands operands{scalar(problem, alpha),
                                scalar(problem, beta),
                                reach_own(a, extent_bytes(problem.a)),
                                reach_own(b, extent_bytes(problem.b)),
                                reach_own(c, scalar(problem, beta) == 0 ? 0 : extent_bytes(problem.c)),
                                reach_own(d, extent_bytes(problem.d)),
                                bias(problem),
                                reach_own(workspace, workspace_bytes)};
        const Fault fault = inject({operands.d.bytes, kHost, "", solution});
        if (is_first_launch(stream->card, problem.family(), solution))
            trace("solution", stream->card, "number", solution);
        stream->submit({problem.duration(solution, stream->card),
                        [=] { multiply(problem, operands, fault.effect == Effect::Corrupt); }, fault});
    });
}

}  // extern "C"
}  // namespace fake::blaslt
