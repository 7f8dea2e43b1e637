// The CPU's twin of device/glances.h.
#pragma once

#include <span>

#include "device/glances.h"

namespace mxref::verify {

std::vector<device::kernels::Glance> glances_on_cpu(const device::GlanceTask& task);

// The largest magnitude in each 32 values.
std::vector<float> block_tops(std::span<const float> values);

}  // namespace mxref::verify
