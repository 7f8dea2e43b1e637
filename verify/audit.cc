#include "verify/audit.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "verify/diff/fault.h"
#include "verify/diff/standing.h"
#include "verify/diff/yardstick.h"

namespace mxref::verify {
namespace {

// `correct` holds the exact sums as its output.
AuditedFault audit_fault(const Subject& correct, const Noise& noise, const Fault& fault,
                         const Tolerance& tolerance) {
  AuditedFault result{fault.name, true};
  if (!fault.inert.empty()) return result;
  Reading reading = correct.right;
  reading.noise = noise;
  fault.apply(reading);
  std::vector<float> outputs(correct.size());
  const Standing standing = standing_of(correct, reading, [&](int64_t element, const Expectation& faulty) {
    outputs[element] = ideal_output(reading, faulty.exact);
  });
  result.wrong = std::ranges::count(standing.wrong, 1);

  double both = 0;
  double own = 0;
  double right = 0;
  double error = 0;
  for (int64_t i = 0; i < correct.size(); ++i) {
    const double y = outputs[i];
    const double exact = correct.value(i);
    if (!std::isfinite(exact) && (y == exact || (std::isnan(y) && std::isnan(exact)))) continue;
    const double allowed = tolerance.atol.value_or(0) + tolerance.rtol.value_or(0) * std::abs(exact);
    result.out_of_close += std::isfinite(exact) && std::abs(y - exact) <= allowed ? 0 : 1;
    both += y * exact;
    own += y * y;
    right += exact * exact;
    error += (y - exact) * (y - exact);
  }
  if (error != 0) {
    result.cosine = own == 0 || right == 0 ? 0 : both / std::sqrt(own * right);
    result.rel_l2 = std::sqrt(error / right);
  }
  result.passes = (result.out_of_close == 0 || (!tolerance.rtol && !tolerance.atol)) &&
                  (!tolerance.cosine || result.cosine >= *tolerance.cosine) &&
                  (!tolerance.rel_l2 || result.rel_l2 <= *tolerance.rel_l2);
  return result;
}

}  // namespace

CaseOptions AuditRequest::about_case() const {
  CaseOptions options{.a = a, .b = b};
  if (out_dtype) options.arithmetic.set(&DotOptions::out, *out_dtype);
  if (scale_decode) options.arithmetic.set(&DotOptions::scale_decode, *scale_decode);
  return options;
}

AuditReport audit(const Case& source, const Tolerance& tolerance) {
  if (const auto matrix = with_row_as_matrix(source)) return audit(*matrix, tolerance);
  check_request(tolerance);
  if (!tolerance.rtol && !tolerance.atol && !tolerance.cosine && !tolerance.rel_l2) {
    fail("an audit needs the test's tolerance: rtol, atol, cosine or rel_l2");
  }
  const DefaultFloatMode mode;
  const bool stated = source.stored.options.arithmetic.has(&DotOptions::out) || !source.out;
  const Format format = stated ? source.options.out : Subject(source, *source.out).format;
  const Subject correct(source, dot(source.inputs, {Target::exact, format, source.options.scale_decode}));
  std::vector<Fault> faults = Catalogue(correct).faults();
  std::erase_if(faults, [](const Fault& fault) { return fault.rarity != Rarity::typical; });

  const Noise noise = Yardstick(Excerpt(correct)).loosest();
  AuditReport report{.outputs = correct.size(), .provenance = source.provenance};
  Progress progress("replaying faults", std::ssize(faults));
  for (const Fault& fault : faults) {
    report.faults.push_back(audit_fault(correct, noise, fault, tolerance));
    progress.report(std::ssize(report.faults));
  }
  return report;
}

std::string to_text(const AuditReport& report) {
  std::string missed;
  std::string hidden;
  int64_t missed_count = 0;
  int64_t shown_count = 0;
  for (const AuditedFault& row : report.faults) {
    if (row.wrong > 0 || !row.passes) ++shown_count;
    if (!row.passes) continue;
    if (row.wrong > 0) {
      ++missed_count;
      missed += fmt::format("  {:<9.6f} {:<9.2g} {:<8} {}\n", row.cosine, row.rel_l2, row.wrong,
                            to_string(row.fault));
    } else {
      hidden += (hidden.empty() ? "  " : ", ") + label_of(row.fault);
    }
  }
  std::string text = fmt::format("This tolerance lets through {} of the {} faults that this data can show.\n",
                                 missed_count, shown_count);
  if (!missed.empty())
    text += fmt::format("\n  {:<9} {:<9} {:<8} fault\n{}", "cosine", "rel L2", "wrong", missed);
  if (!hidden.empty())
    text +=
        fmt::format("\nThese move the outputs no more than rounding may, and need other data:\n{}\n", hidden);
  return text + to_text(report.provenance);
}

}  // namespace mxref::verify
