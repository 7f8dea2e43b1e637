#include "verify/diff/trial.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/parallel.h"

namespace mxref::verify {
namespace {

// A reading that leaves outputs unjudged must still put right this many, and a quarter of the wrong ones.
constexpr int64_t kLeastRepaired = 16;
// The first probes: wrong outputs, of which the worst few, and outputs from anywhere.
constexpr int64_t kWrongProbes = 24;
constexpr size_t kWorstProbes = 4;
constexpr int64_t kScatteredProbes = 16;
// A fault may widen the bound this many times, as by doubling a few scales. Where it widens it beyond that
// and over half the error too, the output fits for want of precision.
constexpr double kMostWidening = 8;
// A screen gives up once so many more wrong probes are no closer than are, or so many in a row cannot be
// judged.
constexpr int kMostBehind = 5;
constexpr int kMostUnjudged = 16;
// A guess that meets a wrong output has had about error / tolerance places to fall. Those count as bits of
// evidence, up to this many for an output.
constexpr double kMostBitsOfOne = 12;
constexpr int64_t kEvidenceProbes = 256;
// What is tried for scales past the end of a buffer, before those outputs go unjudged.
constexpr std::optional<uint32_t> kOutsideGuesses[] = {static_cast<uint32_t>(E8m0::least),
                                                       static_cast<uint32_t>(E8m0::one),
                                                       static_cast<uint32_t>(E8m0::nan), std::nullopt};

bool is_unwritten(const Reading& reading, int64_t element) {
  return reading.unwritten && (*reading.unwritten)[element];
}

bool is_usual(const Reading& reading, const Fit& found) {
  return found.fits() && found.stray <= reading.noise.usual();
}

// What a thread counts as it goes through the output.
struct alignas(64) Counts {
  Tally tally;
  Tally with_gain;  // Of the excesses, which no gain of the noise has been taken from.
  int64_t outside = 0;
  int64_t right_outside = 0;  // Those of them that are right as they are.
  int64_t repaired = 0;
};

}  // namespace

Trial::Trial(const Subject& subject, Reading right, const Standing& standing)
    : subject_(subject),
      right_(std::move(right)),
      standing_(standing),
      variants_{plain_variant()},
      loosest_(right_.noise),
      worst_(standing.worst(kWorstProbes)) {
  for (int64_t i = 0; i < subject.size(); ++i) {
    if (is_wrong(i)) wrong_.push_back(i);
    has_finite_output_ = has_finite_output_ || std::isfinite(subject.value(i));
  }
  std::vector<int64_t> elements = some_wrong(kWrongProbes);
  for (const int64_t element : scatter(subject.size(), kScatteredProbes)) elements.push_back(element);
  // A NaN fits too many readings to refute them early.
  for (const bool finite : {true, false}) {
    for (const int64_t element : elements) {
      if (std::isfinite(subject.value(element)) == finite) probes_.push_back(probe(element));
    }
  }
}

void Trial::assume(std::vector<Variant> variants) {
  variants_ = std::move(variants);
  std::vector<Expectation> plain;
  for (Probe& one : probes_) {
    one = probe(one.element);
    plain.push_back(expect(subject_, right_, one.element));
  }
  for (const Variant& variant : variants_) {
    // The variant moves the sums by about as much under a fault as without one.
    const Reading reading = variant.of(right_);
    double squares = 0;
    for (size_t i = 0; i < probes_.size(); ++i) {
      const double shift =
          (expect(subject_, reading, probes_[i].element).exact - plain[i].exact) / plain[i].size;
      if (std::isfinite(shift)) squares += shift * shift;
    }
    Noise noise = reading.noise;
    noise.spread += kRightMargin * std::sqrt(squares / static_cast<double>(probes_.size()));
    loosest_ = either(loosest_, noise);
  }
}

void Trial::confine_to_wrong() {
  confined_ = true;
  std::erase_if(probes_, [&](const Probe& probe) { return !is_wrong(probe.element); });
}

bool Trial::has_evidence(double bits, double gain) const {
  const std::vector<int64_t> sample = some_wrong(kEvidenceProbes);
  const double weight = static_cast<double>(wrong_.size()) / static_cast<double>(sample.size());
  // Among many, each output that is put right counts for at least a bit.
  const double least = is_ample() ? 1 : 0;
  // The variant that leaves the least to explain decides.
  return std::ranges::all_of(variants_, [&](const Variant& variant) {
    Reading reading = variant.of(right_);
    reading.gain = gain;
    double found = 0;
    for (size_t i = 0; i < sample.size() && found < bits; ++i) {
      const Expectation expected = expect(subject_, reading, sample[i]);
      const float output = subject_.value(sample[i]);
      const Fit standing = fit(subject_, reading, expected, output);
      if (standing.fits() && standing.stray == 0) continue;
      const double places = std::abs(output - expected.exact) / tolerance(expected, output);
      found += weight * (std::isfinite(places) ? std::clamp(std::log2(places), least, kMostBitsOfOne)
                                               : kMostBitsOfOne);
    }
    return found >= bits;
  });
}

Reading Trial::reading_of(const Suspects& faults) const { return *reading_of(plain_variant(), faults); }

std::optional<Reading> Trial::reading_of(const Variant& variant, const Suspects& faults) const {
  const auto clashes = [&](const Fault* fault) {
    // A variant's noise would pass for a slight fault.
    return (fault->parts & variant.parts) != 0 || (variant.is_loose && is_slight(*fault));
  };
  if (std::ranges::any_of(faults, clashes)) return std::nullopt;
  Reading reading = variant.of(right_);
  for (const Fault* fault : faults) fault->apply(reading);
  return reading;
}

double Trial::tolerance(const Expectation& expected, float output) const {
  const double drift = std::max(-loosest_.least_gain, loosest_.most_gain);
  return (loosest_.usual() + drift) * std::max<double>(expected.size, std::abs(output)) +
         2 * half_ulp(subject_.format, output);
}

std::vector<int64_t> Trial::some_wrong(int64_t count) const {
  std::vector<int64_t> elements = worst_;
  for (const int64_t i : scatter(std::ssize(wrong_), count)) {
    if (std::ranges::find(worst_, wrong_[i]) == worst_.end()) elements.push_back(wrong_[i]);
  }
  elements.resize(std::min<size_t>(elements.size(), count));
  return elements;
}

Trial::Probe Trial::probe(int64_t element) const {
  if (!is_wrong(element)) return {element};
  const float output = subject_.value(element);
  const Expectation expected = expect(subject_, right_, element);
  Probe made{element, {fit(subject_, right_, expected, output).excess, expected.bound}};
  for (const Variant& variant : variants_) {
    const Reading reading = variant.of(right_);
    const Expectation own = expect(subject_, reading, element);
    made.under.push_back({std::min(fit(subject_, reading, own, output).excess, made.plain.excess),
                          std::max(own.bound, made.plain.bound)});
  }
  return made;
}

bool Trial::is_near(const Reading& reading) const {
  return std::ranges::all_of(probes_, [&](const Probe& probe) {
    const Expectation expected = expect(subject_, reading, probe.element);
    return is_usual(reading, fit(subject_, reading, expected, subject_.value(probe.element)));
  });
}

// It is no explanation to get just under the bound, or to widen it: most of the error must go. On top of a
// variant, that is of the error which the variant leaves.
Trial::Test Trial::close_test(std::optional<size_t> variant) const {
  return [this, variant](const Probe& probe, const Reading& reading, const Expectation& expected) {
    const Fit found = fit(subject_, reading, expected, subject_.value(probe.element));
    if (!is_usual(reading, found)) return Outlook::refuted;
    if (!is_wrong(probe.element)) return Outlook::closer;
    const Baseline& before = variant ? probe.under[*variant] : probe.plain;
    // A variant by itself is no fault, and has the bound that it has.
    const bool vague = variant && std::isfinite(expected.exact) &&
                       expected.bound > probe.plain.excess / 2 + kMostWidening * before.bound;
    const bool halved = std::isfinite(found.excess) && found.excess <= before.excess / 2;
    return halved && !vague ? Outlook::closer : Outlook::no_closer;
  };
}

// One replay of a fault thus rules it out under all the variants. What is not finite has no say here.
bool Trial::passes_rough_screen(const Suspects& faults) const {
  const auto test = [&](const Probe& probe, const Reading& reading, const Expectation& expected) {
    const float output = subject_.value(probe.element);
    const double room = tolerance(expected, output) + 2 * half_ulp(reading.rounding, output);
    return !std::isfinite(output) || std::abs(output - expected.exact) <= room ? Outlook::closer
                                                                               : Outlook::refuted;
  };
  return variants_.size() == 1 || faults.empty() || screened(reading_of(faults), test);
}

bool Trial::may_explain(const Suspects& faults) const {
  if (!passes_rough_screen(faults)) return false;
  for (size_t i = 0; i < variants_.size(); ++i) {
    const std::optional<Reading> reading = reading_of(variants_[i], faults);
    if (reading && screened(*reading, close_test(i))) return true;
  }
  return false;
}

std::optional<Trial::Finding> Trial::explains(const Suspects& faults) {
  if (!passes_rough_screen(faults)) return std::nullopt;
  for (size_t i = 0; i < variants_.size(); ++i) {
    const std::optional<Reading> reading = reading_of(variants_[i], faults);
    if (!reading) continue;
    std::optional<Finding> finding =
        explains(*reading, close_test(faults.empty() ? std::nullopt : std::optional(i)));
    if (!finding) continue;
    finding->variant = &variants_[i];
    return finding;
  }
  return std::nullopt;
}

Trial::Screen Trial::screen(const Reading& reading, const Test& test) const {
  int judged = 0;  // These three count wrong outputs.
  int unjudged = 0;
  int closer = 0;
  for (const Probe& probe : probes_) {
    if (is_unwritten(reading, probe.element)) continue;
    const Expectation expected = expect(subject_, reading, probe.element);
    if (expected.outside && !reading.outside) {
      unjudged += is_wrong(probe.element) ? 1 : 0;
      if (judged == 0 && unjudged == kMostUnjudged) return Screen::fails;
      continue;
    }
    const Outlook outlook = test(probe, reading, expected);
    if (outlook == Outlook::refuted) return expected.outside ? Screen::fails_by_outside : Screen::fails;
    if (!is_wrong(probe.element)) continue;
    ++judged;
    closer += outlook == Outlook::closer ? 1 : 0;
    if (judged - 2 * closer == kMostBehind) return Screen::fails;
  }
  return 2 * closer >= judged && (unjudged == 0 || judged > 0) ? Screen::fits : Screen::fails;
}

std::optional<Reading> Trial::screened(Reading reading, const Test& test) const {
  for (const std::optional<uint32_t> outside : kOutsideGuesses) {
    // A NaN there would account for any output that is NaN throughout. Only past K is that a known cause.
    const bool is_nan = outside == static_cast<uint32_t>(E8m0::nan);
    if (is_nan && reading.k_end <= subject_.k_count() && (!is_ample() || !has_finite_output())) continue;
    reading.outside = outside;
    const Screen result = screen(reading, test);
    if (result == Screen::fits) return reading;
    if (result == Screen::fails) break;
  }
  return std::nullopt;
}

std::optional<Trial::Finding> Trial::explains(const Reading& reading, const Test& test) {
  // Each round either decides, or finds an element that rules out what the screen chose.
  while (const std::optional<Reading> chosen = screened(reading, test)) {
    std::atomic<int64_t> refuting = -1;
    std::vector<Counts> by_thread(thread_count());
    expect_all(subject_, *chosen, [&](int64_t first, std::span<const Expectation> row, int thread) {
      Counts& counts = by_thread[thread];
      for (int64_t element = first; element < first + std::ssize(row); ++element) {
        const Expectation& expected = row[element - first];
        if (!is_judged(element)) continue;
        counts.outside += expected.outside ? 1 : 0;
        counts.right_outside += expected.outside && !is_wrong(element) ? 1 : 0;
        if (is_unwritten(reading, element) || (expected.outside && !chosen->outside)) continue;
        const Fit found = fit(subject_, *chosen, expected, subject_.value(element));
        if (!found.fits()) {
          refuting = element;
          return false;
        }
        counts.tally.add(reading.noise, found);
        counts.with_gain.add(reading.noise, {.stray = found.excess / expected.size, .width = found.width});
        counts.repaired += is_wrong(element) ? 1 : 0;
      }
      return true;
    });
    if (refuting >= 0) {
      const bool known = std::ranges::find(probes_, refuting.load(), &Probe::element) != probes_.end();
      if (known) break;
      probes_.insert(probes_.begin(), probe(refuting));
      continue;
    }
    Counts total;
    for (const Counts& counts : by_thread) {
      total.tally += counts.tally;
      total.with_gain += counts.with_gain;
      total.outside += counts.outside;
      total.right_outside += counts.right_outside;
      total.repaired += counts.repaired;
    }
    if (!total.tally.passes(reading.noise)) break;
    Finding finding{.misfit = total.with_gain.share(reading.noise)};
    if (total.outside == 0) return finding;
    if (chosen->outside) {
      finding.reads_zeros = chosen->outside == 0;
      const std::string what =
          finding.reads_zeros ? "zeros" : fmt::format("the scale byte {}", *chosen->outside);
      finding.remark = fmt::format(", with {} past the buffer's end", what);
      return finding;
    }
    // Unknown memory would not have given right outputs.
    if (2 * total.right_outside > total.outside) break;
    if (total.repaired < std::max(kLeastRepaired, std::ssize(wrong_) / 4)) break;
    finding.remark = fmt::format("; {} outputs then depend on memory that is not in the file", total.outside);
    finding.is_partial = true;
    return finding;
  }
  return std::nullopt;
}

}  // namespace mxref::verify
