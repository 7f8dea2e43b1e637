#include "tests/support/operands.h"

#include <algorithm>

#include "reference/dot_options.h"

namespace mxref::test {
namespace {

uint32_t random_code(Random& random, Format format, Codes kind) {
  const FormatSpec f = spec(format);
  const uint32_t sign = random.between(0, 1) * f.sign_bit();
  if (kind == Codes::nonfinite && random.between(0, 199) == 0) {
    return random.between(0, 3) == 0 ? f.nan_code() : encode_overflow(format, sign != 0);
  }
  if (kind == Codes::gaussian || kind == Codes::nonfinite) {
    const float spread = f.bits() >= 16 ? 1 : to_float(format, f.largest_code()) / 4;
    return from_float(format, random.bell() * spread, Overflow::saturate);
  }
  const uint32_t magnitude =
      kind == Codes::sparse && random.between(0, 7) != 0 ? 0 : random.between(0, f.largest_code());
  return decode(format, sign | magnitude).is_nan() ? 0 : sign | magnitude;
}

void repeat_first_half(Random& random, ScaledTensor& operand, bool negate) {
  const Format format = operand.format();
  const int64_t half = operand.cols() / 64 * 32;
  std::vector<uint32_t> codes = unpack_codes(format, operand.codes());
  for (size_t i = 0; i < codes.size(); ++i) {
    const int64_t k = i % operand.cols();
    if (k < half || k >= 2 * half || random.between(0, 299) == 0) continue;
    const bool has_sign = negate && !decode(format, codes[i - half]).is_zero();
    codes[i] = codes[i - half] ^ (has_sign ? spec(format).sign_bit() : 0);
  }
  std::optional<Tensor> scales = operand.scales();
  if (const int64_t width = operand.tile().cols; scales && width <= kMxBlock) {
    const int64_t size = size_of(scales->dtype());
    for (int64_t start = 0; start < scales->size_bytes(); start += scales->cols() * size) {
      uint8_t* row = &scales->edit()[start];
      std::copy_n(row, half / width * size, row + half / width * size);
    }
  }
  operand = operand.with_data(pack_codes(format, operand.shape(), codes), scales, operand.tile());
}

}  // namespace

Order random_order(Random& random) {
  const auto sometimes = [&] { return random.between(0, 3) == 0; };
  const auto width = [&] { return pick<int64_t>(random, {32, 64, 64, 96, 128}); };
  Order order;
  if (sometimes()) order.split = width();
  if (sometimes()) {
    order.tree = random.between(0, 1) == 0;
    order.panels = order.tree ? pick(random, {2, 4, 4, 8}) : pick(random, {2, 3, 4});
  }
  order.fresh_tiles = sometimes();
  if (order.panels > 1 || order.fresh_tiles) order.tile = pick(random, {32, 32, 64});
  order.fused_scale = sometimes();
  order.bias_after_rounding = sometimes();
  order.scale_order =
      pick(random, {ScaleOrder::a_first, ScaleOrder::a_first, ScaleOrder::b_first, ScaleOrder::joined});
  if (sometimes()) order.promote = width();
  if (sometimes()) order.scale_every = width();
  order.k_width = pick(random, {0, 0, 4, 8});
  return order;
}

Tensor pack_codes(Format format, Shape shape, const std::vector<uint32_t>& codes) {
  const int bits = spec(format).storage_bits();
  if (bits == 4) shape.back() /= 2;
  Tensor tensor = Tensor::zeros(dtype_of(format), shape);
  uint8_t* bytes = tensor.edit().data();
  for (size_t i = 0; i < codes.size(); ++i) {
    for (int bit = 0; bit < bits; bit += 8) bytes[(i * bits + bit) / 8] |= codes[i] >> bit << (i * bits % 8);
  }
  return tensor;
}

std::vector<uint32_t> unpack_codes(Format format, const Tensor& tensor) {
  std::vector<uint32_t> codes(tensor.size_bytes() * 8 / spec(format).storage_bits());
  const MatrixView view{
      .format = format, .rows = 1, .cols = std::ssize(codes), .codes = tensor.view().data()};
  for (int64_t i = 0; i < view.cols; ++i) codes[i] = view.code(0, i);
  return codes;
}

ScaledTensor random_operand(Random& random, const Shape& shape, const OperandSpec& operand) {
  std::vector<uint32_t> codes(element_count(shape));
  for (uint32_t& code : codes) code = random_code(random, operand.format, operand.codes);
  std::optional<Tensor> scales;
  if (operand.least_scale <= operand.most_scale) {
    scales.emplace(operand.scale_type, scale_shape(shape, operand.tile));
    const auto byte = [&] {
      return static_cast<uint32_t>(random.between(operand.least_scale, operand.most_scale));
    };
    if (const auto format = format_of(operand.scale_type)) {
      std::vector<uint32_t> values(scales->size());
      for (uint32_t& code : values) {
        uint32_t bits = byte() << 23;
        bits |= random.between(0, 0x7FFFFF);
        code = *format == Format::f32 ? bits : convert(Format::f32, bits, *format, Overflow::saturate);
      }
      scales = pack_codes(*format, scales->shape(), values);
    } else {
      std::ranges::generate(scales->edit(), byte);
    }
  }
  ScaledTensor tensor(pack_codes(operand.format, shape, codes), scales, {operand.format, operand.tile});
  if (!scales || operand.second == SecondScale::none) return tensor;

  // Simple factors leave ties in a product, and the others do not.
  std::vector<float> seconds(pick<int64_t>(random, {1, tensor.batch(), tensor.batch() * tensor.rows()}));
  for (float& second : seconds) {
    const auto exponent = static_cast<uint32_t>(pick(random, {127, 120, 100, 10, 250}));
    const float any = float_of(exponent << 23 | random.between(0, 0x7FFFFF));
    second = pick(random, {any, any, 1.0F, 0.75F, -3.0F});
  }
  return tensor.with_second_scale(Tensor::of(DType::f32, {std::ssize(seconds)}, seconds), operand.second);
}

void vary_block_format(Random& random, OperandSpec& operand) {
  operand.scale_type = pick(random, {DType::e4m3, DType::e4m3, DType::bf16, DType::f16, DType::f32});
  operand.tile = pick<Tile>(random, {{1, 32}, {128, 128}, kRowTile, kTensorTile});
  if (spec(operand.format).bits() > 8) return;
  if (operand.scale_type == DType::e4m3 && random.between(0, 3) > 0)
    operand.tile = {pick(random, {1, 1, 16}), 16};
  operand.second = pick(random, {SecondScale::none, SecondScale::factor, SecondScale::divisor});
}

void make_cancel(Random& random, DotInputs& inputs) {
  repeat_first_half(random, inputs.a, true);
  repeat_first_half(random, inputs.b, false);
}

std::string first_difference(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return fmt::format("{} {}, not {} {}", name(actual.dtype()), to_string(actual.shape()),
                       name(expected.dtype()), to_string(expected.shape()));
  }
  if (actual == expected) return "none";
  const int64_t size = size_of(actual.dtype());
  const auto bytes = actual.view();
  const int64_t index = (std::ranges::mismatch(bytes, expected.view()).in1 - bytes.begin()) / size;
  const auto word = [&](const Tensor& tensor) {
    uint64_t value = 0;
    std::copy_n(&tensor.view()[index * size], size, reinterpret_cast<uint8_t*>(&value));
    return value;
  };
  return fmt::format("[{}, {}] is {:#x}, not {:#x}", index / actual.cols(), index % actual.cols(),
                     word(actual), word(expected));
}

}  // namespace mxref::test
