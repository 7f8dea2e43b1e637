// What a check of the differential suite is written with.
#pragma once

#include "device/memory.h"
#include "reference/dot.h"
#include "verify/golden/patterns.h"
#include "verify/same_bits.h"
#include "verify/suite/report.h"
#include "verify/suite/watched_device.h"

namespace mxref::verify::suite {

// How many elements differ, and the first of them; empty if none does.
std::string difference(const Tensor& actual, const Tensor& expected, Nans nans = Nans::by_bits);

// The reference's product of fixed inputs, computed again only for other options.
class Expected {
 public:
  explicit Expected(DotInputs inputs) : inputs_(std::move(inputs)) {}
  const Tensor& under(const DotOptions& options);

 private:
  DotInputs inputs_;
  std::optional<DotOptions> options_;
  Tensor out_;
};

class Checker {
 public:
  Checker(Device& device, PlantedFault fault, uint64_t seed, bool bare = false)
      : device_(device), fault_(fault), seed_(seed), bare_(bare) {}

  Device& device() const { return device_; }
  // Emulated, or watched by a sanitizer: sizes that are free to choose should be small.
  bool is_slow() const { return bare_ || device_.info().kind == DeviceKind::cpu; }
  const Outcome& outcome() const { return outcome_; }

  // Fresh inputs on each call. `side` is 0 for activations and 1 for a weight.
  ScaledTensor operand(Pattern pattern, int side, int64_t rows, int64_t k_count, const BlockFormat& spec);

  // Runs `work` four times: amid guards of 0xFF, 0x00 and 0x7F, and bare. A bare checker runs only the last,
  // and the emulation only the first if `operations`, a rough count of products, is large. `label` names the
  // case.
  void repeat(std::string_view label, int64_t operations, const std::function<void(WatchedDevice&)>& work);

  // The first failure is kept.
  void require(bool holds, std::string_view otherwise);
  void require_same(std::string_view what, const Tensor& actual, const Tensor& expected,
                    Nans nans = Nans::by_bits);
  // `out` is the reference's product under `stated`, the options that the kernel gave.
  void require_product(std::string_view what, const DeviceTensor& out, Expected& expected,
                       const DotOptions& stated);
  // Since the last look, each launch had the next of `prefixes` at the start of its kernel's name.
  void require_launches(std::string_view what, WatchedDevice& device,
                        const std::vector<std::string_view>& prefixes);

  // Adds to what the report says the bits were compared with.
  void against(const std::string& oracle);

 private:
  Device& device_;
  PlantedFault fault_;
  uint64_t seed_;
  bool bare_;
  std::string place_;
  std::vector<std::string> oracles_;
  Outcome outcome_;
};

struct Check {
  std::string group;
  std::string name;
  std::function<void(Checker&)> run;
};

inline constexpr BlockFormat kBf16 = {Format::bf16};
inline constexpr BlockFormat kMxfp8Square = {Format::e4m3, ScaleFormat::e8m0, {32, 32}};

// All 65,536 pairs, as [scale, code] under 1x32 scales.
ScaledTensor all_pairs();

}  // namespace mxref::verify::suite
