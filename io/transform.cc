#include "io/transform.h"

#include "base/advice.h"
#include "io/conventions.h"
#include "io/source.h"
#include "reference/dequantize.h"

namespace mxref::io {

ScaledTensor Share::of(const ScaledTensor& tensor) const {
  if (shape_of(tensor.shape()) == tensor.shape() && rank.value_or(0) == 0) return tensor;
  return rank_share(tensor, *axis, rank.value_or(0), *tp);
}

Shape Share::shape_of(Shape whole) const {
  if (!tp) return whole;
  if (!axis)
    fail("a rank's share needs {} for a column-parallel linear, or {} for a row-parallel one",
         option_text("axis", "rows"), option_text("axis", "cols"));
  return share_shape(std::move(whole), *axis, *tp);
}

Tensor as_floats(const Tensor& tensor, std::optional<Format> stated) {
  const bool patterns = tensor.dtype() == DType::u16 || tensor.dtype() == DType::i16;
  if (patterns && !stated)
    fail("it is {}; if that holds the bits of floats, pass {} or {}", name(tensor.dtype()),
         option_text("in_dtype", "bf16"), option_text("in_dtype", "f16"));
  if (patterns && stated != Format::f32)
    return Tensor::in_place(dtype_of(*stated), tensor.shape(), tensor.view().data(),
                            std::make_shared<Tensor>(tensor));
  if (stated && tensor.dtype() != dtype_of(*stated))
    fail("it is {}, but {} is {}", name(tensor.dtype()), option_text("in_dtype"), name(*stated));
  if (!is_quantizable(tensor.dtype()))
    fail("quantize takes F32, BF16 or F16, but got {}", name(tensor.dtype()));
  return tensor;
}

StoredOperand quantize(const Tensor& values, const QuantizeRequest& request,
                       std::optional<float> matrix_amax) {
  Tensor floats = as_floats(values, request.in_dtype).aligned();
  if (request.share.tp) floats = request.share.of({floats, std::nullopt, {}, "it"}).codes();
  const ScaledTensor quantized = reference::quantize(floats, request.options, matrix_amax);
  return to_stored(request.to_fnuz ? to_fnuz(quantized) : quantized, request.layouts);
}

Tensor dequantize(const ScaledTensor& tensor, const DequantizeRequest& request) {
  return reference::dequantize(request.weight.share.of(tensor), request.out_dtype, request.scale_decode);
}

TensorSet load(const std::string& source, const LoadRequest& request) {
  const std::string& only = request.tensor;
  const TensorSet stored = read_tensors(source, only.empty() ? "x" : only, only);
  return within(source, [&] {
    TensorSet dense;
    if (!only.empty()) {
      const ScaledTensor weight = read_weight(stored, only, request.weight.stored);
      put(dense, only, to_stored(within(only, [&] { return request.weight.share.of(weight); })));
      return dense;
    }
    if (const Metadata given = to_metadata(request); !given.empty()) {
      fail("{} applies to one tensor; name it with {}", option_text(given.begin()->first),
           option_text("tensor"));
    }
    dense.metadata = stored.metadata;
    for (const auto& [name, unused] : stored.tensors) {
      put(dense, name, StoredTensor{stored_tensor(stored, name).dense(name)});
    }
    return dense;
  });
}

}  // namespace mxref::io
