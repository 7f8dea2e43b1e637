// The catalogue of known faults. Each is a small named change to the right reading of a case.
#pragma once

#include <string>
#include <vector>

#include "verify/diff/fault_kind.h"
#include "verify/diff/reading.h"

namespace mxref::verify {

// The parts of a Reading that a fault sets. Two faults can be replayed together if theirs are disjoint.
enum Part : uint32_t {
  kCodePlace = 1,  // These five are a's; shifted by kPartsOfB they are b's.
  kCodeValue = 2,
  kScalePlace = 4,
  kScaleValue = 8,
  kSecondScale = 16,
  kKRange = 1 << 10,
  kGain = 1 << 11,
  kEpilogue = 1 << 12,
  kRounding = 1 << 13,
  kWritten = 1 << 14,
};
inline constexpr int kPartsOfB = 5;
inline constexpr uint32_t kAllParts = ~0U;

// a's `parts` as those of operand `side`, and of both.
constexpr uint32_t parts_of(int side, uint32_t parts) { return parts << (side * kPartsOfB); }
constexpr uint32_t parts_of_both(uint32_t parts) { return parts_of(0, parts) | parts_of(1, parts); }

// The K tile of most kernels. A typical fault has it.
inline constexpr int64_t kUsualKTile = 128;

enum class Rarity : uint8_t {
  typical,  // Stands for its kind in audits and blind spots.
  usual,    // Is also tried in pairs.
  rare,     // Is tried only alone.
};

struct Fault {
  NamedFault name;
  uint32_t parts = 0;
  Rarity rarity = Rarity::rare;
  std::function<void(Reading&)> apply;
  std::string inert;  // Why it cannot change this case's output, where that is plain from the inputs.
};

// How often each byte occurs in an operand. Empty for what is wider than a byte.
struct Census {
  explicit Census(const ScaledTensor& operand);

  std::vector<int64_t> codes;
  std::vector<int64_t> scale_bytes;
  bool equal_scales = true;
};

class Catalogue {
 public:
  // The faults that could befall this case, whatever its output.
  explicit Catalogue(const Subject& subject);

  const Subject& subject() const { return subject_; }
  const Census& census(int side) const { return census_[side]; }
  const std::vector<Fault>& faults() const { return faults_; }

  // What a fault does to one operand; nothing in `apply` if it cannot befall it.
  struct Change {
    std::function<void(OperandReading&)> apply;
    std::string inert;
  };

  void add(Fault fault) { faults_.push_back(std::move(fault)); }
  // Adds the fault for a, for b, and for both. `parts` are a's.
  void add_for_operands(FaultKind kind, const std::string& detail, uint32_t parts, Rarity rarity,
                        const std::function<Change(int side)>& change);

  // The buffer that the kernel was given for the codes or the scales of an operand, with its padding, where
  // it is row-major; else the dense matrix.
  struct Buffer {
    Memory memory;
    int64_t offset = 0;
    int64_t row_stride = 0;
  };
  Buffer code_buffer(int side) const;
  Buffer scale_buffer(int side) const;

 private:
  const Subject& subject_;
  std::array<Census, 2> census_;
  std::vector<Fault> faults_;
};

void add_scale_place_faults(Catalogue& catalogue);
void add_scale_value_faults(Catalogue& catalogue);
void add_code_faults(Catalogue& catalogue);

// The faults that cost only a little precision: a truncated output, and f32 scales that are rounded to 16
// bits.
std::vector<Fault> precision_faults(const Subject& subject);

// Whether it changes the outputs no more than another rounding would.
inline bool is_slight(const Fault& fault) {
  return fault.name.kind == FaultKind::output_rounding ||
         (fault.name.kind == FaultKind::scale_rounded && fault.rarity == Rarity::rare);
}

inline std::string operand_name(int side) { return side == 0 ? "a" : "b"; }

// Whether kernels turn such scales into e8m0 for the matrix unit: floats of 16 bits or more, on tiles along
// K.
constexpr bool may_become_e8m0(const BlockFormat& format) {
  return size_of(format.scale) > 1 && format.tile.cols != kWhole;
}

// The products come out 2^exponent times too large. The catalogue has the exponents up to +-kListedGains.
inline constexpr int kListedGains = 2;
Fault gain_fault(FaultKind kind, int exponent, Rarity rarity);
// "k in [0, 32)"
std::string k_words(int64_t begin, int64_t end);
// The first few of `parts`, and how many more ranges there are.
std::string first_ranges(const std::vector<std::string>& parts);
Fault k_range_fault(const std::vector<KRun>& runs, Rarity rarity);
// The bytes that kernels are known to read as NaN: the e8m0 scale 2^7, and the fp8 code of -0.
inline constexpr uint32_t kScaleOf128 = static_cast<uint32_t>(E8m0::one) + 7;
inline constexpr uint32_t kMinusZero = spec(Format::e4m3).sign_bit();
// The value `byte` among an operand's scales or codes is read as NaN.
Catalogue::Change scale_as_nan(const Catalogue& catalogue, int side, uint32_t byte);
Catalogue::Change code_as_nan(const Catalogue& catalogue, int side, uint32_t byte);

}  // namespace mxref::verify
