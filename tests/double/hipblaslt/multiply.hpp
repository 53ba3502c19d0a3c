// The arithmetic of a GEMM.
#pragma once
#include "core/memory.hpp"
#include "hipblaslt/problem.hpp"

namespace fake::blaslt {

// An empty span stands for an operand that is not used.
struct Operands {
    double alpha, beta;
    Span a, b, c, d, bias, workspace;
};

void multiply(const Problem& problem, const Operands& operands, bool skip_last_tile);

}  // namespace fake::blaslt
