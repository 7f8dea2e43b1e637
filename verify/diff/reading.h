// How a kernel reads a case: where it looks for codes and scales, and what it takes them for. The right
// reading gives the exact sum, and a fault is a small change to it.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "reference/noise.h"
#include "verify/case.h"
#include "verify/diff/f64_product.h"

namespace mxref::verify {

// A flat buffer of codes or scales.
class Memory {
 public:
  Memory() = default;
  // `bits` is the width of an item: 4, 8, 16 or 32.
  Memory(Tensor tensor, int bits);
  explicit Memory(const Tensor& tensor) : Memory(tensor, 8 * size_of(tensor.dtype())) {}

  int64_t size() const { return size_; }
  int bits() const { return bits_; }
  uint32_t operator[](int64_t i) const {
    if (bits_ == 8) return bytes_[i];
    if (bits_ == 4) return bytes_[i / 2] >> (i % 2 * 4) & 0xF;
    return bits_ == 16 ? reinterpret_cast<const uint16_t*>(bytes_)[i]
                       : reinterpret_cast<const uint32_t*>(bytes_)[i];
  }

 private:
  Tensor tensor_;
  const uint8_t* bytes_ = nullptr;
  int64_t size_ = 0;
  int bits_ = 8;
};

// Where the code or the scale of element (row, k) is looked for. Rows count on through a batch.
struct Fetch {
  static constexpr int64_t kMasked = -1;  // An address that loads a code of zero, or a scale of one.

  Memory memory;
  std::function<int64_t(int64_t row, int64_t k)> address;  // For codes, none means dense and row-major.
  int64_t granule = kMxBlock;                              // For scales: this many k share an address.
};

// What the bound needs to know of a code.
struct CodeValue {
  static constexpr int16_t kFar = 8192;

  float value = 0;
  float magnitude = 0;       // At least 2^exponent, for subnormals too; 0 for zero, Inf and NaN.
  int16_t exponent = -kFar;  // As the matrix units see it.
  int16_t last_bit = kFar;   // The value is a multiple of 2^last_bit.

  CodeValue() = default;
  explicit CodeValue(Number number);
};

// Indexed by code.
using CodeTable = std::vector<CodeValue>;
std::shared_ptr<const CodeTable> code_table(Format format);

struct OperandReading {
  Fetch codes;
  Format format = Format::e4m3;
  std::shared_ptr<const CodeTable> table;
  Fetch scales;
  ScaleFormat scale_format = ScaleFormat::none;  // Of the memory of `scales`.
  std::function<double(uint32_t bits)> scale_value;
  Fetch second_scales;                     // Of f32, at the k 0 of a row,
  SecondScale second = SecondScale::none;  // and whether they multiply or divide.
};

// The k in [begin, end) are added `times` times.
struct KRun {
  int64_t begin = 0;
  int64_t end = 0;
  int times = 0;
};

// How an f32 operand becomes one of TF32, which has 10 mantissa bits.
enum class Tf32 : uint8_t { none, toward_zero, nearest_even, nearest_away };

// Within square tiles of the output, an operand's scales are broadcast along the wrong axis: output (m, n)
// takes a's scales from the row that has n's place in m's tile, and b's the other way round.
struct CrossedScales {
  int64_t tile = 0;
  std::array<bool, 2> sides{};
};

struct Reading;

// The k in [begin, end) are read in another way.
struct Patch {
  int64_t begin = 0;
  int64_t end = 0;
  std::shared_ptr<const Reading> reading;  // Of which only the operands and the gain count.
};

struct Reading {
  std::array<OperandReading, 2> operands;  // a and b.
  int64_t k_begin = 0;
  int64_t k_end = 0;
  std::vector<KRun> runs;
  Patch patch;
  CrossedScales crossed;  // Rows::read knows nothing of it, since no row is the same for all its outputs.
  double gain = 1;        // Of the products.
  int acc_times = 1;
  int bias_times = 1;
  std::array<bool, 2> scales_bias{};  // Whether the bias is also multiplied by a row scale of a, and of b.

  std::optional<Format> widened;  // Scaled operands are rounded to this format,
  bool narrow_scale = false;      // and so are the scales, beforehand.
  Tf32 tf32 = Tf32::none;         // Afterwards.
  bool cuts_subnormals = false;   // Those that are subnormal in `widened` go toward zero instead.
  bool flushes_scaled = false;    // Scaled operands below 2^-126 count as zero.
  Format rounding = Format::f32;  // What the sum is rounded to,
  bool truncates = false;         // and whether toward zero.

  // The scale byte that lies past the end of a buffer, beside codes of zero; for wider scales, their
  // exponent field as an f32. With none, the outputs that depend on that memory are not judged.
  std::optional<uint32_t> outside = 0;
  std::shared_ptr<const std::vector<bool>> unwritten;  // Outputs that are not judged.
  // Under one scale for all of K: the kernel's own sum of the elements' products, if that is known.
  std::function<double(int64_t element)> unscaled_sum;
  Noise noise;  // Of the kernel's sums. By default only the bound holds.
};

// A case with an output to judge. Elements count through the output in row-major order.
struct Subject {
  Subject(const Case& given, const Tensor& output);

  const ScaledTensor& operand(int side) const { return side == 0 ? source.inputs.a : source.inputs.b; }
  int64_t size() const { return out.size(); }
  int64_t cols() const { return out.cols(); }
  int64_t k_count() const { return source.inputs.a.cols(); }
  int64_t a_row(int64_t element) const { return element / cols(); }
  int64_t b_row(int64_t element) const {
    return (operand(1).batch() > 1 ? a_row(element) / out.rows() * cols() : 0) + element % cols();
  }
  bool has_f16_operand() const {
    return operand(0).format() == Format::f16 || operand(1).format() == Format::f16;
  }
  float value(int64_t element) const {
    if (format == Format::f32) return out.view<float>()[element];
    const uint32_t code = out.view<uint16_t>()[element];
    return format == Format::bf16 ? float_of(code << 16) : to_float(Format::f16, code);
  }
  // Its acc and its bias.
  double addend(int64_t element) const {
    const double own = acc.size() > 0 ? acc.view<float>()[element] : 0;
    return own + (bias.size() > 0 ? bias.view<float>()[element % cols()] : 0);
  }

  const Case& source;
  Tensor out;
  Format format;  // Of `out`.
  Tensor acc;     // These two are f32, and empty if the case has none.
  Tensor bias;
  Reading right;
};

// The right reading of an operand.
OperandReading read_operand(const ScaledTensor& operand, const DotOptions& options);

// Whether all elements of a row share one float scale.
bool has_row_scale(const ScaledTensor& operand);

// The scales of `operand`'s elements, taken from `memory` at place(scale row, scale column) within each
// matrix.
Fetch scales_at(const ScaledTensor& operand, const Memory& memory,
                const std::function<int64_t(int64_t, int64_t)>& place);
std::function<double(uint32_t)> e8m0_values(ScaleDecode how);
// The value of a float scale's bits.
float float_scale(ScaleFormat format, uint32_t bits);

// The most that any matrix unit cuts off its products.
struct ProductCut {
  int kept_bits = spec(Format::f32).mantissa_bits;  // Below the largest exponent of a group.
  double share = 0;                                 // Of the products' magnitudes.
};
inline constexpr ProductCut kProductCut = [] {
  ProductCut worst;
  for (int row = 0; row < static_cast<int>(MatrixUnit::count); ++row) {
    const UnitSpec unit = spec(static_cast<MatrixUnit>(row));
    if (unit.error != UnitError::cuts_products) continue;
    worst.kept_bits = std::min(worst.kept_bits, unit.cdna.kept_bits);
    worst.share = std::max(worst.share, unit.cut_share());
  }
  return worst;
}();

// Rows::cuts has two numbers for each segment of k: its deep elements times its unit, and its unit. a's and
// b's come in opposite order, so that their product is (na + nb) 2^(Ea + Eb - kProductCut.kept_bits).
inline constexpr int kCutsPerSegment = 2;

// Whether a kernel with this reading may run the scaled MFMA.
inline bool has_mfma_cuts(const Reading& reading) {
  return !reading.unscaled_sum && !reading.widened && spec(reading.operands[0].format).bits() <= 8 &&
         spec(reading.operands[1].format).bits() <= 8;
}

// Rows of one operand as a reading sees them, with the terms of the bound that belong to a row.
struct Rows {
  struct Facts {
    int last_bit = CodeValue::kFar;  // Every value is a multiple of 2^last_bit.
    bool outside = false;            // Some of it came from past the end of a buffer.
    bool infinite_scale = false;
    double scale = 1;  // That of its last k.
  };

  // Decodes rows [first, first + count) of operand `side`, keeping the storage that it has.
  void read(const Subject& subject, const Reading& reading, int side, int64_t first, int64_t count);

  int64_t first_row = 0;
  int64_t width = 0;      // Of `values` and `magnitudes`.
  int64_t cut_width = 0;  // Of `cuts`.
  int64_t top_width = 0;  // Of `tops`.
  Doubles values;
  Doubles magnitudes;
  Doubles cuts;  // A row of a's times a row of b's bounds what the scaled MFMA cuts off products.
  Doubles tops;  // The square of the largest magnitude in each 32 k.
  std::vector<Facts> facts;
};

inline constexpr int kF64Bias = 1023;
inline constexpr int kF64MantissaBits = 52;

// For normal f64 numbers.
constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kF64Bias) << kF64MantissaBits);
}
constexpr int exponent_of(double value) {
  const uint64_t unsigned_bits = std::bit_cast<uint64_t>(value) << 1 >> 1;
  return static_cast<int>(unsigned_bits >> kF64MantissaBits) - kF64Bias;
}

// Rounded to nearest even with this many mantissa bits, and f64's range.
constexpr double rounded_to_bits(double value, int mantissa_bits) {
  const int dropped = kF64MantissaBits - mantissa_bits;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t below_half = (uint64_t{1} << (dropped - 1)) - 1;
  return std::bit_cast<double>((bits + below_half + (bits >> dropped & 1)) >> dropped << dropped);
}

// The exponent of the last set bit; CodeValue::kFar for zero, Inf and NaN.
constexpr int last_bit(double value) {
  if (value == 0 || exponent_of(value) > kF64Bias) return CodeValue::kFar;
  constexpr uint64_t kHiddenBit = uint64_t{1} << kF64MantissaBits;
  return exponent_of(value) - kF64MantissaBits +
         std::countr_zero(std::bit_cast<uint64_t>(value) | kHiddenBit);
}

// Up to `count` numbers of [0, size): the last, the first, and a fixed scatter of others, each once.
std::vector<int64_t> scatter(int64_t size, int64_t count);

}  // namespace mxref::verify
