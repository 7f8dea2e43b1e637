// What a back end must know of each kernel.
#pragma once

#include "device/device.h"

namespace mxref {

struct KernelInfo {
  int (*threads)(int lanes);
  size_t shared_bytes;
  size_t args_bytes;
  bool overlaps;  // It may start before the kernel in front of it has ended.
  void (*run_on_cpu)(const void* args);
};

const KernelInfo& kernel_info(Kernel kernel);

}  // namespace mxref
