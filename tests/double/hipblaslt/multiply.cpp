#include "hipblaslt/multiply.hpp"

#include <map>
#include <string_view>

#include "core/floats.hpp"

namespace fake::blaslt {
namespace {

constexpr size_t kTile = 16;
constexpr size_t kRememberedBytes = 64 << 20;

template <class T>
T load(const char* data, size_t index) {
    return reinterpret_cast<const T*>(data)[index];
}

template <class Sum>
Sum decode(int type, const char* data, size_t index) {
    switch (type) {
        case kF16: return float(load<_Float16>(data, index));
        case kBf16: return load<Bf16>(data, index);
        case kFp8: return load<Fp8>(data, index);
        case kI8: return load<int8_t>(data, index);
        case kI32: return load<int32_t>(data, index);
        default: return load<float>(data, index);
    }
}

void encode(int type, char* data, size_t index, double value) {
    const auto store = [&](auto element) { reinterpret_cast<decltype(element)*>(data)[index] = element; };
    switch (type) {
        case kF16: return store(_Float16(float(value)));
        case kBf16: return store(Bf16(value));
        case kI8: return store(int8_t(fmax(INT8_MIN, fmin(INT8_MAX, rint(value)))));
        case kI32: return store(int32_t(llrint(value)));
        default: return store(float(value));
    }
}

// One batch of op(matrix), column-major without padding.
template <class Sum>
std::vector<Sum> unpack(const Layout& layout, int operation, const char* data, int batch) {
    std::vector<Sum> dense(layout.rows * layout.columns);
    for (size_t column = 0; column < layout.columns; column++)
        for (size_t row = 0; row < layout.rows; row++)
            dense[operation == kAsIs ? column * layout.rows + row : row * layout.columns + column] =
                decode<Sum>(layout.type, data, batch * layout.batch_stride + column * layout.leading + row);
    return dense;
}

double activate(int epilogue, double value) {
    if (epilogue & kRelu) return value < 0 ? 0 : value;
    // The tanh approximation.
    if (epilogue & kGelu) return 0.5 * value * (1 + tanh(sqrt(2 / M_PI) * (value + 0.044715 * value * value * value)));
    return value;
}

// Writes one batch of D to `result`, without padding.
template <class Sum>
void multiply_batch(const Problem& problem, const Operands& operands, int batch, char* result) {
    const size_t m = problem.m, k = problem.k;
    const auto a = unpack<Sum>(problem.a, problem.description.operation_a, operands.a.data, batch);
    const auto b = unpack<Sum>(problem.b, problem.description.operation_b, operands.b.data, batch);
    const int bias_type = operands.bias.data ? problem.bias_type() : kUnset;
    for (size_t column = 0; column < problem.n; column++) {
        std::vector<Sum> sums(m);
        for (size_t step = 0; step < k; step++) {
            const Sum factor = b[column * k + step];
            for (size_t row = 0; row < m; row++) sums[row] += a[step * m + row] * factor;
        }
        const size_t c_column = batch * problem.c.batch_stride + column * problem.c.leading;
        for (size_t row = 0; row < m; row++) {
            double value = operands.alpha * sums[row];
            if (operands.c.data)
                value += operands.beta * decode<double>(problem.c.type, operands.c.data, c_column + row);
            if (operands.bias.data) value += decode<double>(bias_type, operands.bias.data, row);
            encode(problem.d.type, result, column * m + row, activate(problem.description.epilogue, value));
        }
    }
}

// Everything that the result depends on.
std::vector<size_t> fingerprint(const Problem& problem, const Operands& operands) {
    std::vector<size_t> parts{problem.family(), size_t(problem.description.bias_type),
                              std::hash<double>{}(operands.alpha), std::hash<double>{}(operands.beta)};
    for (const Layout* layout : {&problem.a, &problem.b, &problem.c})
        for (const size_t part : {layout->rows, layout->columns, size_t(layout->leading), size_t(layout->batches),
                                  size_t(layout->batch_stride)})
            parts.push_back(part);
    for (const Span* input : {&operands.a, &operands.b, &operands.c, &operands.bias})
        parts.push_back(std::hash<std::string_view>{}({input->data, input->bytes}));
    return parts;
}

// Every batch of D, without padding. A benchmark repeats its GEMMs, so results are remembered by their inputs.
const std::string& product(const Problem& problem, const Operands& operands) {
    thread_local std::map<std::vector<size_t>, std::string> remembered;
    thread_local size_t remembered_bytes = 0;
    if (remembered_bytes > kRememberedBytes) remembered.clear(), remembered_bytes = 0;
    std::string& result = remembered[fingerprint(problem, operands)];
    if (!result.empty()) return result;
    const size_t batch_bytes = problem.m * problem.n * element_bytes(problem.d.type);
    result.resize(batch_bytes * problem.d.batches);
    remembered_bytes += result.size();
    const auto compute = problem.a.type == kI8 ? multiply_batch<int32_t> : multiply_batch<float>;
    for (int batch = 0; batch < problem.d.batches; batch++)
        compute(problem, operands, batch, &result[batch * batch_bytes]);
    return result;
}

}  // namespace

void multiply(const Problem& problem, const Operands& operands, bool skip_last_tile) {
    const Layout& d = problem.d;
    const size_t element = element_bytes(d.type);
    const char* next = product(problem, operands).data();
    for (int batch = 0; batch < d.batches; batch++)
        for (size_t column = 0; column < d.columns; column++, next += d.rows * element) {
            const bool in_last_tile = batch == d.batches - 1 && column + kTile >= d.columns;
            const size_t rows = d.rows - (skip_last_tile && in_last_tile ? std::min(kTile, d.rows) : 0);
            memcpy(operands.d.data + (batch * d.batch_stride + column * d.leading) * element, next, rows * element);
        }
}

}  // namespace fake::blaslt
