// The two operands of a product. Each one's K shows how the other is meant.
#pragma once

#include <utility>

#include "io/stored.h"

namespace mxref::io {

// a as [M, K] and b as [N, K]. Refuses a b that looks like [K, N], and says what to state for it.
std::pair<ScaledTensor, ScaledTensor> read_operands(const StoredOperand& a, const StoredOperand& b);

// A note for the report if b may be [K, N] although no shape shows it.
std::optional<std::string> doubt_about_b(const StoredOperand& b);

}  // namespace mxref::io
