#include "verify/diff/survey.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "device/glances.h"
#include "reference/dequantize.h"
#include "reference/slice.h"
#include "verify/diff/glances_on_cpu.h"

namespace mxref::verify {
namespace {

using device::GlanceTask;
using device::kernels::Glance;
using device::kernels::GlanceRules;
using enum device::kernels::GlanceSection;

// The smaller bound is taken over this share of K, up to so many k.
constexpr int64_t kShareOfK = 8;
constexpr int64_t kMostFirstK = 256;
constexpr size_t kMostHard = 64;
constexpr int64_t kElementsAtOnce = 1 << 15;

// The rows of an operand, counted on through its batch, as [numbers, rows] in f32.
Tensor row_numbers(const Subject& subject, const Reading& first_k, const GlanceRules& rules, int side) {
  const ScaledTensor& operand = subject.operand(side);
  const int64_t all_rows = operand.batch() * operand.rows();
  const int64_t blocks = subject.k_count() / kMxBlock;
  Tensor numbers(DType::f32, {rules.section_ends[kTops], all_rows});
  float* const start = numbers.edit<float>().data();
  // Whole tiles of rows, and enough to fill cache lines of the result.
  constexpr int64_t kLineRows = 16;
  const int64_t tile_rows = operand.scales() ? std::min(operand.tile().rows, operand.rows()) : 1;
  const int64_t step = round_up(std::max(kElementsAtOnce / subject.k_count(), kLineRows),
                                operand.tile().rows == kWhole ? 1 : tile_rows);
  const int64_t steps = ceil_div(operand.rows(), step);
  std::vector<Rows> by_thread(thread_count());
  parallel_for("judging", operand.batch() * steps, [&](int64_t index, int thread) {
    const int64_t begin = index % steps * step;
    const int64_t count = std::min(step, operand.rows() - begin);
    const int64_t first = index / steps * operand.rows() + begin;
    Rows& rows = by_thread[thread];
    rows.read(subject, first_k, side, first, count);
    const Tensor values = dequantize(rows_of(operand, index / steps, begin, begin + count), Format::f32,
                                     subject.source.options.scale_decode);
    const std::vector<float> tops = block_tops(values.view<float>());

    float* to = start + first;
    const auto put = [&](int64_t width, const auto& number) {
      for (int64_t j = 0; j < width; ++j, to += all_rows) {
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(number(i, j));
      }
    };
    put(rows.width, [&](int64_t i, int64_t j) { return rows.magnitudes[i * rows.width + j]; });
    put(rules.section_ends[kCuts] - rows.width,
        [&](int64_t i, int64_t j) { return rows.cuts[i * rows.cut_width + j]; });
    put(1, [&](int64_t i, int64_t) { return std::ldexp(1.0, rows.facts[i].last_bit); });
    put(blocks, [&](int64_t i, int64_t j) { return tops[i * blocks + j] * tops[i * blocks + j]; });
  });
  return numbers;
}

GlanceTask task_of(const Subject& subject, const Reading& reading) {
  Reading first_k = reading;
  first_k.k_end = std::min(round_up(ceil_div(subject.k_count(), kShareOfK), kKMultiple), kMostFirstK);
  const auto magnitudes = static_cast<int>(first_k.k_end);
  const int64_t segment = std::min(shared_scale_width(subject.source.inputs), first_k.k_end);
  const int cuts =
      has_mfma_cuts(reading) ? static_cast<int>(kCutsPerSegment * ceil_div(first_k.k_end, segment)) : 0;
  const auto blocks = static_cast<int>(subject.k_count() / kMxBlock);
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const Noise& noise = reading.noise;
  const GlanceRules rules{
      .noise = {narrow(noise.least_gain), narrow(noise.most_gain), narrow(noise.spread), narrow(noise.peak),
                narrow(noise.reach)},
      .roundings = narrow(static_cast<double>(subject.k_count()) * kUnitRoundoff),
      .cut_share = narrow(kProductCut.share),
      .mantissa_bits = spec(subject.format).mantissa_bits,
      .least_normal = narrow(power_of_two(spec(subject.format).min_exponent())),
      .section_ends = {magnitudes, magnitudes + cuts, magnitudes + cuts + 1, magnitudes + cuts + 1 + blocks}};
  return {.inputs = {subject.operand(0), subject.operand(1),
                     subject.acc.size() > 0 ? std::optional(subject.acc) : std::nullopt,
                     subject.bias.size() > 0 ? std::optional(subject.bias) : std::nullopt},
          .scale_decode = subject.source.options.scale_decode,
          .out = subject.out,
          .rules = rules,
          .numbers = {row_numbers(subject, first_k, rules, 0), row_numbers(subject, first_k, rules, 1)}};
}

}  // namespace

Survey survey_of(const Subject& subject, const Reading& reading, Device* gpu) {
  const GlanceTask task = task_of(subject, reading);
  std::vector<Glance> glances = gpu != nullptr ? device::glances_on_device(*gpu, task) : glances_on_cpu(task);

  Tally tally;
  Distance distance{.count = subject.size()};
  int64_t doubtful = 0;
  std::vector<std::pair<float, int64_t>> hardest;
  for (int64_t i = 0; i < std::ssize(glances); ++i) {
    const Glance& glance = glances[i];
    tally += {glance.stray, glance.allowed};
    distance += {glance.exact, glance.error, glance.rounding};
    doubtful += glance.doubtful;
    hardest.emplace_back(glance.score, task.element_of(i, glance.place));
  }
  const auto end = hardest.begin() + static_cast<int64_t>(std::min(kMostHard, hardest.size()));
  std::ranges::partial_sort(hardest, end, std::greater());

  Survey survey{.noise_share = tally.share(reading.noise)};
  for (const auto& [score, element] : std::span(hardest.begin(), end)) {
    survey.hard.push_back(element);
    survey.differing += score > 0 ? 1 : 0;
    // The few that are in doubt get the whole bound.
    if (score > 1 && fit(subject, reading, expect(subject, reading, element), subject.value(element)).fits())
      --doubtful;
  }
  constexpr double kLeastMeanSquare = 0x1p-60;
  if (std::isfinite(distance.exact + distance.error) &&
      distance.exact > kLeastMeanSquare * static_cast<double>(subject.size()))
    survey.distance = distance;
  survey.passes = doubtful == 0 && survey.noise_share <= 1 && survey.distance;
  return survey;
}

}  // namespace mxref::verify
