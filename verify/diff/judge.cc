#include "verify/diff/judge.h"

#include <algorithm>

#include "base/advice.h"
#include "verify/diff/diagnose.h"
#include "verify/diff/error_marks.h"
#include "verify/diff/fast_sums.h"

namespace mxref::verify {
namespace {

// The yardstick is measured again on the rows and columns of so many of the worst outputs.
constexpr size_t kWorstMeasured = 16;
// Fast accumulation in any order has errors that correlate this well with those of one chain.
constexpr double kLeastFastCorrelation = 0.3;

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
    // If an allowed arithmetic's noise covers the output, any fault on top of that would fit by chance. A
    // fault whose very sums the output has still counts.
    const auto covering = std::ranges::find_if(unproven_, [&](const Variant& one) { return covers(one); });
    if (covering != unproven_.end()) std::erase_if(assumed_, std::mem_fn(&Variant::is_loose));
    // A fault is put down to the first of these that it fits under.
    std::ranges::stable_sort(assumed_, {}, [&](const Variant& one) {
      return std::pair(one.cheaper && !is_allowed(one.cheaper->kind), one.is_loose);
    });
    trial_.assume(assumed_);
    const Diagnosis diagnosis = explain(Catalogue(subject_), trial_);
    ruling_.explanations = diagnosis.explanations;
    ruling_.clue = diagnosis.clue;
    if (ruling_.explanations.empty() && covering != unproven_.end()) fits(*covering);
    if (ruling_.explanations.empty() && ruling_.clue.empty() && possible_ && covers(*possible_)) {
      ruling_.clue =
          fmt::format("{}, but do not show that pattern; {} would pass them", possible_->cheaper->detail,
                      option_text("allow", name(possible_->cheaper->kind)));
    }
    return std::move(ruling_);
  }

 private:
  bool is_allowed(FaultKind kind) const { return std::ranges::count(allowed_, kind) > 0; }

  std::optional<Comparison> passing(const Variant& variant) const {
    const Reading reading = variant.of(ruling_.plain.reading);
    if (!trial_.is_near(reading)) return std::nullopt;
    Standing standing = standing_of(subject_, reading);
    if (!standing.passes()) return std::nullopt;
    return Comparison{variant.name, reading, std::move(standing)};
  }
  bool covers(const Variant& variant) const { return passing(variant).has_value(); }

  // If the whole output fits, that is the ruling.
  bool fits(const Variant& variant) {
    ruling_.other = passing(variant);
    if (ruling_.other && variant.cheaper) ruling_.explanations = {{*variant.cheaper}};
    return ruling_.other.has_value();
  }

  // For a variant with sums of its own: those must also account for most of the error.
  bool explains(const Variant& variant) {
    return trial_.may_explain(variant.of(ruling_.plain.reading)) && fits(variant);
  }

  bool fits_widened() {
    for (const Variant& variant : widened_variants(subject_)) {
      if (fits(variant)) return true;
      assumed_.push_back(variant);
    }
    return false;
  }

  bool fits_tf32() {
    for (Variant& variant : tf32_variants(subject_)) {
      if (explains(variant)) return true;
      // It changes so little that a fault which needs it counts for less than one which does not.
      variant.is_loose = !is_allowed(FaultKind::tf32);
      assumed_.push_back(variant);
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
    const NarrowSums narrow = narrow_sums_of(excerpt_, ruling_.plain.reading.noise);
    if (narrow.is_shown && !narrow.has_odd_gain && fits(narrow.variant)) return true;
    const bool allowed = is_allowed(FaultKind::narrow_accumulation);
    if (narrow.is_shown || allowed) assumed_.push_back(narrow.variant);
    if (narrow.is_shown || narrow.has_odd_gain) return false;
    if (allowed) {
      unproven_.push_back(narrow.variant);
    } else {
      possible_ = narrow.variant;
    }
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
      if (is_chain) assumed_.push_back(variant);
    }
    return false;
  }

  bool fits_fast_accumulation() {
    const std::optional<FastAccumulation> fast = fast_accumulation_of(excerpt_);
    if (!fast) return false;
    if (fits_fast_splits(fast->loss)) return true;
    Variant variant{.name = "the exact sum within the noise of fast accumulation",
                    .apply = [noise = either(ruling_.plain.reading.noise, fast->noise)](
                                 Reading& reading) { reading.noise = noise; },
                    .cheaper = if_lossy(error(), std::nullopt),
                    .is_loose = true,
                    .parts = kRounding};  // Its noise has a gain, which truncation would pass for.
    const Subject& part = excerpt_.subject();
    const ErrorMarks::Match match = ErrorMarks(part, expect_all(part, part.right)).match(fast->errors);
    if (match.is_sure() && match.correlation >= kLeastFastCorrelation && fits(variant)) return true;

    // Beside a fault, it is the unit's own loss that counts.
    const bool allowed = is_allowed(FaultKind::fast_accumulation);
    variant.cheaper = fast_accumulation_fault(std::nullopt);
    if (allowed) unproven_.push_back(variant);
    variant.cheaper = if_lossy(fast->loss, std::nullopt);
    if (allowed || !variant.cheaper) assumed_.push_back(variant);
    return false;
  }

  Examination& examination_;
  const Subject& subject_;
  std::span<const FaultKind> allowed_;
  Ruling ruling_;
  Trial trial_;
  Excerpt excerpt_;                                   // Of the wrong outputs, first of all.
  std::vector<Variant> assumed_ = {plain_variant()};  // What a fault may come on top of.
  std::vector<Variant> unproven_;                     // Allowed, but the output bears no mark of them.
  std::optional<Variant> possible_;                   // Neither allowed nor shown.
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
