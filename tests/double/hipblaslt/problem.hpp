// A checked GEMM, D = epilogue(alpha op(A) op(B) + beta C).
#pragma once
#include "core/timing.hpp"
#include "hipblaslt/descriptors.hpp"

namespace fake::blaslt {

size_t element_bytes(int type);
// From the first element to the last, over all batches.
size_t extent_bytes(const Layout& layout);

struct Problem {
    // Rejects descriptors that contradict each other.
    Problem(Handle description, Handle a, Handle b, Handle c, Handle d);

    int solution_count() const;
    Micros duration(int solution, Card card) const;
    // Problems that differ only in size have the same family, and share their solutions.
    uint64_t family() const;
    bool is_tn() const;
    int bias_type() const;

    Description description;
    Layout a, b, c, d;
    size_t m, n, k;
};

}  // namespace fake::blaslt
