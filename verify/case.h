// The case file: the inputs of one dot product, perhaps with an output. docs/files.md has the format.
#pragma once

#include <optional>
#include <string>

#include "reference/dot.h"
#include "reference/files/stored.h"

namespace mxref {

// The value of `mxref_format` in the goldens that this version writes, and the newest that it reads.
inline constexpr int kCaseFormat = 1;

struct Case {
  DotInputs inputs;  // Dense and row-major, with the stated layouts and strides undone.
  std::optional<Tensor> out;
  DotOptions options;  // As the metadata states them, else the defaults.
  TensorSet stored;    // As it was given, padding included; its metadata has the overrides applied.
};

// `overrides` take the place of the same metadata keys.
Case make_case(TensorSet stored, const Metadata& overrides = {});
// From any source of read_tensors, with its name in errors. An override such as a_file or b_scale_file names
// a source for that one tensor, and then `source` may be empty.
Case read_case(const std::string& source, Metadata overrides = {});

// Row-major inputs as a case file's content, with their formats and tiles in the metadata.
TensorSet to_tensors(const DotInputs& inputs);

// `stored` with `out` as its output, and with the options that made it and `mxref_format` in the metadata.
TensorSet with_output(TensorSet stored, Tensor out, const DotOptions& options);

}  // namespace mxref
