#include "verify/diff/glances_on_cpu.h"

#include <algorithm>

#include "base/parallel.h"
#include "reference/dequantize.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "verify/diff/glances_on_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mxref::verify::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using namespace device::kernels;

// The columns that are taken at once, a lane each.
constexpr int kCols = 64;
using Lanes = std::array<float, kCols>;

// The Glances of kCols columns, member by member, so that a loop over the columns can be vectorised.
struct Glances {
  Lanes exact, error, rounding, stray, allowed, score;
  std::array<int32_t, kCols> place, doubtful;

  HWY_INLINE Glance at(int i) const {
    return {exact[i], error[i], rounding[i], stray[i], allowed[i], score[i], place[i], doubtful[i]};
  }
  HWY_INLINE void set(int i, const Glance& one) {
    exact[i] = one.exact;
    error[i] = one.error;
    rounding[i] = one.rounding;
    stray[i] = one.stray;
    allowed[i] = one.allowed;
    score[i] = one.score;
    place[i] = one.place;
    doubtful[i] = one.doubtful;
  }
};

// sums = the sum over j of a[j * a_stride] * b[j]
HWY_INLINE void inner_products(const float* a, int64_t a_stride, std::span<const Lanes> b, Lanes& sums) {
  constexpr int kVectors = 4;
  const hn::CappedTag<float, kCols / kVectors> d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  for (int first = 0; first < kCols; first += kVectors * lanes) {
    hn::Vec<decltype(d)> totals[kVectors] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (size_t j = 0; j < b.size(); ++j) {
      const auto factor = hn::Set(d, a[j * a_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        totals[v] = hn::MulAdd(factor, hn::LoadU(d, &b[j][first + v * lanes]), totals[v]);
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) hn::StoreU(totals[v], d, &sums[first + v * lanes]);
  }
}

// The `count` values from `first` on, of a tensor of f32, bf16 or f16, followed by zeros. An absent one is 0.
HWY_INLINE Lanes lanes_of(const Tensor* tensor, int64_t first, int count) {
  Lanes lanes{};
  if (tensor == nullptr) return lanes;
  if (tensor->dtype() == DType::f32) {
    std::copy_n(&tensor->view<float>()[first], count, lanes.begin());
    return lanes;
  }
  const uint16_t* const codes = &tensor->view<uint16_t>()[first];
  for (int i = 0; i < count; ++i) lanes[i] = float_of(uint32_t{codes[i]} << 16);
  return lanes;
}

// `out` is f32 or bf16. Writes the Glances of kCols columns from `col` on, or as many as there are.
HWY_FLATTEN void glance_at_band(const device::GlanceTask& task, const Tensor& exact, const Tensor& out,
                                int64_t band, int64_t col, Glance* result) {
  const GlanceRules rules = task.rules;
  const int64_t cols = out.cols();
  const auto count = static_cast<int>(std::min<int64_t>(kCols, cols - col));
  std::vector<Lanes> of_b(rules.section_ends[kTops]);
  for (int64_t j = 0; j < std::ssize(of_b); ++j) of_b[j] = lanes_of(&task.numbers[1], j * cols + col, count);
  const Lanes bias = lanes_of(task.inputs.bias ? &*task.inputs.bias : nullptr, col, count);

  Glances glances;
  for (int i = 0; i < kCols; ++i) glances.set(i, {});
  const int64_t rows = task.rows();
  for (int32_t place = 0; place < std::min<int64_t>(kGlanceRows, rows - band * kGlanceRows); ++place) {
    const int64_t row = band * kGlanceRows + place;
    std::array<Lanes, kGlanceSections> sums;
    for (int section = 0, begin = 0; section < kGlanceSections; begin = rules.section_ends[section++]) {
      inner_products(task.numbers[0].view<float>().data() + begin * rows + row, rows,
                     std::span(of_b).subspan(begin, rules.section_ends[section] - begin), sums[section]);
    }
    const Lanes exacts = lanes_of(&exact, row * cols + col, count);
    const Lanes outputs = lanes_of(&out, row * cols + col, count);
    const Lanes acc = lanes_of(task.inputs.acc ? &*task.inputs.acc : nullptr, row * cols + col, count);
    for (int i = 0; i < kCols; ++i) {
      Glance total = glances.at(i);
      total.add(glance(rules, exacts[i], outputs[i], sums[kMagnitudes][i], sums[kCuts][i], sums[kLastBits][i],
                       sums[kTops][i], acc[i] * acc[i] + bias[i] * bias[i]),
                place);
      glances.set(i, total);
    }
  }
  for (int i = 0; i < count; ++i) result[band * cols + col + i] = glances.at(i);
}

std::vector<Glance> glance_at_all(const device::GlanceTask& task) {
  const Tensor exact = dot(task.inputs, {.target = Target::exact, .scale_decode = task.scale_decode});
  const Tensor out = task.out.dtype() == DType::f16 ? cast(task.out, Format::f32) : task.out;
  std::vector<Glance> glances(task.bands() * out.cols());
  const int64_t steps = ceil_div(out.cols(), kCols);
  parallel_for("judging", task.bands() * steps, [&](int64_t index, int) {
    glance_at_band(task, exact, out, index / steps, index % steps * kCols, glances.data());
  });
  return glances;
}

void find_tops(const float* values, int64_t blocks, float* tops) {
  const hn::CappedTag<float, kMxBlock> d;
  for (int64_t block = 0; block < blocks; ++block) {
    auto largest = hn::Zero(d);
    for (size_t k = 0; k < kMxBlock; k += hn::Lanes(d))
      largest = hn::Max(largest, hn::Abs(hn::LoadU(d, values + block * kMxBlock + k)));
    tops[block] = hn::GetLane(hn::MaxOfLanes(d, largest));
  }
}

}  // namespace mxref::verify::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mxref::verify {

HWY_EXPORT(glance_at_all);
HWY_EXPORT(find_tops);

std::vector<device::kernels::Glance> glances_on_cpu(const device::GlanceTask& task) {
  return HWY_DYNAMIC_DISPATCH(glance_at_all)(task);
}

std::vector<float> block_tops(std::span<const float> values) {
  std::vector<float> tops(values.size() / kMxBlock);
  HWY_DYNAMIC_DISPATCH(find_tops)(values.data(), std::ssize(tops), tops.data());
  return tops;
}

}  // namespace mxref::verify
#endif
