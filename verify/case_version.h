// The versions of a case file, which its metadata states as `mxref_format`.
//
//   1  The target gfx942-bf16 means what is now gfx942-bf16-v1.
//   2  It means Triton 3.9's arithmetic.
//
// A file is written in the oldest version that can say what it holds. So it stays the same, byte for byte,
// unless its own meaning has changed.
#pragma once

#include "base/fields.h"

namespace mxref::verify {

inline constexpr int kOldestCaseFormat = 1;
inline constexpr int kCaseFormat = 2;  // The newest.

// A file that states none counts as of the newest. Refuses a newer one.
int case_format_of(const Metadata& metadata);

// A file's metadata in the words of the newest version. Options are to be read from this.
Metadata in_newest_format(Metadata metadata);

// The reverse: metadata in today's words as a file is to state it, with its `mxref_format`.
Metadata in_oldest_format(Metadata metadata);

}  // namespace mxref::verify
