// quantize, dequantize, dot, layouts and files.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "device/dot.h"
#include "io/source.h"
#include "io/tensor_file.h"
#include "io/transform.h"
#include "python/call.h"
#include "verify/case.h"
#include "verify/case_version.h"

namespace mxref::python {
namespace {

// The codes, the scales, and the second scale if there is one.
nb::list quantize_arrays(const nb::dict& inputs, const nb::dict& keywords) {
  const Arrays arrays(inputs);
  const auto request = parse_keywords<io::QuantizeRequest>(keywords);
  const io::StoredTensor& values = arrays.at("x");
  io::StoredOperand made =
      without_gil([&] { return within("x", [&] { return quantize(values.dense(""), request); }); });
  nb::list results;
  results.append(arrays.result(std::move(made.codes.buffer), made.how.hints.element()));
  results.append(arrays.result(std::move(made.scales->buffer)));
  if (made.second_scales) results.append(arrays.result(std::move(made.second_scales->buffer)));
  return results;
}

nb::object dequantize_arrays(const nb::dict& inputs, const nb::dict& keywords) {
  const Arrays arrays(inputs);
  const auto request = parse_keywords<io::DequantizeRequest>(keywords);
  const io::StoredOperand stored = arrays.operand("x", request.weight.stored);
  return arrays.result(without_gil([&] { return dequantize(stored.read("x"), request); }));
}

nb::object dot_arrays(const nb::dict& inputs, const nb::dict& keywords) {
  Arrays arrays(inputs);
  const auto request = parse_keywords<verify::DotRequest>(keywords);
  return arrays.result(without_gil([&] {
    const Case source = arrays.to_case(request.about_case);
    return dot_on_device(request.device, source.inputs, source.options);
  }));
}

// Without a shape, into the layout; with one, out of it.
nb::object rearrange(const nb::dict& inputs, const std::string& layout_name, const Shape& shape) {
  const Arrays arrays(inputs);
  const auto layout = parse<Layout>(layout_name);
  const io::StoredTensor& stored = arrays.at("x");
  Tensor result = without_gil([&] {
    return shape.empty() ? to_layout(stored.dense("x"), layout) : from_layout(stored, layout, shape, "x");
  });
  return arrays.result(std::move(result), arrays.stored_as("x").hints.element());
}

void dump(const std::filesystem::path& path, const nb::dict& inputs, const nb::dict& keywords) {
  const Arrays arrays(inputs);
  io::TensorSet file = arrays.to_file(to_settings(keywords));
  verify::check_case_metadata(file);
  check_request(from_metadata<verify::CaseOptions>(file.metadata));
  // What a target's name means depends on the version.
  if (file.metadata.contains("target"))
    file.metadata = verify::in_oldest_format(verify::in_newest_format(file.metadata));
  without_gil([&] { write_tensors(path, file); });
}

nb::tuple load(const std::filesystem::path& source, const nb::dict& keywords, nb::handle torch_device) {
  Arrays arrays({});
  arrays.set_device(torch_device);
  const auto request = parse_keywords<io::LoadRequest>(keywords);
  return arrays.results(without_gil([&] { return io::load(source.string(), request); }));
}

}  // namespace

void bind_reference(nb::module_& module) {
  bind_call<io::QuantizeRequest>(module, "quantize", quantize_arrays);
  bind_call<io::DequantizeRequest>(module, "dequantize", dequantize_arrays);
  bind_call<verify::DotRequest>(module, "dot", dot_arrays);
  module.def("rearrange", rearrange);
  bind_call<verify::CaseOptions>(module, "dump", dump);
  bind_call<io::LoadRequest>(module, "load", load, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace mxref::python
