// Fast accumulation under one scale for all of K. The unit's sum over each split is then known bit for bit.
// That leaves only the f32 arithmetic around it, whose order may be any.
#pragma once

#include "verify/diff/variants.h"

namespace mxref::verify {

class FastSums {
 public:
  explicit FastSums(const Subject& subject);
  FastSums(const FastSums&) = delete;
  FastSums& operator=(const FastSums&) = delete;

  // The subject's elements, without their scales.
  const DotInputs& inputs() const { return bare_.inputs; }
  // The ways of summing those that count as fast accumulation, one chain first.
  std::vector<DotOptions> usual_options() const;

  // A reading that works out each sum when it is asked for. It must not outlive this.
  Reading one_by_one(const DotOptions& options) const;
  // `sums` is the dot of inputs() under `options`.
  static Variant variant(const DotOptions& options, Tensor sums);

 private:
  const Subject& subject_;
  Case bare_;
  Subject bare_subject_;
};

}  // namespace mxref::verify
