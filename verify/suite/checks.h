// The parts of the differential suite.
#pragma once

#include "verify/suite/checker.h"

namespace mxref::verify::suite {

// Each kernel by itself: dequantize, quantize and upcast; the products; the reference's targets.
void add_elementwise_checks(std::vector<Check>& checks);
void add_product_checks(std::vector<Check>& checks);
void add_target_checks(std::vector<Check>& checks);
// diff's quick pass over a large output.
void add_survey_checks(std::vector<Check>& checks);

// The Linear layer: work at load against work on each step, with at most `max_rows` of each weight.
void add_linear_checks(std::vector<Check>& checks, int64_t max_rows);

struct Sizes {
  int64_t m;
  int64_t n;
  int64_t k;
};

// Whether the product kernels take such a weight.
bool has_kernels(const BlockFormat& weight);
// Every product kernel that takes such a weight, on one set of inputs.
void check_products(Checker& checker, Sizes sizes, const BlockFormat& weight, Pattern pattern, DType out);

// Layers that take each branch, reloaded in place.
void check_reloading(Checker& checker);

}  // namespace mxref::verify::suite
