#include "verify/diff/k_map.h"

#include <numeric>

namespace mxref::verify {
namespace {

constexpr uint32_t kPlaces = kCodePlace | kScalePlace;

// Memory before a buffer is as unknown as that after it.
int64_t outside_if_negative(int64_t address, const Memory& memory) {
  return address < 0 ? memory.size() : address;
}

}  // namespace

std::string Moved::operand() const {
  const bool of_a = codes(0) || scales(0);
  return of_a && (codes(1) || scales(1)) ? kBothOperands : operand_name(of_a ? 0 : 1);
}

std::string Moved::words() const {
  const std::string owner = operand() == kBothOperands ? "a's and b's" : operand() + "'s";
  if (!any_codes()) return owner + " scales";
  return owner + (scales(0) || scales(1) ? " elements and scales" : " elements");
}

bool has_scales_along_k(const ScaledTensor& operand) {
  return operand.scales() && operand.tile().cols < operand.cols();
}

std::vector<Moved> movable_along_k(const Subject& subject) {
  uint32_t there = parts_of_both(kCodePlace);
  for (int side = 0; side < 2; ++side) {
    if (has_scales_along_k(subject.operand(side))) there |= parts_of(side, kScalePlace);
  }
  std::vector<Moved> list;
  for (const uint32_t what : {uint32_t{kScalePlace}, kPlaces, uint32_t{kCodePlace}}) {
    for (const uint32_t parts : {parts_of(1, what), parts_of(0, what), parts_of_both(what)}) {
      const Moved moved{parts & there};
      if (moved.parts != 0 && std::ranges::find(list, moved.parts, &Moved::parts) == list.end())
        list.push_back(moved);
    }
  }
  return list;
}

int64_t scale_address(const Fetch& scales, const ScaledTensor& operand, int64_t row, int64_t k) {
  if (k >= 0) return scales.address(row, k);
  return outside_if_negative(scales.address(row, 0) - ceil_div(-k, operand.tile().cols), scales.memory);
}

Fault k_map_fault(const Subject& subject, KMap map, Moved moved, FaultKind kind, std::string detail) {
  // The reading's own k count through the meetings, and are padded with masked ones to whole blocks.
  const auto shared = std::make_shared<const KMap>(std::move(map));
  const auto k_of = [shared](int64_t own, bool is_moved) -> std::optional<int64_t> {
    if (own / shared->unit >= std::ssize(shared->meetings)) return std::nullopt;
    const Meeting meeting = shared->meetings[own / shared->unit];
    return (is_moved ? meeting.source : meeting.k) + own % shared->unit;
  };
  const auto apply = [=, &subject](Reading& reading) {
    reading.k_end = round_up(std::ssize(shared->meetings) * shared->unit, kKMultiple);
    for (int side = 0; side < 2; ++side) {
      Fetch& codes = reading.operands[side].codes;
      codes.address = [=, memory = codes.memory, k_count = subject.k_count()](int64_t row, int64_t own) {
        const std::optional<int64_t> k = k_of(own, moved.codes(side));
        return k ? outside_if_negative(row * k_count + *k, memory) : Fetch::kMasked;
      };
      Fetch& scales = reading.operands[side].scales;
      scales.address = [=, right = scales, &operand = subject.operand(side)](int64_t row, int64_t own) {
        return scale_address(right, operand, row, k_of(own, moved.scales(side)).value_or(0));
      };
      if (moved.scales(side)) scales.granule = std::gcd(scales.granule, shared->unit);
    }
  };
  return {{kind, kind == FaultKind::k_range ? "" : moved.operand(), std::move(detail)},
          moved.parts | kKRange,
          Rarity::rare,
          apply};
}

}  // namespace mxref::verify
