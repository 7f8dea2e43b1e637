#include "verify/same_bits.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"
#include "verify/diff/reading.h"

namespace mxref::verify {

bool same_code(Format format, uint32_t a, uint32_t b, Nans nans) {
  return a == b || (nans == Nans::by_class && decode(format, a).is_nan() && decode(format, b).is_nan());
}

std::vector<int64_t> differences(const Tensor& one, const Tensor& other, Nans nans, size_t most) {
  constexpr int64_t kChunk = 1 << 18;
  const Format format = *format_of(one.dtype());
  const int64_t width = size_of(one.dtype());
  const Memory x(one);
  const Memory y(other);
  std::vector<std::vector<int64_t>> by_chunk(ceil_div(one.size(), kChunk));
  parallel_for("comparing", std::ssize(by_chunk), [&](int64_t chunk, int) {
    const int64_t begin = chunk * kChunk;
    const int64_t end = std::min(begin + kChunk, one.size());
    if (std::memcmp(&one.view()[begin * width], &other.view()[begin * width], (end - begin) * width) == 0)
      return;
    for (int64_t i = begin; i < end && by_chunk[chunk].size() < most; ++i) {
      if (!same_code(format, x[i], y[i], nans)) by_chunk[chunk].push_back(i);
    }
  });
  std::vector<int64_t> found;
  for (const std::vector<int64_t>& some : by_chunk) found.insert(found.end(), some.begin(), some.end());
  found.resize(std::min(found.size(), most));
  return found;
}

}  // namespace mxref::verify
