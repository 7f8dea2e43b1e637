// Over which k a fault holds. What it would add to a few wrong outputs is summed along K once, after which
// any range costs a subtraction.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

// The ledgers come of the finite ones among some more wrong outputs.
constexpr size_t kLedgers = 8;
constexpr int64_t kLedgerProbes = 16;
// Ranges inside K stop at multiples of the narrowest tile, and at no more than so many places. Single tiles
// are tried everywhere.
constexpr int64_t kLeastStep = kNvfp4.tile.cols;
constexpr int64_t kMostStops = 1024;
constexpr int64_t kMostStopsBesideAFault = 128;
constexpr int64_t kWidestTile = 1024;
// Of the ranges that fit, so many of the roundest and so many of the closest go on trial.
constexpr size_t kRangesTried = 4;

// One wrong output, with the running sum of what a change adds to it.
struct Ledger {
  std::vector<double> sums;
  double error;
  double tolerance;
};

// `to` differs from `from` only in its operands, its gain or its runs.
std::vector<Ledger> ledgers_of(const Trial& trial, const Reading& from, const Reading& to) {
  const Subject& subject = trial.subject();
  std::vector<Ledger> ledgers;
  std::array<Rows, 2> before;
  std::array<Rows, 2> after;
  for (const int64_t element : trial.some_wrong(kLedgerProbes)) {
    const float output = subject.value(element);
    if (ledgers.size() == kLedgers || !std::isfinite(output) ||
        (from.unwritten && (*from.unwritten)[element]))
      continue;
    const Expectation expected = expect(subject, from, element);
    if (!std::isfinite(expected.exact)) continue;
    for (int side = 0; side < 2; ++side) {
      const int64_t row = side == 0 ? subject.a_row(element) : subject.b_row(element);
      before[side].read(subject, from, side, row, 1);
      after[side].read(subject, to, side, row, 1);
    }
    Ledger ledger{{0},
                  output - expected.exact,
                  trial.tolerance(expected, output) + 2 * half_ulp(from.rounding, output)};
    for (int64_t k = 0; k < subject.k_count(); ++k) {
      const double added =
          after[0].values[k] * after[1].values[k] - before[0].values[k] * before[1].values[k];
      ledger.sums.push_back(ledger.sums.back() + added);
    }
    ledgers.push_back(std::move(ledger));
  }
  return ledgers;
}

// Where ranges may stop.
struct Stops {
  int64_t at_ends;  // A range that starts or ends with K may stop at multiples of this.
  int64_t least_step;
  int64_t most;
};

// A range over which the change holds `factor` times.
struct Range {
  int64_t begin;
  int64_t end;
  int factor;
  double miss = 0;  // The squares of what it leaves of the errors, in tolerances.
};

std::vector<Range> fitting_ranges(const std::vector<Ledger>& ledgers, std::initializer_list<int> factors,
                                  Stops stops) {
  const int64_t k_count = std::ssize(ledgers[0].sums) - 1;
  double all_error = 0;
  for (const Ledger& ledger : ledgers) all_error += std::pow(ledger.error / ledger.tolerance, 2);
  std::vector<Range> found;
  const auto consider = [&](int64_t begin, int64_t end) {
    for (const int factor : factors) {
      Range range{begin, end, factor};
      const bool fits = std::ranges::all_of(ledgers, [&](const Ledger& ledger) {
        const double miss =
            (ledger.error - factor * (ledger.sums[end] - ledger.sums[begin])) / ledger.tolerance;
        range.miss += miss * miss;
        return std::abs(miss) <= 1;
      });
      if (fits && range.miss <= all_error / 2) found.push_back(range);
    }
  };
  for (int64_t k = stops.at_ends; k < k_count; k += stops.at_ends) {
    consider(k, k_count);
    consider(0, k);
  }
  // Ranges inside K are too many for a single output to choose among.
  if (ledgers.size() == 1) return found;
  const int64_t step = round_up(ceil_div(k_count, stops.most), stops.least_step);
  for (int64_t begin = step; begin < k_count; begin += step) {
    for (int64_t end = begin + step; end < k_count; end += step) consider(begin, end);
  }
  for (int64_t tile = stops.least_step; tile <= kWidestTile; tile *= 2) {
    for (int64_t begin = tile; begin + tile < k_count && tile % step != 0; begin += tile)
      consider(begin, begin + tile);
  }
  return found;
}

// The roundest bounds come first, in case several differ only by products that are too small to show.
std::vector<Range> likeliest(std::vector<Range> found) {
  std::vector<Range> taken;
  const auto take_least = [&](const auto& key) {
    const auto count = static_cast<int64_t>(std::min(kRangesTried, found.size()));
    std::ranges::partial_sort(found, found.begin() + count, {}, key);
    taken.insert(taken.end(), found.begin(), found.begin() + count);
  };
  const auto closest = [](const Range& range) {
    return std::tuple(range.miss, range.begin, range.end, range.factor);
  };
  take_least([&](const Range& range) {
    return std::pair(-std::gcd(range.begin | range.end, kKMultiple), closest(range));
  });
  take_least(closest);
  return taken;
}

}  // namespace

std::vector<Fault> likely_k_ranges(const Trial& trial, const Suspects& faults) {
  const Reading from = trial.reading_of(faults);
  Reading doubled = from;
  doubled.runs = {{0, from.k_end, 2}};
  const std::vector<Ledger> ledgers = ledgers_of(trial, from, doubled);
  if (ledgers.empty()) return {};
  const int64_t most = faults.empty() ? kMostStops : kMostStopsBesideAFault;
  const Stops stops = trial.is_ample() ? Stops{1, kLeastStep, most} : Stops{kKMultiple, kKMultiple, most};
  std::vector<Fault> ranges;
  for (const Range& range : likeliest(fitting_ranges(ledgers, {-1, 1}, stops)))
    ranges.push_back(k_range_fault({{range.begin, range.end, 1 + range.factor}}, Rarity::rare));
  return ranges;
}

std::vector<Fault> likely_patches(const Trial& trial, const Fault& fault) {
  const auto faulty = std::make_shared<const Reading>(trial.reading_of({&fault}));
  const std::vector<Ledger> ledgers = ledgers_of(trial, trial.reading_of({}), *faulty);
  if (ledgers.size() < kLedgers) return {};
  std::vector<Fault> patches;
  for (const Range& range :
       likeliest(fitting_ranges(ledgers, {1}, {kKMultiple, kKMultiple, kMostStopsBesideAFault}))) {
    NamedFault name = fault.name;
    name.detail += ", but only for " + k_words(range.begin, range.end);
    patches.push_back({name, kAllParts, Rarity::rare,
                       [=](Reading& reading) { reading.patch = {range.begin, range.end, faulty}; }});
  }
  return patches;
}

}  // namespace mxref::verify
