// A weight is read in three steps. The table of conventions pairs its tensors by their names. Then what the
// file announces, and last what dtypes and shapes leave no doubt of, fill in how it is stored. Whatever is
// still open, or stands beside the weight unexplained, is refused: a wrong guess would give wrong numbers in
// silence.
#include "io/conventions.h"

#include <algorithm>

#include "base/advice.h"

namespace mxref::io {

// The endings of the names of a weight's tensors, after a stem that they share.
struct Convention {
  std::string_view codes;
  std::string_view scales;
  std::string_view factor;   // A second scale that multiplies,
  std::string_view divisor;  // or one that divides.
  bool bytes_are_fp4;        // Under these names, bytes with MXFP4's or NVFP4's scales are pairs of e2m1.
  bool nvfp4_has_second = false;
};

namespace {

// clang-format off
constexpr Convention kConventions[] = {
    // ModelOpt, Quark, vLLM, and compressed-tensors' FP8
    {"weight", "weight_scale", "weight_scale_2", "weight_global_scale", true, true},
    // compressed-tensors' FP4
    {"weight_packed", "weight_scale", "weight_scale_2", "weight_global_scale", true, true},
    // DeepSeek-V3, Qwen3, MiniMax: a multiplier despite its name
    {"weight", "weight_scale_inv", "", "", true},
    // DeepSeek-V4
    {".weight", ".scale", "", "", true},
    // Quark 0.11, with one level of scales and with two
    {"weight", "weight_quantizer.scale", "", "", true, true},
    {"weight", "weight_quantizer.0.scale", "weight_quantizer.1.scale", "", true, true},
    // torchao
    {"_qdata", "_scale", "_per_tensor_scale", "", true},
    // gpt-oss on Hugging Face, and as OpenAI released it
    {"_blocks", "_scales", "", "", true},
    {".blocks", ".scales", "", "", true},
    // Stacked experts in Transformers
    {"_proj", "_proj_scale", "_proj_scale_2", "_proj_global_scale", true, true},
    // MLX, which keeps the format in its config
    {".weight", ".scales", "", "", false},
    // mxref's own, and stacked experts in DeepSeek-V3's form
    {"", "_scale", "_scale_2", "", false},
    {"", "_scale_inv", "", "", false},
};
// clang-format on

// In the place of "weight".
constexpr std::string_view kNoteEndings[] = {"weight_zero_point", "weight_quantizer.zero_point",
                                             "comfy_quant"};

// `name` with another ending; nothing if it does not end in `from`.
std::optional<std::string> with_ending(std::string_view name, std::string_view from, std::string_view to) {
  if (!name.ends_with(from)) return std::nullopt;
  return std::string(name.substr(0, name.size() - from.size())) + std::string(to);
}

bool is_plain_float(DType dtype) {
  return dtype == DType::f32 || dtype == DType::bf16 || dtype == DType::f16 || dtype == DType::f64;
}

// Whether a word of the name starts with one of `starts`, each of which has a "_" in front.
bool has_word(std::string_view name, std::initializer_list<std::string_view> starts) {
  std::string words = "_" + std::string(name) + "_";
  std::ranges::replace(words, '.', '_');
  return mentions(words, starts);
}

// Scales and the like that belong to a linear's input, output, bias or KV cache, and leave its weight as it
// is.
bool is_of_activations(std::string_view name) {
  return !name.starts_with("weight") &&
         has_word(name, {"_input", "_act_", "_output", "_bias_", "_pre_quant", "_k_scale", "_v_scale",
                         "_q_scale", "_kv_scale", "_prob_scale", "_k_zero", "_v_zero"});
}

// The weight of which `name` is a companion, if any.
std::optional<WeightParts> owner_of(const TensorSet& set, const std::string& name) {
  const auto owns = [&](const std::optional<std::string>& codes) -> std::optional<WeightParts> {
    if (!codes || !set.tensors.contains(*codes)) return std::nullopt;
    auto parts = find_weight(set, *codes);
    return parts && std::ranges::count(parts->companions(), name) > 0 ? parts : std::nullopt;
  };
  for (const Convention& row : kConventions) {
    for (const std::string_view ending : {row.scales, row.factor, row.divisor}) {
      if (ending.empty()) continue;
      if (auto parts = owns(with_ending(name, ending, row.codes))) return parts;
    }
  }
  for (const std::string_view ending : kNoteEndings) {
    if (auto parts = owns(with_ending(name, ending, "weight"))) return parts;
  }
  return std::nullopt;
}

// A tensor beside `codes` whose name says that it bears on their values, but that is part of no weight.
std::optional<std::string> stray_beside(const TensorSet& set, const std::string& codes,
                                        const std::optional<WeightParts>& parts) {
  const std::vector<std::string> own = parts ? parts->companions() : std::vector<std::string>();
  // The module's tensors if this is its one weight, else those that start with the same word.
  std::string prefix = module_of(codes);
  if (!codes.substr(prefix.size()).starts_with("weight") && !codes.ends_with(".blocks")) {
    prefix = codes.substr(0, codes.size() - (parts ? parts->convention->codes.size() : 0)) + "_";
  }
  for (auto entry = set.tensors.lower_bound(prefix);
       entry != set.tensors.end() && entry->first.starts_with(prefix); ++entry) {
    const std::string& name = entry->first;
    const std::string_view rest = std::string_view(name).substr(prefix.size());
    const bool in_submodule = rest.find('.') != std::string_view::npos && !rest.starts_with("weight");
    if (name == codes || in_submodule || std::ranges::count(own, name) > 0 || is_of_activations(rest))
      continue;
    if ((is_named_like_scales(rest) || mentions(rest, {"g_idx", "offset", "biases"})) && !owner_of(set, name))
      return name;
  }
  return std::nullopt;
}

bool is_power_of_two(float scale) { return scale > 0 && (bits_of(scale) & 0x007FFFFF) == 0; }

// Undoes the shapes that two conventions have of their own.
void plain_shapes(Tensor& codes, Tensor& scales, const Convention& convention) {
  const Shape shape = scales.shape();
  const bool modelopt_tiles = codes.rank() == 2 && shape.size() == 4 && shape[1] == 1 && shape[3] == 1;
  if (modelopt_tiles) scales = scales.reinterpreted(scales.dtype(), {shape[0], shape[2]});

  // gpt-oss gives each block a dimension of its own. A float for each row has such a shape too.
  const bool byte_scales = size_of(scales.dtype()) == 1 || convention.codes.ends_with("blocks");
  if (byte_scales && !shape.empty() && codes.rank() == shape.size() + 1 &&
      std::equal(shape.begin(), shape.end(), codes.shape().begin())) {
    Shape joined = shape;
    joined.back() *= codes.cols();
    codes = codes.reinterpreted(codes.dtype(), joined);
  }
}

// Fills in the format of bytes where nothing but MXFP4 or NVFP4 is published with such scales.
void infer_fp4(const Tensor& codes, const Tensor& scales, const WeightParts& parts, ScaledHints& hints) {
  const bool bytes =
      codes.dtype() == DType::u8 || codes.dtype() == DType::i8 || codes.dtype() == DType::e2m1x2;
  if (!bytes || !parts.convention->bytes_are_fp4 || hints.element().value_or(Format::e2m1) != Format::e2m1)
    return;
  const auto has_tile = [&](const BlockFormat& format) {
    return 2 * codes.cols() == format.tile.cols * scales.cols();
  };

  // Integer schemes have float scales that are any numbers, and store signed bytes as I8.
  const bool widened_e8m0 = scales.dtype() == DType::f32 && codes.dtype() == DType::u8 && has_tile(kMxfp4) &&
                            std::ranges::all_of(scales.view<float>(), is_power_of_two);
  const bool e8m0 = scales.dtype() == DType::e8m0 || scales.dtype() == DType::u8 || widened_e8m0;
  const bool e4m3 =
      scales.dtype() == DType::e4m3 || (scales.dtype() == DType::u8 && !parts.second_scale.empty());
  if (e8m0 && has_tile(kMxfp4) && parts.second_scale.empty()) hints.format = Format::e2m1;
  if (e4m3 && has_tile(kNvfp4)) {
    hints.format = Format::e2m1;
    hints.scale_dtype = ScaleFormat::e4m3;
  }
}

void refuse_zero_points(const TensorSet& set, const WeightParts& parts) {
  const bool integer_codes = is_integer(set.tensors.at(parts.codes).dtype());
  for (const std::string& note : parts.notes) {
    if (!note.ends_with("zero_point")) continue;
    const auto bytes = set.tensors.at(note).view();
    if (integer_codes || std::ranges::count(bytes, 0) < std::ssize(bytes)) {
      fail("{} has the zero point {}, which no format that mxref reads has", parts.codes, note);
    }
  }
}

bool looks_like_codes(const TensorSet& set, const std::string& name, const Tensor& tensor) {
  const auto format = format_of(tensor.dtype());
  if (format) return spec(*format).bits() <= 8;
  if (!is_integer(tensor.dtype()) || size_of(tensor.dtype()) > 4 || tensor.rank() < 2) return false;
  const std::string leaf = name.substr(module_of(name).size());
  return mentions(leaf, {"weight", "blocks", "qdata", "packed", "_proj"}) ||
         set.metadata.contains(name + "_format") || stray_beside(set, name, std::nullopt);
}

// Whether the name is that of a weight's scales, and that weight is not in the file.
bool is_orphan_scale(const TensorSet& set, const std::string& name) {
  bool orphan = false;
  for (const Convention& row : kConventions) {
    for (const std::string_view ending : {row.scales, row.factor, row.divisor}) {
      const auto codes = ending.empty() ? std::nullopt : with_ending(name, ending, row.codes);
      if (codes && set.tensors.contains(*codes)) return false;
      // Any model may have a parameter that is called a scale.
      orphan = orphan || (codes && mentions(ending, {"weight", "_proj"}));
    }
  }
  return orphan || set.tensors.at(name).dtype() == DType::e8m0;
}

}  // namespace

std::vector<std::string> WeightParts::companions() const {
  std::vector<std::string> names = notes;
  names.push_back(scales);
  if (!second_scale.empty()) names.push_back(second_scale);
  return names;
}

std::optional<WeightParts> find_weight(const TensorSet& set, const std::string& codes) {
  const DType dtype = set.tensors.at(codes).dtype();
  for (const Convention& row : kConventions) {
    const auto present = [&](std::string_view ending) -> std::optional<std::string> {
      auto name = ending.empty() ? std::nullopt : with_ending(codes, row.codes, ending);
      return name && set.tensors.contains(*name) ? name : std::nullopt;
    };
    const auto scales = present(row.scales);
    if (!scales || (is_plain_float(dtype) && is_plain_float(set.tensors.at(*scales).dtype()))) continue;

    WeightParts parts{.convention = &row, .codes = codes, .scales = *scales};
    const auto factor = present(row.factor);
    const auto divisor = factor ? std::nullopt : present(row.divisor);
    parts.second_scale = factor.value_or(divisor.value_or(""));
    parts.second_divides = divisor.has_value();
    for (const std::string_view ending : kNoteEndings) {
      const auto note = with_ending(codes, "weight", ending);
      if (note && set.tensors.contains(*note)) parts.notes.push_back(*note);
    }
    return parts;
  }
  return std::nullopt;
}

bool is_named_like_scales(std::string_view name) {
  return mentions(name, {"scale", "zero", "absmax"}) || has_word(name, {"_sf_", "_zp_", "_sa_", "_sb_"});
}

void refuse_strays(const TensorSet& set, const std::string& codes) {
  if (const auto stray = stray_beside(set, codes, find_weight(set, codes))) {
    fail("{} stands beside {}, and may bear on it, but is no part of a format that mxref reads", *stray,
         codes);
  }
}

ScaledTensor read_weight(const TensorSet& set, const std::string& codes, const StoredAs& stated) {
  return read_weight(set, codes, stated, LayoutClaims(set.metadata));
}

ScaledTensor read_weight(const TensorSet& set, const std::string& codes, const StoredAs& stated,
                         const LayoutClaims& claims) {
  set.require(codes);
  const auto parts = find_weight(set, codes);
  StoredOperand stored{.codes = stored_tensor(set, codes).gathered(codes)};
  stored.how = overlaid(
      overlaid(announced_storage(set, codes), from_metadata<StoredAs>(set.metadata, codes + "_")), stated);
  claims.check(codes, stored.how, "");
  refuse_stray_keys(set, codes);
  if (parts || !is_plain_float(stored.codes.buffer.dtype())) refuse_strays(set, codes);
  if (!parts) return stored.read(codes);

  refuse_zero_points(set, *parts);
  stored.how.hints = stored.how.hints.spelt_out(codes);
  stored.scales = stored_tensor(set, parts->scales).gathered(parts->scales);
  Tensor& scales = stored.scales->buffer;
  plain_shapes(stored.codes.buffer, scales, *parts->convention);
  infer_fp4(stored.codes.buffer, scales, *parts, stored.how.hints);
  if (!parts->second_scale.empty()) stored.second_scales = stored_tensor(set, parts->second_scale);
  if (parts->second_divides) stored.how.scale_2_divides = true;

  ScaledTensor weight = stored.read(codes);
  if (weight.block_format().scale == ScaleFormat::e4m3 && !weight.second_scales() &&
      parts->convention->nvfp4_has_second) {
    fail("{} has e4m3 scales, but no second scale beside them; is a shard missing?", codes);
  }
  // Some checkpoints store experts as [K, N], with a scale for each column.
  const bool lying = scales.rank() >= 2 && scales.rows() == 1 && scales.cols() > 1;
  if (lying && weight.tile() == kRowTile && weight.rows() == weight.cols() && !stored.how.hints.tile) {
    fail("{} is {}, which may be a scale for each row of {} or for each column; for rows, pass {}",
         parts->scales, to_string(scales.shape()), codes, option_text("block", "row"));
  }
  return weight;
}

void forget_weight(Metadata& metadata, const std::string& codes) {
  forget_storage(metadata, codes);
  forget_announcement(metadata, codes);
}

TensorRole role_of(const TensorSet& set, const std::string& name) {
  const Tensor& tensor = set.tensors.at(name);
  if (tensor.size() == 0) return {};
  if (const auto owner = owner_of(set, name))
    return {.kind = TensorRole::companion, .weight_name = owner->codes};
  if (find_weight(set, name)) return {TensorRole::weight};
  const bool matrix_of_codes = tensor.rank() >= 2 && looks_like_codes(set, name, tensor);
  if (!matrix_of_codes && is_of_activations(name.substr(module_of(name).size()))) return {};
  if (is_orphan_scale(set, name)) {
    return {TensorRole::unread,
            fmt::format("{} holds scales, but their weight is not here; is a shard missing?", name)};
  }
  if (!looks_like_codes(set, name, tensor)) return {};
  const auto stray = stray_beside(set, name, std::nullopt);
  return {TensorRole::unread,
          fmt::format("{} is {}, but has no scales under a name that mxref knows; {}", name,
                      base::name(tensor.dtype()),
                      stray ? fmt::format("{} may be them", *stray) : "is a shard missing?")};
}

}  // namespace mxref::io
