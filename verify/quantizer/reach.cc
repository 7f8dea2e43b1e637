#include "verify/quantizer/reach.h"

namespace mxref::verify::quantizer {
namespace {

constexpr Range kNoScale = {INFINITY, 0};

}  // namespace

Reach::Reach(const Tiles& tiles, Seen seen, std::optional<Overflow> overflow)
    : tiles_(tiles), seen_(seen), by_tile_(tiles.grid.size()) {
  const Format format = tiles.format.element;
  const bool saturates = overflow != Overflow::nonfinite || spec(format).specials == Specials::none;
  const double overflows_from = rounding_to(format, tiles.largest()).most;
  codes_.fill({kNoScale});
  for (uint32_t code = 0; code < 2 * spec(format).sign_bit(); ++code) {
    const float value = to_float(format, code);
    if (!std::isfinite(value)) {
      if (overflow != Overflow::saturate) codes_[code].quotients = {overflows_from, INFINITY};
      continue;
    }
    codes_[code] = {rounding_to(format, std::abs(value)), value};
    if (saturates && std::abs(value) == tiles.largest()) codes_[code].quotients.most = INFINITY;
  }

  tiles.for_each_run([&](int64_t tile, int64_t begin, int64_t end) {
    if (!std::isfinite(tiles.amax[tile])) return;
    for (int64_t i = begin; i < end; ++i) by_tile_[tile].intersect(of_element(i));
  });
}

Range Reach::of_element(int64_t element) const {
  const float value = tiles_.value(element);
  const Code& code = codes_[tiles_.code(element)];
  const Range sizes = seen_as(tiles_, seen_, std::abs(value)).widened(kDivisionSlack);
  if (code.quotients.is_empty()) return kNoScale;
  if (code.quotients.least == 0) return {sizes.least / code.quotients.most, INFINITY};
  if (sizes.most == 0 || (code.sign != 0 && std::signbit(code.sign) != std::signbit(value))) return kNoScale;
  return {sizes.least / code.quotients.most, sizes.most / code.quotients.least};
}

bool Reach::admits(const Scales& scales) const {
  for (int64_t tile = 0; tile < tiles_.grid.size(); ++tile) {
    if (!admits(tile, scales[tile])) return false;
  }
  return true;
}

Mask Reach::wrong_codes(const Scales& scales) const {
  Mask wrong(tiles_.elements.size());
  tiles_.for_each_run([&](int64_t tile, int64_t begin, int64_t end) {
    if (admits(tile, scales[tile])) return;
    for (int64_t i = begin; i < end; ++i) wrong[i] = !of_element(i).has(scales[tile]);
  });
  return wrong;
}

int64_t Reach::open_codes(const Scales& scales) const {
  int64_t count = 0;
  tiles_.for_each_run([&](int64_t tile, int64_t begin, int64_t end) {
    if (!is_ordinary(tiles_.amax[tile])) return;
    for (int64_t i = begin; i < end; ++i) {
      const Range sizes = seen_as(tiles_, seen_, std::abs(tiles_.value(i)));
      const Range& own = codes_[tiles_.code(i)].quotients;
      count += own.has(sizes.least / scales[tile]) && own.has(sizes.most / scales[tile]) ? 0 : 1;
    }
  });
  return count;
}

}  // namespace mxref::verify::quantizer
