#include "verify/diff/standing.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/parallel.h"

namespace mxref::verify {
namespace {

// Among few outputs, or coarsely rounded ones, a single one that chance puts at the end of its cell can be
// most of the sum. So there is room for one more, at twice the spread.
constexpr double kRoomForOne = 4;
// A trend is sure among so many outputs, and at so many standard errors.
constexpr int64_t kLeastForTrend = 32;
constexpr double kSureTrend = 6;

// What an output is marked as while the verdict is open.
enum Mark : uint8_t { kQuiet, kStrays, kUnusual };

struct alignas(64) Counts {
  Tally all;
  Tally usual;  // Without the outputs that are marked kUnusual.
  Distance distance;
  Trend trend;
  int64_t past_limit = 0;
  int64_t unusual = 0;
};

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
  squares += other.squares;
  allowed += other.allowed;
  return *this;
}

double Tally::share(const Noise& noise) const {
  return std::sqrt(squares / (allowed + kRoomForOne * noise.spread * noise.spread));
}

void Distance::add(Format format, double exact_sum, float output) {
  if (!std::isfinite(exact_sum) || !std::isfinite(output)) return;
  const double gap = 2 * half_ulp(format, exact_sum);
  const double lost = exact_sum - std::rint(exact_sum / gap) * gap;
  exact += exact_sum * exact_sum;
  error += (output - exact_sum) * (output - exact_sum);
  rounding += lost * lost;
  ++count;
}

Distance& Distance::operator+=(const Distance& other) {
  exact += other.exact;
  error += other.error;
  rounding += other.rounding;
  count += other.count;
  return *this;
}

double Distance::relative(double squares) const {
  if (count == 0) return NAN;
  return squares == 0 ? 0 : std::sqrt(squares / exact);
}

void Trend::add(double sum, double error) {
  if (std::isfinite(sum * error)) *this += {sum * sum, error * error, sum * error, 1};
}

Trend& Trend::operator+=(const Trend& other) {
  sums += other.sums;
  errors += other.errors;
  both += other.both;
  count += other.count;
  return *this;
}

bool Trend::is_beyond(const Noise& noise) const {
  if (count < kLeastForTrend || sums == 0) return false;
  const double deviation =
      std::sqrt(std::max(errors - gain() * both, 0.0) / static_cast<double>(count) / sums);
  return std::max(gain() - noise.most_gain, noise.least_gain - gain()) > kSureTrend * deviation;
}

std::vector<int64_t> Standing::worst(size_t count) const {
  const std::span<const float> share = shares.view<float>();
  const bool only_wrong = std::memchr(wrong.data(), 1, wrong.size()) != nullptr;
  std::vector<int64_t> largest;
  for (int64_t i = 0; i < std::ssize(share); ++i) {
    if (largest.size() == count && share[i] <= share[largest.back()]) continue;
    const bool listed = only_wrong ? wrong[i] != 0 : share[i] > 0;
    if (!listed) continue;
    const auto place = std::ranges::find_if(largest, [&](int64_t other) { return share[other] < share[i]; });
    largest.insert(place, i);
    if (largest.size() > count) largest.pop_back();
  }
  return largest;
}

Distance distance_of(const Subject& subject) { return standing_of(subject, subject.right).distance; }

Standing standing_of(const Subject& subject, const Reading& reading,
                     const std::function<void(int64_t, const Expectation&)>& also) {
  const Noise& noise = reading.noise;
  Standing standing{Tensor(DType::f32, subject.out.shape()), std::vector<uint8_t>(subject.size())};
  float* const shares = standing.shares.edit<float>().data();
  uint8_t* const marks = standing.wrong.data();
  std::vector<Counts> by_thread(thread_count());
  expect_all(subject, reading, [&](int64_t element, std::span<const Expectation> row, int thread) {
    Counts& counts = by_thread[thread];
    for (const Expectation& expected : row) {
      if (also) also(element, expected);
      const float output = subject.value(element);
      const Fit found = fit(subject, reading, expected, output);
      shares[element] = static_cast<float>(found.share);
      counts.all.add(noise, found);
      counts.distance.add(subject.format, expected.exact, output);
      if (found.width > 0)
        counts.trend.add(expected.exact / expected.size,
                         std::copysign(found.excess, output - expected.exact) / expected.size);
      counts.past_limit += found.fits() ? 0 : 1;
      if (!found.fits() || found.stray > noise.usual()) {
        marks[element] = kUnusual;
        ++counts.unusual;
      } else {
        marks[element] = found.stray > 0 ? kStrays : kQuiet;
        counts.usual.add(noise, found);
      }
      ++element;
    }
    return true;
  });

  Counts total;
  for (const Counts& counts : by_thread) {
    total.all += counts.all;
    total.usual += counts.usual;
    total.unusual += counts.unusual;
    standing.distance += counts.distance;
    standing.trend += counts.trend;
    standing.past_limit += counts.past_limit;
  }
  standing.noise_share = total.all.share(noise);
  // The unusual outputs are to blame. Only if they are few, and the others fail without them, is the error
  // spread over all that stray.
  const bool spread_out = !total.usual.passes(noise) && 2 * total.unusual < subject.size();
  const Mark least_blamed = spread_out ? kStrays : kUnusual;
  const bool passes = standing.passes();
  for (uint8_t& mark : standing.wrong) mark = !passes && mark >= least_blamed ? 1 : 0;
  return standing;
}

}  // namespace mxref::verify
