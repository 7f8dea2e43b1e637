// Solves for a map along K that follows no formula.
//
// K is cut into slots. Each slot could have added any of some terms to the outputs: its own products, or
// those with the scales or the elements of another place. The outputs are the sum of one term for each slot,
// or of none or two where a slot is left out or added twice. The slots choose in turn, each the terms that
// best fit what the others leave. The others' mistakes are noise to it, so a few right choices help all the
// rest, and the choices settle within some sweeps.
#include <fmt/ranges.h>

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/parallel.h"
#include "reference/dequantize.h"
#include "verify/diff/k_map.h"
#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

// Against the noise of all other slots, a slot needs about this many outputs for each of them.
constexpr int64_t kOutputsPerSlot = 48;
constexpr int64_t kLeastOutputs = 1024;
// The terms of one search hold so many numbers, and cost so many products, unless that leaves a slot too few.
constexpr int64_t kMostNumbers = int64_t{1} << 23;
constexpr int64_t kMostProducts = int64_t{1} << 27;
constexpr int64_t kLeastOffsets = 3;
constexpr Eigen::Index kMostTermsAtOnce = 400;
constexpr int kMostSweeps = 16;
// A slot leaves its own term only to gain this many times the mean square that is left. Early on it may
// guess, since a later sweep can take that back.
constexpr double kEarlyPrice = 8;
constexpr double kFinalPrice = 30;
// The search ends once a sweep removes less than this share, and has failed if more than kMostLeft is left.
constexpr double kLeastProgress = 0.03;
constexpr double kMostLeft = 0.1;
// Each slot that moved was chosen among all slots and all sources, and takes this much more evidence.
constexpr double kBitsOfAMove = 16;
// Elements that meet the wrong ones leave at least this error, as a share of the outputs' size.
constexpr double kLeastScrambledError = 0.05;
constexpr int64_t kLongestScrambledK = 32768;
constexpr size_t kPlacesShown = 32;

// A kernel's slip may also repeat with its tiles. Then a slot is a `unit` of every `period`.
struct Repeat {
  int64_t period;
  int64_t unit;
};
constexpr Repeat kRepeats[] = {{32, 1}, {128, 4}};

// An excerpt taken apart. Outputs are weighted so that each counts alike, and are in row-major order.
class Outputs {
 public:
  Outputs(const Trial& trial, int64_t count) {
    const Excerpt excerpt(trial.subject(), count, trial.some_wrong(count), Excerpt::Rest::none);
    const Subject& subject = excerpt.subject();
    for (int side = 0; side < 2; ++side) read(subject, side);
    const std::vector<Expectation> expected = expect_all(subject, subject.right);
    weights_.resize(subject.cols(), subject.out.rows());
    errors.resize(subject.size());
    for (int64_t i = 0; i < subject.size(); ++i) {
      const double error = subject.value(i) - expected[i].exact;
      const bool counts = std::isfinite(error) && trial.is_judged(excerpt.element_of(i));
      weights_(i) = counts ? 1 / std::hypot(expected[i].size, subject.value(i)) : 0;
      errors[i] = counts ? static_cast<float>(error * weights_(i)) : 0;
    }
  }

  // The products of `width` k, of which what is moved comes from `source`. It is within one scale's k.
  Eigen::ArrayXXd dots(int64_t k, int64_t source, int64_t width, Moved moved) const {
    const auto part = [&](int side) {
      return codes_[side].middleRows(moved.codes(side) ? source : k, width);
    };
    return (part(1).transpose() * part(0)).cast<double>();
  }
  Eigen::ArrayXXd scales(int64_t k, int64_t source, Moved moved) const {
    const auto part = [&](int side) {
      return scales_[side].col((moved.scales(side) ? source : k) / tile_[side]);
    };
    return part(1) * part(0).transpose();
  }

  // The scaled elements at `place` of every period, each row over its largest; and those largest.
  Eigen::MatrixXf periodic(int side, Repeat repeat, int64_t place) const {
    const int64_t k_count = codes_[side].rows();
    const Eigen::ArrayXd largest = largest_scales(side);
    Eigen::MatrixXf values(codes_[side].cols(), k_count / repeat.period * repeat.unit);
    for (int64_t i = 0; i < values.cols(); ++i) {
      const int64_t k = (i / repeat.unit * repeat.period + place + i % repeat.unit + k_count) % k_count;
      values.col(i) = codes_[side].row(k).transpose().array() *
                      (scales_[side].col(k / tile_[side]).array() / largest).cast<float>();
    }
    return values;
  }
  Eigen::ArrayXd largest_scales(int side) const { return scales_[side].cwiseAbs().rowwise().maxCoeff(); }

  Eigen::VectorXf weighted(const Eigen::ArrayXXd& sums) const {
    const Eigen::ArrayXXf values = (sums * weights_).cast<float>();
    return values.isFinite().select(values, 0).reshaped();
  }

  Eigen::VectorXf errors;

 private:
  void read(const Subject& subject, int side) {
    const ScaledTensor& operand = subject.operand(side);
    const Tensor values =
        dequantize(ScaledTensor(operand.codes(), std::nullopt, {operand.format()}), Format::f32);
    codes_[side] =
        Eigen::Map<const Eigen::MatrixXf>(values.view<float>().data(), operand.cols(), operand.rows());
    tile_[side] = operand.scales() ? operand.tile().cols : kWhole;
    const MatrixView matrix = operand.matrix();
    scales_[side].resize(operand.rows(), ceil_div(operand.cols(), tile_[side]));
    for (int64_t col = 0; col < scales_[side].cols(); ++col) {
      for (int64_t row = 0; row < operand.rows(); ++row) {
        const double scale = matrix.scale(row, col * tile_[side], subject.source.options.scale_decode);
        scales_[side](row, col) = scale * matrix.second_factor(row);
      }
    }
  }

  std::array<Eigen::MatrixXf, 2> codes_;   // [K, rows]
  std::array<Eigen::MatrixXd, 2> scales_;  // [rows, tiles]
  std::array<int64_t, 2> tile_{};
  Eigen::ArrayXXd weights_;  // [rows of b, rows of a]
};

struct Slot {
  std::vector<int64_t> offsets;  // From the slot's k to each term's source. The first is 0.
  Eigen::MatrixXf terms;         // [outputs, offsets]
  std::vector<Eigen::Index> chosen = {0};

  std::vector<int64_t> chosen_offsets() const {
    std::vector<int64_t> list;
    list.reserve(chosen.size());
    for (const Eigen::Index term : chosen) list.push_back(offsets[term]);
    std::ranges::sort(list);
    return list;
  }
};

// Makes the slot's choice anew, and updates what is `left` of the errors. `before` are the offsets that the
// slot before it has: going on with those costs half the price.
void choose(Slot& slot, const std::vector<int64_t>& before, double price, Eigen::VectorXf& left) {
  const double unit_cost = price * left.squaredNorm() / static_cast<double>(left.size());
  for (const Eigen::Index term : slot.chosen) left += slot.terms.col(term);
  const Eigen::VectorXf squares = slot.terms.colwise().squaredNorm();
  Eigen::VectorXf prices(squares.size());
  for (Eigen::Index term = 0; term < prices.size(); ++term)
    prices[term] =
        static_cast<float>(std::ranges::count(before, slot.offsets[term]) > 0 ? unit_cost / 2 : unit_cost);
  prices[0] = 0;

  // Taking a term t changes the squares that are left by |t|^2 - 2 t.left.
  const Eigen::VectorXf costs = squares - 2 * (slot.terms.transpose() * left) + prices;
  Eigen::Index first = 0;
  const double of_one = costs.minCoeff(&first);
  Eigen::Index second = 0;
  const double of_second = (costs + 2 * (slot.terms.transpose() * slot.terms.col(first))).minCoeff(&second);
  const double of_none = before.empty() ? unit_cost / 2 : unit_cost;
  const double of_two = of_one + of_second + (before.size() == 2 ? unit_cost / 2 : unit_cost);
  slot.chosen = {first};
  if (of_two < of_one) slot.chosen.push_back(second);
  if (of_none < std::min(of_one, of_two)) slot.chosen.clear();
  for (const Eigen::Index term : slot.chosen) left -= slot.terms.col(term);
}

// Choosing in turn can get stuck where a few large terms hide the rest. With outputs enough for all terms at
// once, least squares gives each slot a better start. Returns what that leaves of the errors.
Eigen::VectorXf start_by_least_squares(std::vector<Slot>& slots, const Eigen::VectorXf& errors) {
  Eigen::Index count = 0;
  for (const Slot& slot : slots) count += slot.terms.cols();
  if (count > std::min(errors.size() / 2, kMostTermsAtOnce)) return errors;
  Eigen::MatrixXf terms(errors.size(), count);
  Eigen::VectorXf outputs = errors;
  Eigen::Index first = 0;
  for (const Slot& slot : slots) {
    terms.middleCols(first, slot.terms.cols()) = slot.terms;
    outputs += slot.terms.col(0);
    first += slot.terms.cols();
  }
  // Sources with equal scales have equal terms. The ridge shares the factor out among those.
  constexpr float kRidge = 1e-4F;
  Eigen::MatrixXf normal = terms.transpose() * terms;
  normal.diagonal() = normal.diagonal().array() * (1 + kRidge) + std::numeric_limits<float>::min();
  const Eigen::VectorXf factors = normal.llt().solve(terms.transpose() * outputs);
  if (!factors.allFinite()) return errors;
  first = 0;
  for (Slot& slot : slots) {
    factors.segment(first, slot.terms.cols()).maxCoeff(slot.chosen.data());
    outputs -= slot.terms.col(slot.chosen[0]);
    first += slot.terms.cols();
  }
  if (outputs.squaredNorm() < errors.squaredNorm()) return outputs;
  for (Slot& slot : slots) slot.chosen = {0};
  return errors;
}

// Whether the slots end with choices that account for the errors.
bool pursue(std::vector<Slot>& slots, const Eigen::VectorXf& errors) {
  Eigen::VectorXf left = start_by_least_squares(slots, errors);
  Progress progress("solving for a map of k", kMostSweeps);
  const auto sweep = [&](double price) {
    std::vector<int64_t> before = {0};
    for (Slot& slot : slots) {
      choose(slot, before, price, left);
      before = slot.chosen_offsets();
    }
  };
  for (int round = 0; round < kMostSweeps; ++round) {
    progress.report(round);
    const double squares = left.squaredNorm();
    sweep(kEarlyPrice);
    if (left.squaredNorm() >= (1 - kLeastProgress) * squares) break;
  }
  if (!(left.squaredNorm() <= kMostLeft * errors.squaredNorm())) return false;
  sweep(kFinalPrice);
  return true;
}

// Up to `most` offsets from `k` by multiples of `step`, the likeliest first: to the neighbours, to the start
// of K, by powers of two, and then all the rest.
std::vector<int64_t> likely_offsets(int64_t k, int64_t step, int64_t last, int64_t most) {
  std::vector<int64_t> offsets;
  const auto add = [&](int64_t offset) {
    const bool inside = k + offset >= 0 && k + offset <= last;
    if (inside && std::ssize(offsets) < most && std::ranges::count(offsets, offset) == 0)
      offsets.push_back(offset);
  };
  for (const int64_t offset : {int64_t{0}, -step, step, -k / step * step}) add(offset);
  for (int64_t distance = step; distance <= last; distance *= 2) {
    for (const int64_t offset : {-distance, distance}) add(offset);
  }
  for (int64_t distance = step; distance <= last && std::ssize(offsets) < most; distance += step) {
    for (const int64_t offset : {-distance, distance}) add(offset);
  }
  return offsets;
}

// A slot for each `unit` of K.
std::vector<Slot> block_slots(const Subject& subject, const Outputs& outputs, int64_t unit, Moved moved) {
  const int64_t k_count = subject.k_count();
  const int64_t scale_width = shared_scale_width(subject.source.inputs);
  const int64_t piece = std::min(unit, scale_width);
  std::vector<Slot> slots(k_count / unit);
  int64_t most = kMostNumbers / std::ssize(slots) / outputs.errors.size();
  if (moved.any_codes()) most = std::min(most, kMostProducts / k_count / outputs.errors.size());
  const int64_t step = moved.any_codes() ? unit : std::max(unit, scale_width);
  parallel_for("solving for a map of k", std::ssize(slots), [&](int64_t index, int) {
    Slot& slot = slots[index];
    const int64_t first = index * unit;
    slot.offsets = likely_offsets(first, step, k_count - unit, std::max(most, kLeastOffsets));
    slot.terms.setZero(outputs.errors.size(), std::ssize(slot.offsets));
    for (int64_t k = first; k < first + unit; k += piece) {
      Eigen::ArrayXXd dots;
      for (Eigen::Index term = 0; term < slot.terms.cols(); ++term) {
        const int64_t source = k + slot.offsets[term];
        if (term == 0 || moved.any_codes()) dots = outputs.dots(k, source, piece, moved);
        slot.terms.col(term) += outputs.weighted(dots * outputs.scales(k, source, moved));
      }
    }
  });
  return slots;
}

// A slot for each unit of the period, in which a's values meet those of b up to half a period outside it.
std::vector<Slot> periodic_slots(const Outputs& outputs, Repeat repeat) {
  const int64_t margin = repeat.period / 2;
  std::vector<Eigen::MatrixXf> of_b;
  for (int64_t place = -margin; place < repeat.period + margin; place += repeat.unit)
    of_b.push_back(outputs.periodic(1, repeat, place));
  const Eigen::ArrayXXd scales =
      outputs.largest_scales(1).matrix() * outputs.largest_scales(0).matrix().transpose();
  std::vector<Slot> slots(repeat.period / repeat.unit);
  parallel_for("solving for a map of k", std::ssize(slots), [&](int64_t index, int) {
    Slot& slot = slots[index];
    const int64_t place = index * repeat.unit;
    const Eigen::MatrixXf of_a = outputs.periodic(0, repeat, place);
    slot.offsets =
        likely_offsets(place + margin, repeat.unit, 2 * repeat.period - repeat.unit, std::ssize(of_b));
    slot.terms.resize(outputs.errors.size(), std::ssize(slot.offsets));
    for (Eigen::Index term = 0; term < slot.terms.cols(); ++term) {
      const Eigen::MatrixXf dots =
          of_b[(place + margin + slot.offsets[term]) / repeat.unit] * of_a.transpose();
      slot.terms.col(term) = outputs.weighted(dots.cast<double>().array() * scales);
    }
  });
  return slots;
}

// The slots repeat until K ends, and their sources wrap around it.
KMap map_of(const std::vector<Slot>& slots, int64_t unit, int64_t k_count) {
  KMap map{unit};
  for (int64_t k = 0; k < k_count; k += unit) {
    for (const int64_t offset : slots[k / unit % std::ssize(slots)].chosen_offsets())
      map.meetings.push_back({k, (k + offset + k_count) % k_count});
  }
  return map;
}

bool adds_each_once(const std::vector<Slot>& slots) {
  return std::ranges::all_of(slots, [](const Slot& slot) { return slot.chosen.size() == 1; });
}

bool is_credible(const Trial& trial, const std::vector<Slot>& slots) {
  const auto moves = std::ranges::count_if(
      slots, [](const Slot& slot) { return slot.chosen != std::vector<Eigen::Index>{0}; });
  const bool adds_any = std::ranges::any_of(slots, [](const Slot& slot) { return !slot.chosen.empty(); });
  return moves > 0 && adds_any &&
         shows_more_than_a_gain(trial, kBitsOfAFormula + kBitsOfAMove * static_cast<double>(moves));
}

std::string block_words(const std::vector<Slot>& slots, int64_t unit, Moved moved) {
  std::vector<std::string> parts;
  for (int64_t first = 0, end = 0; first < std::ssize(slots); first = end) {
    const std::vector<int64_t> offsets = slots[first].chosen_offsets();
    while (end < std::ssize(slots) && slots[end].chosen_offsets() == offsets) ++end;
    std::vector<std::string> sources;
    sources.reserve(offsets.size());
    for (const int64_t offset : offsets)
      sources.push_back(fmt::format("[{}, {})", first * unit + offset, end * unit + offset));
    const std::string own = k_words(first * unit, end * unit);
    const std::string taken = fmt::format("{} of {}", moved.words(), fmt::join(sources, " and of "));
    const bool in_place = std::ranges::count(offsets, 0) == std::ssize(offsets);
    if (offsets.empty()) parts.push_back(own + " is left out");
    if (offsets.size() == 1 && !in_place) parts.push_back(fmt::format("{} takes {}", own, taken));
    if (offsets.size() == 2) parts.push_back(own + " is added twice" + (in_place ? "" : ", with " + taken));
  }
  return first_ranges(parts);
}

std::string periodic_words(const std::vector<Slot>& slots, Repeat repeat, Moved moved) {
  std::vector<std::string> places;
  std::set<std::vector<int64_t>> all_offsets;
  for (size_t i = 0; i < std::min(slots.size(), kPlacesShown); ++i) {
    std::vector<int64_t> sources = slots[i].chosen_offsets();
    all_offsets.insert(sources);
    for (int64_t& source : sources) source += static_cast<int64_t>(i) * repeat.unit;
    places.push_back(sources.empty() ? "none" : fmt::to_string(fmt::join(sources, "+")));
  }
  if (all_offsets.size() == 1 && adds_each_once(slots))
    return fmt::format("each k of a meets {} of k {:+}, which wrap around", moved.words(),
                       all_offsets.begin()->front());
  return fmt::format("in every {} k, a's k 0, {}, {} and so on meet {} at {}", repeat.period, repeat.unit,
                     2 * repeat.unit, moved.words(), fmt::join(places, " "));
}

bool pursue_blocks(const Trial& trial, int64_t unit, const std::function<bool(const Fault&)>& accept) {
  const Subject& subject = trial.subject();
  const Outputs outputs(
      trial, std::clamp(kOutputsPerSlot * subject.k_count() / unit, kLeastOutputs, Excerpt::kLarge));
  if (kLeastOffsets * subject.k_count() / unit * outputs.errors.size() > 4 * kMostNumbers) return false;
  for (const Moved moved : movable_along_k(subject)) {
    if (moved.codes(0) && moved.codes(1)) continue;  // That only changes how often each k is added.
    std::vector<Slot> slots = block_slots(subject, outputs, unit, moved);
    if (!pursue(slots, outputs.errors) || !is_credible(trial, slots)) continue;
    FaultKind kind = moved.any_codes() ? FaultKind::payload_layout : FaultKind::scale_layout;
    if (!adds_each_once(slots)) kind = FaultKind::k_range;
    const Fault fault = k_map_fault(subject, map_of(slots, unit, subject.k_count()), moved, kind,
                                    block_words(slots, unit, moved));
    if (accept(fault)) return true;
  }
  return false;
}

bool pursue_repeats(const Trial& trial, const std::function<bool(const Fault&)>& accept) {
  const Subject& subject = trial.subject();
  if (subject.k_count() > kLongestScrambledK) return false;
  const Outputs outputs(trial, kLeastOutputs);
  if (outputs.errors.norm() < kLeastScrambledError * std::sqrt(outputs.errors.size())) return false;
  for (const Repeat repeat : kRepeats) {
    if (subject.k_count() % repeat.period != 0) continue;
    std::vector<Slot> slots = periodic_slots(outputs, repeat);
    if (!pursue(slots, outputs.errors) || !is_credible(trial, slots)) continue;
    const KMap map = map_of(slots, repeat.unit, subject.k_count());
    for (const Moved moved : movable_along_k(subject) | std::views::reverse) {
      if (moved.operand() != operand_name(1) || !moved.any_codes()) continue;
      const bool in_place =
          std::ranges::all_of(map.meetings, [](Meeting one) { return one.k == one.source; });
      Fault fault =
          k_map_fault(subject, map, moved, in_place ? FaultKind::k_range : FaultKind::payload_layout,
                      periodic_words(slots, repeat, moved));
      // The outputs show which k met, and not which of the two was out of place.
      fault.name.operand = kBothOperands;
      if (accept(fault)) return true;
    }
  }
  return false;
}

}  // namespace

void pursue_k_maps(const Trial& trial, const std::function<bool(const Fault&)>& accept) {
  const Subject& subject = trial.subject();
  for (const int64_t unit :
       {kUsualKTile, std::min<int64_t>(kKMultiple, shared_scale_width(subject.source.inputs))}) {
    const int64_t scale_width = std::min(shared_scale_width(subject.source.inputs), subject.k_count());
    const bool suits = subject.k_count() % unit == 0 && subject.k_count() > unit &&
                       (scale_width % unit == 0 || unit % scale_width == 0);
    if (suits && pursue_blocks(trial, unit, accept)) return;
  }
  pursue_repeats(trial, accept);
}

}  // namespace mxref::verify
