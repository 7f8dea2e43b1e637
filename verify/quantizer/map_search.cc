#include "verify/quantizer/map_search.h"

#include <set>

namespace mxref::verify::quantizer {

MapSearch::MapSearch(const Tiles& tiles, const Scales& used, const Mask& wrong)
    : tiles_(tiles), used_(used), wrong_(wrong), cells_left_(256 * tiles.grid.size()) {
  for (int64_t cell = 0; cell < tiles.grid.size(); ++cell) {
    ++counts_[bits_of(used[cell])];
    if (wrong[cell]) wrong_cells_.push_back(cell);
  }
  // Steps of the golden ratio spread over the cells without falling in with any stride.
  constexpr size_t kSampled = 64;
  const size_t count = wrong_cells_.size();
  for (size_t i = 0; i < std::min(kSampled, count); ++i) {
    const double share = std::fmod(static_cast<double>(i) * 0.6180339887, 1);
    sample_.push_back(
        wrong_cells_[count <= kSampled ? i : static_cast<size_t>(share * static_cast<double>(count))]);
  }
}

double MapSearch::surprise_bits(float scale) const {
  const auto found = counts_.find(bits_of(scale));
  const int64_t count = found == counts_.end() ? 1 : found->second;
  const double bits = std::log2(static_cast<double>(used_.size()) / static_cast<double>(count));
  // However few the tiles, a float scale that only one has is as rare as a bf16 significand and its binade.
  constexpr double kFloatBits = 8;
  return count == 1 && !is_power_of_two(scale) ? std::max(bits, kFloatBits) : bits;
}

double MapSearch::evidence_bits(const std::function<Outcome(int64_t cell)>& outcome) {
  const int64_t size = tiles_.grid.size();
  double bits = 0;
  int64_t unfilled = 0;
  std::set<uint32_t> fills;  // The bits of up to two values of the wrong cells that the map leaves unfilled.
  Progress progress("placing scales", size);
  for (int64_t cell = 0; cell < size; ++cell) {
    if (cell % 65536 == 0) progress.report(cell);
    const Outcome result = outcome(cell);
    if (result.fails || --cells_left_ < 0) return 0;
    if (!wrong_[cell]) continue;
    if (result.unfilled) {
      ++unfilled;
      if (fills.size() < 2) fills.insert(bits_of(tiles_.stored[cell]));
    } else if (is_ordinary(tiles_.amax[result.tile])) {
      bits += surprise_bits(used_[result.tile]);
    }
  }
  // Padding that is just where the map has it, with a value that no tile has, speaks for the map too.
  if (bits > 0 && fills.size() == 1 && !counts_.contains(*fills.begin()))
    bits += std::min(static_cast<double>(std::min(unfilled, size - unfilled)), kLeastEvidenceBits);
  // Otherwise unfilled cells may hold anything, so a map must not owe its fit to them.
  const bool explains_enough = fills.size() < 2 || 4 * unfilled <= 3 * std::ssize(wrong_cells_);
  return explains_enough ? bits : 0;
}

}  // namespace mxref::verify::quantizer
