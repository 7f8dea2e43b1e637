// A case: the inputs of one dot product, perhaps with an output. verify/case_file.h reads one from files.
#pragma once

#include <map>

#include "device/kind.h"
#include "io/stored.h"
#include "reference/dot.h"
#include "verify/case_version.h"
#include "verify/provenance.h"

namespace mxref::verify {

// What a case's metadata, a command's flags or a call's keywords say of it.
struct CaseOptions {
  MXREF_REQUEST;
  MXREF_OPTIONS(Stated<DotOptions>, arithmetic, "", "");
  MXREF_OPTIONS(io::StoredAs, a, "a_", "How the case is stored, where its metadata does not say");
  MXREF_OPTIONS(io::StoredAs, b, "b_", "How the case is stored, where its metadata does not say");
};

// A case as it was given, padding included.
struct StoredCase {
  std::map<std::string, io::StoredTensor> tensors;
  CaseOptions options;

  std::optional<io::StoredTensor> find(const std::string& name) const;
  std::optional<Tensor> dense(const std::string& name) const;
  // `side` is 0 for a and 1 for b.
  io::StoredOperand operand(int side) const;
};

struct Case {
  DotInputs inputs;  // Dense and row-major, with the stated layouts and strides undone.
  std::optional<Tensor> out;
  DotOptions options;  // As they are stated, else the defaults.
  StoredCase stored;
  Provenance provenance;  // Its file, and what else that holds.
};

Case make_case(StoredCase stored);

// From a file's content, in the format of docs/files.md. What `overrides` states takes the place of its
// metadata. Refuses a tensor or a key that could bear on the result but is none of a case's, unless it is to
// be ignored.
Case make_case(const io::TensorSet& file, const CaseOptions& overrides = {},
               const std::vector<std::string>& ignore = {});

// The part of that which is about keys, and about a newer `mxref_format`. Other programs' keys pass.
void check_case_metadata(const io::TensorSet& file);

// Whether a case can have a tensor of this name.
bool is_case_tensor(std::string_view name);

// The arithmetic that is stated. Without a target it is gfx950, or `exact` for operands that no hardware
// target takes.
DotOptions options_for(const DotInputs& inputs, const Stated<DotOptions>& stated);

// Inputs as a case file's content, with their formats, tiles and layouts in the metadata.
io::TensorSet to_tensors(const DotInputs& inputs, const io::Layouts& a = {}, const io::Layouts& b = {});

// `file` with `out` as its output, and with the options that made it and `mxref_format` in the metadata.
io::TensorSet with_output(io::TensorSet file, Tensor out, const DotOptions& options);

// `mxref dot`
struct DotRequest {
  MXREF_REQUEST;
  MXREF_OPTIONS(CaseOptions, about_case, "", "");
  MXREF_OPTION(DeviceKind, device, DeviceKind::cpu, "Where to compute the same bits:");
};

// The same case with an `a` of [K] as [1, K], which is how faults see it. Nothing if `a` is a matrix already.
std::optional<Case> with_row_as_matrix(const Case& source);

}  // namespace mxref::verify

namespace mxref {
using verify::Case;
using verify::make_case;
}  // namespace mxref
