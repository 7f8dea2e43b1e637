// Short formulas for an index that has gone wrong.
//
// Kernels compute an address from the number of a tile and the place within it. Nearly every slip in that
// leaves one of a few forms, with the tile's width as its parameter. One list serves k and rows, and scales
// and elements. index_maps.cc looks for the one that fits.
#pragma once

#include "verify/diff/k_map.h"

namespace mxref::verify {

struct IndexMap {
  std::function<int64_t(int64_t)> at;
  std::string words;    // With {} for what is moved.
  FaultKind of_scales;  // Its kind if it moves only scales.

  FaultKind kind(Moved moved) const;
  std::string detail(std::string_view what) const { return fmt::format(fmt::runtime(words), what); }
};

// For `count` rows that move in whole `unit`s.
std::vector<IndexMap> row_formulas(int64_t count, int64_t unit);

struct KFormula {
  Moved moved;
  FaultKind kind;
  std::string detail;
  std::function<KMap()> map;  // Made on demand, since all of them would not fit in memory where K is long.
};
// Their maps have runs of `unit` k. The simplest come first.
std::vector<KFormula> k_formulas(const Subject& subject, int64_t unit);

}  // namespace mxref::verify
