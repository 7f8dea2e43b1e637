#include "verify/diff/judge.h"

#include <algorithm>

#include "base/advice.h"
#include "verify/diff/diagnose.h"
#include "verify/diff/error_marks.h"
#include "verify/diff/fast_sums.h"
#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

// The yardstick is measured again on the rows and columns of so many of the worst outputs.
constexpr size_t kWorstMeasured = 16;
// Of the errors against those of one chain of fast accumulation. A kernel that splits K still has this
// correlation, and one that only reorders nearby k has this slope.
constexpr double kLeastFastCorrelation = 0.3;
constexpr double kLeastSlopeOfChain = 0.8;
// The latter is held to the chain's own sums, with this share of their noise and of their gain.
constexpr double kSpreadNearChain = 0.7;
constexpr double kGainNearChain = 0.05;
// One chain in any order uses at least this share of the noise that is allowed for it.
constexpr double kLeastShareOfFastNoise = 0.15;

Variant with_noise(Variant variant, const Noise& noise) {
  variant.apply = [apply = variant.apply, noise](Reading& reading) {
    apply(reading);
    reading.noise = noise;
  };
  return variant;
}

// An output that passes under a variant.
struct Cover {
  Comparison comparison;
  std::optional<NamedFault> cheaper;  // The variant's.
};

class Judge {
 public:
  Judge(Examination& examination, std::span<const FaultKind> allowed, Comparison plain)
      : examination_(examination),
        subject_(examination.subject()),
        allowed_(allowed),
        ruling_{std::move(plain)},
        trial_(subject_, ruling_.plain.reading, ruling_.plain.standing),
        excerpt_(subject_, Excerpt::kLarge, trial_.some_wrong(Excerpt::kLarge)) {}

  Ruling rule() && {
    if (fits_widened() || fits_tf32() || fits_fast_accumulation() || fits_quantized() || fits_narrow_sums())
      return std::move(ruling_);
    // If a cheaper arithmetic's noise covers the output, any fault on top of that would fit by chance. A
    // fault whose very sums the output has still counts, and so does a plain gain.
    std::optional<Cover> covering = first_cover(unproven_);
    std::optional<Cover> possible = covering ? std::nullopt : first_cover(possible_);
    if (covering || possible) std::erase_if(assumed_, std::mem_fn(&Variant::is_loose));
    // A fault is put down to the first of these that it fits under.
    std::ranges::stable_sort(assumed_, {}, [&](const Variant& one) {
      return std::pair(one.cheaper && !is_allowed(one.cheaper->kind), one.is_loose);
    });
    trial_.assume(assumed_);
    const Diagnosis diagnosis = explain(Catalogue(subject_), trial_);
    ruling_.explanations = diagnosis.explanations;
    ruling_.clue = diagnosis.clue;
    if (!ruling_.explanations.empty() || diagnosis.is_gain) return std::move(ruling_);
    if (covering) adopt(std::move(*covering));
    if (possible) rule_on_size_alone(std::move(*possible));
    return std::move(ruling_);
  }

 private:
  bool is_allowed(FaultKind kind) const { return std::ranges::count(allowed_, kind) > 0; }

  std::optional<Cover> passing(const Variant& variant) const {
    const Reading reading = variant.of(ruling_.plain.reading);
    if (!trial_.is_near(reading)) return std::nullopt;
    Standing standing = standing_of(subject_, reading);
    // Much noise would hide a gain that many outputs together still show.
    if (!standing.passes() || (variant.is_loose && standing.trend.is_beyond(reading.noise)))
      return std::nullopt;
    return Cover{{variant.name, reading, std::move(standing)}, variant.cheaper};
  }

  std::optional<Cover> first_cover(const std::vector<Variant>& variants) const {
    for (const Variant& variant : variants) {
      if (std::optional<Cover> cover = passing(variant)) return cover;
    }
    return std::nullopt;
  }

  void adopt(Cover cover) {
    ruling_.other = std::move(cover.comparison);
    if (cover.cheaper) ruling_.explanations = {{*cover.cheaper}};
  }

  // If the whole output fits, that is the ruling.
  bool fits(const Variant& variant) {
    std::optional<Cover> cover = passing(variant);
    if (!cover) return false;
    adopt(std::move(*cover));
    return true;
  }

  // For a variant with sums of its own: those must also account for most of the error.
  bool explains(const Variant& variant) {
    return trial_.may_explain(variant.of(ruling_.plain.reading)) && fits(variant);
  }

  // The variant's noise covers the errors, but they bear no mark of it.
  void rule_on_size_alone(Cover cover) {
    const FaultKind kind = cover.cheaper->kind;
    const bool is_of_its_size = cover.comparison.standing.noise_share >= kLeastShareOfFastNoise;
    if (kind == FaultKind::fast_accumulation && error() <= kMostFastLoss && is_of_its_size) {
      // That would be no fault, and on data of both signs another order of k leaves no mark.
      ruling_.other = std::move(cover.comparison);
      ruling_.caveat =
          "The errors are as large as those of Hopper's fast accumulation in some unknown order, but a small "
          "fault "
          "could have made them too. Use the pattern exact-sums.";
      return;
    }
    ruling_.clue = fmt::format(
        "the errors are no larger than those of {}, but do not show its pattern; {} would pass them",
        name(kind), option_text("allow", name(kind)));
  }

  bool fits_widened() {
    for (const Variant& variant : widened_variants(subject_)) {
      if (fits(variant)) return true;
      assumed_.push_back(variant);
    }
    return false;
  }

  // On data of one sign, an output that is only a little too small or too large fits some way of rounding
  // too.
  std::optional<MereGain> small_gain() {
    constexpr double kFewUnits = 4 * half_ulp(Format::bf16, 1);
    const std::optional<MereGain> gain = mere_gain(trial_);
    return gain && std::abs(gain->factor - 1) < kFewUnits ? gain : std::nullopt;
  }

  bool beats_a_gain(const Variant& variant) {
    const std::optional<MereGain> gain = small_gain();
    if (!gain) return true;
    Trial alone = trial_;
    alone.assume({variant});
    const std::optional<Trial::Finding> finding = alone.explains(Suspects());
    return finding && gain->is_beaten_by(*finding);
  }

  bool fits_tf32() {
    const bool allowed = is_allowed(FaultKind::tf32);
    for (Variant& variant : tf32_variants(subject_)) {
      // Such a kernel does not use Hopper's fp8 unit, and has none of its noise.
      variant = with_noise(variant, examination_.yardstick().bounded);
      const bool may_name =
          allowed || (trial_.may_explain(variant.of(ruling_.plain.reading)) && beats_a_gain(variant));
      if (may_name && fits(variant)) return true;
      // It changes so little that beside a fault it would fit by chance.
      if (allowed) assumed_.push_back(variant);
    }
    return false;
  }

  bool fits_quantized() {
    const bool allowed = is_allowed(FaultKind::quantized_activations);
    const Quantizers quantizers = quantizing_variants(subject_, excerpt_);
    for (size_t i = 0; i < (allowed ? quantizers.variants.size() : quantizers.likely); ++i) {
      const Variant& variant = quantizers.variants[i];
      if (allowed ? fits(variant) : (!variant.is_loose || trial_.is_ample()) && explains(variant))
        return true;
      assumed_.push_back(variant);
    }
    return false;
  }

  // Whether a right sum is only stored in a wider format than it was rounded to, which is a fault of its own.
  bool is_rounded_once() const {
    if (subject_.format != Format::f32) return false;
    for (const Variant& variant : assumed_) {
      for (const Format format : {Format::bf16, Format::f16}) {
        Reading reading = variant.of(ruling_.plain.reading);
        reading.rounding = format;
        if (!variant.is_loose && trial_.is_near(reading) && standing_of(subject_, reading).passes())
          return true;
      }
    }
    return false;
  }

  bool fits_narrow_sums() {
    if (is_rounded_once()) return false;
    NarrowSums narrow = narrow_sums_of(excerpt_, ruling_.plain.reading.noise);
    narrow.is_shown = narrow.is_shown && !small_gain();
    if (narrow.is_shown && fits(narrow.variant)) return true;
    const bool allowed = is_allowed(FaultKind::narrow_accumulation);
    if (narrow.is_shown || allowed) assumed_.push_back(narrow.variant);
    if (!narrow.is_shown) (allowed ? unproven_ : possible_).push_back(narrow.variant);
    return false;
  }

  double error() const { return ruling_.plain.standing.distance.relative_error(); }

  static std::optional<NamedFault> if_lossy(double loss, std::optional<int64_t> run) {
    return loss > kMostFastLoss ? std::optional(fast_accumulation_fault(run)) : std::nullopt;
  }

  bool fits_fast_splits(double loss_of_chain) {
    if (shared_scale_width(subject_.source.inputs) < subject_.k_count()) return false;
    const FastSums sums(subject_);
    for (const DotOptions& options : sums.usual_options()) {
      // One chain is by far the commonest, so faults are also tried on top of that.
      const bool is_chain = options.order == Order();
      if (!is_chain && !trial_.may_explain(sums.one_by_one(options))) continue;
      Variant variant = FastSums::variant(options, examination_.dot(sums.inputs(), options));
      const int64_t run = unpromoted_run(sums.inputs(), options);
      variant.cheaper = if_lossy(error(), run);
      if (explains(variant)) return true;
      variant.cheaper = if_lossy(loss_of_chain, run);
      if (is_chain) chain_ = assumed_.emplace_back(variant);
    }
    return false;
  }

  // Fast accumulation that is not known bit for bit. Its errors show whether it is there: they follow those
  // of one chain, or at least shrink the sums as no right arithmetic does.
  void suspect_fast_accumulation(const FastAccumulation& fast) {
    const Noise& right = ruling_.plain.reading.noise;
    const auto within = [&](Variant variant, const Noise& noise, double loss) {
      variant.name += " within the noise of fast accumulation";
      variant = with_noise(variant, either(right, noise));
      variant.cheaper = if_lossy(loss, std::nullopt);
      variant.is_loose = true;
      return variant;
    };
    const bool allowed = is_allowed(FaultKind::fast_accumulation);
    if (allowed || fast.loss <= kMostFastLoss)
      assumed_.push_back(within(plain_variant(), fast.noise, fast.loss));

    const Subject& part = excerpt_.subject();
    const ErrorMarks::Match match = ErrorMarks(part, expect_all(part, part.right)).match(fast.errors);
    const Trend& trend = ruling_.plain.standing.trend;
    const bool shrinks = trend.gain() < 0 && trend.is_beyond(right);
    if (chain_ && match.is_sure() && match.slope >= kLeastSlopeOfChain) {
      const double gain = -kGainNearChain * fast.noise.least_gain;
      const Noise near{-gain, gain, kSpreadNearChain * fast.noise.spread, fast.noise.peak, fast.noise.reach};
      unproven_.push_back(within(*chain_, near, fast.loss));
    } else if (shrinks || (match.is_sure() && match.correlation >= kLeastFastCorrelation)) {
      unproven_.push_back(within(plain_variant(), fast.noise, error()));
    } else if (!trend.is_beyond(right)) {
      Variant variant = within(plain_variant(), fast.noise, 0);
      variant.cheaper = fast_accumulation_fault(std::nullopt);
      (allowed ? unproven_ : possible_).push_back(variant);
    }
  }

  bool fits_fast_accumulation() {
    const std::optional<FastAccumulation> fast = fast_accumulation_of(excerpt_);
    if (!fast) return false;
    if (fits_fast_splits(fast->loss)) return true;
    suspect_fast_accumulation(*fast);
    return false;
  }

  Examination& examination_;
  const Subject& subject_;
  std::span<const FaultKind> allowed_;
  Ruling ruling_;
  Trial trial_;
  Excerpt excerpt_;                                   // Of the wrong outputs, first of all.
  std::vector<Variant> assumed_ = {plain_variant()};  // What a fault may come on top of.
  std::vector<Variant> unproven_;  // Known by their noise alone: they hold if nothing fits better.
  std::vector<Variant> possible_;  // Neither allowed nor shown.
  std::optional<Variant> chain_;   // One chain of fast accumulation.
};

}  // namespace

Comparison compare_plainly(Examination& examination) {
  const Subject& subject = examination.subject();
  Standing standing = standing_of(subject, examination.right());
  if (!standing.passes() && !examination.excerpt().is_whole()) {
    // The worst outputs may come of rows that are hard for every arithmetic, and that the excerpt lacks.
    const Excerpt worst(subject, Excerpt::kSmall, standing.worst(kWorstMeasured));
    const bool may_pass =
        standing.distance.relative_error() < kMostFastLoss || standing.past_limit < subject.size() / 2;
    if (may_pass && examination.yardstick().widen(Yardstick(worst)))
      standing = standing_of(subject, examination.right());
  }
  return {examination.reference(), examination.right(), std::move(standing)};
}

Ruling judge(Examination& examination, std::span<const FaultKind> allowed) {
  Comparison plain = compare_plainly(examination);
  if (plain.standing.passes()) return {std::move(plain)};
  return Judge(examination, allowed, std::move(plain)).rule();
}

}  // namespace mxref::verify
