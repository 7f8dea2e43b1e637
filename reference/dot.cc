#include "reference/dot.h"

#include <numeric>

#include "base/advice.h"
#include "base/parallel.h"
#include "reference/dequantize.h"
#include "reference/dot_problem.h"
#include "reference/dot_scalar.h"
#include "reference/kulisch.h"
#include "reference/simd/kernels.h"

namespace mxref::inline reference {
namespace {

void check_addend(const std::optional<Tensor>& tensor, std::string_view label, const Shape& shape) {
  if (!tensor) return;
  const auto format = format_of(tensor->dtype());
  if (!format || spec(*format).bits() < 16)
    fail("{} is {}, but must be F32, BF16 or F16", label, name(tensor->dtype()));
  if (tensor->shape() != shape)
    fail("{} is {}, but must be {}", label, to_string(tensor->shape()), to_string(shape));
}

// Checks the call, and has `solve` fill in each matrix of the batch.
template <class Solve>
Tensor for_each_problem(const DotInputs& inputs, const DotOptions& options, const Solve& solve) {
  const Shape shape = output_shape(inputs);
  if (const auto reason = why_refused(inputs, options)) fail("{}", *reason);
  Tensor out(dtype_of(options.out), shape);
  uint8_t* const out_bytes = out.edit().data();
  const Tensor acc = inputs.acc ? cast(*inputs.acc, Format::f32) : Tensor();
  const Tensor bias = inputs.bias ? cast(*inputs.bias, Format::f32) : Tensor();
  // Under one b, matrices whose rows have their own scales are one tall matrix.
  const bool one_tall = inputs.b.batch() == 1 && inputs.a.tile().rows == 1;
  const int64_t problems = one_tall ? 1 : out.batch();
  const int64_t outputs = out.size() / problems;
  const auto solve_one = [&](int64_t i, int /*thread*/) {
    MatrixView a = inputs.a.matrix(i);
    if (one_tall) a.rows *= out.batch();
    solve(DotProblem{.a = a,
                     .b = inputs.b.matrix(inputs.b.batch() > 1 ? i : 0),
                     .acc = inputs.acc ? acc.view<float>().data() + i * outputs : nullptr,
                     .bias = bias.view<float>().data(),
                     .out_format = options.out,
                     .out = out_bytes + storage_bytes(options.out, i * outputs)});
  };
  if (problems == 1) {
    solve_one(0, 0);
  } else {  // Small matrices take a thread each, and large ones all threads in turn.
    const bool small = outputs < (1 << 22) / inputs.a.cols();
    parallel_for("dot", problems, solve_one, small ? thread_count() : 1);
  }
  return out;
}

template <class Output>
void fill_by_definition(const DotProblem& problem, const Output& output) {
  const int64_t run = ceil_div(1 << 16, problem.a.cols);
  const int64_t outputs = problem.a.rows * problem.b.rows;
  parallel_for("dot", ceil_div(outputs, run), [&](int64_t index, int /*thread*/) {
    for (int64_t i = index * run; i < std::min(outputs, (index + 1) * run); ++i) {
      problem.store(i / problem.b.rows, i % problem.b.rows, output(i / problem.b.rows, i % problem.b.rows));
    }
  });
}

}  // namespace

void check_shapes(const DotInputs& inputs) {
  const Shape a = inputs.a.shape();
  const Shape b = inputs.b.shape();
  const auto refuse = [&](std::string_view cause) {
    fail("a is {} and b is {}, but {}", to_string(a), to_string(b), cause);
  };
  if (b.size() != 2 && (b.size() != 3 || a.size() != 3))
    refuse("b must be [N, K], or [B, N, K] for an a of [B, M, K]");
  if (b.size() == 3 && a[0] != b[0]) refuse("their batches must be equal");
  if (a.back() != b.back()) {
    refuse(a.back() == inputs.b.rows()
               ? "b looks like [K, N]; transpose it, or pass " + option_text("b_layout", "column-major")
               : "both must end in K");
  }
  if (a.back() % kKMultiple != 0) refuse("K must be a multiple of 32");
  Shape shape = a;
  shape.back() = inputs.b.rows();
  check_addend(inputs.acc, "acc", shape);
  check_addend(inputs.bias, "bias", {shape.back()});
}

Shape output_shape(const DotInputs& inputs) {
  check_shapes(inputs);
  Shape shape = inputs.a.shape();
  shape.back() = inputs.b.rows();
  return shape;
}

int64_t shared_scale_width(const DotInputs& inputs) {
  int64_t width = 0;
  for (const ScaledTensor* operand : {&inputs.a, &inputs.b}) {
    if (operand->scales() && operand->tile().cols != kWhole) width = std::gcd(width, operand->tile().cols);
  }
  return width == 0 ? kWhole : width;
}

uint32_t exact_output(const DotProblem& problem, const DotOptions& options, int64_t m, int64_t n) {
  const auto number = [](float value) { return decode(Format::f32, bits_of(value)); };
  const MatrixView& a = problem.a;
  const MatrixView& b = problem.b;
  const auto second = [&](const MatrixView& matrix, int64_t row) {
    return matrix.second_scales != nullptr ? number(matrix.second_factor(row)) : Number{.significand = 1};
  };
  const Number a_second = second(a, m);
  const Number b_second = second(b, n);
  const int64_t step = std::min<int64_t>({kKMultiple, a.format.tile.cols, b.format.tile.cols});
  Kulisch sum;
  sum.add({number(problem.acc_at(m, n))});
  for (int64_t first = 0; first < a.cols; first += step) {
    const Number a_scale = number(a.scale(m, first, options.scale_decode));
    const Number b_scale = number(b.scale(n, first, options.scale_decode));
    for (int64_t k = first; k < first + step; ++k) {
      const Number x = decode(a.format.element, a.code(m, k));
      const Number y = decode(b.format.element, b.code(n, k));
      sum.add({x, a_scale, a_second, y, b_scale, b_second});
    }
  }
  if (problem.bias == nullptr) return sum.rounded(options.out);
  if (!options.order.bias_after_rounding) {
    sum.add({number(problem.bias[n])});
    return sum.rounded(options.out);
  }
  return from_float(options.out, to_float(options.out, sum.rounded(options.out)) + problem.bias[n]);
}

Tensor dot_by_definition(const DotInputs& inputs, const DotOptions& options) {
  return for_each_problem(inputs, options, [&](const DotProblem& problem) {
    if (options.target == Target::exact) {
      fill_by_definition(problem, [&](int64_t m, int64_t n) { return exact_output(problem, options, m, n); });
      return;
    }
    const Arithmetic how = arithmetic_of(inputs, options);
    fill_by_definition(problem, [&](int64_t m, int64_t n) {
      return hardware_output(how, problem.a, problem.b, m, n, problem.acc_at(m, n), problem.bias_at(n));
    });
  });
}

Tensor dot(const DotInputs& inputs, const DotOptions& options) {
  if (inputs.a.cols() > simd::kMaxDotK) return dot_by_definition(inputs, options);
  return for_each_problem(inputs, options, [&](const DotProblem& problem) {
    if (options.target == Target::exact) return simd::exact_dot(problem, options);
    simd::hardware_dot(problem, arithmetic_of(inputs, options));
  });
}

}  // namespace mxref::inline reference
