#include "verify/golden.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <numeric>

#include "base/parallel.h"
#include "device/dot.h"
#include "io/source.h"
#include "reference/quantize.h"
#include "verify/golden/real_weight.h"

namespace mxref::verify {
namespace {

constexpr int64_t kUsualM = 8;

struct Sizes {
  std::optional<int64_t> batch;
  int64_t m;
  int64_t n;
  int64_t k;

  int64_t matrices() const { return batch.value_or(1); }
};

// The format that `recipe` asks for, with the rest from `usual`. `operand` is its name.
BlockFormat operand_format(const OperandRecipe& recipe, std::string_view operand, BlockFormat usual) {
  const Format element = recipe.format.value_or(usual).element;
  if (element == Format::f32) fail("{}_format is f32, but operands have 16 bits or fewer", operand);
  if (spec(element).bits() == 16) {
    if (recipe.says_anything_of_scales()) {
      fail("{0} is {1}, which has no scales; leave out {0}_block, {0}_scale_dtype and {0}_scale_layout",
           operand, name(element));
    }
    return element;
  }
  usual.element = element;
  if (recipe.format && recipe.format->is_scaled()) usual = *recipe.format;
  // e8m0 is no more than the default, and gives way to a tile or a dtype that implies the other.
  const bool odd_tile = recipe.block && (recipe.block->cols == kWhole || recipe.block->cols < kMxBlock);
  if (usual.scale == ScaleFormat::e8m0 && (odd_tile || recipe.scale_dtype == ScaleFormat::e4m3))
    usual = element;
  const BlockFormat format = completed_format(usual, recipe.block, recipe.scale_dtype);
  if (format.has_float_scales() && format.scale != ScaleFormat::e4m3 && spec(element).bits() != 8) {
    fail("{} is {}, but {} scales go with 8-bit formats", operand, name(element), name(format.scale));
  }
  return format;
}

BlockFormat usual_activations(const BlockFormat& weight) {
  if (!weight.is_scaled()) return kMxfp8;
  if (weight.scale == ScaleFormat::e4m3 && weight.element == Format::e2m1) return kNvfp4;
  return {Format::e4m3, weight.scale, {1, weight.tile.cols}};
}

// A matrix may be cut into a batch, as a grouped linear's is.
bool has_sizes(const ScaledTensor& weight, const Sizes& sizes) {
  const Shape shape = weight.shape();
  return shape == Shape{sizes.matrices() * sizes.n, sizes.k} ||
         (sizes.batch && shape == Shape{*sizes.batch, sizes.n, sizes.k});
}

// Checks the spec's shape, or gives it the real weight's.
Sizes resolve_shape(GoldenSpec& spec, const std::optional<ScaledTensor>& weight) {
  Shape& shape = spec.shape;
  if (spec.m && !shape.empty()) fail("the shape states M already; leave out m");
  if (shape.empty()) {
    if (!weight) fail("a golden needs a shape such as 8x5120x576, a model, or a checkpoint's weight");
    shape = {spec.m.value_or(kUsualM), weight->rows(), weight->cols()};
    if (weight->shape().size() == 3) shape.insert(shape.begin(), weight->batch());
    spec.m.reset();
  }
  const auto text = fmt::to_string(fmt::join(shape, "x"));
  if (shape.size() != 3 && shape.size() != 4) fail("the shape is {}, but must be MxNxK or BxMxNxK", text);
  const auto mnk = std::span(shape).last(3);
  const Sizes sizes{shape.size() == 4 ? std::optional(shape.front()) : std::nullopt, mnk[0], mnk[1], mnk[2]};
  if (sizes.k % kKMultiple != 0) fail("the shape is {}, but K must be a multiple of 32", text);
  check_shape({sizes.matrices(), sizes.m, sizes.n});
  check_shape({sizes.matrices(), sizes.m, sizes.k});
  check_shape({sizes.matrices(), sizes.n, sizes.k});
  if (weight && !has_sizes(*weight, sizes)) {
    fail("the shape is {}, but the weight is {}", text, to_string(weight->shape()));
  }
  return sizes;
}

// The recipe that makes `operand` again.
OperandRecipe recipe_of(const ScaledTensor& operand, const io::Layouts& layouts) {
  OperandRecipe recipe{.format = operand.format()};
  if (layouts.of_codes() != Layout::row_major) recipe.layouts.layout = layouts.layout;
  if (!operand.scales()) return recipe;
  recipe.block = operand.tile();
  recipe.scale_dtype = operand.block_format().scale;
  if (layouts.of_scales() != Layout::row_major) recipe.layouts.scale_layout = layouts.scale_layout;
  return recipe;
}

GoldenSpec spec_of_golden(const io::TensorSet& file) {
  check_case_metadata(file);
  return from_metadata<GoldenSpec>(in_newest_format(file.metadata));
}

// Whether each `run` rows of the scales, counted on through the batch, are equal.
bool scales_repeat(const Tensor& scales, int64_t run) {
  const int64_t row_bytes = scales.cols() * size_of(scales.dtype());
  const auto row = [&](int64_t index) { return scales.view().subspan(index * row_bytes, row_bytes); };
  for (int64_t index = 0; index < scales.batch() * scales.rows(); ++index) {
    if (!std::ranges::equal(row(index), row(index / run * run))) return false;
  }
  return true;
}

// A batch is generated as one tall matrix. Tiles that straddle two of its matrices are then cut finer, and
// the golden states only the finer tile. This finds the one that `operand` was generated with.
Tile generating_tile(const GoldenSpec& spec, int side, const ScaledTensor& operand,
                     const BlockFormat& partner) {
  constexpr int64_t kTallestTile = 4096;
  const Tile stated = operand.tile();
  BlockFormat taller = operand.block_format();
  for (int64_t times = 1; times * stated.rows <= kTallestTile; ++times) {
    taller.tile.rows = times * stated.rows;
    if (std::gcd(taller.tile.rows, operand.rows()) != stated.rows || !scales_repeat(*operand.scales(), times))
      continue;
    const int64_t rows = operand.batch() * operand.rows();
    const ScaledTensor made =
        as_batch(make_operand(spec.pattern, spec.recipe.seed, side, rows, operand.cols(), taller, partner),
                 operand.batch());
    if (made.codes() == operand.codes() && made.scales() == operand.scales()) return taller.tile;
  }
  return stated;
}

// The spec that made a stored golden. For another shape, the tiles that it states are the ones to keep.
GoldenSpec spec_of_stored(const io::TensorSet& file, bool keeps_shape) {
  GoldenSpec spec = spec_of_golden(file);
  const DotInputs inputs = make_case(file).inputs;
  if (inputs.a.batch() == 1 || !keeps_shape) return spec;
  if (inputs.a.scales()) spec.recipe.a.block = generating_tile(spec, 0, inputs.a, inputs.b.block_format());
  if (inputs.b.scales() && spec.source.weights.empty()) {
    spec.recipe.b.block = generating_tile(spec, 1, inputs.b, inputs.a.block_format());
  }
  return spec;
}

void keep_spelling(RealWeight& source, const Metadata& given) {
  for (const char* key : {"tensor", "tp", "rank", "axis"}) {
    if (const auto text = lookup(given, key)) source.spelling[key] = *text;
  }
}

// What a golden states must not stand in the way of what the user gives instead.
void give_way(GoldenSpec& inherited, const GoldenSpec& given) {
  for (const auto side : {&Recipe::a, &Recipe::b}) {
    const std::optional<BlockFormat>& format = (given.recipe.*side).format;
    if (format && (format->is_scaled() || spec(format->element).bits() > 8))
      (inherited.recipe.*side).forget_scales();
  }
  if (given.m) inherited.shape.clear();
}

}  // namespace

std::string stored_name(const ScaleFormat& scale) { return std::string(name(dtype_of(scale))); }

void OperandRecipe::forget_scales() {
  block.reset();
  scale_dtype.reset();
  layouts.scale_layout.reset();
}

GoldenRequest parse_golden(const Metadata& given) {
  GoldenRequest request;
  if (given.contains("mxref_format")) {
    request.spec = spec_of_golden({.metadata = given});
  } else {
    if (const auto like = lookup(given, "like")) {
      const io::TensorSet file = io::read_tensors(std::string(*like));
      const GoldenSpec instead = from_metadata<GoldenSpec>(given);
      request.spec = within(*like, [&] { return spec_of_stored(file, instead.shape.empty() && !instead.m); });
      keep_spelling(request.spec.source, file.metadata);
      give_way(request.spec, instead);
    }
    request = parse_request(given, std::move(request));
  }
  keep_spelling(request.spec.source, given);
  return request;
}

Golden build_golden(const GoldenSpec& asked, DeviceKind device) {
  check_request(asked);
  const DefaultFloatMode mode;
  GoldenSpec spec = asked;
  Recipe& recipe = spec.recipe;
  std::optional<ScaledTensor> weight;
  if (!spec.source.weights.empty()) {
    if (makes_both_operands(spec.pattern)) {
      fail("the pattern {} makes both operands, so it cannot go with a real weight", name(spec.pattern));
    }
    weight = read_real_weight(spec.source, recipe.b);
  }
  const Sizes sizes = resolve_shape(spec, weight);
  const BlockFormat b = weight ? weight->block_format() : operand_format(recipe.b, "b", kMxfp8);
  const BlockFormat a = operand_format(recipe.a, "a", usual_activations(b));

  const auto batched = [&](const ScaledTensor& rows) {
    return sizes.batch && rows.shape().size() == 2 ? as_batch(rows, *sizes.batch) : rows;
  };
  const auto generated = [&](int side, int64_t rows, const BlockFormat& own, const BlockFormat& partner) {
    return make_operand(spec.pattern, recipe.seed, side, sizes.matrices() * rows, sizes.k, own, partner);
  };
  DotInputs inputs{batched(generated(0, sizes.m, a, b)),
                   batched(weight ? *weight : generated(1, sizes.n, b, a))};
  if (recipe.acc) inputs.acc = make_addend(spec.pattern, recipe.seed, 0, output_shape(inputs));
  if (recipe.bias) inputs.bias = make_addend(spec.pattern, recipe.seed, 1, {sizes.n});

  const DotOptions options = options_for(inputs, recipe.arithmetic);
  recipe.arithmetic = options;
  recipe.a = recipe_of(inputs.a, recipe.a.layouts);
  recipe.b = recipe_of(inputs.b, recipe.b.layouts);
  if (weight) recipe.b.scale_dtype.reset();  // The checkpoint says.

  io::TensorSet file = to_tensors(inputs, recipe.a.layouts, recipe.b.layouts);
  add_metadata(file.metadata, spec);
  for (const auto& [key, text] : spec.source.spelling) file.metadata[key] = text;
  const DeviceKind used = dot_device(device, options.target);
  return {with_output(std::move(file), dot_on_device(used, inputs, options), options), spec, used};
}

io::TensorSet make_golden(const GoldenSpec& spec) { return build_golden(spec).file; }

io::TensorSet make_golden(const Metadata& given) {
  const GoldenRequest request = parse_golden(given);
  return build_golden(request.spec, request.device).file;
}

std::string describe(const GoldenSpec& spec) {
  const Recipe& recipe = spec.recipe;
  return fmt::format("{} {} x {}, {}, {} to {}", fmt::join(spec.shape, "x"), short_name(*recipe.a.format),
                     short_name(*recipe.b.format), name(spec.pattern), name(recipe.arithmetic->target),
                     name(recipe.arithmetic->out));
}

}  // namespace mxref::verify
