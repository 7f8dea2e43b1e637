// What other programs write into a file about how they stored a weight.
#pragma once

#include <map>

#include "io/stored.h"

namespace mxref::io {

// From torchao's metadata, or ComfyUI's comfy_quant. Refuses a scheme that mxref does not read.
StoredAs announced_storage(const TensorSet& set, const std::string& codes);

// The keys of a file that say that something in it is swizzled, shuffled or transposed, but not how. They are
// found once for a file, which may have keys for each of very many tensors.
class LayoutClaims {
 public:
  explicit LayoutClaims(const Metadata& metadata);

  // Refuses the tensor `name` if the file or its module has such a key, unless `how` states a layout.
  // `option_prefix` starts the keys of the options that could state one, if there are such options.
  void check(const std::string& name, const StoredAs& how,
             const std::optional<std::string>& option_prefix = {}) const;

 private:
  std::map<std::string, std::string> by_module_;  // A key with its value. The file's own are under "".
};

// A tensor's or a key's name up to and with its last dot; empty if it has none.
std::string module_of(const std::string& name);

// The model's parameter that `codes` stand for: m.weight for m.weight_packed and m._weight_qdata.
std::string parameter_of(const std::string& codes);

void forget_announcement(Metadata& metadata, const std::string& codes);

}  // namespace mxref::io
