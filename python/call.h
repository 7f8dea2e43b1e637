// What every binding does: arrays and keywords in, the work without the GIL, and arrays of the same kind out.
#pragma once

#include <nanobind/nanobind.h>

#include "base/parallel.h"
#include "verify/case.h"

namespace mxref::python {

namespace nb = nanobind;

// Keywords as text: None is left out, a dtype gives its name, and a list or tuple "a,b".
Metadata to_settings(const nb::dict& keywords);

// The same, refusing in Python's words a keyword that is none of `fields`.
Metadata to_settings(const nb::dict& keywords, std::span<const Field> fields);

template <class Request>
Request parse_keywords(const nb::dict& keywords) {
  return parse_request<Request>(to_settings(keywords, fields_of<Request>()));
}

// Makes `call` known to _core.options(), from which its docstring lists the keywords.
void list_keywords(const std::string& call, std::span<const Field> fields);
std::string keywords_of(const std::string& call);

// Binds `function`, whose keywords are those of `Request`.
template <class Request, class Function, class... Extras>
void bind_call(nb::module_& module, const char* name, Function function, const Extras&... extras) {
  module.def(name, function, extras...);
  list_keywords(name, fields_of<Request>());
}

// The arrays of one call. Their memory is borrowed where it is on the CPU.
class Arrays {
 public:
  // None is left out. A view that is not dense comes as its whole buffer, with its strides.
  explicit Arrays(const nb::dict& arrays);

  const io::StoredTensor& at(const std::string& name) const;

  // `stated` with the format that the dtype of the array `name` implies. Refuses another one.
  io::StoredAs stored_as(const std::string& name, io::StoredAs stated = {}) const;

  // The arrays `name`, <name>_scale and <name>_scale_2.
  io::StoredOperand operand(const std::string& name, const io::StoredAs& stated) const;

  // Takes the arrays away.
  Case to_case(verify::CaseOptions options);

  // As a file's content.
  io::TensorSet to_file(Metadata metadata) const;

  // As the first array was: NumPy, or torch on its device. `format` types fp6 and fp4 where that can be done.
  nb::object result(Tensor tensor, std::optional<Format> format = std::nullopt) const;
  // The tensors of `set` as a dict, and its metadata.
  nb::tuple results(io::TensorSet set) const;

  // Whether the first array was on the GPU with the index 0.
  bool came_from_first_gpu() const;

  // Makes results torch tensors on `device`, unless it is None.
  void set_device(nb::handle device);

 private:
  void add_torch(const std::string& name, nb::handle array);
  void add_numpy(const std::string& name, nb::handle array);
  void add(const std::string& name, Tensor buffer, const Shape& shape, const Shape& strides, int64_t offset);

  verify::StoredCase arrays_;
  std::map<std::string, Format> formats_;  // Of the arrays whose dtype is no DType: ml_dtypes' fp6.
  nb::object torch_device_;                // Empty for NumPy, None for the CPU.
};

// Releases the GIL for its lifetime. Work within shows progress on a terminal and stops on Ctrl-C.
class Working {
 public:
  Working();

 private:
  nb::gil_scoped_release released_;
  ProgressListener listener_;
};

template <class Work>
auto without_gil(const Work& work) {
  const Working working;
  return work();
}

void bind_reference(nb::module_& module);
void bind_tools(nb::module_& module);

}  // namespace mxref::python
