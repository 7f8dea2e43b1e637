// Seeded operands that reach the corners of the arithmetic.
#pragma once

#include "base/random.h"
#include "reference/dot.h"

namespace mxref::test {

enum class Codes : uint8_t {
  gaussian,   // As a quantizer leaves them.
  uniform,    // Any finite code.
  sparse,     // Mostly zeros of either sign.
  nonfinite,  // Gaussian, with an Inf or a NaN here and there.
};

struct OperandSpec {
  Format format = Format::e4m3;
  Codes codes = Codes::gaussian;
  DType scale_type = DType::e8m0;  // e8m0, or a float type with random fractions.
  int least_scale = 120;           // Bytes; no scales if least_scale > most_scale.
  int most_scale = 122;
  Tile tile;
  SecondScale second = SecondScale::none;
};

ScaledTensor random_operand(Random& random, const Shape& shape, const OperandSpec& operand);

// Gives `operand` the scales of NVFP4, of a row or a tensor, or of 16 bits, and perhaps a second scale.
void vary_block_format(Random& random, OperandSpec& operand);

// Makes the second half of K take back the first, but for a few codes.
void make_cancel(Random& random, DotInputs& inputs);

// Any valid order. Only sm90-bf16 takes one that has a k-width.
Order random_order(Random& random);

// One code for each element of `shape`, as the format stores them.
Tensor pack_codes(Format format, Shape shape, const std::vector<uint32_t>& codes);
std::vector<uint32_t> unpack_codes(Format format, const Tensor& tensor);

// Where two tensors first differ, in words; "none" if they are equal.
std::string first_difference(const Tensor& actual, const Tensor& expected);

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random.between(0, std::ssize(choices) - 1)];
}

}  // namespace mxref::test
