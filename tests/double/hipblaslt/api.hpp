// The functions of hipBLASLt that cuBLASLt's are made from.
#pragma once
#include "core/objects.hpp"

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

extern "C" {
int hipblasLtCreate(Handle* library);
int hipblasLtDestroy(Handle library);
int hipblasLtMatrixLayoutCreate(Handle* layout, int type, uint64_t rows, uint64_t columns, int64_t leading);
int hipblasLtMatrixLayoutSetAttribute(Handle layout, int attribute, const void* value, size_t bytes);
int hipblasLtMatrixLayoutDestroy(Handle layout);
int hipblasLtMatmulDescCreate(Handle* description, int compute, int scale);
int hipblasLtMatmulDescSetAttribute(Handle description, int attribute, const void* value, size_t bytes);
int hipblasLtMatmulDescDestroy(Handle description);
int hipblasLtMatmulPreferenceCreate(Handle* preference);
int hipblasLtMatmulPreferenceSetAttribute(Handle preference, int attribute, const void* value, size_t bytes);
int hipblasLtMatmulPreferenceDestroy(Handle preference);
int hipblasLtMatmulAlgoGetHeuristic(Handle library, Handle description, Handle a, Handle b, Handle c, Handle d,
                                    Handle preference, int requested, Heuristic* results, int* returned);
int hipblasLtMatmul(Handle library, Handle description, const void* alpha, const void* a, Handle a_layout,
                    const void* b, Handle b_layout, const void* beta, const void* c, Handle c_layout, void* d,
                    Handle d_layout, const Algorithm* algorithm, void* workspace, size_t workspace_bytes,
                    Handle stream);
}

}  // namespace fake::blaslt
