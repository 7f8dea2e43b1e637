// The catalogue itself, and the faults that belong to neither operand.
#include "verify/diff/fault.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <map>

#include "base/advice.h"

namespace mxref::verify {
namespace {

using enum FaultKind;

constexpr size_t kByteValues = 256;
constexpr size_t kNibbleValues = 16;

std::vector<int64_t> count_bytes(std::span<const uint8_t> bytes) {
  constexpr size_t kTables = 4;  // So that a run of equal bytes does not stall on one counter.
  std::array<int64_t, kTables * kByteValues> parts{};
  for (size_t i = 0; i < bytes.size(); ++i) ++parts[bytes[i] * kTables + i % kTables];
  std::vector<int64_t> counts(kByteValues);
  for (size_t i = 0; i < parts.size(); ++i) counts[i / kTables] += parts[i];
  return counts;
}

// `row_major` is false if the tensor is stored in another layout, or packed along its rows.
Catalogue::Buffer buffer_of(const io::StoredTensor& stored, bool row_major, const Tensor& dense, int bits) {
  const int64_t per_element = 8 * size_of(dense.dtype()) / bits;
  const Shape& strides = stored.view.strides;
  if (!row_major || dense.rank() != 2 || strides.size() != 2 || strides[0] <= 0 || strides[1] != 1) {
    return {Memory(dense, bits), 0, dense.cols() * per_element};
  }
  return {Memory(stored.buffer, bits), stored.view.offset.value_or(0) * per_element,
          strides[0] * per_element};
}

void add_gains(Catalogue& catalogue) {
  const auto is_fp8 = [&](int side) { return spec(catalogue.subject().operand(side).format()).bits() == 8; };
  for (const int exponent : {1, -1, kListedGains, -kListedGains}) {
    if (is_fp8(0) || is_fp8(1)) catalogue.add(gain_fault(fnuz, exponent, Rarity::usual));
    catalogue.add(gain_fault(scale_bias, exponent, exponent == 1 ? Rarity::typical : Rarity::usual));
  }
}

void add_k_ranges(Catalogue& catalogue) {
  const int64_t k_count = catalogue.subject().k_count();
  // The last K tile if it is cut short, else the last block.
  const bool ragged = k_count > kUsualKTile && k_count % kUsualKTile != 0;
  const int64_t tail = ragged ? k_count / kUsualKTile * kUsualKTile : k_count - kMxBlock;
  if (tail == 0) return;
  catalogue.add(k_range_fault({{tail, k_count, 0}}, Rarity::typical));
  catalogue.add(k_range_fault({{tail, k_count, 2}}, Rarity::typical));
}

// The last K tile runs past K, and its loads lack their mask.
void add_padding_reads(Catalogue& catalogue) {
  const Subject& subject = catalogue.subject();
  const int64_t k_count = subject.k_count();
  const auto unmask = [&](int side, bool codes, int64_t k_end) {
    const Catalogue::Buffer data = catalogue.code_buffer(side);
    Fetch scales = subject.right.operands[side].scales;
    if (const ScaledTensor& operand = subject.operand(side); operand.scales()) {
      const Catalogue::Buffer buffer = catalogue.scale_buffer(side);
      scales = scales_at(operand, buffer.memory,
                         [=](int64_t r, int64_t c) { return buffer.offset + r * buffer.row_stride + c; });
    }
    return [=](Reading& reading) {
      reading.k_end = k_end;
      reading.operands[side].scales = scales;
      reading.operands[side].codes = {data.memory, [=](int64_t row, int64_t k) {
                                        return k < k_count || codes ? data.offset + row * data.row_stride + k
                                                                    : Fetch::kMasked;
                                      }};
    };
  };
  int64_t previous_end = k_count;
  for (const int64_t tile : {64, 128, 256, 512}) {
    const int64_t k_end = round_up(k_count, tile);
    if (k_end == previous_end) continue;
    previous_end = k_end;
    for (const bool codes : {true, false}) {
      const auto detail = fmt::format("the {} of k in [{}, {}) are read, past the end of the row",
                                      codes ? "codes and scales" : "scales", k_count, k_end);
      catalogue.add({{padding_read, "", detail},
                     kKRange | parts_of_both(kCodePlace | kScalePlace),
                     codes && k_end == round_up(k_count, kUsualKTile) ? Rarity::typical : Rarity::usual,
                     [a = unmask(0, codes, k_end), b = unmask(1, codes, k_end)](Reading& reading) {
                       a(reading);
                       b(reading);
                     }});
    }
  }
}

// A case may hold an operand's earlier content as previous_a, previous_a_scale and so on.
void add_stale_inputs(Catalogue& catalogue) {
  const Subject& subject = catalogue.subject();
  for (const bool scales : {true, false}) {
    const auto stale = [&](int side) -> Catalogue::Change {
      const std::string tensor = "previous_" + operand_name(side) + (scales ? "_scale" : "");
      const auto previous = subject.source.stored.dense(tensor);
      const auto present = scales ? subject.operand(side).scales() : subject.operand(side).codes();
      if (!previous || !present) return {};
      const bool any_shape = scales && subject.operand(side).tile().cols == kWhole;
      const bool same_shape = any_shape || previous->shape() == present->shape();
      if (!same_shape || previous->size_bytes() != present->size_bytes()) {
        fail("{} is {} {}, but the present one is {} {}", tensor, name(previous->dtype()),
             to_string(previous->shape()), name(present->dtype()), to_string(present->shape()));
      }
      return {[=](OperandReading& reading) {
        Memory& memory = (scales ? reading.scales : reading.codes).memory;
        memory = Memory(*previous, memory.bits());
      }};
    };
    catalogue.add_for_operands(stale_input,
                               fmt::format("the previous call's {} are used", scales ? "scales" : "codes"),
                               scales ? kScalePlace : kCodePlace, Rarity::usual, stale);
  }
}

void add_output_faults(Catalogue& catalogue) {
  const Subject& subject = catalogue.subject();
  const auto add = [&](FaultKind kind, std::string detail, uint32_t parts, Rarity rarity,
                       std::function<void(Reading&)> apply) {
    catalogue.add({{kind, "", std::move(detail)}, parts, rarity, std::move(apply)});
  };
  add(unwritten_output, "every output is zero", kAllParts, Rarity::typical,
      [k_count = subject.k_count()](Reading& r) {
        r.runs = {{0, k_count, 0}};
        r.acc_times = 0;
        r.bias_times = 0;
      });
  if (subject.source.inputs.acc)
    add(epilogue, "acc is left out", kEpilogue, Rarity::typical, [](Reading& r) { r.acc_times = 0; });
  if (subject.source.inputs.bias) {
    add(epilogue, "the bias is left out", kEpilogue, Rarity::typical, [](Reading& r) { r.bias_times = 0; });
    for (const int times : {2, 4, 8}) {
      add(epilogue, fmt::format("the bias is added {} times", times), kEpilogue, Rarity::rare,
          [=](Reading& r) { r.bias_times = times; });
    }
    for (const std::array<bool, 2> sides : {std::array{true, true}, {true, false}, {false, true}}) {
      const auto lacks_one = [&](int side) { return sides[side] && !has_row_scale(subject.operand(side)); };
      if (lacks_one(0) || lacks_one(1)) continue;
      const std::string scales =
          sides[0] && sides[1] ? "both scales" : operand_name(sides[0] ? 0 : 1) + "'s scale";
      add(epilogue, "the bias is added before the sum is multiplied by " + scales, kEpilogue, Rarity::rare,
          [=](Reading& r) { r.scales_bias = sides; });
    }
  }
  if (subject.format != Format::f32) return;
  for (const Format format : {Format::bf16, Format::f16}) {
    add(output_rounding,
        fmt::format("the sum is rounded to {} and stored as f32; if that is meant, pass {}", name(format),
                    option_text("out_dtype", name(format))),
        kRounding, format == Format::bf16 ? Rarity::typical : Rarity::rare,
        [=](Reading& r) { r.rounding = format; });
  }
}

}  // namespace

Names<FaultKind> names_of(FaultKind) {
  static constexpr Name<FaultKind> kRows[] = {{unwritten_output, "unwritten-output"},
                                              {stray_store, "stray-store"},
                                              {stale_input, "stale-input"},
                                              {scale_decode, "scale-decode"},
                                              {scale_transposed, "scale-transposed"},
                                              {scale_as_number, "scale-as-number"},
                                              {fnuz, "fnuz"},
                                              {nibble_order, "nibble-order"},
                                              {k_range, "k-range"},
                                              {scale_layout, "scale-layout"},
                                              {scale_stride, "scale-stride"},
                                              {scale_block, "scale-block"},
                                              {shard_cuts_block, "shard-cuts-block"},
                                              {scale_ignored, "scale-ignored"},
                                              {scale_bias, "scale-bias"},
                                              {scale_rounded, "scale-rounded"},
                                              {scale_spill, "scale-spill"},
                                              {payload_layout, "payload-layout"},
                                              {padding_read, "padding-read"},
                                              {special_code, "special-code"},
                                              {subnormal_flush, "subnormal-flush"},
                                              {element_format, "element-format"},
                                              {epilogue, "epilogue"},
                                              {output_rounding, "output-rounding"},
                                              {narrow_accumulation, "narrow-accumulation"},
                                              {fast_accumulation, "fast-accumulation"},
                                              {tf32, "tf32"},
                                              {quantized_activations, "quantized-activations"},
                                              {other_arithmetic, "other-arithmetic"}};
  return {"fault kind", kRows};
}

std::string label_of(const NamedFault& fault) {
  return std::string(name(fault.kind)) + (fault.operand.empty() ? "" : " (" + fault.operand + ")");
}

std::string to_string(const NamedFault& fault) { return label_of(fault) + ": " + fault.detail; }

Census::Census(const ScaledTensor& operand) {
  const int bits = spec(operand.format()).storage_bits();
  if (bits <= 8) codes = count_bytes(operand.codes().view());
  if (bits == 4) {
    const std::vector<int64_t> pairs = codes;
    codes.assign(kNibbleValues, 0);
    for (size_t byte = 0; byte < kByteValues; ++byte) {
      codes[byte % kNibbleValues] += pairs[byte];
      codes[byte / kNibbleValues] += pairs[byte];
    }
  }
  if (!operand.scales()) return;
  const auto bytes = operand.scales()->view();
  const auto width = size_of(operand.scales()->dtype());
  equal_scales = std::equal(bytes.begin() + width, bytes.end(), bytes.begin());
  if (width == 1) scale_bytes = count_bytes(bytes);
}

Catalogue::Catalogue(const Subject& subject)
    : subject_(subject), census_{Census(subject.operand(0)), Census(subject.operand(1))} {
  add_scale_place_faults(*this);
  add_scale_value_faults(*this);
  add_code_faults(*this);
  add_gains(*this);
  add_k_ranges(*this);
  add_padding_reads(*this);
  add_stale_inputs(*this);
  add_output_faults(*this);
  for (Fault& fault : precision_faults(subject)) add(std::move(fault));
  std::multimap<FaultKind, Fault> by_kind;
  for (Fault& fault : faults_) by_kind.emplace(fault.name.kind, std::move(fault));
  faults_.clear();
  for (auto& [kind, fault] : by_kind) add(std::move(fault));
}

void Catalogue::add_for_operands(FaultKind kind, const std::string& detail, uint32_t parts, Rarity rarity,
                                 const std::function<Change(int)>& change) {
  const Change changes[] = {change(0), change(1)};
  for (int side = 0; side < 2; ++side) {
    if (!changes[side].apply) continue;
    add({{kind, operand_name(side), detail},
         parts_of(side, parts),
         rarity,
         [side, apply = changes[side].apply](Reading& reading) { apply(reading.operands[side]); },
         changes[side].inert});
  }
  if (std::ranges::any_of(changes, [](const Change& one) { return !one.apply || !one.inert.empty(); }))
    return;
  add({{kind, kBothOperands, detail},
       parts_of_both(parts),
       std::max(rarity, Rarity::usual),
       [a = changes[0].apply, b = changes[1].apply](Reading& reading) {
         a(reading.operands[0]);
         b(reading.operands[1]);
       }});
}

Catalogue::Buffer Catalogue::code_buffer(int side) const {
  const ScaledTensor& operand = subject_.operand(side);
  const io::StoredOperand stored = subject_.source.stored.operand(side);
  const bool row_major =
      stored.how.layouts.of_codes() == Layout::row_major && stored.how.k_pack.value_or(true);
  return buffer_of(stored.codes, row_major, operand.codes(), spec(operand.format()).storage_bits());
}

Catalogue::Buffer Catalogue::scale_buffer(int side) const {
  const Tensor& scales = *subject_.operand(side).scales();
  // One scale a row or a tensor may be stored in any of several shapes, and has no rows to pad.
  if (subject_.operand(side).tile().cols == kWhole) return {Memory(scales), 0, 1};
  const io::StoredOperand stored = subject_.source.stored.operand(side);
  return buffer_of(*stored.scales, stored.how.layouts.of_scales() == Layout::row_major, scales,
                   8 * size_of(scales.dtype()));
}

std::vector<Fault> precision_faults(const Subject& subject) {
  std::vector<Fault> faults;
  if (subject.format != Format::f32) {
    faults.push_back({{output_rounding, "",
                       fmt::format("the sum is cut to {} toward zero, not rounded", name(subject.format))},
                      kRounding,
                      Rarity::typical,
                      [](Reading& reading) { reading.truncates = true; }});
  }
  for (const Format format : {Format::bf16, Format::f16}) {
    for (const std::vector<int>& sides : {std::vector{0}, {1}, {0, 1}}) {
      const auto has_f32_scales = [&](int side) {
        return subject.operand(side).block_format().scale == ScaleFormat::f32;
      };
      if (!std::ranges::all_of(sides, has_f32_scales)) continue;
      faults.push_back({{scale_rounded, sides.size() == 1 ? operand_name(sides[0]) : kBothOperands,
                         fmt::format("the scales are rounded to {}", name(format))},
                        parts_of(sides.front(), kScaleValue) | parts_of(sides.back(), kScaleValue),
                        Rarity::rare,
                        [=](Reading& reading) {
                          for (const int side : sides) {
                            reading.operands[side].scale_value = [=](uint32_t bits) {
                              return to_float(format, convert(Format::f32, bits, format));
                            };
                          }
                        }});
    }
  }
  return faults;
}

Fault gain_fault(FaultKind kind, int exponent, Rarity rarity) {
  const auto cause = kind == fnuz ? "a conversion between fn and fnuz is missing or repeated"
                                  : "a scale's exponent bias is off";
  return {{kind, "", fmt::format("every product is 2^{} times the right one, as when {}", exponent, cause)},
          kGain,
          rarity,
          [=](Reading& reading) { reading.gain = std::ldexp(1.0, exponent); }};
}

std::string k_words(int64_t begin, int64_t end) { return fmt::format("k in [{}, {})", begin, end); }

std::string first_ranges(const std::vector<std::string>& parts) {
  constexpr size_t kShown = 4;
  const std::string first =
      fmt::to_string(fmt::join(std::span(parts).first(std::min(parts.size(), kShown)), "; "));
  return parts.size() > kShown ? fmt::format("{}; and {} more ranges", first, parts.size() - kShown) : first;
}

Fault k_range_fault(const std::vector<KRun>& runs, Rarity rarity) {
  std::vector<std::string> parts;
  parts.reserve(runs.size());
  for (const KRun& run : runs)
    parts.push_back(k_words(run.begin, run.end) + (run.times == 0 ? " is left out" : " is added twice"));
  std::string detail = first_ranges(parts);
  const auto boundary = static_cast<uint64_t>(runs[0].begin > 0 ? runs[0].begin : runs[0].end);
  const uint64_t widest_tile = boundary & -boundary;  // The largest power of two that divides it.
  if (runs.size() == 1 && widest_tile > kMxBlock)
    detail += fmt::format(", at a boundary of K tiles of up to {}", widest_tile);
  return {{k_range, "", detail}, kKRange, rarity, [=](Reading& reading) { reading.runs = runs; }};
}

}  // namespace mxref::verify
