// NumPy arrays and torch tensors, reached through their Python interfaces, so that no version of either is
// needed.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "io/stored.h"
#include "python/call.h"
#include "verify/case_version.h"

namespace mxref::python {
namespace {

// The last use of a borrowed tensor may come without the GIL.
std::shared_ptr<const void> keeping(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* kept) {
            const nb::gil_scoped_acquire gil;
            nb::handle(kept).dec_ref();
          }};
}

nb::handle loaded_module(const char* name) { return PyDict_GetItemString(PyImport_GetModuleDict(), name); }

nb::object imported(const char* name) {
  const nb::handle module = loaded_module(name);
  return module ? nb::borrow(module) : nb::module_::import_(name);
}

struct ElementType {
  DType dtype;
  std::optional<Format> format;  // ml_dtypes' fp6 and fp4 take a byte an element, and have no DType.
};

// Getting a dtype's name takes longer than a small dot, so answers are kept.
ElementType element_type(const nb::object& dtype, const std::string& tensor) {
  static std::unordered_map<PyObject*, ElementType> known;
  if (const auto found = known.find(dtype.ptr()); found != known.end()) return found->second;
  auto text = nb::cast<std::string>(nb::str(dtype));
  text.erase(0, text.starts_with("torch.") ? 6 : 0);
  const auto own = try_parse<DType>(text);
  const auto narrow = try_parse<Format>(text);
  if (!own && !narrow)
    fail("{} has the dtype {}, which is no integer or float in this machine's byte order", tensor, text);
  const ElementType type = own ? ElementType{*own} : ElementType{DType::u8, narrow};
  constexpr size_t kMostKnown = 256;
  if (known.size() < kMostKnown) known.emplace(dtype.inc_ref().ptr(), type);
  return type;
}

bool is_dense(const Shape& shape, const Shape& strides) {
  int64_t step = 1;
  for (size_t d = shape.size(); d-- > 0; step *= shape[d]) {
    if (shape[d] > 1 && strides[d] != step) return element_count(shape) == 0;
  }
  return true;
}

// The elements that a view reaches before and from its first one.
std::pair<int64_t, int64_t> reach(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return {0, 0};
  std::pair<int64_t, int64_t> sides = {0, 1};
  for (size_t d = 0; d < shape.size(); ++d)
    (strides[d] < 0 ? sides.first : sides.second) += std::abs(strides[d]) * (shape[d] - 1);
  return sides;
}

// A copy of bytes on a GPU. Pinned memory fills several times faster, but torch keeps it for the next call,
// so it is for no more than this.
nb::object on_host(const nb::object& bytes) {
  constexpr int64_t kMostPinned = int64_t{1} << 27;
  if (!nb::cast<bool>(bytes.attr("is_cuda")) || nb::cast<int64_t>(bytes.attr("numel")()) > kMostPinned)
    return bytes.attr("cpu")();
  using namespace nb::literals;
  return imported("torch")
      .attr("empty_like")(bytes, "device"_a = "cpu", "pin_memory"_a = true)
      .attr("copy_")(bytes);
}

// The name under which NumPy, ml_dtypes and torch know a dtype.
std::string python_name(DType dtype) {
  const auto rows = names_of(dtype).rows;
  return dtype == DType::boolean ? "bool"
                                 : std::string(std::ranges::find(rows, dtype, &Name<DType>::value)[1].text);
}

}  // namespace

Arrays::Arrays(const nb::dict& arrays) {
  const nb::handle torch = loaded_module("torch");
  const nb::object torch_tensor = torch ? nb::getattr(torch, "Tensor", nb::none()) : nb::none();
  for (const auto& [key, array] : arrays) {
    if (array.is_none()) continue;
    const auto tensor = nb::cast<std::string>(key);
    const bool is_torch = !torch_tensor.is_none() && nb::isinstance(array, torch_tensor);
    if (is_torch) {
      try {
        add_torch(tensor, array);
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_RuntimeError)) throw;
        fail("{} is no plain tensor, such as a sparse, meta or vmapped one: {}", tensor,
             nb::str(error.value()).c_str());
      }
    } else if (PyFloat_CheckExact(array.ptr()) && tensor.find("scale") != std::string::npos) {
      arrays_.tensors[tensor] = {Tensor::of(DType::f32, {}, std::vector{nb::cast<float>(array)})};
    } else {
      add_numpy(tensor, array);
    }
  }
}

void Arrays::add_torch(const std::string& name, nb::handle array) {
  // A view with the negative bit holds the opposite of its values.
  if (nb::cast<bool>(array.attr("is_neg")())) return add_torch(name, array.attr("resolve_neg")());
  const DType dtype = element_type(array.attr("dtype"), name).dtype;
  const auto shape = nb::cast<Shape>(array.attr("shape"));
  const auto strides = nb::cast<Shape>(array.attr("stride")());
  const int64_t span = reach(shape, strides).second;
  const bool on_cpu = nb::cast<bool>(array.attr("is_cpu"));
  if (arrays_.tensors.empty()) torch_device_ = on_cpu ? nb::none() : nb::object(array.attr("device"));
  nb::object memory = nb::borrow(array);
  if (!on_cpu) {  // As bytes, since torch cannot copy every narrow dtype.
    const nb::object flat =
        array.attr("detach")().attr("as_strided")(nb::make_tuple(span), nb::make_tuple(1));
    memory = flat.attr("view")(imported("torch").attr("uint8"));
    memory = on_host(memory);
  }
  const void* data = PyLong_AsVoidPtr(memory.attr("data_ptr")().ptr());
  if (data == nullptr && span > 0) fail("{} has no memory of its own; pass a plain tensor", name);
  add(name, Tensor(dtype, is_dense(shape, strides) ? shape : Shape{span}, data, keeping(memory)), shape,
      strides, 0);
}

void Arrays::add_numpy(const std::string& name, nb::handle array) {
  const nb::object dtype = nb::getattr(array, "dtype", nb::none());
  Py_buffer view;
  if (dtype.is_none() || PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) {
    PyErr_Clear();
    throw nb::type_error(fmt::format("{} is of type {}, but must be a NumPy array or a torch tensor", name,
                                     nb::inst_name(array).c_str())
                             .c_str());
  }
  const Shape shape(view.shape, view.shape + view.ndim);
  Shape strides(view.strides, view.strides + view.ndim);
  const auto* first = static_cast<const uint8_t*>(view.buf);
  PyBuffer_Release(&view);  // The array itself keeps its memory.

  const ElementType type = element_type(dtype, name);
  const int64_t size = size_of(type.dtype);
  for (int64_t& stride : strides) {
    if (stride % size != 0) return add_numpy(name, array.attr("copy")());
    stride /= size;
  }
  const auto [before, from] = reach(shape, strides);
  add(name,
      Tensor(type.dtype, is_dense(shape, strides) ? shape : Shape{before + from}, first - before * size,
             keeping(array)),
      shape, strides, before);
  if (type.format == Format::e2m1) {
    arrays_.tensors[name] = {within(name, [&] { return pack_nibbles(at(name).dense(name)); })};
  } else if (type.format) {
    formats_[name] = *type.format;
  }
}

void Arrays::add(const std::string& name, Tensor buffer, const Shape& shape, const Shape& strides,
                 int64_t offset) {
  io::StoredTensor& stored = arrays_.tensors[name] = {std::move(buffer)};
  if (!is_dense(shape, strides)) stored.view = {shape, strides, offset};
}

const io::StoredTensor& Arrays::at(const std::string& name) const {
  const auto found = arrays_.tensors.find(name);
  if (found == arrays_.tensors.end())
    throw nb::type_error(fmt::format("{} is None, but must be an array", name).c_str());
  return found->second;
}

io::StoredAs Arrays::stored_as(const std::string& name, io::StoredAs stated) const {
  const auto implied = formats_.find(name);
  if (implied == formats_.end()) return stated;
  if (stated.hints.element().value_or(implied->second) != implied->second) {
    fail("{} is {}, but its format is stated as {}", name, mxref::name(implied->second),
         short_name(*stated.hints.format));
  }
  if (!stated.hints.format) stated.hints.format = implied->second;
  return stated;
}

io::StoredOperand Arrays::operand(const std::string& name, const io::StoredAs& stated) const {
  return {at(name), arrays_.find(name + "_scale"), arrays_.find(name + "_scale_2"), stored_as(name, stated)};
}

Case Arrays::to_case(verify::CaseOptions options) {
  options.a = stored_as("a", options.a);
  options.b = stored_as("b", options.b);
  return make_case(verify::StoredCase{std::move(arrays_.tensors), options});
}

io::TensorSet Arrays::to_file(Metadata metadata) const {
  io::TensorSet file{.metadata = std::move(metadata)};
  for (const auto& [name, stored] : arrays_.tensors) {
    file.tensors[name] = stored.buffer;
    add_metadata(file.metadata, stored.view, name + "_");
    if (!formats_.contains(name)) continue;
    add_metadata(file.metadata, stored_as(name, from_metadata<io::StoredAs>(file.metadata, name + "_")),
                 name + "_");
  }
  return file;
}

bool Arrays::came_from_first_gpu() const {
  if (!torch_device_.is_valid() || torch_device_.is_none()) return false;
  return std::string_view(nb::str(torch_device_).c_str()) == "cuda:0";  // ROCm's are called so too.
}

void Arrays::set_device(nb::handle device) {
  if (!device.is_none()) torch_device_ = nb::borrow(device);
}

nb::object Arrays::result(Tensor tensor, std::optional<Format> format) const {
  auto owned = std::make_unique<Tensor>(std::move(tensor));
  const std::span<uint8_t> bytes = owned->edit();
  const Shape shape = owned->shape();
  const DType dtype = format == Format::e2m1 ? DType::e2m1x2 : owned->dtype();
  const nb::capsule owner(owned.release(), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const nb::object memory = nb::ndarray<nb::memview, uint8_t>(bytes.data(), {bytes.size()}, owner).cast();
  std::string type = python_name(dtype);

  if (!torch_device_.is_valid()) {
    if (format == Format::e2m3 || format == Format::e3m2) type = fmt::format("float6_{}fn", name(*format));
    if (dtype == DType::e2m1x2) type = "uint8";
    if (type.starts_with("float8") || type.starts_with("float6") || type == "bfloat16") imported("ml_dtypes");
    return imported("numpy").attr("ndarray")(shape, type, memory);
  }
  const nb::object torch = imported("torch");
  const nb::object byte = torch.attr("uint8");
  const nb::object torch_type = nb::getattr(torch, type.c_str(), byte);  // Older versions lack e8m0 and fp4.
  using namespace nb::literals;
  if (bytes.empty()) return torch.attr("empty")(shape, "dtype"_a = torch_type, "device"_a = torch_device_);
  if (torch_device_.is_none())
    return torch.attr("frombuffer")(memory, "dtype"_a = torch_type).attr("view")(shape);
  return torch.attr("frombuffer")(memory, "dtype"_a = byte)
      .attr("to")(torch_device_)
      .attr("view")(torch_type)
      .attr("view")(shape);
}

nb::tuple Arrays::results(io::TensorSet set) const {
  const nb::dict arrays;
  for (auto& [tensor, value] : set.tensors) {
    const auto format = value.dtype() == DType::u8
                            ? from_metadata<ScaledHints>(set.metadata, tensor + "_").element()
                            : std::nullopt;
    arrays[nb::cast(tensor)] = result(std::move(value), format);
  }
  // A target's name must mean what it does as a keyword.
  return nb::make_tuple(
      arrays, set.metadata.contains("target") ? verify::in_newest_format(set.metadata) : set.metadata);
}

}  // namespace mxref::python
