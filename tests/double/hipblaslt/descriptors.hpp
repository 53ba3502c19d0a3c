// The objects that describe a GEMM, and hipBLASLt's constants.
#pragma once
#include "core/inject.hpp"
#include "core/objects.hpp"

namespace fake::blaslt {

constexpr int kInvalidValue = 3, kInternalError = 6, kNotSupported = 7;
constexpr Statuses kStatuses{kInternalError, [](Misuse) { return kInvalidValue; }};

enum DataType { kUnset = -1, kF32 = 0, kF16 = 2, kI8 = 3, kI32 = 10, kBf16 = 14, kFp8 = 28 };
enum ComputeType { kCompute32F = 2, kCompute32I = 9 };
enum Operation { kAsIs = 111, kTransposed = 112 };
// Bits of hipblasLtEpilogue_t.
enum Epilogue { kPlain = 1, kRelu = 2, kBias = 4, kGelu = 32 };

struct Library : Object {
    static constexpr const char* kKind = "GEMM library handle";
};

// Column-major.
struct Layout : Object {
    static constexpr const char* kKind = "matrix layout";
    int32_t type, batches = 1;
    uint64_t rows, columns;
    int64_t leading, batch_stride = 0;
};

struct Description : Object {
    static constexpr const char* kKind = "matmul description";
    int32_t compute, scale, operation_a = kAsIs, operation_b = kAsIs, epilogue = kPlain, bias_type = kUnset;
    const void* bias = nullptr;
};

struct Preference : Object {
    static constexpr const char* kKind = "matmul preference";
    uint64_t workspace_bytes = 0;
};

}  // namespace fake::blaslt
