// The objects that describe a GEMM. Types and epilogues have hipBLASLt's numbers, and the rest is translated.
#include "hipblaslt/descriptors.hpp"

#include "cublaslt/status.hpp"

namespace fake::cublaslt {
namespace {

constexpr size_t kVersion = 130002;
constexpr int kTransposeA = 3, kTransposeB = 4;

struct Translation {
    int cuda, rocm;
};

constexpr Translation kOperations[] = {{0, blaslt::kAsIs}, {1, blaslt::kTransposed}};
// 32F, 64F and 32I.
constexpr Translation kComputeTypes[] = {{68, blaslt::kCompute32F}, {70, 7}, {72, blaslt::kCompute32I}};
// The batch's count and stride.
constexpr Translation kLayoutAttributes[] = {{5, 0}, {6, 1}};
// The transposes, the epilogue, and the bias's address and type.
constexpr Translation kDescriptionAttributes[] = {{kTransposeA, 0}, {kTransposeB, 1}, {7, 2}, {8, 3}, {26, 4}};

template <size_t count>
int translate(const Translation (&table)[count], int cuda, const std::string& what) {
    for (const Translation& entry : table)
        if (entry.cuda == cuda) return entry.rocm;
    reject(Misuse::Value, what + " " + std::to_string(cuda) + " is unknown to the double");
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return kVersion; }

int cublasLtCreate(Handle* library) {
    return call(__func__, [&] { blaslt::hipblasLtCreate(library); });
}

int cublasLtMatrixLayoutCreate(Handle* layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
    return call(__func__, [&] { blaslt::hipblasLtMatrixLayoutCreate(layout, type, rows, columns, leading); });
}

int cublasLtMatmulDescCreate(Handle* description, int compute, int scale) {
    return call(__func__, [&] {
        blaslt::hipblasLtMatmulDescCreate(description, translate(kComputeTypes, compute, "compute type"), scale);
    });
}

int cublasLtMatmulPreferenceCreate(Handle* preference) {
    return call(__func__, [&] { blaslt::hipblasLtMatmulPreferenceCreate(preference); });
}

int cublasLtMatrixLayoutSetAttribute(Handle layout, int attribute, const void* value, size_t bytes) {
    return call(__func__, [&] {
        blaslt::hipblasLtMatrixLayoutSetAttribute(layout, translate(kLayoutAttributes, attribute, "attribute"), value,
                                                  bytes);
    });
}

int cublasLtMatmulDescSetAttribute(Handle description, int attribute, const void* value, size_t bytes) {
    return call(__func__, [&] {
        int32_t operation;
        if ((attribute == kTransposeA || attribute == kTransposeB) && value && bytes == sizeof operation) {
            operation = translate(kOperations, *static_cast<const int32_t*>(value), "operation");
            value = &operation;
        }
        blaslt::hipblasLtMatmulDescSetAttribute(description, translate(kDescriptionAttributes, attribute, "attribute"),
                                                value, bytes);
    });
}

int cublasLtMatmulPreferenceSetAttribute(Handle preference, int attribute, const void* value, size_t bytes) {
    return call(__func__, [&] { blaslt::hipblasLtMatmulPreferenceSetAttribute(preference, attribute, value, bytes); });
}

int cublasLtDestroy(Handle library) {
    return call(__func__, [&] { blaslt::hipblasLtDestroy(library); });
}

int cublasLtMatrixLayoutDestroy(Handle layout) {
    return call(__func__, [&] { blaslt::hipblasLtMatrixLayoutDestroy(layout); });
}

int cublasLtMatmulDescDestroy(Handle description) {
    return call(__func__, [&] { blaslt::hipblasLtMatmulDescDestroy(description); });
}

int cublasLtMatmulPreferenceDestroy(Handle preference) {
    return call(__func__, [&] { blaslt::hipblasLtMatmulPreferenceDestroy(preference); });
}

}  // extern "C"
}  // namespace fake::cublaslt
