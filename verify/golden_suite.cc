#include "verify/golden_suite.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/parallel.h"
#include "io/tensor_file.h"
#include "model/lower.h"

namespace mxref::verify {
namespace {

constexpr const char* kManifestName = "manifest.json";

// `asked` with what it leaves out taken from `format`.
OperandRecipe filled_in(OperandRecipe asked, const BlockFormat& format) {
  if (!asked.format) {
    asked.format = format.element;
    // Options for scales are meant for the goldens that have some.
    if (spec(format.element).bits() > 8) asked.forget_scales();
  }
  if (!format.is_scaled() || asked.format->is_scaled() || spec(asked.format->element).bits() > 8)
    return asked;
  if (!asked.block) asked.block = format.tile;
  if (!asked.scale_dtype) asked.scale_dtype = format.scale;
  return asked;
}

bool has_e4m3_scales(const OperandRecipe& recipe) {
  return recipe.scale_dtype.value_or(recipe.format->scale) == ScaleFormat::e4m3;
}

bool is_exact_only(const OperandRecipe& recipe) {
  return recipe.format->is_exact_only() || (has_e4m3_scales(recipe) && !recipe.block) ||
         (recipe.block && recipe.block->cols < kKMultiple);
}

// All but its name, its M and its pattern.
SuiteEntry entry_of(const model::RankLinear& linear, const model::Engine& engine, const SuiteSpec& suite) {
  const model::Lowered& lowered = linear.lowered;
  // One scale for a row or a tensor is stated as a tile that covers it.
  const auto clipped = [&](BlockFormat format) {
    format.tile = {std::min(format.tile.rows, lowered.n),
                   std::min(format.tile.cols, round_up(lowered.k, 128))};
    return format;
  };

  GoldenSpec golden{.recipe = suite.recipe};
  Recipe& recipe = golden.recipe;
  recipe.a = filled_in(recipe.a, clipped(lowered.activations));
  if (suite.weights.empty()) {
    recipe.b = filled_in(recipe.b, clipped(linear.format));
  } else {
    if (!recipe.b.format) recipe.b.format = linear.format.element;
    RealWeight& source = golden.source;
    source.weights = suite.weights;
    if (lowered.n != linear.n || lowered.k != linear.k) source.padding = engine.expert_padding;
    for (const model::TensorSlice& slice : linear.tensors) {
      source.tensor.push_back(slice.name);
      source.axis.push_back(slice.axis.value_or(Axis::rows));
      source.tp.push_back(slice.parts);
      source.rank.push_back(suite.rank.value_or(0) * slice.parts / suite.tp);
    }
  }
  if (!lowered.activations.is_scaled() && !is_exact_only(recipe.a) && !is_exact_only(recipe.b) &&
      recipe.arithmetic->target == Target::gfx950) {
    recipe.arithmetic.set(&DotOptions::target, Target::gfx950_bf16);
  }
  // Engines apply software scales in a Triton kernel, whose compiler fuses their last multiplication with the
  // addition.
  const bool in_software =
      lowered.path == model::LinearPath::fp8 || lowered.path == model::LinearPath::fp8_upcast_each_step;
  const bool in_blocks = lowered.loaded.tile.cols != kWhole;
  if (in_software && in_blocks && !recipe.arithmetic.has(&DotOptions::order))
    recipe.arithmetic.set(&DotOptions::order, Order{.fused_scale = true});
  return {.role = std::string(name(linear.role)),
          .path = std::string(lowered.summary()),
          .reason = lowered.sentence(),
          .layers = linear.layers,
          .spec = golden};
}

// Once the first golden replaces an old one, an old manifest would be false.
void clear_the_way(const std::filesystem::path& folder, const Suite& suite) {
  for (const SuiteEntry& entry : suite.entries) check_replaceable(folder / (entry.name + ".safetensors"));
  check_replaceable(folder / kManifestName);
  make_folder(folder);
  std::filesystem::remove(folder / kManifestName);
}

}  // namespace

void from_text(std::string_view text, Patterns& patterns) {
  patterns.list.clear();
  if (same_name(text, "all")) {
    patterns.list = all<Pattern>();
    std::erase(patterns.list, Pattern::gaussian);
    return;
  }
  for (const std::string_view piece : split(text, ",")) patterns.list.push_back(parse<Pattern>(piece));
}

std::string to_string(const Patterns& patterns) {
  std::vector<std::string_view> names(patterns.list.size());
  std::ranges::transform(patterns.list, names.begin(), name<Pattern>);
  return fmt::to_string(fmt::join(names, ","));
}

Suite plan_suite(const SuiteSpec& spec) {
  check_request(spec);
  if (spec.rank >= spec.tp) fail("there is no rank {} at TP {}", *spec.rank, spec.tp);
  const model::Model model = model::load_model(spec.model);
  model::Engine engine = model::load_engine(spec.engine);
  engine.k_alignment = spec.k_alignment.value_or(engine.k_alignment);
  Suite suite{.model = model.name, .engine = engine.name, .device = spec.device};
  for (const model::RankLinear& linear : quantized_linears(model, spec.tp, engine)) {
    const model::Lowered& lowered = linear.lowered;
    SuiteEntry entry = entry_of(linear, engine, spec);
    for (const int64_t m : spec.m) {
      entry.spec.shape = {m, lowered.n / lowered.groups, lowered.k};
      if (lowered.groups > 1) entry.spec.shape.insert(entry.spec.shape.begin(), lowered.groups);
      for (const Pattern pattern : spec.pattern.list) {
        // Among several patterns, one that the format cannot have is left out.
        const bool impossible = pattern == Pattern::exact_sums && has_e4m3_scales(entry.spec.recipe.b);
        if (impossible && spec.pattern.list.size() > 1) continue;
        entry.spec.pattern = pattern;
        entry.name = fmt::format("{}-{}-{}-{}", entry.role, fmt::join(entry.spec.shape, "x"),
                                 short_name(*entry.spec.recipe.b.format), name(pattern));
        if (std::ranges::count(suite.entries, entry.name, &SuiteEntry::name) == 0)
          suite.entries.push_back(entry);
      }
    }
  }
  if (suite.entries.empty()) fail("{} has no linear with block scales", model.name);
  return suite;
}

Json write_suite(const std::filesystem::path& folder, Suite& suite) {
  Json manifest{{"mxref_format", kOldestCaseFormat},
                {"model", suite.model},
                {"engine", suite.engine},
                {"goldens", Json::array()}};
  Progress progress("writing goldens", std::ssize(suite.entries));
  for (SuiteEntry& entry : suite.entries) {
    const Golden golden = within(entry.name, [&] { return build_golden(entry.spec, suite.device); });
    entry.spec = golden.spec;
    suite.device = golden.device;
    if (manifest["goldens"].empty()) clear_the_way(folder, suite);
    const std::string file = entry.name + ".safetensors";
    write_tensors(folder / file, golden.file);
    manifest["mxref_format"] =
        std::max(manifest["mxref_format"].get<int>(), case_format_of(golden.file.metadata));
    manifest["goldens"].push_back({{"file", file},
                                   {"role", entry.role},
                                   {"layers", entry.layers},
                                   {"path", entry.path},
                                   {"reason", entry.reason},
                                   {"settings", golden.file.metadata}});
    progress.report(std::ssize(manifest["goldens"]));
  }
  write_file(folder / kManifestName, json_text(manifest));
  return manifest;
}

}  // namespace mxref::verify
