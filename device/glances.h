// A glance at every output of a product, on a GPU.
#pragma once

#include <array>

#include "device/device.h"
#include "device/kernels/glance.h"
#include "reference/dot.h"

namespace mxref::device {

// The result has a Glance for each column of each band of kGlanceRows rows, which count on through a batch.
struct GlanceTask {
  DotInputs inputs;  // `b` is a single matrix, and acc and the bias are f32.
  ScaleDecode scale_decode;
  Tensor out;
  kernels::GlanceRules rules;
  std::array<Tensor, 2> numbers;  // Of a and of b: f32 [rules.section_ends[kTops], rows].

  int64_t rows() const { return out.size() / out.cols(); }
  int64_t bands() const { return ceil_div(rows(), kernels::kGlanceRows); }
  int64_t element_of(int64_t glance, int32_t place) const {
    return (glance / out.cols() * kernels::kGlanceRows + place) * out.cols() + glance % out.cols();
  }
};

std::vector<kernels::Glance> glances_on_device(Device& device, const GlanceTask& task);

}  // namespace mxref::device
