// Weighs maps that say whose scale each cell of the scale buffer holds.
//
// e8m0 scales take few values, so a cell often holds another tile's scale by chance. A map must therefore be
// right in every cell that it fills, and is believed only by its evidence: the bits of surprise at the values
// that it predicts for the wrong cells.
#pragma once

#include <unordered_map>

#include "verify/quantizer/finding.h"
#include "verify/quantizer/tiles.h"

namespace mxref::verify::quantizer {

// The tile whose scale a cell holds, as a row-major index within the matrix. Where two write to one cell,
// either may have been the last.
struct Source {
  static constexpr int64_t kNone = -1;  // Nothing, or padding, was written to the cell.
  int64_t tile = kNone;
  int64_t rival = kNone;
};

class MapSearch {
 public:
  static constexpr double kLeastEvidenceBits = 16;

  MapSearch(const Tiles& tiles, const Scales& used, const Mask& wrong);

  const Tiles& tiles() const { return tiles_; }
  const Scales& used() const { return used_; }
  const std::vector<int64_t>& wrong_cells() const { return wrong_cells_; }

  // Whether a cell holds a tile's scale. Rules differ on tiles that are not ordinary, so those go anywhere.
  bool holds(int64_t cell, int64_t tile) const {
    return is_near(tiles_.stored[cell], used_[tile]) || !is_ordinary(tiles_.amax[tile]);
  }

  // -log2 of the chance that an unrelated tile has this scale.
  double surprise_bits(float scale) const;

  // Keeps the map if it is the best so far. source(cell) is for one matrix of `grid`, and fault() has the
  // words. A wrong map fails within a few sampled cells, so thousands can be tried.
  template <class Map, class Words>
  void consider(Grid grid, const Map& source, const Words& fault) {
    const int64_t size = grid.rows * grid.cols;
    const auto outcome = [&](int64_t cell) {
      const int64_t start = cell - cell % size;
      const Source from = source(cell - start);
      if (from.tile == Source::kNone) return Outcome{.unfilled = true};
      if (holds(cell, start + from.tile)) return Outcome{.tile = start + from.tile};
      if (from.rival != Source::kNone && holds(cell, start + from.rival))
        return Outcome{.tile = start + from.rival};
      return Outcome{.fails = true};
    };
    bool fills_any = false;
    for (const int64_t cell : sample_) {
      const Outcome result = outcome(cell);
      if (result.fails) return;
      fills_any = fills_any || !result.unfilled;
    }
    if (fills_any) offer(evidence_bits(outcome), fault);
  }

  // The same for a map that has been checked.
  template <class Words>
  void offer(double evidence, const Words& fault) {
    if (evidence < kLeastEvidenceBits || evidence <= best_evidence_) return;
    best_evidence_ = evidence;
    best_ = fault();
  }

  const std::optional<QuantizerFault>& best() const { return best_; }

 private:
  struct Outcome {
    int64_t tile = Source::kNone;
    bool unfilled = false;
    bool fails = false;
  };

  // 0 for a map that fails.
  double evidence_bits(const std::function<Outcome(int64_t cell)>& outcome);

  const Tiles& tiles_;
  const Scales& used_;
  const Mask& wrong_;
  std::vector<int64_t> wrong_cells_;
  std::vector<int64_t> sample_;                   // Of those.
  std::unordered_map<uint32_t, int64_t> counts_;  // Of the bits of `used`.
  int64_t cells_left_;                            // To look at, which keeps the search linear.
  double best_evidence_ = 0;
  std::optional<QuantizerFault> best_;
};

}  // namespace mxref::verify::quantizer
