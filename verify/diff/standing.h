// How a whole output stands to a reading: each output to its limit, and all of them to the reading's noise.
#pragma once

#include <vector>

#include "verify/diff/bound.h"

namespace mxref::verify {

// The test of the whole: the strays of some outputs, against what the noise allows them together.
struct Tally {
  double squares = 0;
  double allowed = 0;

  void add(const Noise& noise, const Fit& found) {
    if (found.width == 0) return;
    squares += found.stray * found.stray;
    allowed += noise.mean_square_stray(found.width);
  }
  Tally& operator+=(const Tally& other);

  // The RMS stray over the most that passes.
  double share(const Noise& noise) const;
  bool passes(const Noise& noise) const { return share(noise) <= 1; }
};

// Sums of squares over the outputs that are finite, and should be.
struct Distance {
  double exact = 0;
  double error = 0;
  double rounding = 0;  // The error of the exact sums in the output's format.
  int64_t count = 0;

  void add(Format format, double exact_sum, float output);
  Distance& operator+=(const Distance& other);

  // RMS errors over the RMS of the exact sums; NaN without any finite output.
  double relative_error() const { return relative(error); }
  double relative_rounding() const { return relative(rounding); }

 private:
  double relative(double squares) const;
};

// The common gain of some outputs, by least squares. Sums and errors are shares of the outputs' sizes.
struct Trend {
  double sums = 0;  // These two are squared,
  double errors = 0;
  double both = 0;  // and this is their product.
  int64_t count = 0;

  void add(double sum, double error);
  Trend& operator+=(const Trend& other);

  double gain() const { return sums > 0 ? both / sums : 0; }
  // Whether it is surely none that `noise` has.
  bool is_beyond(const Noise& noise) const;
};

struct Standing {
  Tensor shares;               // Fit::share in f32, shaped as the output.
  std::vector<uint8_t> wrong;  // 1 for each output that is to blame, if it does not pass.
  int64_t past_limit = 0;      // Outputs that fail by themselves.
  double noise_share = 0;      // Tally::share
  Distance distance;
  Trend trend;  // Of the excesses, since rounding alone can make a gain where the sums are all alike.

  bool passes() const { return past_limit == 0 && noise_share <= 1; }
  // Up to `count` elements, by falling share: wrong ones, or if none is, those whose share is above zero.
  std::vector<int64_t> worst(size_t count) const;
};

Distance distance_of(const Subject& subject);
// `also`, if given, sees each element with its expectation, from several threads.
Standing standing_of(const Subject& subject, const Reading& reading,
                     const std::function<void(int64_t, const Expectation&)>& also = {});

}  // namespace mxref::verify
