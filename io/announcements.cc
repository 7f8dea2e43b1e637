#include "io/announcements.h"

#include <regex>

#include "base/advice.h"
#include "base/json_value.h"

namespace mxref::io {
namespace {

constexpr const char* kComfyKey = "_quantization_metadata";

// torchao saves the parameter m.weight as m._weight_qdata and so on, and describes it under its own name.
std::optional<std::string> torchao_key(const std::string& codes) {
  constexpr std::string_view kEnding = "_qdata";
  const size_t leaf = codes.rfind('.') + 1;
  if (!codes.ends_with(kEnding) || codes[leaf] != '_' || codes.size() - leaf <= kEnding.size())
    return std::nullopt;
  return codes.substr(0, leaf) + codes.substr(leaf + 1, codes.size() - leaf - 1 - kEnding.size());
}

StoredAs from_torchao(const JsonValue& json) {
  const std::string type = json["_type"].text_or("");
  const JsonValue data = json["_data"];
  StoredAs how;
  if (type == "Float8Tensor") return how;
  if (type == "MXTensor") {
    const JsonValue dtype = data["elem_dtype"];
    how.hints.format = parse<Format>(dtype.is_object() ? dtype["_data"].text() : dtype.text());
  } else if (type == "NVFP4Tensor") {
    how.hints.format = Format::e2m1;
  } else {
    fail("torchao's {} is no format that mxref reads", type);
  }
  how.hints.tile = Tile{1, data["block_size"].integer(1, kMaxElements)};
  if (data["is_swizzled_scales"].flag_or(false)) how.layouts.scale_layout = Layout::nvidia_128x4;
  return how;
}

// ComfyUI keeps swizzled scales under a shape that plain ones could have. Its NVFP4 also has the nibbles
// exchanged.
StoredAs from_comfy(const JsonValue& json) {
  const std::string format = json.is_object() ? json["format"].text_or("") : json.text();
  if (format == "float8_e4m3fn" || format == "float8_e5m2") return {.hints = {parse<Format>(format)}};
  if (format != "mxfp8") fail("ComfyUI's format '{:.40}' is none that mxref reads", format);
  return {.hints = {Format::e4m3, Tile()}, .layouts = {.scale_layout = Layout::nvidia_128x4}};
}

bool claims_layout(const std::string& key, const std::string& value) {
  if (key == "quantization_config") {
    static const std::regex swizzled(R"((swizzl|shuffl)\w{0,40}"\s{0,8}:\s{0,8}true)");
    return std::regex_search(value, swizzled);
  }
  if (key == "layout" || key == "scale_layout") return try_parse<Layout>(value) > Layout::row_major;
  if (!mentions(key, {"swizzl", "shuffled", "preshuffl", "transpos"})) return false;
  return !value.empty() && value != "0" && !mentions(value, {"false", "none"});
}

}  // namespace

LayoutClaims::LayoutClaims(const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (!claims_layout(key, value)) continue;
    by_module_.emplace(module_of(key), fmt::format("'{}' is '{:.40}'", key, value));
  }
}

void LayoutClaims::check(const std::string& name, const StoredAs& how,
                         const std::optional<std::string>& option_prefix) const {
  if (by_module_.empty() || how.layouts.layout || how.layouts.scale_layout) return;
  for (const std::string& scope : {std::string(), module_of(name), name + "."}) {
    const auto claim = by_module_.find(scope);
    if (claim == by_module_.end()) continue;
    const std::string by_option =
        option_prefix ? fmt::format(", or pass {} or {}", option_text(*option_prefix + "layout"),
                                    option_text(*option_prefix + "scale_layout"))
                      : "";
    fail("the key {0}, which mxref cannot follow; state {1}_layout or {1}_scale_layout in the metadata{2}",
         claim->second, name, by_option);
  }
}

StoredAs announced_storage(const TensorSet& set, const std::string& codes) {
  if (const auto key = torchao_key(codes); key && set.metadata.contains(*key)) {
    return within(*key, [&] { return from_torchao(JsonValue::parse(set.metadata.at(*key))); });
  }
  if (!codes.ends_with("weight")) return {};
  const std::string stem = codes.substr(0, codes.size() - std::string_view("weight").size());
  if (const auto note = set.find(stem + "comfy_quant")) {
    const std::string_view text(note->view<char>().data(), note->size_bytes());
    return within(stem + "comfy_quant", [&] { return from_comfy(JsonValue::parse(text)); });
  }
  const auto layers = lookup(set.metadata, kComfyKey);
  if (!layers || stem.empty()) return {};
  return within(kComfyKey, [&] {
    const JsonValue layer = JsonValue::parse(*layers)["layers"][stem.substr(0, stem.size() - 1)];
    return layer ? from_comfy(layer) : StoredAs();
  });
}

std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

std::string parameter_of(const std::string& codes) {
  if (codes.ends_with("weight_packed")) return codes.substr(0, codes.rfind('_'));
  return torchao_key(codes).value_or(codes);
}

void forget_announcement(Metadata& metadata, const std::string& codes) {
  if (const auto key = torchao_key(codes)) metadata.erase(*key);
}

}  // namespace mxref::io
