// The entry points of the gfx950 and sm_90 code objects.
#include "device/kernels/all.h"

#if defined(__HIP__)
#define MXREF_GLOBAL(threads) __attribute__((global, amdgpu_flat_work_group_size(threads, threads)))
#else
#define MXREF_GLOBAL(threads) __global__ __launch_bounds__(threads)
#endif

namespace mxref::kernels {

#define MXREF_ENTRY(name, ...)                                                                              \
  extern "C" MXREF_GLOBAL(name##_kernel::threads(wave::kLanes)) void name(const name##_kernel::Args args) { \
    name##_kernel::run(args);                                                                               \
  }
MXREF_KERNELS(MXREF_ENTRY)

}  // namespace mxref::kernels
