// How a dot product is shared among threads, within a bound on working memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "reference/dot_problem.h"

namespace mxref::simd {

// Operands are repacked in panels of this many rows, a row to a lane.
inline constexpr int kPanel = 16;

// A rectangle of the output. It starts on a panel of a, and on a pair of panels of b.
struct OutputBlock {
  int64_t first_row, end_row;
  int64_t first_col, end_col;
};

// A thread's state. It packs the block's rows of a once, and then b a few panels at a time.
class BlockWorker {
 public:
  virtual ~BlockWorker() = default;
  virtual void solve(const OutputBlock& block) = 0;
};

struct BlockPlan {
  int64_t rows, cols;    // The most that is worth taking at once.
  int64_t bytes_a_row;   // A worker's memory for each row of a that it holds,
  int64_t bytes_beside;  // and for all else.
};

void for_each_block(int64_t rows, int64_t cols, int64_t k, BlockPlan plan,
                    const std::function<std::unique_ptr<BlockWorker>()>& make_worker);

}  // namespace mxref::simd
