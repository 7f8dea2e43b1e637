#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/advice.h"
#include "cli/program.h"
#include "device/backend/hip_library.h"
#include "python/call.h"

NB_MODULE(_core, module) {
  using namespace mxref;
  set_option_style(OptionStyle::keywords);
  const nanobind::exception<Error> error(module, "Error", PyExc_ValueError);
  error.attr("__module__") = "mxref";
  error.attr("__doc__") = "Bad input. The message is the command's, with keywords for flags.";
  // As for any function, a keyword that does not exist is a TypeError.
  const nanobind::exception<UnknownOption> unknown_option(
      module, "UnknownOption", nanobind::make_tuple(error, nanobind::handle(PyExc_TypeError)));
  unknown_option.attr("__module__") = "mxref";
  module.def("keywords_of", python::keywords_of);
  module.attr("version") = MXREF_VERSION;
  module.def("thread_count", thread_count);
  module.def("set_thread_count", set_thread_count);
  module.def("run_command", [](const std::vector<nanobind::bytes>& arguments) {
    std::vector<const char*> argv;
    argv.reserve(arguments.size());
    for (const nanobind::bytes& argument : arguments) argv.push_back(argument.c_str());
    const int status = cli::run(static_cast<int>(argv.size()), argv.data());
    set_option_style(OptionStyle::keywords);  // The command has advised flags.
    return status;
  });
  for (const nanobind::handle entry : nanobind::module_::import_("sys").attr("path")) {
    if (std::filesystem::path folder; nanobind::try_cast(entry, folder)) device::add_python_folder(folder);
  }
  python::bind_reference(module);
  python::bind_tools(module);
}
