// Goldens, diffs, the differential suite and the simulator.
#include "python/call.h"

namespace mxref::python {
void bind_tools(nb::module_&) {}
}  // namespace mxref::python
