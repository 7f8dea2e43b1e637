// Which targets, in which summation orders, an output equals bit for bit.
#pragma once

#include "verify/diff/examination.h"

namespace mxref::verify {

// One output of a hardware target by its scalar definition, as a code of how.out.
uint32_t target_output(const Subject& subject, const Arithmetic& how, int64_t element);

struct Matches {
  // At most one for each target. The case's own options come first, then `exact`, then the targets that fit
  // as one chain, then those that fit in another order that kernels use.
  std::vector<DotOptions> sure;
  std::vector<DotOptions> on_sample;  // Those that were not computed in full, since another had matched.
};

struct IdentifyOptions {
  Nans nans = Nans::by_class;
  bool tries_own_first = false;  // The case's options, also where they are only the defaults.
  bool computes_all =
      true;  // If not, a large output gets one match at most, and may get none if it is right.
};

Matches identify(Examination& examination, const IdentifyOptions& options);

}  // namespace mxref::verify
