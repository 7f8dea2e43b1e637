// Every way in which a user can name tensors on disk.
#pragma once

#include <filesystem>
#include <string>

#include "reference/files/tensor_set.h"

namespace mxref {

// `source` is a safetensors file, a checkpoint (a folder or its index), a .npy file, or raw bytes as
// FILE:DTYPE:SHAPE. The last two hold one tensor, which is called `lone_name`.
TensorSet read_tensors(const std::string& source, const std::string& lone_name = "x");

// A .npy file if the name says so and there is one tensor; else safetensors.
void write_tensors(const std::filesystem::path& path, const TensorSet& set);

}  // namespace mxref
