#include "verify/quantizer/explain.h"

#include <unordered_set>

#include "verify/quantizer/casts.h"
#include "verify/quantizer/placement.h"
#include "verify/quantizer/reach.h"
#include "verify/quantizer/regions.h"
#include "verify/quantizer/rules.h"

namespace mxref::verify::quantizer {
namespace {

// A faulty tie rule gives the codes of a sound but inexact quantizer if each of the disputed ties falls its
// way. From this many on, that is no chance.
constexpr int64_t kDecisiveTies = 16;

bool any_of(const Mask& mask) { return std::find(mask.begin(), mask.end(), true) != mask.end(); }

class Explainer {
 public:
  Explainer(const Tiles& tiles, const QuantizerOptions& options)
      : tiles_(tiles),
        options_(options),
        rule_(judge_scales(tiles, tiles.stored, options.rule)),
        cast_(judge_cast(tiles.stored, {})) {}

  Account run() {
    Account as_stored = {rule_, cast_.finding};
    if (rule_.fits() && cast_.finding.fits()) {
      const bool may_be_chance = !cast_.finding.is_sound() && cast_.unsound_codes < kDecisiveTies;
      if (may_be_chance && allows(options_, Kind::unrounded_input))
        return with_unrounded_input().value_or(as_stored);
      return as_stored;
    }
    if (cast_.uses_scales) {
      if (const auto solved = solve_rule(tiles_, tiles_.stored, options_.rule))
        return {*solved, cast_.finding};
    }
    if (auto account = with_unrounded_input()) return *account;
    for (const Scales& used : likely_scales()) {
      if (auto account = with_codes_made_for(used)) return *account;
    }
    // Codes for amax / max beside scales that are unexplained are no fault of the cast.
    if (!cast_.uses_scales) as_stored.codes.faults.clear();
    return as_stored;
  }

 private:
  const Reach& reach() {
    if (!reach_) reach_.emplace(tiles_, Seen::given, options_.overflow);
    return *reach_;
  }

  // The known casts, or else any sound way of dividing. By a power of two, all of those are exact.
  CastFinding judge_cast(const Scales& scales, const Mask& skipped) {
    CastFinding cast = judge_codes(tiles_, scales, options_.overflow, skipped);
    if (cast.finding.is_sound() || (cast.uses_scales && cast.unsound_codes >= kDecisiveTies)) return cast;
    bool is_inexact = false;
    for (size_t tile = 0; tile < scales.size(); ++tile)
      is_inexact = is_inexact || (is_ordinary(tiles_.amax[tile]) && !is_power_of_two(scales[tile]));
    // Where tiles are skipped, the others are known to be within reach.
    if (is_inexact && (any_of(skipped) || reach().admits(scales))) {
      cast.finding = codes_within_bound("divided by the stored scale, within the error of f32 division");
      cast.uses_scales = true;
    }
    return cast;
  }

  // Whether each scale and each code follows from some value that rounds to the input.
  std::optional<Account> with_unrounded_input() const {
    if (!tiles_.has_16_bit_input()) return std::nullopt;
    const Reach wide(tiles_, Seen::unrounded, options_.overflow);
    if (!wide.admits(tiles_.stored)) return std::nullopt;
    // A quarter to a half of the elements that have a choice of codes then get the other one. Far fewer point
    // to something else, though they are within the bound.
    const bool is_typical =
        cast_.unsound_codes > 0 && 16 * cast_.unsound_codes >= wide.open_codes(tiles_.stored);
    if (!is_typical && !allows(options_, Kind::unrounded_input)) return std::nullopt;

    std::optional<Finding> rule = judge_scales(tiles_, tiles_.stored, options_.rule, Seen::unrounded);
    if (!rule->fits()) rule = solve_rule(tiles_, tiles_.stored, options_.rule, Seen::unrounded);
    if (!rule) return std::nullopt;
    const std::string detail =
        fmt::format("the quantizer saw wider values, of which the input is the rounding to {}",
                    name(tiles_.input_format));
    return Account{*rule,
                   codes_within_bound("divided by the stored scale, from an unrounded input"),
                   {{Kind::unrounded_input, detail}}};
  }

  // The stored scales times the one factor that brings all codes within reach, if there is one.
  std::optional<Scales> stored_times_factor() {
    Range factors;
    for (int64_t tile = 0; tile < tiles_.grid.size(); ++tile) {
      if (!is_ordinary(tiles_.amax[tile])) continue;
      const float scale = tiles_.stored[tile];
      if (!is_ordinary(scale)) return std::nullopt;
      factors.intersect({reach().of_tile(tile).least / scale, reach().of_tile(tile).most / scale});
    }
    if (factors.is_empty() || factors.has(1) || factors.least == 0 || std::isinf(factors.most))
      return std::nullopt;
    const double factor = factors.roundest();
    Scales scales = tiles_.stored;
    for (float& scale : scales) scale = static_cast<float>(scale * factor);
    return scales;
  }

  // The few sets of scales that the codes are most likely to have been made for, the likeliest first.
  std::vector<Scales> likely_scales() {
    // Rules that differ in the last bits reach the same codes. Some stored values, wherever they belong, tell
    // them apart.
    constexpr size_t kSampled = 1024;
    std::unordered_set<uint32_t> stored_values;
    for (size_t tile = 0; tile < std::min(kSampled, tiles_.stored.size()); ++tile)
      stored_values.insert(bits_of(tiles_.stored[tile]));

    struct Candidate {
      Scales scales;
      std::array<int64_t, 3> score;  // More tiles that fit, then fewer values unseen, then an earlier rule.
    };
    std::vector<Candidate> candidates;
    for (Scales& scales : scales_of_rules(tiles_, options_.rule)) {
      int64_t fitting = 0;
      std::unordered_set<uint32_t> unseen = stored_values;
      for (int64_t tile = 0; tile < tiles_.grid.size(); ++tile) {
        fitting +=
            reach().admits(tile, scales[tile]) || (cast_.uses_scales && scales[tile] == tiles_.stored[tile])
                ? 1
                : 0;
        unseen.erase(bits_of(scales[tile]));
      }
      codes_follow_a_rule_ = codes_follow_a_rule_ || reach().admits(scales);
      candidates.push_back({std::move(scales), {fitting, -std::ssize(unseen), -std::ssize(candidates)}});
    }
    std::ranges::sort(candidates, std::greater(), &Candidate::score);

    std::vector<Scales> likely;
    if (rule_.fits()) {
      likely.push_back(tiles_.stored);
      if (auto scales = stored_times_factor()) likely.push_back(std::move(*scales));
    }
    // Codes that go with the stored scales say nothing of the rule, so then each is tried.
    const size_t tried = cast_.uses_scales ? candidates.size() : std::min<size_t>(4, candidates.size());
    for (size_t i = 0; i < tried; ++i) likely.push_back(std::move(candidates[i].scales));
    return likely;
  }

  // Why the stored scales of the tiles `wrong` are not `used`.
  std::optional<QuantizerFault> storing_fault(const Scales& used, const Mask& wrong, const Mask& lost) const {
    if (auto fault = unwritten_scales(tiles_, used, wrong)) return fault;
    if (auto fault = offset_scales(tiles_, used, wrong)) return fault;
    if (auto fault = misplaced_scales(tiles_, used, wrong)) return fault;
    return scales_of_old_memory(tiles_, used, wrong, lost);
  }

  // The account in which `used` are the scales that the quantizer picked.
  std::optional<Account> with_codes_made_for(const Scales& used) {
    Mask wrong(used.size());  // Tiles whose stored scale is another.
    Mask lost(used.size());   // Tiles with codes that are out of reach.
    for (int64_t tile = 0; tile < tiles_.grid.size(); ++tile) {
      lost[tile] = !reach().admits(tile, used[tile]);
      const float stored = tiles_.stored[tile];
      wrong[tile] = is_ordinary(tiles_.amax[tile]) ? !is_near(stored, used[tile])
                                                   : tiles_.amax[tile] == 0 && !std::isfinite(stored);
    }

    std::optional<QuantizerFault> lost_codes;
    if (any_of(lost)) {
      if (!codes_follow_a_rule_) lost_codes = unwritten_codes(tiles_, reach().wrong_codes(used));
      if (!lost_codes) return with_scales_read_back(used, wrong);
    }

    Account account;
    if (any_of(wrong)) {
      std::optional<QuantizerFault> fault = storing_fault(used, wrong, lost);
      if (!fault && rule_.fits() && !lost_codes) fault = two_rules_fault(used);
      if (!fault) return std::nullopt;
      account.faults.push_back(*fault);
    }
    if (lost_codes) account.faults.push_back(*lost_codes);
    if (account.faults.empty()) return std::nullopt;

    // Where the stored scales follow a sound rule, the slip lies in what the codes were made for.
    account.scales = rule_.is_sound() ? rule_ : judge_rule(used);
    account.codes = judge_cast(used, lost).finding;
    if (!account.scales.fits() || !account.codes.fits()) return std::nullopt;
    return account;
  }

  // The account in which scales are mixed up before the codes are made, so that the codes go with the stored
  // ones.
  std::optional<Account> with_scales_read_back(const Scales& picked, const Mask& wrong) const {
    if (!cast_.uses_scales || !any_of(wrong)) return std::nullopt;
    std::optional<QuantizerFault> fault = unwritten_scales(tiles_, picked, wrong);
    if (!fault) fault = misplaced_scales(tiles_, picked, wrong);
    if (!fault) return std::nullopt;
    fault->detail += "; the codes were made for the scales as they lie";
    return Account{judge_rule(picked), cast_.finding, {*fault}};
  }

  std::optional<QuantizerFault> two_rules_fault(const Scales& used) const {
    const Finding other = judge_scales(tiles_, used, std::nullopt);
    if (!other.fits()) return std::nullopt;
    return QuantizerFault{
        Kind::payload_scale,
        fmt::format("the codes were made for the scales of {}, but those of {} are stored",
                    other.traits.front().fitting.front(), rule_.traits.front().fitting.front())};
  }

  Finding judge_rule(const Scales& scales) const {
    Finding known = judge_scales(tiles_, scales, options_.rule);
    if (known.fits()) return known;
    return solve_rule(tiles_, scales, options_.rule).value_or(known);
  }

  const Tiles& tiles_;
  const QuantizerOptions& options_;
  std::optional<Reach> reach_;        // Made when it is first needed, which for a right output is rarely.
  Finding rule_;                      // Of the stored scales,
  CastFinding cast_;                  // and of the codes under them.
  bool codes_follow_a_rule_ = false;  // Then none is unwritten, whatever other rules would make of them.
};

}  // namespace

Account explain(const Tiles& tiles, const QuantizerOptions& options) {
  return Explainer(tiles, options).run();
}

}  // namespace mxref::verify::quantizer
