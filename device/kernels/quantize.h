// bf16 activations to e4m3 with an e8m0 scale for each 32, under any rule that gives e8m0.
#pragma once

#include "device/kernels/common.h"
#include "reference/scale_rule.h"

namespace mxref::device::kernels {

struct Quantize {
  struct Args {
    uint8_t* out;
    E8m0* scales;
    const uint8_t* in;
    int64_t count;
    Quantizer quantizer;  // For e4m3, saturating.
  };
  static constexpr int kThreads = 256;
  static constexpr int kPiece = 8;  // Elements of one lane, so four lanes share a scale.
  static constexpr int kElementsPerBlock = kThreads * kPiece;
  static constexpr int threads(int /*lanes*/) { return kThreads; }

  static MXREF_DEVICE void run(const Args& args) {
    const int64_t at = int64_t{wave::block_index()} * kElementsPerBlock + wave::thread_index() * kPiece;
    const Words<4> pairs = at < args.count ? load<Words<4>>(args.in + 2 * at) : Words<4>{};
    float values[kPiece];
    int amax_bits = 0;
    MXREF_UNROLL
    for (int i = 0; i < kPiece; ++i) {
      values[i] = float_of(pairs[i / 2] >> (i % 2 * 16) << 16);
      amax_bits = larger(amax_bits, static_cast<int>(args.quantizer.magnitude_bits(bits_of(values[i]))));
    }
    MXREF_UNROLL
    for (int mask = 1; mask < kMxBlock / kPiece; mask *= 2) {
      amax_bits = larger(amax_bits, static_cast<int>(wave::shuffle_xor(amax_bits, mask)));
    }
    if (at >= args.count) return;

    const E8m0 scale = args.quantizer.scale(float_of(amax_bits));
    const float multiplier = args.quantizer.multiplier(scale, float_of(amax_bits));
    Words<2> codes;
    MXREF_UNROLL
    for (int word = 0; word < 2; ++word) {
      Floats<4> scaled;
      uint32_t nan_bytes = 0;
      MXREF_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float value = values[4 * word + i] * multiplier;
        // gfx950's convert does not saturate. A NaN passes both comparisons.
        constexpr float kLargest = Quantizer::kLargestE4m3;
        const float raised = value < -kLargest ? -kLargest : value;
        scaled[i] = value > kLargest ? kLargest : raised;
        nan_bytes |= value == value ? 0 : 0xFFU << (8 * i);
      }
      // Every NaN gets the positive code, whichever sign the convert gives it.
      codes[word] = (wave::e4m3_from_f32(scaled) & ~nan_bytes) | (0x7F7F7F7F & nan_bytes);
    }
    store(args.out + at, codes);
    if (at % kMxBlock == 0) args.scales[at / kMxBlock] = scale;
  }
};

}  // namespace mxref::device::kernels
