// A quick pass over a large output that proves most right ones right. device/kernels/glance.h has the test.
#pragma once

#include "device/device.h"
#include "verify/diff/standing.h"

namespace mxref::verify {

struct Survey {
  bool passes = false;  // If not, the output may still be right.
  double noise_share = 0;
  std::optional<Distance> distance;  // Nothing if its squares left f32's range.
  // Outputs that are not their rounded exact sums, the furthest off first, and then those closest to a tie.
  // They tell arithmetics apart best.
  std::vector<int64_t> hard;
  size_t differing = 0;  // How many of those are of the first sort.
};

// `reading` is the right one, with a noise. `b` must be a single matrix. Works on `gpu` unless that is null.
Survey survey_of(const Subject& subject, const Reading& reading, Device* gpu);

}  // namespace mxref::verify
