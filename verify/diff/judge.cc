#include "verify/diff/judge.h"

#include <algorithm>

#include "base/advice.h"
#include "verify/diff/diagnose.h"
#include "verify/diff/error_marks.h"
#include "verify/diff/identify.h"
#include "verify/diff/usual_orders.h"

namespace mxref::verify {
namespace {

// The yardstick is measured again on the rows and columns of so many of the worst outputs.
constexpr size_t kWorstMeasured = 16;
constexpr int64_t kMostFastSplits = 64;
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
    for (const Variant& variant : tf32_variants(subject_)) {
      if (explains(variant)) return true;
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

  bool fits_narrow_sums() {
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

  std::optional<NamedFault> if_lossy(std::optional<int64_t> run) const {
    if (ruling_.plain.standing.distance.relative_error() <= kMostFastLoss) return std::nullopt;
    return fast_accumulation_fault(run);
  }

  // Under one scale for all of K, the unit's sum over each split is known bit for bit. That leaves only the
  // f32 arithmetic around it, whose order may be any.
  bool fits_fast_splits() {
    const int64_t k_count = subject_.k_count();
    if (shared_scale_width(subject_.source.inputs) < k_count) return false;
    const auto unscaled = [&](int side) {
      return ScaledTensor(subject_.operand(side).codes(), std::nullopt, {subject_.operand(side).format()});
    };
    const Case bare{.inputs = {unscaled(0), unscaled(1)}};
    const Subject bare_subject(bare, subject_.out);
    const auto scaled = [&subject = subject_](int64_t element, double sum) {
      for (int side = 0; side < 2; ++side) {
        const ScaledTensor& operand = subject.operand(side);
        const int64_t row = side == 0 ? subject.a_row(element) : subject.b_row(element);
        sum *= operand.matrix(row / operand.rows())
                   .scale(row % operand.rows(), 0, subject.source.options.scale_decode);
      }
      return sum + subject.addend(element);
    };

    std::vector<Order> orders = {Order()};
    for (const int64_t width : split_widths(k_count, kMostFastSplits)) orders.push_back({.split = width});
    for (const auto& [parts, width] : interleaved_splits(k_count))
      orders.push_back({.tile = width, .panels = parts});
    return std::ranges::any_of(orders, [&](const Order& order) {
      const DotOptions options{.target = Target::sm90_fp8, .order = order};
      const int64_t run = unpromoted_run(bare.inputs, options);
      if (run <= kLongestPromotion) return false;
      Reading reading = subject_.right;
      reading.noise = {.spread = kLeastSpread};
      reading.centre = [&, how = arithmetic_of(bare.inputs, options)](int64_t element) {
        return scaled(element, float_of(target_output(bare_subject, how, element)));
      };
      if (!trial_.may_explain(reading)) return false;
      reading.centre = [scaled, sums = examination_.dot(bare.inputs, options)](int64_t element) {
        return scaled(element, sums.view<float>()[element]);
      };
      return fits({fmt::format("the sums of {}", to_string(options)),
                   [&](Reading& other) { other = reading; }, if_lossy(run)});
    });
  }

  bool fits_fast_accumulation() {
    const std::optional<FastAccumulation> fast = fast_accumulation_of(excerpt_);
    if (!fast) return false;
    if (fits_fast_splits()) return true;
    Variant variant{.name = "the exact sum within the noise of fast accumulation",
                    .apply = [noise = either(ruling_.plain.reading.noise, fast->noise)](
                                 Reading& reading) { reading.noise = noise; },
                    .cheaper = if_lossy(std::nullopt),
                    .is_loose = true};
    const Subject& part = excerpt_.subject();
    const ErrorMarks::Match match = ErrorMarks(part, expect_all(part, part.right)).match(fast->errors);
    if (match.is_sure() && match.correlation >= kLeastFastCorrelation && fits(variant)) return true;

    // Beside a fault, it is the unit's own loss that counts.
    const bool allowed = is_allowed(FaultKind::fast_accumulation);
    variant.cheaper = fast_accumulation_fault(std::nullopt);
    if (allowed) unproven_.push_back(variant);
    if (fast->loss <= kMostFastLoss) variant.cheaper.reset();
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
