#include "reference/dot_options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "reference/tensor.h"

namespace mxref::inline reference {

void from_text(std::string_view text, Order& order) {
  order = {};
  for (const std::string_view part : split(text, ",")) {
    const auto sides = split(part, "=");
    const auto is = [&](std::string_view key, size_t numbers) {
      return same_name(sides[0], key) && sides.size() == (numbers > 0 ? 2 : 1) &&
             (numbers == 0 || split(sides[1], "xX").size() == numbers);
    };
    const auto width = [&] {
      const int64_t k = parse_shape(sides[1], "the order").back();
      if (k % kKMultiple != 0) fail("the order has '{}', but widths are multiples of 32", part);
      return k;
    };
    const auto set_tile = [&] {
      if (order.tile != 0 && order.tile != width()) fail("the order '{}' has two tile widths", text);
      order.tile = width();
    };
    if (is("split", 1)) {
      order.split = width();
    } else if (is("promote", 1)) {
      order.promote = width();
    } else if (is("scale-every", 1)) {
      order.scale_every = width();
    } else if (is("tile", 1)) {
      set_tile();
      order.fresh_tiles = true;
    } else if (is("panels", 2) || is("tree", 2)) {
      if (order.panels > 1 && order.tree != is("tree", 2))
        fail("the order '{}' has both panels and tree", text);
      set_tile();
      order.panels = parse_integer(split(sides[1], "xX")[0], "the panel count", 1, 1024);
      order.tree = is("tree", 2);
    } else if (is("k-width", 1)) {
      order.k_width = parse_integer(sides[1], "the k-width", 1, 1024);
    } else if (is("b-first", 0) || is("joined", 0)) {
      const ScaleOrder stated = is("joined", 0) ? ScaleOrder::joined : ScaleOrder::b_first;
      if (order.scale_order != ScaleOrder::a_first && order.scale_order != stated)
        fail("the order '{}' has both b-first and joined", text);
      order.scale_order = stated;
    } else if (is("fma", 0)) {
      order.fused_scale = true;
    } else if (is("bias-after", 0)) {
      order.bias_after_rounding = true;
    } else if (!is("chain", 0) && !is("bias-before", 0)) {
      fail(
          "the order has '{}'; its parts are chain, tile=W, split=W, panels=PxW, tree=PxW, promote=W, "
          "scale-every=W, k-width=W, b-first, joined, fma and bias-after",
          part);
    }
  }
  if (const auto reason = why_invalid(order)) fail("{}", *reason);
}

std::optional<std::string> why_invalid(const Order& order) {
  const auto needs = [&](std::string_view what) {
    return fmt::format("the order {} needs {}", to_string(order), what);
  };
  const auto is_width = [](int64_t k) { return k >= 0 && k <= kMaxElements && k % kKMultiple == 0; };
  const bool lacks_tile = order.tile == 0 && (order.panels > 1 || order.fresh_tiles);
  if (!std::ranges::all_of(widths_of(order), is_width) || order.panels < 1 || lacks_tile)
    return needs("widths that are positive multiples of 32");
  if (order.tree && !std::has_single_bit(static_cast<unsigned>(order.panels)))
    return needs("a number of panels that is a power of two");
  if (order.k_width != 0 && order.k_width != 4 && order.k_width != 8)
    return needs("a k-width of 4 or 8; leave it out for ascending k, which Triton's kWidth of 2 gives");
  return std::nullopt;
}

std::string to_string(const Order& order) {
  std::vector<std::string> parts;
  if (order.split > 0) parts.push_back(fmt::format("split={}", order.split));
  if (order.panels > 1 || (order.tile > 0 && (order.tree || !order.fresh_tiles)))
    parts.push_back(fmt::format("{}={}x{}", order.tree ? "tree" : "panels", order.panels, order.tile));
  if (order.fresh_tiles) parts.push_back(fmt::format("tile={}", order.tile));
  if (order.scale_every > 0) parts.push_back(fmt::format("scale-every={}", order.scale_every));
  if (order.promote > 0) parts.push_back(fmt::format("promote={}", order.promote));
  if (parts.empty()) parts.emplace_back("chain");
  if (order.k_width != 0) parts.push_back(fmt::format("k-width={}", order.k_width));
  if (order.scale_order == ScaleOrder::b_first) parts.emplace_back("b-first");
  if (order.scale_order == ScaleOrder::joined) parts.emplace_back("joined");
  if (order.fused_scale) parts.emplace_back("fma");
  if (order.bias_after_rounding) parts.emplace_back("bias-after");
  return fmt::format("{}", fmt::join(parts, ","));
}

Format parse_output_format(std::string_view text) {
  const auto format = try_parse<Format>(text);
  if (!format || spec(*format).bits() < 16)
    fail("the output dtype is '{}', but must be f32, bf16 or f16", text);
  return *format;
}

std::string to_string(const DotOptions& options) {
  std::string text = fmt::format("{}, order {}", name(options.target), to_string(options.order));
  const DotOptions usual{.target = options.target, .out = options.out, .order = options.order};
  for (const Field& field : fields_of<DotOptions>()) {
    const std::string value = field.print(&options);
    if (value != field.print(&usual))
      text += fmt::format(", {}{}", field.key, field.is_flag ? "" : " " + value);
  }
  return text;
}

}  // namespace mxref::inline reference
