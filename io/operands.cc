#include "io/operands.h"

#include "base/advice.h"

namespace mxref::io {
namespace {

// Nothing if it cannot be read.
std::optional<int64_t> k_of(const StoredOperand& b) {
  try {
    return b.read("b").cols();
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Whether b has this K if its tensors, as they are indexed, are in `layouts`.
bool fits(StoredOperand b, const Layouts& layouts, int64_t k_count) {
  b.codes = {b.codes.dense("b")};
  if (b.scales) b.scales = {b.scales->dense("b_scale")};
  b.how.layouts = layouts;
  return k_of(b) == k_count;
}

// For a b that does not fit a as it is stated. If it would fit as [K, N], that is the likely cause.
void refuse_transposed(const StoredOperand& b, int64_t k_count) {
  const Layouts& stated = b.how.layouts;
  if (stated.layout) return;
  const std::string shape = to_string(b.codes.dense("b").shape());
  const std::string of_codes = option_text("b_layout", "column-major");
  const std::string of_scales = option_text("b_scale_layout", "column-major");
  const bool scales_are_open = b.scales && !stated.scale_layout;

  if (scales_are_open && fits(b, {.scale_layout = Layout::column_major}, k_count)) {
    const bool codes_may_be_too = fits(b, {Layout::column_major, Layout::column_major}, k_count);
    fail("b_scale is {}, which for b {} looks transposed; transpose it, or pass {}{}",
         to_string(b.scales->dense("b_scale").shape()), shape, of_scales,
         codes_may_be_too ? ". If b is [K, N], transpose that too" : "");
  }
  if (fits(b, {Layout::column_major, stated.scale_layout}, k_count))
    fail("b is {}, which looks like [K, N]; transpose it, or pass {}", shape, of_codes);
  if (scales_are_open && fits(b, {Layout::column_major, Layout::column_major}, k_count)) {
    fail("b is {}, which looks like [K, N]; transpose it and its scales, or pass {} and {}", shape, of_codes,
         of_scales);
  }
}

ScaledTensor read_b(const StoredOperand& b, int64_t k_count) {
  std::optional<ScaledTensor> read;
  try {
    read = b.read("b", k_count);
  } catch (const Error&) {
    // A b that fits as it is indexed was refused for another cause.
    if (!fits(b, b.how.layouts, k_count)) refuse_transposed(b, k_count);
    throw;
  }
  if (read->cols() != k_count) refuse_transposed(b, k_count);
  return std::move(*read);
}

}  // namespace

std::pair<ScaledTensor, ScaledTensor> read_operands(const StoredOperand& a, const StoredOperand& b) {
  const bool needs_k = a.how.layouts.of_codes() == Layout::column_major && a.codes.has_column_major_strides();
  ScaledTensor lhs = a.read("a", needs_k ? k_of(b) : std::nullopt);
  ScaledTensor rhs = read_b(b, lhs.cols());
  return {std::move(lhs), std::move(rhs)};
}

std::optional<std::string> doubt_about_b(const StoredOperand& b) {
  if (b.how.layouts.layout || !b.codes.has_column_major_strides()) return std::nullopt;
  const Shape& shape = b.codes.view.shape.empty() ? b.codes.buffer.shape() : b.codes.view.shape;
  if (shape.back() != shape.end()[-2]) return std::nullopt;
  return "b is a square, transposed view, and was read as [N, K]; if it is [K, N], as w.T is, pass its "
         "transpose";
}

}  // namespace mxref::io
