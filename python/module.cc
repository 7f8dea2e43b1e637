#include "python/call.h"

NB_MODULE(_core, module) {
  using namespace mxref;
  const nanobind::exception<Error> error(module, "Error", PyExc_ValueError);
  error.attr("__module__") = "mxref";
  error.attr("__doc__") = "Bad input. The message is the one that the command gives.";
  module.attr("version") = MXREF_VERSION;
  module.def("thread_count", thread_count);
  module.def("set_thread_count", set_thread_count);
  python::bind_reference(module);
  python::bind_tools(module);
}
