// Comparing floats bit for bit.
#pragma once

#include <vector>

#include "reference/tensor.h"

namespace mxref::verify {

enum class Nans : uint8_t { by_class, by_bits };

// Whether two codes of `format` count as equal.
bool same_code(Format format, uint32_t a, uint32_t b, Nans nans);

// The first elements, up to `most`, at which two outputs of one dtype and size differ.
std::vector<int64_t> differences(const Tensor& one, const Tensor& other, Nans nans, size_t most);

}  // namespace mxref::verify
