#include "verify/quantizer/casts.h"

#include <fmt/ranges.h>

#include <array>
#include <map>
#include <set>

namespace mxref::verify::quantizer {
namespace {

constexpr float kLeastScale = 0x1p-127F;

// The element cast, as one behaviour of each of four traits.
struct Cast {
  // The sound ones come first. The last two do not use the scale that was stored.
  enum Scaling : uint8_t {
    divided,
    times_reciprocal,
    times_limit_over_amax,
    narrow_quotient,
    unrounded,
    unrounded_reciprocal
  };
  enum Ties : uint8_t { even, away, toward_zero, truncated };
  enum Top : uint8_t { saturate, nonfinite, top_binade };
  enum Bottom : uint8_t {
    signed_zero,
    plain_zero,
    zero_added,
    least_scale_zeroes,
    least_scale_flushed,
    sign_bit,
    no_subnormals
  };
  Scaling scaling;
  Ties ties;
  Top top;
  Bottom bottom;

  // In the order of kTraits.
  std::array<int, 4> behaviours() const { return {scaling, ties, top, bottom}; }

  uint32_t code(Format format, float scaled, bool least_scale) const {
    const FormatSpec f = spec(format);
    if (least_scale && bottom == least_scale_zeroes) scaled *= 0;
    if (least_scale && bottom == least_scale_flushed) scaled *= INFINITY;
    const Overflow overflow = top == nonfinite ? Overflow::nonfinite : Overflow::saturate;
    if (!std::isfinite(scaled)) return from_float(format, scaled, overflow);
    const int exponent = scaled == 0 ? f.min_exponent() : std::max(std::ilogb(scaled), f.min_exponent());
    const double steps = std::ldexp(std::abs(scaled), f.mantissa_bits - exponent);
    const double rounded[] = {std::nearbyint(steps), std::floor(steps + 0.5), std::ceil(steps - 0.5),
                              std::floor(steps)};
    double size = std::ldexp(rounded[ties], exponent - f.mantissa_bits);
    if (top == top_binade && exponent >= f.max_exponent()) size = INFINITY;
    if (bottom == no_subnormals && size < std::ldexp(1, f.min_exponent())) size = 0;
    if (size == 0 && bottom == plain_zero) return 0;
    if (scaled == 0 && bottom == zero_added) return 0;  // As when a zero point of 0 is added.
    if (size == 0 && bottom == sign_bit && std::signbit(scaled)) return f.sign_bit();
    return from_float(format, std::copysign(static_cast<float>(size), scaled), overflow);
  }
};

constexpr Kind kTraits[] = {Kind::payload_scale, Kind::tie_rule, Kind::overflow_policy, Kind::underflow};

// A trait's behaviours, by their values in Cast.
using Behaviours = std::map<int, Behaviour>;

// Only those that can make a difference to these formats.
std::array<Behaviours, 4> possible_behaviours(const Tiles& tiles, const Scales& scales,
                                              std::optional<Overflow> asked) {
  Behaviours scaling = {{Cast::divided, {"divided by the stored scale", true}},
                        {Cast::unrounded, {"divided by amax / max, not by the stored scale"}},
                        {Cast::unrounded_reciprocal, {"times max / amax, not by the stored scale"}}};
  if (tiles.format.has_float_scales()) {
    scaling[Cast::times_reciprocal] = {"times its reciprocal", true};
    scaling[Cast::times_limit_over_amax] = {"times max / amax, of which it is the reciprocal", true};
    const auto is_narrow = [&](float scale) {
      return !is_ordinary(scale) || rounded_to(tiles.input_format, scale) == scale;
    };
    if (tiles.has_16_bit_input() && std::ranges::all_of(scales, is_narrow))
      scaling[Cast::narrow_quotient] = {
          fmt::format("divided by the stored scale in {}", name(tiles.input_format)), true};
  }

  const Behaviours ties = {{Cast::even, {"even", true}},
                           {Cast::away, {"away from zero"}},
                           {Cast::toward_zero, {"toward zero"}},
                           {Cast::truncated, {"every value is cut toward zero"}}};

  const Specials specials = spec(tiles.format.element).specials;
  Behaviours top = {
      {Cast::saturate, {"saturate", asked != Overflow::nonfinite || specials == Specials::none}},
      {Cast::top_binade, {"the whole top binade saturates"}}};
  if (specials != Specials::none) top[Cast::nonfinite] = {"nonfinite", asked != Overflow::saturate};

  Behaviours bottom = {{Cast::signed_zero, {"keeps the sign", true}},
                       {Cast::plain_zero, {"drops the sign", true}},
                       {Cast::zero_added, {"drops only that of -0", true}},
                       {Cast::no_subnormals, {"subnormal codes become zero"}}};
  if (specials == Specials::nan_at_minus_zero)
    bottom[Cast::sign_bit] = {"sets the sign bit, which in fnuz is NaN"};
  if (!tiles.format.has_float_scales()) {
    bottom[Cast::least_scale_zeroes] = {"zeros under the scale byte 0", true};
    bottom[Cast::least_scale_flushed] = {"the scale byte 0 is flushed, and divides as zero"};
  } else if (std::ranges::any_of(scales, [](float scale) { return std::abs(scale) <= kLeastScale; })) {
    bottom[Cast::least_scale_zeroes] = {"zeros under a scale of 2^-127 or less", true};
    bottom[Cast::least_scale_flushed] = {"a scale of 2^-127 or less divides as zero"};
  }
  return {scaling, ties, top, bottom};
}

// What a tile's elements are divided or multiplied by.
struct Scaler {
  float by;
  bool divides;
};

Scaler scaler_of(Cast::Scaling scaling, float scale, float amax, float largest) {
  if (amax == 0 && scale == 0) return {1, false};  // Zeros stay zeros. To divide them is least_scale_flushed.
  if (amax > 0 && scaling == Cast::unrounded) return {amax / largest, true};
  if (amax > 0 && scaling == Cast::unrounded_reciprocal) return {largest / amax, false};
  if (scaling == Cast::times_limit_over_amax) {
    // A limit has few bits, so the scale gives it back. One that was raised to a floor gives none.
    const float limit = rounded_to(Format::bf16, amax / scale);
    return {is_near(amax / limit, scale) ? limit / amax : 1 / scale, false};
  }
  if (scaling == Cast::times_reciprocal) return {1 / scale, false};
  return {scale, true};
}

// Elements that every cast treats alike: the same code, and the same scaled value to 8 bits and a sticky one.
// There are few such classes, so trying a cast costs nothing like a pass over the elements.
struct Observation {
  uint32_t code;
  int64_t count;
  int64_t first;
};
using Observations = std::vector<std::vector<Observation>>;  // By those bits, and kLeastScaleKey.
constexpr uint32_t kLeastScaleKey = 1 << 16;

Observations observe(const Tiles& tiles, const Scales& scales, const Mask& skipped, Cast::Scaling scaling) {
  Observations by_key(2 * kLeastScaleKey);

  tiles.for_each_run([&, largest = tiles.largest()](int64_t tile, int64_t begin, int64_t end) {
    if (!std::isfinite(tiles.amax[tile]) || (!skipped.empty() && skipped[tile])) return;
    const Scaler scaler = scaler_of(scaling, scales[tile], tiles.amax[tile], largest);
    const uint32_t tile_key = std::abs(scales[tile]) <= kLeastScale ? kLeastScaleKey : 0;
    for (int64_t i = begin; i < end; ++i) {
      float scaled = scaler.divides ? tiles.value(i) / scaler.by : tiles.value(i) * scaler.by;
      if (scaling == Cast::narrow_quotient) scaled = rounded_to(tiles.input_format, scaled);
      const uint32_t bits = bits_of(scaled);
      const uint32_t sticky = (bits & 0xFFFF) != 0 ? 1 : 0;
      auto& seen = by_key[bits >> 16 | sticky | tile_key];
      const uint32_t code = tiles.code(i);
      const auto same = std::ranges::find(seen, code, &Observation::code);
      (same != seen.end() ? *same : seen.emplace_back(Observation{code, 0, i})).count += 1;
    }
  });
  return by_key;
}

Misfits misfits_of(const Tiles& tiles, const Cast& cast, const Observations& by_key) {
  const Format format = tiles.format.element;
  const int64_t cols = tiles.elements.cols;
  Misfits misfits;
  for (uint32_t key = 0; key < by_key.size(); ++key) {
    if (by_key[key].empty()) continue;
    const uint32_t expected = cast.code(format, float_of(key << 16), key >= kLeastScaleKey);
    for (const Observation& seen : by_key[key]) {
      if (seen.code == expected || (decode(format, seen.code).is_nan() && decode(format, expected).is_nan()))
        continue;
      misfits.count += seen.count;
      if (misfits.examples.size() < kExamples)
        misfits.examples.push_back(
            {{seen.first / cols, seen.first % cols}, tiles.value(seen.first), seen.code, expected});
    }
  }
  return misfits;
}

std::vector<Cast> casts_with(Cast::Scaling scaling, const std::array<Behaviours, 4>& traits) {
  std::vector<Cast> casts;
  for (const auto& ties : traits[1]) {
    for (const auto& top : traits[2]) {
      for (const auto& bottom : traits[3]) {
        casts.push_back({scaling, static_cast<Cast::Ties>(ties.first), static_cast<Cast::Top>(top.first),
                         static_cast<Cast::Bottom>(bottom.first)});
      }
    }
  }
  return casts;
}

// Casts that fit, by their number of faults.
using FittingCasts = std::map<int, std::vector<Cast>>;

// If no sound cast fits, the faults to name are those of the casts that have the fewest.
void add_traits(Finding& finding, const std::array<Behaviours, 4>& traits, const FittingCasts& fitting) {
  const int fewest = fitting.empty() ? 0 : fitting.begin()->first;
  for (size_t trait = 0; trait < traits.size(); ++trait) {
    std::set<int> possible;
    std::set<int> blamed;
    for (const auto& [faults, casts] : fitting) {
      for (const Cast& cast : casts) {
        const int behaviour = cast.behaviours()[trait];
        if (faults <= std::max(fewest, 1)) possible.insert(behaviour);
        if (faults == fewest && !traits[trait].at(behaviour).sound) blamed.insert(behaviour);
      }
    }
    std::vector<Behaviour> listed;
    for (const int behaviour : blamed.empty() ? possible : blamed)
      listed.push_back(traits[trait].at(behaviour));
    finding.add_trait(kTraits[trait], listed, listed.size() < traits[trait].size());
  }
}

}  // namespace

CastFinding judge_codes(const Tiles& tiles, const Scales& scales, std::optional<Overflow> asked,
                        const Mask& skipped) {
  const auto traits = possible_behaviours(tiles, scales, asked);
  CastFinding result{.finding = {.misfits = {.count = INT64_MAX}}, .unsound_codes = INT64_MAX};
  FittingCasts fitting;
  for (const auto& scaling : traits[0]) {
    // Each scaling costs a pass, so the rarer ones are tried only while no sound cast fits.
    if (scaling.first > Cast::times_reciprocal && fitting.contains(0)) break;
    const std::vector<Cast> casts = casts_with(static_cast<Cast::Scaling>(scaling.first), traits);
    const Observations by_key = observe(tiles, scales, skipped, casts.front().scaling);
    std::vector<Misfits> by_cast(casts.size());
    parallel_for("trying casts", std::ssize(casts),
                 [&](int64_t i, int) { by_cast[i] = misfits_of(tiles, casts[i], by_key); });

    for (size_t i = 0; i < casts.size(); ++i) {
      int faults = 0;
      std::vector<std::string> words;
      for (size_t trait = 0; trait < traits.size(); ++trait) {
        const Behaviour& behaviour = traits[trait].at(casts[i].behaviours()[trait]);
        faults += behaviour.sound ? 0 : 1;
        words.push_back(fmt::format("{}: {}", name(kTraits[trait]), behaviour.name));
      }
      Misfits& misfits = by_cast[i];
      misfits.closest = fmt::to_string(fmt::join(words, "; "));
      if (misfits.count == 0) fitting[faults].push_back(casts[i]);
      if (misfits.count == 0 && scaling.second.sound) result.uses_scales = true;
      if (faults == 0) result.unsound_codes = std::min(result.unsound_codes, misfits.count);
      if (misfits.count < result.finding.misfits.count) result.finding.misfits = misfits;
    }
  }
  add_traits(result.finding, traits, fitting);
  return result;
}

Finding codes_within_bound(const std::string& words) {
  Finding finding{.exact = false};
  for (const Kind trait : kTraits) {
    const bool is_scaling = trait == Kind::payload_scale;
    finding.add_trait(trait, {{is_scaling ? words : "within the bound", true}}, is_scaling);
  }
  return finding;
}

}  // namespace mxref::verify::quantizer
