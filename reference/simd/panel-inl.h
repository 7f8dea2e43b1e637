// Reads 16 rows of an operand a block at a time, turned so that each row has a lane; and the output likewise.
#if defined(MXREF_SIMD_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MXREF_SIMD_PANEL_INL_H
#undef MXREF_SIMD_PANEL_INL_H
#else
#define MXREF_SIMD_PANEL_INL_H
#endif

#include <algorithm>
#include <utility>

#include "reference/simd/blocking.h"
#include "reference/simd/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mxref::HWY_NAMESPACE {

using simd::kPanel;

// A value for each row of a panel.
template <class T>
struct alignas(64) PerRow {
  T lane[kPanel];

  T& operator[](int64_t i) { return lane[i]; }
  const T& operator[](int64_t i) const { return lane[i]; }
};

template <class T>
HWY_INLINE auto load(const PerRow<T>& from, int lane) {
  return hn::Load(hn::Repartition<T, decltype(kF32)>(), &from[lane]);
}
template <class V, class T>
HWY_INLINE void store(V v, PerRow<T>& to, int lane) {
  hn::Store(v, hn::DFromV<V>(), &to[lane]);
}

// An array that is not cleared, since packing writes all of it.
template <class T>
std::unique_ptr<T[]> uninitialised(int64_t count) {
  return std::unique_ptr<T[]>(new T[count]);
}

class PanelReader {
 public:
  // Lanes past the matrix repeat its last row.
  PanelReader(const MatrixView& matrix, int64_t first_row, ScaleDecode how)
      : decoder_(matrix.format), matrix_(matrix), how_(how) {
    for (int lane = 0; lane < kPanel; ++lane) {
      const int64_t row = std::min(first_row + lane, matrix.rows - 1);
      rows_[lane] = matrix.codes + row * matrix.row_bytes();
      first_scales_[lane] = matrix.scale_index(row, 0);
    }
  }

  // The elements at k to k + 31, not scaled.
  void read_values(int64_t k, PerRow<float>* values) const {
    with_storage_bits(matrix_.format, [&](auto bits) HWY_ATTR {
      if constexpr (bits < 32) read<bits>(k, values);
    });
  }

  void read_scales(int64_t k, PerRow<float>& scales) const {
    const int64_t tile = k / matrix_.tile.cols;
    for (int lane = 0; lane < kPanel; ++lane)
      scales[lane] = matrix_.scale_at(first_scales_[lane] + tile, how_);
  }

 private:
  // to[j][lane] = byte offset + j of that lane's row. Four perfect shuffles turn 16 x 16 bytes.
  HWY_INLINE void transpose_bytes(int64_t offset, uint8_t (*to)[kPanel]) const {
    const hn::Full128<uint8_t> d;
    hn::Vec<decltype(d)> even[16];
    hn::Vec<decltype(d)> odd[16];
    const auto shuffle = [&](const auto* from, auto* into) HWY_ATTR {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        into[2 * i] = hn::InterleaveLower(d, from[i], from[i + 8]);
        into[2 * i + 1] = hn::InterleaveUpper(d, from[i], from[i + 8]);
      }
    };
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) even[i] = hn::LoadU(d, rows_[i] + offset);
    shuffle(even, odd);
    shuffle(odd, even);
    shuffle(even, odd);
    shuffle(odd, even);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) hn::StoreU(even[i], d, to[i]);
  }

  template <int kBits>
  HWY_FLATTEN void read(int64_t k, PerRow<float>* HWY_RESTRICT values) const {
    constexpr int kBytes = kBlock * kBits / 8;
    HWY_ALIGN uint8_t bytes[kBytes][kPanel];
    for (int j = 0; j < kBytes; j += 16) transpose_bytes(k * kBits / 8 + j, bytes + j);
    const Decoder decoder = decoder_;
    for (int j = 0; j < kBlock; j += 2) {
      for (int lane = 0; lane < kPanel; lane += kLanes) {
        const auto byte = [&](int i) HWY_ATTR { return load_codes<8>(&bytes[j * kBits / 8 + i][lane]); };
        const auto code = [&](int i) HWY_ATTR {
          if constexpr (kBits == 4) return i == 0 ? hn::And(byte(0), ints(0xF)) : hn::ShiftRight<4>(byte(0));
          if constexpr (kBits == 8) return byte(i);
          return hn::Or(byte(2 * i), hn::ShiftLeft<8>(byte(2 * i + 1)));
        };
        store(decoder.decode<kBits>(code(0)), values[j], lane);
        store(decoder.decode<kBits>(code(1)), values[j + 1], lane);
      }
    }
  }

  Decoder decoder_;
  MatrixView matrix_;
  ScaleDecode how_;
  const uint8_t* rows_[kPanel];
  int64_t first_scales_[kPanel];
};

// The problem with the operand that has more use for lanes as its b, and the output's rows in panels.
class OrientedProblem {
 public:
  explicit OrientedProblem(const DotProblem& problem)
      : problem_(problem), transposed_(problem.b.rows < kPanel && problem.a.rows > problem.b.rows) {}

  bool transposed() const { return transposed_; }
  const MatrixView& a() const { return transposed_ ? problem_.b : problem_.a; }
  const MatrixView& b() const { return transposed_ ? problem_.a : problem_.b; }
  bool has_acc() const { return problem_.acc != nullptr; }
  bool has_bias() const { return problem_.bias != nullptr; }

  // For the outputs (row, first_col) on; lanes past the end, and what is absent, are +0.
  PerRow<float> acc(int64_t row, int64_t first_col) const {
    return has_acc() ? collect(row, first_col, [&](int64_t m, int64_t n) { return problem_.acc_at(m, n); })
                     : PerRow<float>();
  }
  PerRow<float> bias(int64_t row, int64_t first_col) const {
    return has_bias() ? collect(row, first_col, [&](int64_t, int64_t n) { return problem_.bias[n]; })
                      : PerRow<float>();
  }

  // Calls work(lane, m, n) for those outputs.
  template <class Work>
  void for_each_output(int64_t row, int64_t first_col, const Work& work) const {
    for (int lane = 0; lane < std::min<int64_t>(kPanel, b().rows - first_col); ++lane) {
      transposed_ ? work(lane, first_col + lane, row) : work(lane, row, first_col + lane);
    }
  }

  void write(int64_t row, int64_t first_col, const PerRow<int32_t>& codes) const {
    if (transposed_ || first_col + kPanel > b().rows) {
      for_each_output(row, first_col,
                      [&](int lane, int64_t m, int64_t n) { problem_.store(m, n, codes[lane]); });
      return;
    }
    const int64_t at = row * b().rows + first_col;
    auto* out = static_cast<uint8_t*>(problem_.out);
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      if (problem_.out_format == Format::f32) {
        store_codes<32>(load(codes, lane), out + 4 * (at + lane));
      } else {
        store_codes<16>(load(codes, lane), out + 2 * (at + lane));
      }
    }
  }

 private:
  template <class Value>
  PerRow<float> collect(int64_t row, int64_t first_col, const Value& value) const {
    PerRow<float> values = {};
    for_each_output(row, first_col, [&](int lane, int64_t m, int64_t n) { values[lane] = value(m, n); });
    return values;
  }

  const DotProblem& problem_;
  bool transposed_;
};

// Rounds to f32, bf16 or f16.
class Rounder {
 public:
  explicit Rounder(Format format) : encoder_(format), decoder_(format), is_f32_(format == Format::f32) {}

  HWY_INLINE VI32 code(VF32 v) const { return is_f32_ ? encoder_.encode<32>(v) : encoder_.encode<16>(v); }
  HWY_INLINE VF32 value(VF32 v) const { return is_f32_ ? v : decoder_.decode<16>(encoder_.encode<16>(v)); }

 private:
  Encoder encoder_;
  Decoder decoder_;
  bool is_f32_;
};

}  // namespace mxref::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
