// Some rows of a against some rows of b, as a small case of its own. What would take too long on a whole
// output is measured on one.
#pragma once

#include <span>

#include "verify/diff/reading.h"

namespace mxref::verify {

class Excerpt {
 public:
  // Enough outputs to measure noise, and to find a faint pattern in it.
  static constexpr int64_t kSmall = 1024;
  static constexpr int64_t kLarge = 4096;

  // Where the rows that are not asked for come from.
  enum class Rest : uint8_t { scattered, none };

  // One matrix of at most `outputs` outputs. It starts with the rows and columns of the elements `wanted`, as
  // far as those lie in the first one's matrix of b.
  explicit Excerpt(const Subject& whole, int64_t outputs = kSmall, std::span<const int64_t> wanted = {},
                   Rest rest = Rest::scattered);
  Excerpt(const Excerpt&) = delete;
  Excerpt& operator=(const Excerpt&) = delete;

  const Subject& subject() const { return subject_; }
  const DotInputs& inputs() const { return source_.inputs; }
  bool is_whole() const { return is_whole_; }
  // Where one of its elements is in the whole output.
  int64_t element_of(int64_t own) const {
    return rows_[0][own / subject_.cols()] * whole_cols_ + rows_[1][own % subject_.cols()] % whole_cols_;
  }
  // Its rows of an operand that is shaped as the whole's operand `side`.
  ScaledTensor rows_of(const ScaledTensor& operand, int side) const;

 private:
  Case case_of(const Subject& whole) const;
  Tensor outputs_of(const Tensor& all) const;

  int64_t whole_cols_;
  std::array<std::vector<int64_t>, 2> rows_;  // Of a and of b, counted on through a batch.
  bool is_whole_;
  Case source_;
  Subject subject_;
};

// Whether a pass over the whole output takes long enough that samples and shortcuts are worth having.
bool is_large(const Subject& subject);

}  // namespace mxref::verify
