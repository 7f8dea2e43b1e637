// The entry points of the gfx950 and sm_90 code objects.
#include "device/kernels/all.h"

namespace mxref::kernels {

template <class K>
constexpr int kThreadsOf = K::threads(wave::kLanes);

#if defined(__HIP__)
#define MXREF_GLOBAL(K) __attribute__((global, amdgpu_flat_work_group_size(kThreadsOf<K>, kThreadsOf<K>)))
#else
// Where shared memory limits the blocks on an SM anyway, the compiler need not save registers for more.
template <class K>
constexpr int blocks_per_sm() {
  if constexpr (requires { typename K::Shared; })
    return smaller((228 << 10) / (sizeof(typename K::Shared) + 1024), larger(384 / kThreadsOf<K>, 2));
  return 1;
}
#define MXREF_GLOBAL(K) __global__ __launch_bounds__(kThreadsOf<K>, blocks_per_sm<K>())
#endif

#define MXREF_ENTRY(name, ...)                                                       \
  extern "C" MXREF_GLOBAL(name##_kernel) void name(const name##_kernel::Args args) { \
    name##_kernel::run(args);                                                        \
  }
MXREF_KERNELS(MXREF_ENTRY)

}  // namespace mxref::kernels
