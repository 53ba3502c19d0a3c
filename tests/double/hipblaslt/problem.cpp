#include "hipblaslt/problem.hpp"

#include "core/settings.hpp"
#include "hipblaslt/solutions.hpp"

namespace fake::blaslt {
namespace {

constexpr struct InputType {
    int type;
    const char* name;
    double speed;  // against FP16
    int compute, scale, outputs[3];
} kInputTypes[] = {
    {kF16, "fp16", 1, kCompute32F, kF32, {kF16, kF32, kUnset}},
    {kBf16, "bf16", 1, kCompute32F, kF32, {kBf16, kF32, kUnset}},
    {kFp8, "fp8", 2, kCompute32F, kF32, {kF16, kBf16, kF32}},
    {kI8, "int8", 2, kCompute32I, kI32, {kI32, kI8, kUnset}},
    {kF32, "fp32", 0.25, kCompute32F, kF32, {kF32, kUnset, kUnset}},
};

// Null for a combination of types that has no solutions.
const InputType* input_type(const Problem& problem) {
    if (problem.a.type != problem.b.type || problem.c.type != problem.d.type) return nullptr;
    for (const InputType& input : kInputTypes)
        for (const int output : input.outputs)
            if (input.type == problem.a.type && output == problem.d.type &&
                input.compute == problem.description.compute)
                return &input;
    return nullptr;
}

double nn_penalty(const std::string& type) {
    for (const std::string& entry : split(setting("NN_PENALTY"), ',')) {
        if (entry.find('=') == std::string::npos) return number(entry);
        if (const Assignment penalty = assignment(entry); penalty.key == type) return number(penalty.value);
    }
    return 1;
}

void check_layout(const Layout& layout, int batches) {
    require(layout.rows > 0 && layout.columns > 0, "a matrix is empty");
    require(layout.leading >= int64_t(layout.rows), "a leading dimension is less than the rows");
    require(layout.batches == batches && batches > 0, "the four layouts need the same, positive batch count");
    require(layout.batch_stride >= 0, "a batch stride is negative");
}

}  // namespace

size_t element_bytes(int type) {
    require(type == kF32 || type == kI32 || type == kF16 || type == kBf16 || type == kI8 || type == kFp8,
            "unknown type");
    return type == kF32 || type == kI32 ? 4 : type == kF16 || type == kBf16 ? 2 : 1;
}

size_t extent_bytes(const Layout& layout) {
    return ((layout.batches - 1) * layout.batch_stride + (layout.columns - 1) * layout.leading + layout.rows) *
           element_bytes(layout.type);
}

Problem::Problem(Handle description_handle, Handle a_handle, Handle b_handle, Handle c_handle, Handle d_handle)
    : description(*find<Description>(description_handle)),
      a(*find<Layout>(a_handle)),
      b(*find<Layout>(b_handle)),
      c(*find<Layout>(c_handle)),
      d(*find<Layout>(d_handle)),
      m(d.rows),
      n(d.columns),
      k(description.operation_a == kAsIs ? a.columns : a.rows) {
    for (const Layout* layout : {&a, &b, &c, &d}) check_layout(*layout, d.batches);
    for (const int operation : {description.operation_a, description.operation_b})
        require(operation == kAsIs || operation == kTransposed,
                "an operation is neither HIPBLAS_OP_N nor HIPBLAS_OP_T");
    const bool b_as_is = description.operation_b == kAsIs;
    require((description.operation_a == kAsIs ? a.rows : a.columns) == m && (b_as_is ? b.rows : b.columns) == k &&
                (b_as_is ? b.columns : b.rows) == n && c.rows == m && c.columns == n,
            "the matrices' shapes do not fit each other");
    require(d.batches == 1 || size_t(d.batch_stride) >= m * n, "the batches of D overlap; the default stride is 0");
    const int activation = description.epilogue & ~kBias;
    require(
        description.epilogue == kPlain || description.epilogue == kBias || activation == kRelu || activation == kGelu,
        "the epilogue is unknown to the double");
    if (const InputType* input = input_type(*this))
        require(description.scale == input->scale, "the scale type does not fit the compute type");
}

int Problem::solution_count() const {
    const InputType* input = input_type(*this);
    if (!input) return 0;
    for (const std::string& name : split(setting("NO_GEMM"), ','))
        if (name == input->name) return 0;
    return configured_solutions();
}

// Every factor scales the latency too, so that ratios hold at any size.
Micros Problem::duration(int solution, Card card) const {
    const InputType& input = *input_type(*this);
    const double flop_per_micro = number(setting("GEMM_TFLOPS", "88")) * input.speed * 1e6;
    const bool nn = description.operation_a == kAsIs && description.operation_b == kAsIs;
    return std::max(latency(), 2.0 * m * n * k * d.batches / flop_per_micro) / efficiency(solution) * slowdown(card) *
           (nn ? nn_penalty(input.name) : 1);
}

uint64_t Problem::family() const {
    uint64_t family = 0;
    for (const int part : {a.type, d.type, description.operation_a, description.operation_b, description.epilogue})
        family = family << 8 | uint8_t(part);
    return family;
}

bool Problem::is_tn() const { return description.operation_a == kTransposed && description.operation_b == kAsIs; }

int Problem::bias_type() const {
    if (description.bias_type != kUnset) return description.bias_type;
    require(a.type == d.type, "set the bias type where D's type is not A's; the double assumes no default there");
    return d.type;
}

}  // namespace fake::blaslt
