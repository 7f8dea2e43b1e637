#include "verify/diff/reading.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include <unordered_set>

#include "base/advice.h"
#include "base/random.h"
#include "reference/dequantize.h"

namespace mxref::verify {
namespace {

// Past this, the bound on an f32 sum in any order says nothing.
constexpr int64_t kMaxK = int64_t{1} << 22;
constexpr int kKeptBits = kProductCut.kept_bits;
// Stands in for an infinite scale. It keeps the sign of a block's sum, still overflows every output, and can
// be squared within f64's range.
constexpr double kHugeScale = 0x1p480;

// The scaled MFMA cuts nothing off a product if its factors' last bits lie, together, at most kKeptBits below
// the largest exponents of their blocks. Gives operand `side`'s share of that depth.
int safe_depth(const Reading& reading, int side) {
  const auto deepest = [&](int i) {
    const FormatSpec f = spec(reading.operands[i].format);
    return f.max_exponent() - f.min_exponent() + f.mantissa_bits;
  };
  const int of_a = std::min(deepest(0), std::max(kKeptBits / 2, kKeptBits - deepest(1)));
  return side == 0 ? of_a : kKeptBits - of_a;
}

// Rounds to a format by way of f32, as a kernel does.
class Rounder {
 public:
  explicit Rounder(Format format)
      : format_(format),
        mantissa_bits_(spec(format).mantissa_bits),
        least_normal_(power_of_two(spec(format).min_exponent())),
        top_binade_(power_of_two(spec(format).max_exponent())) {}

  double operator()(double value) const {
    const double size = std::abs(value);
    if (size < top_binade_ && (size >= least_normal_ || size == 0))
      return rounded_to_bits(static_cast<float>(value), mantissa_bits_);
    return to_float(format_, convert(Format::f32, from_double(Format::f32, value), format_));
  }

 private:
  Format format_;
  int mantissa_bits_;
  double least_normal_;
  double top_binade_;
};

double cut_if_subnormal(Format format, double value) {
  const double least_normal = power_of_two(spec(format).min_exponent());
  const double unit = least_normal * power_of_two(-spec(format).mantissa_bits);
  return std::abs(value) < least_normal ? std::trunc(value / unit) * unit : value;
}

double as_tf32(double value, Tf32 how) {
  constexpr int kMantissaBits = 10;
  if (!std::isfinite(value) || value == 0) return value;
  const double unit = power_of_two(exponent_of(value) - kMantissaBits);
  if (how == Tf32::toward_zero) return std::trunc(value / unit) * unit;
  return how == Tf32::nearest_away ? std::round(value / unit) * unit : rounded_to_bits(value, kMantissaBits);
}

// What Reading::outside stands for among scales of `format`.
uint32_t scale_bits(ScaleFormat format, uint32_t byte) {
  if (size_of(format) <= 1) return byte;
  return convert(Format::f32, byte << spec(Format::f32).mantissa_bits, float_format(format));
}

bool is_power_of_two(double value) { return last_bit(value) == exponent_of(value); }

// Decodes one row at a time.
class RowReader {
 public:
  RowReader(const Subject& subject, const Reading& reading, int side)
      : reading_(reading),
        operand_(reading.operands[side]),
        side_(side),
        row_length_(subject.k_count()),
        width_(reading.k_end - reading.k_begin),
        segment_(std::min(shared_scale_width(subject.source.inputs), width_)),
        safe_depth_(safe_depth(reading, side)),
        outside_scale_(scale_bits(operand_.scale_format, reading.outside.value_or(0))),
        widened_(reading.widened.value_or(Format::f32)),
        codes_(width_) {
    const bool f16 = subject.has_f16_operand() || reading.widened == Format::f16;
    least_normal_ = power_of_two(spec(f16 ? Format::f16 : Format::bf16).min_exponent());
  }

  int64_t segments() const { return ceil_div(width_, segment_); }

  Rows::Facts read(int64_t row, double* values, double* magnitudes, double* cuts, double* tops) {
    facts_ = {};
    tops_ = tops;
    fetch_codes(row);
    fetch_second_scale(row);
    for (int64_t begin = 0; begin < width_; begin += segment_) {
      read_segment(row, begin, std::min(begin + segment_, width_), values, magnitudes, cuts);
      cuts += kCutsPerSegment;
    }
    if (reading_.widened || reading_.flushes_scaled) round_operands(values, magnitudes);
    for (const KRun& run : reading_.runs) {
      const int times = side_ == 0 ? run.times : std::min(run.times, 1);
      for (int64_t k = std::max(run.begin, reading_.k_begin); k < std::min(run.end, reading_.k_end); ++k) {
        const int64_t i = k - reading_.k_begin;
        values[i] = times == 0 ? 0 : values[i] * times;
        magnitudes[i] *= times;
      }
    }
    return facts_;
  }

 private:
  uint32_t load(const Fetch& fetch, int64_t row, int64_t k, uint32_t masked, uint32_t outside) {
    const int64_t at = fetch.address(row, k);
    if (at == Fetch::kMasked) return masked;
    if (at < fetch.memory.size()) return fetch.memory[at];
    facts_.outside = true;
    return outside;
  }

  void fetch_codes(int64_t row) {
    const Fetch& fetch = operand_.codes;
    uint32_t* const codes = codes_.data();
    if (fetch.address) {
      for (int64_t i = 0; i < width_; ++i) codes[i] = load(fetch, row, reading_.k_begin + i, 0, 0);
    } else {
      const int64_t first = row * row_length_ + reading_.k_begin;
      for (int64_t i = 0; i < width_; ++i) codes[i] = fetch.memory[first + i];
    }
  }

  void fetch_second_scale(int64_t row) {
    if (operand_.second == SecondScale::none) return;
    second_scale_ = float_of(load(operand_.second_scales, row, 0, 0, 0));
    // A kernel may divide where the exact sum multiplies by the rounded reciprocal, so no sum is sure to be
    // exact.
    if (operand_.second == SecondScale::divisor && !is_power_of_two(second_scale_))
      facts_.last_bit = -CodeValue::kFar;
  }

  // A tile's scale times the row's second one: joined in f32 for dequantizing, else as the exact sum has
  // them.
  double with_second_scale(double scale) const {
    if (operand_.second == SecondScale::none) return scale;
    if (reading_.widened) return joined_scale(static_cast<float>(scale), operand_.second, second_scale_);
    return scale * joined_scale(1, operand_.second, second_scale_);
  }

  double fetch_scale(int64_t row, int64_t k) {
    const uint32_t bits = load(operand_.scales, row, k, static_cast<uint32_t>(E8m0::one), outside_scale_);
    const double scale = with_second_scale(operand_.scale_value(bits)) * (side_ == 0 ? reading_.gain : 1);
    return reading_.narrow_scale ? widened_(scale) : scale;
  }

  void read_segment(int64_t row, int64_t begin, int64_t end, double* values, double* magnitudes,
                    double* cuts) {
    const CodeValue* const table = operand_.table->data();
    const uint32_t* const codes = codes_.data();
    int top = -CodeValue::kFar;
    double largest_scale = 0;
    for (int64_t first = begin; first < end; first += operand_.scales.granule) {
      const double scale = fetch_scale(row, reading_.k_begin + first);
      const double factor = std::isinf(scale) ? std::copysign(kHugeScale, scale) : scale;
      const double size = std::isfinite(scale) ? std::abs(scale) : 0;
      const double least = size > 0 ? least_normal_ : 0;
      int last = CodeValue::kFar;
      float largest = 0;
      const int64_t stop = std::min(first + operand_.scales.granule, end);
      for (int64_t i = first; i < stop; ++i) {
        const CodeValue& code = table[codes[i]];
        values[i] = code.value * factor;
        magnitudes[i] = std::max(code.magnitude * size, code.magnitude > 0 ? least : 0);
        top = std::max<int>(top, code.exponent);
        last = std::min<int>(last, code.last_bit);
        largest = std::max(largest, code.magnitude);
      }
      double& top_square = tops_[first / kMxBlock];
      top_square = std::max(top_square, (largest * size) * (largest * size));
      facts_.last_bit = std::min(facts_.last_bit, last + last_bit(size));
      facts_.infinite_scale |= std::isinf(scale);
      facts_.scale = scale;
      largest_scale = std::max(largest_scale, size);
    }
    int deep = 0;
    for (int64_t i = begin; i < end; ++i) deep += table[codes[i]].last_bit < top - safe_depth_ ? 1 : 0;
    const int unit = top - (side_ == 0 ? kKeptBits : 0);
    cuts[1 - side_] = top == -CodeValue::kFar ? 0 : largest_scale * power_of_two(unit);
    cuts[side_] = cuts[1 - side_] * deep;
  }

  void round_operands(double* values, double* magnitudes) const {
    for (int64_t i = 0; i < width_; ++i) {
      if (reading_.flushes_scaled && std::abs(values[i]) < std::numeric_limits<float>::min()) values[i] = 0;
      if (reading_.cuts_subnormals) values[i] = cut_if_subnormal(*reading_.widened, values[i]);
      if (reading_.widened) values[i] = widened_(values[i]);
      if (reading_.tf32 != Tf32::none) values[i] = as_tf32(values[i], reading_.tf32);
      const double size = std::abs(values[i]);
      magnitudes[i] = size > 0 && std::isfinite(size) ? std::max(magnitudes[i], size) : 0;
    }
  }

  const Reading& reading_;
  const OperandReading& operand_;
  int side_;
  int64_t row_length_;
  int64_t width_;
  int64_t segment_;  // The k among which a kernel can regroup products: those that share both scales.
  int safe_depth_;
  uint32_t outside_scale_;
  Rounder widened_;
  float second_scale_ = 1;  // Of the present row.
  double least_normal_;  // Of the type that a decomposed dot widens to, where subnormals keep its exponent.
  std::vector<uint32_t> codes_;
  double* tops_ = nullptr;  // Of the present row.
  Rows::Facts facts_;
};

std::function<double(uint32_t)> scale_values(const BlockFormat& format, const DotOptions& options) {
  if (format.has_float_scales()) return std::bind_front(float_scale, format.scale);
  return [decode = options.scale_decode, fast_math = options.fast_math](uint32_t byte) {
    const auto scale = static_cast<E8m0>(byte);
    // fast_math drops the test that makes the byte 255 a NaN.
    return scale_value(scale, scale == E8m0::nan && fast_math ? ScaleDecode::shift : decode);
  };
}

Format output_format(const Case& source, const Tensor& out) {
  const Shape shape = output_shape(source.inputs);
  const auto format = format_of(out.dtype());
  if (!format || spec(*format).bits() < 16)
    fail("out is {}, but must be F32, BF16 or F16; for 16-bit patterns, pass {}", name(out.dtype()),
         option_text("out_dtype"));
  if (out.shape() != shape) {
    const bool is_transposed = shape.size() == 2 && out.shape() == Shape{shape[1], shape[0]};
    fail("out is {}, but a and b give {}{}", to_string(out.shape()), to_string(shape),
         is_transposed ? "; transpose it" : "");
  }
  if (const auto reason = why_refused(source.inputs, {.target = Target::exact})) fail("{}", *reason);
  if (source.inputs.a.cols() > kMaxK)
    fail("K is {}, but the error bound holds up to {}", source.inputs.a.cols(), kMaxK);
  return *format;
}

// What the MFMA may cut becomes the larger of both readings', along all of K.
void apply_patch(const Subject& subject, const Reading& reading, int side, Rows& rows) {
  Reading inside = reading;
  inside.patch = {};
  inside.operands = reading.patch.reading->operands;
  inside.gain = reading.patch.reading->gain;
  Rows other;
  other.read(subject, inside, side, rows.first_row, std::ssize(rows.facts));
  for (int64_t i = 0; i < std::ssize(rows.facts); ++i) {
    const int64_t row_start = i * rows.width - reading.k_begin;
    for (int64_t at = row_start + reading.patch.begin; at < row_start + reading.patch.end; ++at) {
      rows.values[at] = other.values[at];
      rows.magnitudes[at] = other.magnitudes[at];
    }
    for (int64_t k = reading.patch.begin; k < reading.patch.end; k += kMxBlock) {
      const int64_t at = i * rows.top_width + (k - reading.k_begin) / kMxBlock;
      rows.tops[at] = other.tops[at];
    }
    rows.facts[i].last_bit = std::min(rows.facts[i].last_bit, other.facts[i].last_bit);
    rows.facts[i].outside |= other.facts[i].outside;
    rows.facts[i].infinite_scale |= other.facts[i].infinite_scale;
  }
  std::ranges::transform(rows.cuts, other.cuts, rows.cuts.begin(), std::ranges::max);
}

Tensor as_f32(const std::optional<Tensor>& tensor) { return tensor ? cast(*tensor, Format::f32) : Tensor(); }

}  // namespace

Memory::Memory(Tensor tensor, int bits)
    : tensor_(std::move(tensor)),
      bytes_(tensor_.view().data()),
      size_(tensor_.size_bytes() * 8 / bits),
      bits_(bits) {}

CodeValue::CodeValue(Number number) : value(float_of(encode(Format::f32, number))) {
  if (!number.is_finite() || number.is_zero()) return;
  magnitude = std::max(std::abs(value), static_cast<float>(power_of_two(number.exponent)));
  exponent = static_cast<int16_t>(number.exponent);
  last_bit = static_cast<int16_t>(number.unit() + std::countr_zero(number.significand));
}

std::shared_ptr<const CodeTable> code_table(Format format) {
  // A table for 16 bits takes longer to make than a small case to judge, so each is kept.
  static std::mutex mutex;
  static std::map<Format, std::shared_ptr<CodeTable>> tables;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<CodeTable>& table = tables[format];
  if (table) return table;
  table = std::make_shared<CodeTable>(size_t{1} << spec(format).storage_bits());
  for (uint32_t code = 0; code < table->size(); ++code) (*table)[code] = CodeValue(decode(format, code));
  return table;
}

std::function<double(uint32_t)> e8m0_values(ScaleDecode how) {
  return [how](uint32_t byte) { return scale_value(static_cast<E8m0>(byte), how); };
}

float float_scale(ScaleFormat format, uint32_t bits) {
  return format == ScaleFormat::f32 ? float_of(bits) : to_float(float_format(format), bits);
}

OperandReading read_operand(const ScaledTensor& operand, const DotOptions& options) {
  const BlockFormat& format = operand.block_format();
  OperandReading reading{.codes = {Memory(operand.codes(), spec(format.element).storage_bits())},
                         .format = format.element,
                         .table = code_table(format.element),
                         .scales = {Memory(), [](int64_t, int64_t) { return Fetch::kMasked; }},
                         .scale_format = format.scale,
                         .scale_value = scale_values(format, options),
                         .second = format.second};
  if (const auto& scales = operand.scales()) {
    reading.scales = scales_at(operand, Memory(*scales),
                               [cols = scales->cols()](int64_t r, int64_t c) { return r * cols + c; });
  }
  if (const auto& seconds = operand.second_scales()) {
    reading.second_scales = {Memory(*seconds),
                             [run = operand.matrix().second_run](int64_t row, int64_t) { return row / run; }};
  }
  return reading;
}

bool has_row_scale(const ScaledTensor& operand) {
  return operand.block_format().has_float_scales() && operand.tile().cols >= operand.cols();
}

Fetch scales_at(const ScaledTensor& operand, const Memory& memory,
                const std::function<int64_t(int64_t, int64_t)>& place) {
  const Tile tile = operand.tile();
  const auto address = [place, tile, rows = operand.rows(), size = memory.size() / operand.batch()](
                           int64_t row, int64_t k) {
    return row / rows * size + place(row % rows / tile.rows, k / tile.cols);
  };
  return {memory, address, std::min<int64_t>(tile.cols, kMxBlock)};
}

Subject::Subject(const Case& given, const Tensor& output)
    : source(given),
      out(output),
      format(output_format(given, output)),
      acc(as_f32(given.inputs.acc)),
      bias(as_f32(given.inputs.bias)) {
  const DotOptions& options = source.options;
  right = {.operands = {read_operand(operand(0), options), read_operand(operand(1), options)},
           .k_end = k_count(),
           .rounding = format};
}

void Rows::read(const Subject& subject, const Reading& reading, int side, int64_t first, int64_t count) {
  RowReader reader(subject, reading, side);
  first_row = first;
  width = reading.k_end - reading.k_begin;
  cut_width = round_up(kCutsPerSegment * reader.segments(), kF64Step);
  top_width = round_up(ceil_div(width, kMxBlock), kF64Step);
  values.resize(count * width);
  magnitudes.resize(count * width);
  cuts.assign(count * cut_width, 0);
  tops.assign(count * top_width, 0);
  facts.resize(count);
  for (int64_t i = 0; i < count; ++i) {
    facts[i] = reader.read(first + i, &values[i * width], &magnitudes[i * width], &cuts[i * cut_width],
                           &tops[i * top_width]);
  }
  if (reading.patch.reading) apply_patch(subject, reading, side, *this);
}

std::vector<int64_t> scatter(int64_t size, int64_t count) {
  std::vector<int64_t> picks;
  Random random(0);
  std::unordered_set<int64_t> taken;
  const auto add = [&](int64_t pick) {
    if (std::ssize(picks) < count && taken.insert(pick).second) picks.push_back(pick);
  };
  if (size > 0) {
    add(size - 1);
    add(0);
  }
  while (std::ssize(picks) < std::min(size, count)) add(static_cast<int64_t>(random.next() % size));
  return picks;
}

}  // namespace mxref::verify
