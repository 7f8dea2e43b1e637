#include "model/quantization.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/advice.h"

namespace mxref::model {
namespace {

constexpr size_t kMaxIgnored = 200'000;
constexpr size_t kMaxGroups = 64;
constexpr int64_t kMaxTileSide = 4096;
constexpr size_t kMaxGlobs = 1024;
constexpr size_t kMaxGlobChars = 256;
constexpr size_t kMaxPatternChars = 2048;

bool is(const JsonValue& value, std::string_view word) { return value && same_name(value.text(), word); }

Tile read_tile(const JsonValue& value) {
  const auto sides = value.items(2);
  if (sides.size() != 2) value.refuse("[rows, columns]");
  return {sides[0].integer(1, kMaxTileSide), sides[1].integer(1, kMaxTileSide)};
}

[[noreturn]] void refuse_scheme(const JsonValue& value, std::string_view wanted) {
  value.refuse(
      fmt::format("{}; or, in the simulator, choose a format with {}", wanted, option_text("weights")));
}

BlockFormat from_fp8(const JsonValue& block) {
  const JsonValue size = block["weight_block_size"];
  if (!size) return kFp8Tensor;
  return {Format::e4m3, is(block["scale_fmt"], "ue8m0") ? ScaleFormat::e8m0 : ScaleFormat::f32,
          read_tile(size)};
}

BlockFormat from_modelopt(const JsonValue& block) {
  const JsonValue algorithm = block["quant_algo"];
  if (is(algorithm, "MXFP8")) return kMxfp8;
  if (is(algorithm, "FP8_PB_WO")) return kFp8Block;
  if (!is(algorithm, "FP8")) refuse_scheme(algorithm, "MXFP8, FP8 or FP8_PB_WO");
  return kFp8Tensor;
}

// compressed-tensors and Quark describe a weight by its width and by what shares a scale.
BlockFormat from_grouping(const JsonValue& weights, Format format, const JsonValue& strategy) {
  if (weights["group_size"].integer_or(0, -1, kWhole) == kMxBlock) return {format, ScaleFormat::e8m0};
  if (format == Format::e4m3) {
    if (is(strategy, "block")) return {format, ScaleFormat::f32, read_tile(weights["block_structure"])};
    if (is(strategy, "channel") || is(strategy, "per_channel")) return kFp8Channel;
    if (is(strategy, "tensor") || is(strategy, "per_tensor")) return kFp8Tensor;
  }
  refuse_scheme(weights, "MXFP8, MXFP4, or fp8 by block, channel or tensor");
}

BlockFormat from_compressed_tensors(const JsonValue& block) {
  const auto groups = block["config_groups"].members(kMaxGroups);
  if (groups.size() != 1) refuse_scheme(block["config_groups"], "a single group");
  for (const JsonValue& target : groups[0]["targets"].items(kMaxIgnored)) {
    if (!is(target, "Linear")) refuse_scheme(target, "Linear");
  }
  const JsonValue weights = groups[0]["weights"];
  const bool four = is(weights["num_bits"], "4");
  if (!is(weights["type"], "float") || !(four || is(weights["num_bits"], "8"))) {
    refuse_scheme(weights, "4-bit or 8-bit floats");
  }
  return from_grouping(weights, four ? Format::e2m1 : Format::e4m3, weights["strategy"]);
}

BlockFormat from_quark(const JsonValue& block) {
  if (!block["layer_quant_config"].members(kMaxIgnored).empty()) {
    refuse_scheme(block["layer_quant_config"], "empty");
  }
  const JsonValue weights = block["global_quant_config"]["weight"];
  const bool four = is(weights["dtype"], "fp4");
  if (!four && !is(weights["dtype"], "fp8_e4m3")) weights["dtype"].refuse("fp4 or fp8_e4m3");
  return from_grouping(weights, four ? Format::e2m1 : Format::e4m3, weights["qscheme"]);
}

// An ignore list's "re:" entry in POSIX's dialect. Counts, repeats of repeats and anchors inside a pattern
// can make regcomp take exponential time, so they are refused along with what POSIX lacks.
std::string posix_of_regex(const JsonValue& entry, std::string_view pattern) {
  const auto is_any = [](char c, std::string_view of) { return of.find(c) != std::string_view::npos; };
  if (pattern.starts_with('^')) pattern.remove_prefix(1);
  std::string posix;
  int depth = 0;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char c = pattern[i];
    const char next = i + 1 < pattern.size() ? pattern[i + 1] : '|';
    if (c == '(') ++depth;
    if (c == ')') --depth;
    const bool is_foreign = c == '\0' || is_any(c, "\\{");
    const bool is_inner_anchor = c == '^' || (c == '$' && (next != '|' || depth > 0));
    const bool is_nested_repeat =
        (is_any(c, "+*?(") && is_any(next, "+*?")) || (c == ')' && is_any(next, "+*"));
    if (pattern.substr(i, 3) == "(?:") {
      posix += '(';
      i += 2;
    } else if (c == '[') {
      const size_t end = pattern.find_first_of("[]\\", i + (next == '^' ? 3 : 2));
      if (end == std::string_view::npos || pattern[end] != ']' || is_any(next, "[\\"))
        entry.refuse("a pattern with plain [sets]");
      posix += pattern.substr(i, end + 1 - i);
      i = end;
    } else if (c == '\\' && is_any(next, "d.")) {
      posix += next == 'd' ? "[0-9]" : "[.]";
      ++i;
    } else if (is_foreign || is_inner_anchor || is_nested_repeat || depth < 0) {
      entry.refuse(
          "a pattern without counts, repeated groups, inner anchors, look-around, or escapes but \\d and "
          "\\.");
    } else {
      posix += c;
    }
  }
  if (depth > 0) entry.refuse("a pattern whose brackets match");
  return fmt::format("({})", posix);
}

}  // namespace

Quantization::Quantization(const JsonValue& config, Scheme scheme) {
  const JsonValue block =
      config["quantization_config"].otherwise(config["text_config"]["quantization_config"]);
  read_ignore_list(block);
  if (scheme != Scheme::config) {
    linears_ = format_of(scheme);
    experts_ = linears_;
  } else if (block) {
    read_formats(block, config);
  }
}

void Quantization::read_formats(const JsonValue& block, const JsonValue& config) {
  const JsonValue method = block["quant_method"];
  if (is(method, "mxfp4")) {  // Under this name vLLM quantizes only the routed experts.
    experts_ = kMxfp4;
    return;
  }
  if (is(method, "fp8")) {
    linears_ = from_fp8(block);
  } else if (is(method, "mxfp8")) {
    linears_ = kMxfp8;
  } else if (is(method, "modelopt")) {
    linears_ = from_modelopt(block);
  } else if (is(method, "compressed-tensors")) {
    linears_ = from_compressed_tensors(block);
  } else if (is(method, "quark")) {
    linears_ = from_quark(block);
  } else {
    refuse_scheme(method, "fp8, mxfp8, mxfp4, modelopt, compressed-tensors or quark");
  }
  const JsonValue experts = block["expert_dtype"]
                                .otherwise(config["expert_dtype"])
                                .otherwise(config["text_config"]["expert_dtype"]);
  if (experts && !is(experts, "fp4") && !is(experts, "fp8")) experts.refuse("fp4 or fp8");
  experts_ = is(experts, "fp4") ? kMxfp4 : linears_;
}

void Quantization::read_ignore_list(const JsonValue& block) {
  std::string patterns;
  for (const auto* key :
       {"ignored_layers", "modules_to_not_convert", "ignore", "exclude", "exclude_modules"}) {
    for (const JsonValue& entry : block[key].items(kMaxIgnored)) {
      const std::string text = entry.text();
      if (text.starts_with("re:")) {
        if (!patterns.empty()) patterns += '|';
        patterns += posix_of_regex(entry, std::string_view(text).substr(3));
      } else if (text.find('*') == std::string::npos) {
        ignored_names_.insert(text);
      } else {
        if (text.size() > kMaxGlobChars) entry.refuse(fmt::format("at most {} characters", kMaxGlobChars));
        ignored_globs_.push_back(fmt::format("*.{}.*", text));
      }
      if (patterns.size() > kMaxPatternChars || ignored_globs_.size() > kMaxGlobs) {
        fail("{}: too many patterns; list the modules by name", entry.place());
      }
    }
  }
  if (patterns.empty()) return;
  auto compiled = std::make_unique<regex_t>();
  if (regcomp(compiled.get(), patterns.c_str(), REG_EXTENDED) != 0) {
    fail("{}: the ignore list has a malformed pattern", block.place());
  }
  ignored_patterns_.reset(compiled.release(), [](regex_t* regex) {
    regfree(regex);
    delete regex;
  });
}

bool Quantization::ignores(std::string_view module) const {
  // A name or a glob counts if it matches any run of the module's dot-separated parts.
  const auto parts = split(module, ".");
  for (auto first = parts.begin(); !ignored_names_.empty() && first != parts.end(); ++first) {
    for (auto last = first; last != parts.end(); ++last) {
      if (ignored_names_.contains(std::string_view(first->begin(), last->end()))) return true;
    }
  }
  const std::string dotted = fmt::format(".{}.", module);
  for (const std::string& glob : ignored_globs_) {
    if (fnmatch(glob.c_str(), dotted.c_str(), 0) == 0) return true;
  }
  regmatch_t match{};  // Like Python's re.match, a pattern must fit from the start.
  return ignored_patterns_ &&
         regexec(ignored_patterns_.get(), std::string(module).c_str(), 1, &match, 0) == 0 && match.rm_so == 0;
}

BlockFormat Quantization::format(std::string_view module, bool routed_expert) const {
  if (ignores(first_expert(module))) return Format::bf16;
  return routed_expert ? experts_ : linears_;
}

}  // namespace mxref::model
