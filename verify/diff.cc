#include "verify/diff.h"

#include <algorithm>
#include <cmath>

#include "base/advice.h"
#include "base/parallel.h"
#include "reference/dequantize.h"
#include "verify/diff/diagnose.h"
#include "verify/diff/identify.h"
#include "verify/diff/judge.h"

namespace mxref::verify {
namespace {

constexpr size_t kWorstShown = 6;
constexpr double kLeastSurveyedError = 0x1p-20;

// A kernel that takes activations of any rank may give their rows as one matrix, or the reverse.
Tensor as_the_cases(const Tensor& out, const Case& source) {
  const Shape shape = output_shape(source.inputs);
  const bool same_rows =
      out.rank() != shape.size() && out.cols() == shape.back() && out.size() == element_count(shape);
  return same_rows ? out.reinterpreted(out.dtype(), shape) : out;
}

Tensor narrowed(const Tensor& out, std::optional<Format> format) {
  if (!format || format == format_of(out.dtype())) return out;
  const bool bit_patterns = out.dtype() == DType::u16 || out.dtype() == DType::i16;
  if (bit_patterns && format != Format::f32) return out.reinterpreted(dtype_of(*format), out.shape());
  if (out.dtype() != DType::f32) fail("out is {}, not {}", name(out.dtype()), name(*format));
  Tensor narrow = cast(out, *format);
  const Memory given(out);
  const Memory again(cast(narrow, Format::f32));
  for (int64_t i = 0; i < out.size(); ++i) {
    if (same_code(Format::f32, given[i], again[i], Nans::by_class)) continue;
    fail("out holds {}, which is no {} number; leave the output dtype out", float_of(given[i]),
         name(*format));
  }
  return narrow;
}

// The fault of an output that is right, but lacks the bits that were asked for.
NamedFault other_arithmetic(const DiffReport& report) {
  const auto detail =
      report.equals
          ? "the output equals " + to_string(*report.equals)
          : fmt::format("the output is within the bound of {}, but in no known order", report.reference);
  return {FaultKind::other_arithmetic, "", detail};
}

Shape index_of(int64_t element, const Shape& shape) {
  Shape index(shape.size());
  for (int64_t d = std::ssize(shape) - 1; d >= 0; --d) {
    index[d] = element % shape[d];
    element /= shape[d];
  }
  return index;
}

ElementReport describe(const Subject& subject, const Reading& reading, const std::optional<Tensor>& wanted,
                       int64_t element) {
  const Expectation expected = expect(subject, reading, element);
  const Fit found = fit(subject, reading, expected, subject.value(element));
  return {.index = index_of(element, subject.out.shape()),
          .actual = Memory(subject.out)[element],
          .expected = wanted ? Memory(*wanted)[element] : from_double(subject.format, expected.exact),
          .exact = expected.exact,
          .bound = found.limit,
          .share = found.share};
}

void set_distance(DiffReport& report, const Distance& distance) {
  report.relative_error = distance.relative_error();
  report.rounding_error = distance.relative_rounding();
  report.errors_of = distance.count;
}

// For an output that needed no pass against its exact sums.
void measure_distance(Examination& examination, bool thorough, DiffReport& report) {
  const Subject& subject = examination.subject();
  if (!is_large(subject) || examination.excerpt().is_whole())
    return set_distance(report, distance_of(subject));
  const Survey* const survey = thorough ? examination.survey() : examination.survey_if_made();
  const Subject& part = examination.excerpt().subject();
  if (survey == nullptr || !survey->distance) {
    const Subject& measured = thorough ? subject : part;
    return set_distance(report, distance_of(measured));
  }
  set_distance(report, *survey->distance);
  if (subject.format != Format::f32) return;
  // A survey has the exact sums in f32, and so cannot see errors as small as f32's own.
  const Distance sampled = distance_of(part);
  if (report.relative_error < kLeastSurveyedError) set_distance(report, sampled);
  report.rounding_error = sampled.relative_rounding();
}

// The only target's bits that are a fault: those of fast accumulation that loses much.
std::optional<NamedFault> fault_of_bits(Examination& examination, DiffReport& report) {
  const auto run_of = [&](const DotOptions& options) {
    return unpromoted_run(examination.subject().source.inputs, options);
  };
  if (!std::ranges::all_of(report.targets,
                           [&](const DotOptions& one) { return run_of(one) > kLongestPromotion; }))
    return std::nullopt;
  // A sample must not decide a close call.
  if (report.relative_error > kMostFastLoss / 2 && report.errors_of < examination.subject().size())
    measure_distance(examination, true, report);
  if (!(report.relative_error > kMostFastLoss)) return std::nullopt;
  return fast_accumulation_fault(run_of(*report.equals));
}

// A case's own target always passes.
std::vector<FaultKind> allowed_kinds(const Case& source, const DiffOptions& options) {
  std::vector<FaultKind> kinds = options.allow;
  if (unpromoted_run(source.inputs, source.options) > kLongestPromotion)
    kinds.push_back(FaultKind::fast_accumulation);
  return kinds;
}

// Passes the output if some explanation is allowed whole. Otherwise what is allowed is no part of the fault.
void apply_allowance(std::span<const FaultKind> kinds, Verdict if_allowed, DiffReport& report) {
  const auto is_allowed = [&](const NamedFault& fault) { return std::ranges::count(kinds, fault.kind) > 0; };
  const auto whole = std::ranges::find_if(
      report.explanations, [&](const Explanation& one) { return std::ranges::all_of(one, is_allowed); });
  if (whole != report.explanations.end()) {
    report.verdict = if_allowed;
    report.allowed = *whole;
    report.explanations.clear();
  }
  for (Explanation& explanation : report.explanations) std::erase_if(explanation, is_allowed);
}

// `noise` is what the output was held to. Who allows an arithmetic expects its noise to hide more.
std::string caveat_of(Examination& examination, const Noise& noise, const DiffReport& report) {
  constexpr double kWithAllowance = 4;
  const double gain = least_gain_shown(examination.excerpt(), noise, examination.subject().size());
  if (gain <= kGainToShow * (report.allowed.empty() ? 1 : kWithAllowance)) return "";
  return fmt::format(
      "This case is too small, or its arithmetic too noisy, to tell a fault from rounding: {} would pass "
      "too. "
      "Use more outputs, or the pattern exact-sums.",
      std::isinf(gain) ? "an output of zeros"
                       : fmt::format("an error of {:g}% in every output", 100 * gain / 2));
}

void add_survey(Examination& examination, const Survey& survey, DiffReport& report) {
  report.verdict = Verdict::within_bound;
  report.reference = examination.reference();
  report.noise_used = survey.noise_share;
  report.caveat = caveat_of(examination, examination.right().noise, report);
  for (const int64_t element : std::span(survey.hard).first(std::min(survey.differing, kWorstShown)))
    report.worst.push_back(describe(examination.subject(), examination.right(), std::nullopt, element));
  std::ranges::stable_sort(report.worst, std::greater(), &ElementReport::share);
  if (!report.worst.empty()) report.bound_used = report.worst.front().share;
}

// `wanted` is the output of the target that was asked for, if any, and `clue` is the ruling's.
void add_comparison(const Subject& subject, Comparison comparison, const std::optional<Tensor>& wanted,
                    DiffReport& report, const std::string& clue = "") {
  Standing& standing = comparison.standing;
  report.reference = comparison.reference;
  report.bound_used = std::ranges::max(standing.shares.view<float>());
  report.noise_used = standing.noise_share;
  report.past_limit = standing.past_limit;
  if (wanted || report.verdict != Verdict::mismatch) std::ranges::fill(standing.wrong, 0);
  if (wanted && report.verdict == Verdict::mismatch) {
    const Nans nans = report.nan_bits ? Nans::by_bits : Nans::by_class;
    for (const int64_t element : differences(subject.out, *wanted, nans, subject.size()))
      standing.wrong[element] = 1;
  }
  report.mismatches = std::ranges::count(standing.wrong, 1);
  for (const int64_t element : standing.worst(kWorstShown))
    report.worst.push_back(describe(subject, comparison.reading, wanted, element));
  if (report.mismatches > 0) {
    const Trial trial(subject, comparison.reading, standing);
    const bool is_explained = !report.explanations.empty();
    report.clusters = find_clusters(trial, is_explained || !clue.empty());
    if (!is_explained && !clue.empty()) report.clusters.clues.push_back(clue);
    if (!is_explained) report.input_notes = input_notes(Catalogue(subject), trial);
  }
  report.shares = standing.shares;
  report.wrong = std::move(standing.wrong);
}

// For an output with some target's bits, though perhaps not with those that were asked for.
void rule_on_bits(Examination& examination, const DiffOptions& options, DiffReport& report) {
  const Subject& subject = examination.subject();
  measure_distance(examination, options.blind_spots, report);
  const bool is_own = *report.equals == report.options;
  if (is_own && (options.bit_for_bit || subject.source.stored.options.arithmetic.has(&DotOptions::target)))
    return;
  Explanation faults;
  if (options.bit_for_bit) faults.push_back(other_arithmetic(report));
  if (const auto fault = fault_of_bits(examination, report)) faults.push_back(*fault);
  if (faults.empty()) return;
  report.verdict = Verdict::mismatch;
  report.explanations = {faults};
  apply_allowance(options.bit_for_bit ? options.allow : allowed_kinds(subject.source, options),
                  Verdict::identical, report);
  if (report.verdict != Verdict::mismatch) return;
  const auto wanted = options.bit_for_bit
                          ? std::optional(examination.dot(subject.source.inputs, report.options))
                          : std::nullopt;
  add_comparison(subject, compare_plainly(examination), wanted, report);
}

// An output that lacks the NaNs and Infs of its exact sums may have the bits of gfx950 under FP16_OVFL.
std::optional<NamedFault> overflow_mode_fault(const Subject& subject, const Standing& standing) {
  const int64_t worst = standing.worst(1).front();
  if (std::isfinite(expect(subject, subject.right, worst).exact) || !std::isfinite(subject.value(worst)))
    return std::nullopt;
  Case clamping = subject.source;
  clamping.options.fp16_ovfl = true;
  const Subject clamped(clamping, subject.out);
  Examination examination(clamped, DeviceKind::cpu);
  const Matches matches = identify(examination, {});
  if (matches.sure.empty() || !matches.sure.front().fp16_ovfl) return std::nullopt;
  return NamedFault{
      FaultKind::special_code, "",
      fmt::format("NaN and Inf are clamped as under FP16_OVFL, which Triton turns on in a kernel that "
                  "casts to fp8; if that is meant, pass {}",
                  in_option_style("--fp16-ovfl", "fp16_ovfl=True"))};
}

void rule_on_errors(Examination& examination, const DiffOptions& options, DiffReport& report) {
  const Subject& subject = examination.subject();
  const Survey* const survey = options.bit_for_bit || options.every_share ? nullptr : examination.survey();
  if (survey != nullptr && survey->passes) {
    measure_distance(examination, false, report);
    return add_survey(examination, *survey, report);
  }
  const std::vector<FaultKind> allowed = allowed_kinds(subject.source, options);
  Ruling ruling = judge(examination, allowed);
  set_distance(report, ruling.plain.standing.distance);
  report.verdict = ruling.is_right() ? Verdict::within_bound : Verdict::mismatch;
  report.explanations = ruling.explanations;
  if (!ruling.is_right() && report.explanations.empty()) {
    if (const auto fault = overflow_mode_fault(subject, ruling.plain.standing))
      report.explanations = {{*fault}};
  }
  apply_allowance(allowed, Verdict::within_bound, report);
  Comparison& shown = ruling.other && report.verdict != Verdict::mismatch ? *ruling.other : ruling.plain;
  if (!report.allowed.empty() && !ruling.other) shown.reference += " with a fault";
  if (report.verdict != Verdict::mismatch && !options.bit_for_bit)
    report.caveat =
        ruling.caveat.empty() ? caveat_of(examination, shown.reading.noise, report) : ruling.caveat;

  if (!options.bit_for_bit) {
    return add_comparison(subject, std::move(shown), std::nullopt, report, ruling.clue);
  }
  if (report.verdict != Verdict::mismatch) {
    report.reference = shown.reference;
    report.verdict = Verdict::mismatch;
    report.allowed.clear();
    report.explanations = {{other_arithmetic(report)}};
    apply_allowance(options.allow, Verdict::within_bound, report);
  }
  add_comparison(subject, std::move(shown), examination.dot(subject.source.inputs, report.options), report,
                 ruling.clue);
}

}  // namespace

Names<Verdict> names_of(Verdict) {
  static constexpr Name<Verdict> kRows[] = {{Verdict::identical, "identical"},
                                            {Verdict::within_bound, "within-bound"},
                                            {Verdict::mismatch, "mismatch"}};
  return {"verdict", kRows};
}

DiffReport diff(const Case& source, const Tensor& out, const DiffOptions& options) {
  if (const auto matrix = with_row_as_matrix(source)) return diff(*matrix, out, options);
  const DefaultFloatMode mode;
  const Subject subject(source, narrowed(as_the_cases(out, source), options.out));

  DiffReport report{
      .verdict = Verdict::identical,
      .shape = subject.out.shape(),
      .k_count = subject.k_count(),
      .formats = fmt::format("{} x {}", name(subject.operand(0).format()), name(subject.operand(1).format())),
      .options = source.options,
      .bit_for_bit = options.bit_for_bit,
      .nan_bits = options.nan_bits,
      .provenance = {source.provenance.file, "out", source.provenance.notes}};
  report.options.out = subject.format;
  if (options.bit_for_bit) {
    if (const auto reason = why_refused(source.inputs, report.options)) fail("{}", *reason);
  }

  Examination examination(subject, options.device);
  Matches matches = identify(examination, {.nans = options.nan_bits ? Nans::by_bits : Nans::by_class,
                                           .tries_own_first = options.bit_for_bit,
                                           .computes_all = options.blind_spots});
  report.targets = std::move(matches.sure);
  report.targets_on_sample = std::move(matches.on_sample);
  if (report.targets.empty()) {
    rule_on_errors(examination, options, report);
  } else {
    report.equals = report.targets.front();
    rule_on_bits(examination, options, report);
  }
  if (options.blind_spots)
    report.blind_spots = blind_spots(Catalogue(subject), examination.yardstick().loosest());
  return report;
}

}  // namespace mxref::verify
