#include "verify/quantizer/rules.h"

#include <fmt/ranges.h>

#include <functional>
#include <set>
#include <utility>

#include "verify/quantizer/maxima.h"

namespace mxref::verify::quantizer {
namespace {

// An f32 logarithm of up to 128 has a last bit of 2^-17, so it can miss that much above a power of two.
constexpr double kLogarithmSlack = 0x1p-17;

// Libraries keep a scale from falling to zero with a floor. The highest of those stands for a largest
// magnitude of 2^-9, or of f32's epsilon times e5m2's largest number.
constexpr float kHighestFloor = 0x1p-7F;

// The floors that libraries are known to have: a power of ten or f32's epsilon, as the scale or as the
// largest magnitude, and vLLM's 2^-9 as the latter.
bool is_usual_floor(double scale, double largest) {
  constexpr double kBf16Roundoff = 0x1p-8;
  const auto is_near = [](double value, double floor) {
    return std::abs(value / floor - 1) <= kBf16Roundoff;
  };
  const auto is_usual = [&](double value) {
    return is_near(value, std::pow(10, std::round(std::log10(value)))) || is_near(value, 0x1p-23);
  };
  return is_usual(scale) || is_usual(scale * largest) || is_near(scale * largest, 0x1p-9);
}

// A function from a largest magnitude to a scale that never falls.
struct Rule {
  Behaviour behaviour;
  std::function<float(float amax)> scale;
  std::optional<Format> precision;  // Of its scales; none for powers of two.
  bool ignores_nans = false;
  double slack = 0;  // The share by which the magnitude may have been off.

  float scale_of_tile(const Tiles& tiles, const std::vector<float>& amax, int64_t tile) const {
    return scale(ignores_nans && std::isnan(amax[tile]) ? tiles.amax_of_numbers[tile] : amax[tile]);
  }

  // Whether it gives `value` for one of these magnitudes.
  bool reaches(Range sizes, float value) const {
    const Range wide = sizes.widened(slack);
    if (value < scale(static_cast<float>(wide.least)) || value > scale(static_cast<float>(wide.most)))
      return false;
    return precision ? rounded_to(*precision, value) == value : is_power_of_two(value);
  }
};

float power_of_two_below(float x) {
  if (std::isnan(x)) return x;
  return scale_value(static_cast<E8m0>(std::min(bits_of(x) >> 23, 255U)), ScaleDecode::ocp);
}

float power_of_two_above(float x) {
  const float below = power_of_two_below(x);
  return below < x ? 2 * below : below;
}

// The rules of `mxref quantize`, and two bugs that both let the largest element saturate.
std::vector<Rule> named_rules(const Tiles& tiles, std::optional<ScaleRule> asked) {
  std::vector<Rule> rules;
  for (const ScaleRule named : all<ScaleRule>()) {
    // Unless it is asked for, the plain rule is one of the formulas, which are listed where no library's
    // fits.
    if (named == ScaleRule::plain_f32 && named != asked) continue;
    if (spec(named).gives_f32() && !tiles.format.has_float_scales()) continue;
    const Quantizer quantizer(tiles.format.element, named, Overflow::saturate, tiles.format.scale);
    Rule rule{
        .behaviour = {std::string(name(named)), asked ? named == asked : named != ScaleRule::vllm_floor},
        .scale = [=](float amax) { return scale_value(quantizer.scale(amax), ScaleDecode::ocp); },
        .ignores_nans = spec(named).ignores_nans()};
    if (spec(named).gives_f32()) {
      const Format stored = float_format(tiles.format.scale);
      rule.scale = [=](float amax) { return to_float(stored, quantizer.float_scale_code(amax)); };
      rule.precision = stored;
    }
    rules.push_back(std::move(rule));
  }
  for (const float lift : {1.0F, 1.4142135F}) {
    rules.push_back(
        {{lift == 1 ? "log2(amax / max) rounded down" : "log2(amax / max) rounded to nearest"},
         [=, largest = tiles.largest()](float amax) { return power_of_two_below(amax / largest * lift); }});
  }
  return rules;
}

// The ways to make `limit` the quotient of a tile's largest magnitude.
void add_formulas(std::vector<Rule>& rules, const Tiles& tiles, float limit, bool sound) {
  const auto add = [&](std::string_view words, std::optional<Format> precision, double slack, auto scale) {
    rules.push_back({{fmt::format(fmt::runtime(words), limit), sound}, scale, precision, false, slack});
  };
  add("amax / {} rounded up to a power of two", std::nullopt, kLogarithmSlack,
      [=](float amax) { return power_of_two_above(amax / limit); });
  if (!tiles.format.has_float_scales()) return;
  if (tiles.format.scale == ScaleFormat::f32) {
    add("amax / {}", Format::f32, 0, [=](float amax) { return amax / limit; });
    add("1 / ({} / amax)", Format::f32, 0, [=](float amax) { return 1 / (limit / amax); });
    add("amax / {} within the error of f32 division", Format::f32, kDivisionSlack,
        [=](float amax) { return amax / limit; });
  }
  for (const Format narrow : {Format::bf16, Format::f16}) {
    add(fmt::format("amax / {{}} rounded to {}", name(narrow)), narrow, kDivisionSlack,
        [=](float amax) { return rounded_to(narrow, amax / limit); });
  }
}

// Those for the format's largest number, and for the limit that vLLM gives it.
std::vector<Rule> formulas(const Tiles& tiles, std::optional<ScaleRule> asked) {
  std::vector<Rule> rules;
  const float vllm_limit = Quantizer(tiles.format.element, ScaleRule::vllm_f32).largest();
  for (const float limit : std::set{tiles.largest(), vllm_limit}) add_formulas(rules, tiles, limit, !asked);
  return rules;
}

// Reference code often keeps a scale from zero by adding a small number.
std::vector<Rule> with_epsilons(const Tiles& tiles, std::optional<ScaleRule> asked) {
  std::vector<Rule> rules;
  if (tiles.format.scale != ScaleFormat::f32) return rules;
  const float limit = tiles.largest();
  const auto add = [&](std::string words, auto scale) {
    rules.push_back({{std::move(words), !asked}, scale, Format::f32, false, kDivisionSlack});
  };
  for (const float epsilon : {1e-12F, 1e-10F, 1e-9F, 1e-8F, 1e-7F, 1e-6F, 1e-5F}) {
    add(fmt::format("amax / {} + {}", limit, epsilon), [=](float amax) { return amax / limit + epsilon; });
    add(fmt::format("(amax + {}) / {}", epsilon, limit),
        [=](float amax) { return (amax + epsilon) / limit; });
  }
  return rules;
}

// Scales, and the maxima that they should follow from.
class Evidence {
 public:
  enum class Fit : uint8_t { exact, within_slack, but_for_extremes, none };

  Evidence(const Tiles& tiles, const std::vector<float>& amax, const Scales& scales, Seen seen)
      : tiles_(tiles), amax_(amax), scales_(scales), seen_(seen) {
    for (size_t tile = 0; tile < scales.size(); ++tile) {
      if (is_ordinary(amax[tile])) floor_ = std::min(floor_, scales[tile]);
    }
    // One scale for nearly all tiles is as likely a static one, or the whole tensor's.
    int64_t ordinary = 0;
    int64_t above = 0;
    for (size_t tile = 0; tile < scales.size(); ++tile) {
      ordinary += is_ordinary(amax[tile]) ? 1 : 0;
      above += is_ordinary(amax[tile]) && scales[tile] > floor_ ? 1 : 0;
    }
    const bool is_credible = 4 * above >= ordinary || is_usual_floor(floor_, tiles.largest());
    if (floor_ * tiles.largest() > kHighestFloor || !is_credible) floor_ = NAN;
  }

  Fit fit(const Rule& rule) const {
    Fit worst = Fit::exact;
    for (int64_t tile = 0; tile < std::ssize(scales_) && worst != Fit::none; ++tile)
      worst = std::max(worst, fit(rule, tile));
    return worst;
  }

  Misfits misfits(const Rule& rule) const {
    Misfits misfits{.closest = rule.behaviour.name};
    const int64_t cols = tiles_.grid.cols;
    for (int64_t tile = 0; tile < std::ssize(scales_); ++tile) {
      if (fit(rule, tile) != Fit::none || std::cmp_greater_equal(misfits.count++, kExamples)) continue;
      misfits.examples.push_back({{tile / cols, tile % cols},
                                  amax_[tile],
                                  tiles_.scale_code(scales_[tile]),
                                  tiles_.scale_code(rule.scale_of_tile(tiles_, amax_, tile))});
    }
    return misfits;
  }

  // The L for which each scale is amax / L; with `rounded_up`, that rounded up to a power of two.
  // `count` is the number of tiles that bear on it.
  struct Limits {
    Range range;
    int64_t count = 0;
  };
  Limits limits(bool rounded_up) const {
    Limits limits;
    for (size_t tile = 0; tile < scales_.size(); ++tile) {
      const float scale = scales_[tile];
      if (!is_ordinary(amax_[tile]) || scale == floor_) continue;
      if (!is_ordinary(scale) || (rounded_up && !is_power_of_two(scale))) return {};
      const Range sizes = seen_as(tiles_, seen_, amax_[tile]).widened(kDivisionSlack);
      const Range quotients =
          rounded_up ? Range{scale / 2, scale} : rounding_to(float_format(tiles_.format.scale), scale);
      limits.range.intersect({sizes.least / quotients.most, sizes.most / quotients.least});
      ++limits.count;
    }
    return limits;
  }

 private:
  Fit fit(const Rule& rule, int64_t tile) const {
    const float amax = amax_[tile];
    const float scale = scales_[tile];
    const float expected = rule.scale_of_tile(tiles_, amax_, tile);
    if (scale == expected || (std::isnan(scale) && std::isnan(expected))) return Fit::exact;
    if (!is_ordinary(amax)) return amax != 0 || std::isfinite(scale) ? Fit::but_for_extremes : Fit::none;
    if (rule.reaches(seen_as(tiles_, seen_, amax), scale)) return Fit::within_slack;
    return scale == floor_ && expected < floor_ ? Fit::but_for_extremes : Fit::none;
  }

  const Tiles& tiles_;
  const std::vector<float>& amax_;
  const Scales& scales_;
  Seen seen_;
  float floor_ = INFINITY;  // The least scale if it can be a floor, and else NaN.
};

using Fit = Evidence::Fit;

// Rules that fit equally well.
struct Fitting {
  std::vector<Behaviour> behaviours;
  Fit fit = Fit::none;
  bool is_all = false;

  bool has_sound() const { return std::ranges::any_of(behaviours, &Behaviour::sound); }
};

// The closest fit that has a sound rule, or failing that any rule. Named rules go before formulas.
Fitting best_fitting(const Tiles& tiles, const Evidence& evidence, std::optional<ScaleRule> asked,
                     Seen seen) {
  std::vector<Fitting> candidates;
  for (const auto make : {named_rules, formulas, with_epsilons}) {
    if (make == with_epsilons && !candidates.empty()) break;
    const std::vector<Rule> rules = make(tiles, asked);
    std::vector<Fit> fits(rules.size());
    parallel_for("trying scale rules", std::ssize(rules), [&](int64_t i, int) {
      fits[i] = evidence.fit(rules[i]);
      // Of unrounded maxima only the range is known, so no fit is closer than another.
      if (seen == Seen::unrounded) fits[i] = std::max(fits[i], Fit::within_slack);
    });
    for (const Fit fit : {Fit::exact, Fit::within_slack, Fit::but_for_extremes}) {
      Fitting fitting{.fit = fit};
      for (size_t i = 0; i < rules.size(); ++i) {
        if (fits[i] != fit) continue;
        Behaviour& behaviour = fitting.behaviours.emplace_back(rules[i].behaviour);
        if (fit == Fit::but_for_extremes)
          behaviour = {behaviour.name + " but for zero, tiny or non-finite tiles", behaviour.sound && !asked};
      }
      fitting.is_all = fitting.behaviours.size() == rules.size();
      if (!fitting.behaviours.empty()) candidates.push_back(std::move(fitting));
    }
    if (!candidates.empty() && candidates.front().fit == Fit::exact && candidates.front().has_sound()) break;
  }
  if (candidates.empty()) return {};
  return std::ranges::min(
      candidates, {}, [](const Fitting& fitting) { return std::pair(!fitting.has_sound(), fitting.fit); });
}

Finding finding_of(const Tiles& tiles, const Scales& scales, const Fitting& fitting,
                   std::optional<ScaleRule> asked) {
  Finding finding{.exact = fitting.fit != Fit::within_slack};
  finding.add_trait(Kind::scale_rule, fitting.behaviours, !fitting.is_all);
  if (finding.faults.empty()) return finding;
  // Rules that agree on this data are one fault.
  std::string detail = fmt::to_string(fmt::join(finding.traits.front().fitting, " | "));
  bool powers = true;
  for (size_t tile = 0; tile < scales.size(); ++tile)
    powers = powers && (!is_ordinary(tiles.amax[tile]) || is_power_of_two(scales[tile]));
  if (!powers && asked && !spec(*asked).gives_f32())
    detail += fmt::format("; the scales are not powers of two, which those of {} are", name(*asked));
  finding.faults = {{Kind::scale_rule, detail}};
  return finding;
}

// The words for a limit that gives all scales.
std::optional<std::string> solve_limit(const Tiles& tiles, const Evidence& evidence) {
  // Any one scale has a limit. It takes this many tiles to believe in one that is not sharp and round.
  constexpr int64_t kTiles = 8;
  constexpr double kSharp = 0x1p-16;
  for (const bool rounded_up : {false, true}) {
    if (!rounded_up && !tiles.format.has_float_scales()) continue;
    auto [range, count] = evidence.limits(rounded_up);
    // Beyond these, nearly all codes would be zeros or the largest.
    range.intersect({0x1p-4, 256.0 * tiles.largest()});
    if (count == 0 || range.is_empty()) continue;
    const auto limit = static_cast<float>(range.roundest());
    const double width = range.most / range.least - 1;
    if (count < kTiles && (width > kSharp || rounded_to(Format::bf16, limit) != limit)) continue;
    // A known rule would have fitted, so the fault lies in tiles that were left out here.
    if (range.has(tiles.largest())) continue;
    const std::string words =
        width < 0.05 ? fmt::format("{:g}", limit)
                     : fmt::format("L, with L between {:.4g} and {:.4g}", range.least, range.most);
    return fmt::format("amax / {}{}, where {}'s largest number is {}", words,
                       rounded_up ? ", rounded up to a power of two" : "", name(tiles.format.element),
                       tiles.largest());
  }
  return std::nullopt;
}

float largest_code_in_use(const Tiles& tiles) {
  const FormatSpec f = spec(tiles.format.element);
  uint32_t most = 0;
  for (int64_t i = 0; i < tiles.elements.size(); ++i) {
    const uint32_t magnitude = tiles.code(i) & (f.sign_bit() - 1);
    if (magnitude <= f.largest_code()) most = std::max(most, magnitude);
  }
  return to_float(tiles.format.element, most);
}

}  // namespace

Finding judge_scales(const Tiles& tiles, const Scales& scales, std::optional<ScaleRule> asked, Seen seen) {
  const Evidence evidence(tiles, tiles.amax, scales, seen);
  const Fitting fitting = best_fitting(tiles, evidence, asked, seen);
  Finding finding = finding_of(tiles, scales, fitting, asked);
  if (fitting.fit != Fit::none) return finding;
  const std::vector<Rule> rules = named_rules(tiles, asked);
  std::vector<Misfits> by_rule(rules.size());
  parallel_for("trying scale rules", std::ssize(rules),
               [&](int64_t i, int) { by_rule[i] = evidence.misfits(rules[i]); });
  finding.misfits = std::ranges::min(by_rule, {}, &Misfits::count);
  return finding;
}

std::optional<Finding> solve_rule(const Tiles& tiles, const Scales& scales, std::optional<ScaleRule> asked,
                                  Seen seen) {
  if (const auto words = solve_limit(tiles, Evidence(tiles, tiles.amax, scales, seen)))
    return finding_of(tiles, scales, {{{*words}}, Fit::exact}, asked);

  for (const OtherMaximum& other : other_maxima(tiles)) {
    const std::vector<float> amax = other.of_tiles();
    // It must bear on most tiles, and on enough of them for a chance fit to be rare.
    constexpr int64_t kTiles = 4;
    const int64_t judged = std::ranges::count_if(amax, is_ordinary);
    if (judged < kTiles || 2 * judged < std::ranges::count_if(tiles.amax, is_ordinary)) continue;
    const Evidence evidence(tiles, amax, scales, seen);
    Fitting fitting = best_fitting(tiles, evidence, std::nullopt, seen);
    if (!fitting.has_sound()) continue;
    if (other.fault.kind == Kind::scale_rule)
      return finding_of(tiles, scales, {{{other.fault.detail}}, fitting.fit}, asked);
    if (asked) fitting = best_fitting(tiles, evidence, asked, seen);
    Finding finding = finding_of(tiles, scales, fitting, asked);
    finding.faults.push_back(other.fault);
    return finding;
  }
  return std::nullopt;
}

std::vector<Scales> scales_of_rules(const Tiles& tiles, std::optional<ScaleRule> asked) {
  std::vector<Rule> rules = named_rules(tiles, asked);
  const auto sound = std::ranges::find_if(rules, [](const Rule& rule) { return rule.behaviour.sound; });
  if (sound != rules.end()) std::rotate(rules.begin(), sound, sound + 1);
  for (Rule& rule : formulas(tiles, asked)) rules.push_back(std::move(rule));
  if (const float limit = largest_code_in_use(tiles); limit > 0) add_formulas(rules, tiles, limit, false);

  std::vector<Scales> distinct;
  Progress progress("trying scale rules", std::ssize(rules));
  for (size_t i = 0; i < rules.size(); progress.report(static_cast<int64_t>(++i))) {
    Scales scales(tiles.amax.size());
    for (int64_t tile = 0; tile < std::ssize(scales); ++tile)
      scales[tile] = rules[i].scale_of_tile(tiles, tiles.amax, tile);
    const auto is_same = [&](const Scales& other) {
      return std::ranges::equal(scales, other, {}, bits_of, bits_of);
    };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back(std::move(scales));
  }
  return distinct;
}

}  // namespace mxref::verify::quantizer
