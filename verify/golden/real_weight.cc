#include "verify/golden/real_weight.h"

#include "base/advice.h"
#include "io/checkpoint.h"
#include "io/conventions.h"

namespace mxref::verify {
namespace {

template <class T>
T item(const std::vector<T>& list, size_t index) {
  return list[std::min(index, list.size() - 1)];
}

// `b.block` is the tile that the golden is to have. It is also the checkpoint's, where the shapes show none.
ScaledTensor read_whole(RealWeight& source, const std::string& tensor, const OperandRecipe& b) {
  const io::TensorSet checkpoint = io::read_checkpoint(source.weights, tensor).set;
  const auto read = [&] {
    io::StoredAs stated{.hints = {.tile = source.weights_block, .scale_dtype = b.scale_dtype}};
    if (b.format) stated.hints.format = b.format->element;
    return within(source.weights, [&] { return read_weight(checkpoint, tensor, stated); });
  };
  try {
    return read();
  } catch (const Error&) {
    if (source.weights_block || !b.block) throw;
  }
  source.weights_block = b.block;
  return read();
}

}  // namespace

ScaledTensor read_real_weight(RealWeight& source, const OperandRecipe& b) {
  if (source.tensor.empty())
    fail("a real weight needs both {}, the checkpoint, and {}, its name there", option_text("weights"),
         option_text("tensor"));
  if (!source.tp.empty() && source.axis.empty()) {
    fail("a rank's share needs {}: rows for a column-parallel linear, cols for a row-parallel one",
         option_text("axis"));
  }
  if (source.tp.empty()) source.tp = {1};
  if (source.rank.empty()) source.rank = {0};
  if (source.axis.empty()) source.axis = {Axis::rows};

  std::vector<ScaledTensor> parts;
  for (size_t i = 0; i < source.tensor.size(); ++i) {
    ScaledTensor whole = read_whole(source, source.tensor[i], b);
    within(source.weights, [&] {
      const std::string& name = source.tensor[i];
      const size_t rank = whole.shape().size();
      if (!whole.scales() || rank < 2 || rank > 3)
        fail("{} is no matrix with scales, nor a stack of them", name);
      if (source.expert) {
        if (rank != 3 || *source.expert >= whole.batch())
          fail("{} is {}, which has no expert {}", name, to_string(whole.shape()), *source.expert);
        whole = rows_of(whole, *source.expert, 0, whole.rows());
      } else if (rank == 3 && (source.tensor.size() > 1 || source.padding)) {
        fail("{} is a stack of {} experts; to stack or pad it, pick one with {}", name, whole.batch(),
             option_text("expert"));
      }
      const ScaledTensor share =
          rank_share(whole, item(source.axis, i), item(source.rank, i), item(source.tp, i));
      parts.push_back(source.padding ? padded(share, *source.padding) : share);
    });
  }
  const ScaledTensor weight = stack_rows(parts);
  return b.block ? retile(weight, *b.block) : weight;
}

}  // namespace mxref::verify
