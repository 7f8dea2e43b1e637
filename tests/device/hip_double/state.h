// What a test can set and see of the stand-in for libamdhip64, which exports it as `hip_double_state`.
#pragma once

#include <cstddef>

struct HipDoubleState {
  int devices = 1;
  int minor_version = 5;
  size_t free_bytes = size_t{1} << 30;
  int failing_call = -1;  // The call of this number, counted from 0, does nothing and fails.

  int calls = 0;
  int live_objects = 0;  // Allocations, modules, streams, events and graphs.
  int kernels_run = 0;
};
