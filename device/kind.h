// The back ends that run the kernels.
#pragma once

#include <cstdint>

#include "reference/names.h"

namespace mxref {

enum class DeviceKind : uint8_t { automatic, hip, cuda, cpu };

Names<DeviceKind> names_of(DeviceKind);

}  // namespace mxref
