// Decides whether some faults explain an output: first on a few elements, then on all of them.
#pragma once

#include <optional>
#include <vector>

#include "verify/diff/standing.h"
#include "verify/diff/variants.h"

namespace mxref::verify {

// Faults that are replayed together.
using Suspects = std::vector<const Fault*>;

class Trial {
 public:
  // `standing` is that of the reading `right`, does not pass, and must outlive the trial.
  Trial(const Subject& subject, Reading right, const Standing& standing);

  // The arithmetics that the kernel may have beside its fault, the likeliest first.
  void assume(std::vector<Variant> variants);
  // From now on a fault need hold only where the output is wrong.
  void confine_to_wrong();

  const Subject& subject() const { return subject_; }
  bool is_wrong(int64_t element) const { return standing_.wrong[element] != 0; }
  bool is_confined() const { return confined_; }
  bool is_judged(int64_t element) const { return !confined_ || is_wrong(element); }
  // The elements that the right reading does not explain.
  const std::vector<int64_t>& wrong() const { return wrong_; }
  // Up to `count` of those, scattered; the worst come first.
  std::vector<int64_t> some_wrong(int64_t count) const;
  // Whether so many outputs are wrong that one of thousands of guesses will not fit them by chance.
  bool is_ample() const { return wrong_.size() >= kAmple; }
  // Whether a guess would fit the wrong outputs by chance less than once in 2^bits, were the products
  // right but for `gain`.
  bool has_evidence(double bits, double gain = 1) const;
  bool has_finite_output() const { return has_finite_output_; }

  // The right reading with these faults.
  Reading reading_of(const Suspects& faults) const;
  // How far an output may be from its expectation under any of the variants.
  double tolerance(const Expectation& expected, float output) const;

  // Whether the probed elements are usual for the reading.
  bool is_near(const Reading& reading) const;
  // Whether they are, with something in the memory past the buffers, and have lost most of their error.
  bool may_explain(const Reading& reading) const { return screened(reading, close_test({})).has_value(); }
  // Whether that holds under some variant. These three are safe from several threads.
  bool may_explain(const Suspects& faults) const;

  struct Finding {
    const Variant* variant = nullptr;
    std::string remark;        // What should be said with it, often nothing.
    bool is_partial = false;   // Some outputs could not be judged.
    bool reads_zeros = false;  // Past the end of a buffer.
    double misfit = 0;         // As Tally::share, but a gain counts as noise too.
  };
  // Under the first variant with which no output is left unexplained.
  std::optional<Finding> explains(const Suspects& faults);

 private:
  static constexpr size_t kAmple = 12;

  // How a wrong output stands without a fault.
  struct Baseline {
    double excess = 0;
    double bound = 0;
  };
  struct Probe {
    int64_t element;
    Baseline plain;
    std::vector<Baseline> under;  // Each variant.
  };
  enum class Outlook : uint8_t { refuted, no_closer, closer };
  // What a probe says of a reading, given what that expects of it.
  using Test = std::function<Outlook(const Probe&, const Reading&, const Expectation&)>;
  enum class Screen : uint8_t { fits, fails, fails_by_outside };

  std::optional<Reading> reading_of(const Variant& variant, const Suspects& faults) const;
  Test close_test(std::optional<size_t> variant) const;
  bool passes_rough_screen(const Suspects& faults) const;
  Screen screen(const Reading& reading, const Test& test) const;
  std::optional<Reading> screened(Reading reading, const Test& test) const;
  std::optional<Finding> explains(const Reading& reading, const Test& test);
  Probe probe(int64_t element) const;

  const Subject& subject_;
  Reading right_;
  const Standing& standing_;
  std::vector<Variant> variants_;
  Noise loosest_;  // Covers all the variants.
  bool confined_ = false;
  bool has_finite_output_ = false;
  std::vector<int64_t> wrong_;
  std::vector<int64_t> worst_;
  std::vector<Probe> probes_;
};

}  // namespace mxref::verify
