#include "verify/suite/checker.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "reference/dot_options.h"

namespace mxref::verify::suite {

std::string difference(const Tensor& actual, const Tensor& expected, Nans nans) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    return fmt::format("is {} {}, not {} {}", name(actual.dtype()), to_string(actual.shape()),
                       name(expected.dtype()), to_string(expected.shape()));
  }
  if (actual == expected) return {};
  const int64_t width = size_of(actual.dtype());
  const auto code = [&](const Tensor& tensor, int64_t i) {
    uint32_t bits = 0;
    std::memcpy(&bits, &tensor.view()[i * width], width);
    return bits;
  };
  int64_t count = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const uint32_t got = code(actual, i);
    const uint32_t wanted = code(expected, i);
    if (got == wanted || (nans == Nans::by_class && same_code(*format_of(actual.dtype()), got, wanted, nans)))
      continue;
    if (count++ == 0) first = i;
  }
  if (count == 0) return {};
  return fmt::format("differs in {} of {} elements; [{}, {}] is 0x{:0{}X}, not 0x{:0{}X}", count,
                     actual.size(), first / actual.cols(), first % actual.cols(), code(actual, first),
                     2 * width, code(expected, first), 2 * width);
}

const Tensor& Expected::under(const DotOptions& options) {
  if (options_ != options) out_ = dot(inputs_, options);
  options_ = options;
  return out_;
}

ScaledTensor Checker::operand(Pattern pattern, int side, int64_t rows, int64_t k_count,
                              const BlockFormat& spec) {
  return make_operand(pattern, seed_++, side, rows, k_count, spec, spec);
}

void Checker::repeat(std::string_view label, int64_t operations,
                     const std::function<void(WatchedDevice&)>& work) {
  constexpr Surroundings kRuns[] = {{0xFF}, {0x00}, {0x7F}, {0xFF, false}};
  const bool once = device_.info().kind == DeviceKind::cpu && operations > 1 << 19;
  const std::span<const Surroundings> runs = kRuns;
  const auto guarded = once ? runs.first(1) : runs;
  for (const Surroundings& surroundings : bare_ ? runs.last(1) : guarded) {
    if (!outcome_.failure.empty()) break;
    place_ = fmt::format("{}{}amid 0x{:02X}", label, label.empty() ? "" : ", ", surroundings.byte);
    WatchedDevice watched(device_, surroundings, fault_);
    work(watched);
    require(!watched.damage(), watched.damage().value_or(""));
  }
  place_.clear();
}

void Checker::require(bool holds, std::string_view otherwise) {
  if (holds || !outcome_.failure.empty()) return;
  outcome_.failure = place_.empty() ? std::string(otherwise) : fmt::format("{} ({})", otherwise, place_);
}

void Checker::require_same(std::string_view what, const Tensor& actual, const Tensor& expected, Nans nans) {
  const std::string found = difference(actual, expected, nans);
  require(found.empty(), fmt::format("{} {}", what, found));
}

void Checker::require_product(std::string_view what, const DeviceTensor& out, Expected& expected,
                              const DotOptions& stated) {
  require_same(what, out.download(), expected.under(stated));
  against(fmt::format("{}{} {}", name(stated.target),
                      stated.scaling == Scaling::software ? " software-scaled" : "",
                      to_string(stated.order)));
}

void Checker::require_launches(std::string_view what, WatchedDevice& device,
                               const std::vector<std::string_view>& prefixes) {
  std::vector<std::string_view> names;
  for (const device::Kernel kernel : device.take_launches()) names.push_back(name(kernel));
  require(
      std::ranges::equal(names, prefixes, [](auto text, auto prefix) { return text.starts_with(prefix); }),
      fmt::format("{} launched [{}], not [{}]", what, fmt::join(names, ", "), fmt::join(prefixes, ", ")));
}

void Checker::against(const std::string& oracle) {
  if (std::ranges::find(oracles_, oracle) == oracles_.end()) oracles_.push_back(oracle);
  outcome_.against = fmt::format("{}", fmt::join(oracles_, "; "));
}

ScaledTensor all_pairs() {
  Tensor codes(DType::e4m3, {256, 256});
  Tensor scales(DType::e8m0, {256, 256 / kMxBlock});
  std::ranges::generate(codes.edit(), [i = 0]() mutable { return i++ % 256; });
  std::ranges::generate(scales.edit(), [i = 0]() mutable { return i++ * kMxBlock / 256; });
  return {codes, scales};
}

}  // namespace mxref::verify::suite
