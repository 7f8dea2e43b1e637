#include "device/backend/runtime.h"

#include <dlfcn.h>

namespace mxref {

Runtime::Runtime(DeviceKind kind, const std::vector<std::string>& libraries) : kind_(kind) {
  for (const std::string& library : libraries) {
    library_ = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library_ != nullptr) return;
  }
  fail("{} is not installed: {}", kind == DeviceKind::hip ? "ROCm's HIP runtime" : "the NVIDIA driver",
       dlerror());
}

void* Runtime::symbol(const char* function) const {
  void* address = dlsym(library_, function);
  if (address == nullptr) fail("the {} runtime has no {}; it is too old", name(kind_), function);
  return address;
}

void Runtime::check(int status, std::string_view what) const {
  if (status == 0) return;
  const char* text = nullptr;
  if (kind_ == DeviceKind::hip) {
    text = reinterpret_cast<const char* (*)(int)>(symbol("hipGetErrorName"))(status);
  } else {
    this->status(Call<int, const char**>{nullptr, "cuGetErrorName"}, status, &text);
  }
  fail("{} failed: {} ({})", what, text != nullptr ? text : "unknown error", status);
}

}  // namespace mxref
