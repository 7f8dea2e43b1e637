// The ways in which kernels cut K and add it up.
#pragma once

#include <set>
#include <vector>

#include "reference/dot.h"

namespace mxref::verify {

// K in up to `most_parts` parts, each rounded up to whole tiles; and parts of a fixed size.
std::set<int64_t> split_widths(int64_t k_count, int64_t most_parts);

// The parts and the tile's width of each split-K that deals its K tiles in turn.
std::vector<std::pair<int, int64_t>> interleaved_splits(int64_t k_count);

// `plain` is a hardware target as one chain. Gives the other orders in which kernels run that unit, the
// commonest first. Some may be refused for these inputs.
std::vector<Order> usual_orders(const DotInputs& inputs, const DotOptions& plain);

}  // namespace mxref::verify
