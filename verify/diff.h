// Judges a kernel's output, and names the fault if it is wrong. docs/diff.md is the manual.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "verify/case.h"
#include "verify/diff/fault_kind.h"

namespace mxref::verify {

struct DiffOptions {
  bool bit_for_bit = false;  // Only the bits of the case's own options pass.
  MXREF_REQUEST;
  MXREF_OPTION(bool, nan_bits, false, "NaNs must have the same bits, not just be NaNs");
  MXREF_OPTION(bool, blind_spots, true,
               "List the faults that this data could not have shown, which takes as long as a pass");
  // The output's format, if it was widened to f32 afterwards or comes as 16-bit integers.
  std::optional<Format> out;
  MXREF_OPTION(std::vector<FaultKind>, allow, {},
               "Pass an output that these kinds of fault explain, such as narrow-accumulation or tf32:");
  MXREF_OPTION(DeviceKind, device, DeviceKind::cpu, "Where to work through a large output:");
  bool every_share = false;  // The report gets `shares` even where a quicker test could pass the output.
};

// `mxref diff`
struct DiffRequest {
  MXREF_REQUEST;
  MXREF_OPTION(std::filesystem::path, html, {}, "Also write a page with a map of the errors");
  MXREF_OPTIONS(DiffOptions, judging, "", "");
  MXREF_OPTIONS(CaseOptions, about_case, "", "");

  // A target asks for its bits, and out_dtype states the output's format. A file's metadata does neither.
  DiffOptions options() const {
    DiffOptions all = judging;
    all.every_share = !html.empty();
    all.bit_for_bit = about_case.arithmetic.has(&DotOptions::target);
    if (about_case.arithmetic.has(&DotOptions::out)) all.out = about_case.arithmetic->out;
    return all;
  }
};

enum class Verdict : uint8_t { identical, within_bound, mismatch };
Names<Verdict> names_of(Verdict);

// One fault, or several that explain the output only together.
using Explanation = std::vector<NamedFault>;

struct ElementReport {
  Shape index;
  uint32_t actual = 0;    // Codes of the output's format.
  uint32_t expected = 0;  // The target's under bit_for_bit, else the exact sum rounded once.
  double exact = 0;
  double bound = 0;
  double share = 0;  // Of the bound.
};

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;
};
// "3, 8-15", cut short after a few.
std::string to_string(const std::vector<Interval>& intervals);

// Where the wrong outputs are. Rows count on through a batch.
struct Clusters {
  std::vector<Interval> rows;
  std::vector<Interval> cols;
  std::vector<std::string> clues;
};

// A fault that this data could not have shown. Its detail says why.
using BlindSpot = NamedFault;

struct DiffReport {
  Verdict verdict = Verdict::mismatch;
  Shape shape;  // Of the output.
  int64_t k_count = 0;
  std::string formats;  // As in "e4m3 x e2m1".
  DotOptions options;   // The case's, with the output's format.
  bool bit_for_bit = false;
  bool nan_bits = false;

  // The RMS errors of the output, and of the exact sums in its format, over the RMS of the exact sums. They
  // are of the outputs that are finite, and should be.
  double relative_error = 0;
  double rounding_error = 0;
  int64_t errors_of = 0;  // The number of outputs that these come from.

  std::optional<DotOptions> equals;           // What gives the output bit for bit,
  std::vector<DotOptions> targets;            // and one such for each target that does.
  std::vector<DotOptions> targets_on_sample;  // More, that were computed only on a sample.
  int64_t mismatches = 0;
  Explanation allowed;  // The faults without whose allowance it would be a mismatch.

  // Unless the verdict is `identical`:
  std::string reference;   // What the output was held to.
  double bound_used = 0;   // The largest share of an output's limit.
  double noise_used = 0;   // The RMS error beyond rounding, over what the test of the whole allows.
  int64_t past_limit = 0;  // The mismatches that fail by themselves.
  Tensor shares;           // Each output's, in f32. These two are empty if a quick test passed the output.
  std::vector<uint8_t> wrong;  // 1 for each of the mismatches.
  std::vector<ElementReport> worst;
  std::string caveat;  // If the output passes, but a small error would too.

  // On a mismatch:
  std::vector<Explanation> explanations;  // The best first. None means unexplained.
  Clusters clusters;
  std::vector<std::string> input_notes;

  std::vector<BlindSpot> blind_spots;
  Provenance provenance;
};

DiffReport diff(const Case& source, const Tensor& out, const DiffOptions& options = {});

Json to_json(const DiffReport& report);
std::string to_text(const DiffReport& report);
// A page with the text and a map of the errors over the output.
std::string to_html(const DiffReport& report, std::string_view title);

}  // namespace mxref::verify

namespace mxref {
using verify::diff;
using verify::DiffOptions;
using verify::DiffReport;
using verify::FaultKind;
using verify::to_html;
using verify::to_json;
using verify::to_text;
using verify::Verdict;
}  // namespace mxref
