// The matrix product under the error bound. Unlike `dot`, it has f64's range and takes values of no format.
#pragma once

#include <cstdint>
#include <span>

namespace mxref {

// out = x y^T, for row-major x and y whose rows are `width` long, a multiple of 8.
void f64_product(std::span<const double> x, std::span<const double> y, int64_t width, double* out);

}  // namespace mxref
