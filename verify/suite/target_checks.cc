#include "device/dot.h"
#include "reference/dot_options.h"
#include "verify/suite/checks.h"

namespace mxref::verify::suite {
namespace {

struct Variant {
  BlockFormat a;
  BlockFormat b;
  DotOptions options;
};

// Each target takes those of these that the reference does.
std::vector<Variant> variants() {
  using enum Format;
  const auto mx = [](Format element) { return BlockFormat(element, ScaleFormat::e8m0); };
  const auto row = [](Format element) { return BlockFormat(element, ScaleFormat::f32, {1, 128}); };
  const auto square = [](Format element) { return BlockFormat(element, ScaleFormat::f32, {128, 128}); };
  const Order panels = {.split = 96, .tile = 32, .panels = 2};
  const Order tiles = {.tile = 64, .fresh_tiles = true, .bias_after_rounding = true};
  return {{kMxfp8, kMxfp8Square, {}},
          {mx(e5m2), kMxfp4, {.out = bf16, .scale_decode = ScaleDecode::shift, .order = panels}},
          {mx(e3m2), mx(e3m2), {.out = f16, .order = tiles}},
          {kMxfp8, mx(e5m2), {.fp16_ovfl = true}},
          {f16, kMxfp8, {.fast_math = true}},
          {kBf16, kBf16, {}},
          {row(e4m3), square(e4m3), {.order = {.fused_scale = true}}},
          {row(e4m3), square(e4m3), {.order = parse_text<Order>("scale-every=64,joined,fma")}},
          {row(e4m3), row(e4m3), {.order = parse_text<Order>("promote=64,b-first")}},
          {kMxfp8, kMxfp8, {.order = parse_text<Order>("tree=4x32")}},
          {kMxfp8, kMxfp8, {.order = {.k_width = 4}}},
          {kFp8Tensor, {e4m3, ScaleFormat::bf16, kRowTile}, {}},
          {mx(e4m3fnuz), mx(e5m2fnuz), {}},
          {row(e4m3fnuz), square(e4m3fnuz), {.order = {.split = 96}}}};
}

void check_target(Checker& checker, Target target) {
  const Sizes sizes = checker.is_slow() ? Sizes{10, 10, 160} : Sizes{40, 140, 544};
  int turn = 0;
  for (const Variant& variant : variants()) {
    DotOptions options = variant.options;
    options.target = target;
    for (const Pattern pattern :
         {Pattern::varied, Pattern::extreme_scales, Pattern::nans, Pattern::zero_blocks}) {
      // Once, the rows and columns cross the kernel's tiles.
      const auto [m, n, k] = turn == 0 ? Sizes{sizes.m + 23, sizes.n + 119, sizes.k} : sizes;
      DotInputs inputs = {checker.operand(pattern, 0, m, k, variant.a),
                          checker.operand(pattern, 1, n, k, variant.b)};
      if (why_refused(inputs, options)) break;
      if (turn++ % 3 == 0) {
        inputs.acc = make_addend(pattern, turn, 0, {m, n});
        inputs.bias = make_addend(pattern, turn, 1, {n});
      }
      const Tensor expected = dot(inputs, options);
      const std::string label =
          fmt::format("{} x {}, {}", name(variant.a.element), name(variant.b.element), name(pattern));
      checker.repeat(label, 64 * m * n * k, [&](Device& device) {
        checker.require_same("the output", dot_on_device(device, inputs, options), expected);
      });
    }
  }
  checker.require(turn > 0, "no operands suit the target");
  checker.against("the reference");
}

}  // namespace

void add_target_checks(std::vector<Check>& checks) {
  for (const Target target : all<Target>()) {
    if (target == Target::exact) continue;
    checks.push_back({"Hardware targets computed on the device", std::string(name(target)),
                      [target](Checker& checker) { check_target(checker, target); }});
  }
}

}  // namespace mxref::verify::suite
