// A quantizer's input beside what it made of it. Matrices of a batch are laid end to end.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/parallel.h"
#include "reference/scaled_tensor.h"

namespace mxref::verify::quantizer {

// One for each tile, row-major.
using Scales = std::vector<float>;

// A flag for each tile, or for each element.
using Mask = std::vector<bool>;

// How far apart the sound ways of dividing in f32 may end, as a share of the quotient. Each of up to three
// steps errs by 2^-24, and a GPU's approximate division by four times that.
inline constexpr double kDivisionSlack = 0x1p-21;

// The numbers from `least` to `most`, with both.
struct Range {
  double least = 0;
  double most = INFINITY;

  bool is_empty() const { return least > most; }
  bool has(double x) const { return least <= x && x <= most; }
  Range widened(double share) const { return {least * (1 - share), most * (1 + share)}; }
  void intersect(Range other) { *this = {std::max(least, other.least), std::min(most, other.most)}; }
  // The one with the fewest significant bits. Both ends are positive and finite.
  double roundest() const;
};

// The magnitudes that round to `magnitude` in `format`.
Range rounding_to(Format format, float magnitude);

inline bool is_power_of_two(float x) {
  int exponent = 0;
  return std::frexp(x, &exponent) == 0.5F;
}

// Equal within kDivisionSlack, or both NaN.
inline bool is_near(double a, double b) {
  const bool both_nan = std::isnan(a) && std::isnan(b);
  return a == b || both_nan || (std::isfinite(b) && std::abs(a - b) <= kDivisionSlack * std::abs(b));
}

// Whether a tile with this largest magnitude has a right scale. Zeros are served by any finite one, and
// libraries differ on NaN and Inf.
inline bool is_ordinary(float amax) { return amax > 0 && std::isfinite(amax); }

inline float rounded_to(Format format, float x) { return to_float(format, from_float(format, x)); }

struct Grid {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t cols = 0;

  int64_t all_rows() const { return batch * rows; }
  int64_t size() const { return all_rows() * cols; }
};

class Tiles {
 public:
  Tiles(const Tensor& input, const ScaledTensor& quantized);

  // Calls visit(tile, begin, end) for each run of elements that share a row and a scale.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    Progress progress("reading", elements.all_rows());
    for (int64_t row = 0; row < elements.all_rows(); progress.report(++row)) {
      int64_t tile = (row / elements.rows * grid.rows + row % elements.rows / format.tile.rows) * grid.cols;
      const int64_t start = row * elements.cols;
      for (int64_t k = 0; k < elements.cols; k += format.tile.cols)
        visit(tile++, start + k, start + std::min(k + format.tile.cols, elements.cols));
    }
  }

  float value(int64_t element) const { return values_.view<float>()[element]; }
  // The byte that holds an element's code, and that code.
  uint32_t byte(int64_t element) const { return bytes_[nibbles_ ? element / 2 : element]; }
  uint32_t code(int64_t element) const {
    return nibbles_ ? byte(element) >> (element % 2 * 4) & 0xF : byte(element);
  }

  // The bits of a scale in the output's scale format.
  uint32_t scale_code(float scale) const;
  uint32_t stored_code(int64_t tile) const;

  float largest() const { return to_float(format.element, spec(format.element).largest_code()); }
  bool has_16_bit_input() const { return input_format != Format::f32; }

  Format input_format;
  BlockFormat format;
  Grid elements;
  Grid grid;  // Of tiles.
  Scales stored;
  std::vector<float> amax;             // Each tile's largest magnitude; NaN if it holds one.
  std::vector<float> amax_of_numbers;  // The same with NaNs left out.

 private:
  Tensor values_;
  ScaledTensor quantized_;
  const uint8_t* bytes_;
  bool nibbles_;
};

}  // namespace mxref::verify::quantizer
