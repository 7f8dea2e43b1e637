// Evidence that an arithmetic which is known only roughly made an output's errors. That the errors are of its
// size shows little, since any small fault could give such. But it leaves its own pattern in them.
#pragma once

#include <span>

#include "verify/diff/bound.h"

namespace mxref::verify {

// The errors of a small output, as shares of their sizes. What follows from the exact sums alone is taken
// out: a common gain, and their rounding to 16 bits.
class ErrorMarks {
 public:
  ErrorMarks(const Subject& subject, std::span<const Expectation> expected);

  struct Match {
    double slope = 0;  // 1 if the errors hold all of the pattern, whatever else they hold.
    double correlation = 0;
    double score = 0;  // In standard deviations of what chance gives.

    // Chance passes this once in ten million.
    bool is_sure() const { return score >= 5.5; }
  };
  // `pattern` has an error for each output.
  Match match(std::span<const double> pattern) const;

 private:
  std::vector<double> weighted(std::span<const double> values) const;
  void take_out_known(std::vector<double>& values) const;

  std::vector<double> weights_;
  std::vector<std::vector<double>> known_;  // Orthonormal.
  std::vector<double> errors_;
};

}  // namespace mxref::verify
