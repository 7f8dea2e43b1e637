// Goldens, diffs, the differential suite and the simulator.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <nanobind/stl/optional.h>
#include <nlohmann/json.hpp>

#include "base/file_io.h"
#include "io/transform.h"
#include "python/call.h"
#include "sim/views/views.h"
#include "verify/audit.h"
#include "verify/diff.h"
#include "verify/golden_suite.h"
#include "verify/quantizer.h"
#include "verify/scan.h"
#include "verify/suite/check.h"
#include "verify/suite/selftest.h"

namespace mxref::python {
namespace {

// The JSON and the text of what `work` reports.
template <class Work>
nb::tuple reported(const Work& work) {
  const auto report = without_gil(work);
  return nb::make_tuple(json_text(to_json(report)), to_text(report));
}

// `metadata` is that of the golden which the arrays came from, if any.
nb::tuple diff_arrays(const nb::dict& inputs, const nb::dict& keywords,
                      const std::optional<Metadata>& metadata) {
  Arrays arrays(inputs);
  auto request = parse_keywords<verify::DiffRequest>(keywords);
  // mxref's kernels run on the first GPU, which a process that works on another may not be meant to touch.
  if (arrays.came_from_first_gpu() && keywords.attr("get")("device").is_none())
    request.judging.device = DeviceKind::automatic;
  verify::CaseOptions options = request.about_case;
  if (metadata) options = overlaid(from_metadata<verify::CaseOptions>(*metadata), options);
  return reported([&] {
    Case source = arrays.to_case(options);
    // The case's own mode gives way to a target that has none.
    const auto& asked = request.about_case.arithmetic;
    if (asked.has(&DotOptions::target) && !asked->fp16_ovfl && why_refused(source.inputs, source.options)) {
      source.options.fp16_ovfl = false;
    }
    if (!source.out) fail("out is None, but must be an array");
    DiffReport report = diff(source, *source.out, request.options());
    if (!request.html.empty()) write_file(request.html, to_html(report, "mxref.diff"));
    return report;
  });
}

nb::tuple audit_arrays(const nb::dict& inputs, const nb::dict& keywords) {
  Arrays arrays(inputs);
  const auto request = parse_keywords<verify::AuditRequest>(keywords);
  return reported([&] { return audit(arrays.to_case(request.about_case()), request.tolerance); });
}

nb::tuple diff_quantize(const nb::dict& input, const nb::dict& output, const nb::dict& keywords) {
  const Arrays given(input);
  const Arrays made(output);
  const auto request = parse_keywords<verify::QuantizerRequest>(keywords);
  const io::StoredTensor& values = given.at("x");
  const io::StoredOperand quantized = made.operand("x", request.stored);
  return reported([&] {
    return diff_quantizer(io::as_floats(values.dense("x"), request.in_dtype), quantized.read("x"),
                          request.options);
  });
}

nb::tuple golden(const nb::dict& keywords, nb::handle torch_device) {
  Arrays arrays({});
  arrays.set_device(torch_device);
  const Metadata given = to_settings(keywords);
  return arrays.results(without_gil([&] { return make_golden(given); }));
}

// The name, the role and the keywords of each golden.
nb::list list_goldens(const nb::dict& keywords) {
  const auto spec = parse_keywords<verify::SuiteSpec>(keywords);
  const verify::Suite suite = without_gil([&] { return plan_suite(spec); });
  nb::list cases;
  for (const verify::SuiteEntry& entry : suite.entries) {
    const verify::GoldenRequest request{.spec = entry.spec, .device = suite.device};
    cases.append(nb::make_tuple(entry.name, entry.role, to_metadata(request)));
  }
  return cases;
}

nb::tuple scan_checkpoint(const std::filesystem::path& checkpoint, const nb::dict& keywords) {
  const auto options = parse_keywords<verify::ScanOptions>(keywords);
  return reported([&] { return scan(checkpoint, options); });
}

// `run` is simulate or replay.
template <Study (*run)(std::string_view, const Metadata&)>
std::string study(const std::string& subject, const nb::dict& keywords, std::string_view view) {
  const Metadata settings = to_settings(keywords);
  return without_gil([&] {
    const Study result = run(subject, settings);
    if (view == "json") return to_json_text(result);
    if (view == "text") return to_text(result);
    if (view == "csv") return to_csv(result);
    if (view == "markdown") return to_markdown(result);
    if (view == "html") return to_html(result);
    if (view != "plan") fail("unknown view '{}'; choose from json, text, csv, markdown, html, plan", view);
    return to_json_text(plan_of(result));
  });
}

// `run` is check or selftest.
template <class Options, SuiteReport (*run)(Device&, const Options&)>
void bind_suite(nb::module_& module, const char* name) {
  using Request = verify::OnDevice<Options>;
  bind_call<Request>(module, name, [](const nb::dict& keywords) {
    const auto request = parse_keywords<Request>(keywords);
    return reported([&] { return run(*open_device(request.device), request.options); });
  });
}

}  // namespace

void bind_tools(nb::module_& module) {
  bind_call<verify::DiffRequest>(module, "diff", diff_arrays, nb::arg(), nb::arg(), nb::arg().none());
  bind_call<verify::AuditRequest>(module, "audit", audit_arrays);
  bind_call<verify::QuantizerRequest>(module, "diff_quantize", diff_quantize);
  bind_call<verify::GoldenRequest>(module, "golden", golden, nb::arg(), nb::arg().none());
  module.def("check_golden", [](const nb::dict& keywords) {
    verify::parse_golden(to_settings(keywords, fields_of<verify::GoldenRequest>()));
  });
  bind_call<verify::SuiteSpec>(module, "list_goldens", list_goldens);
  bind_call<verify::ScanOptions>(module, "scan", scan_checkpoint);
  bind_suite<verify::CheckOptions, verify::check>(module, "check_device");
  bind_suite<verify::SelftestOptions, verify::selftest>(module, "selftest");
  module.def("simulate", study<simulate>);
  list_keywords("simulate", sim::sim_options());
  module.def("replay", study<replay>);
  list_keywords("replay", sim::replay_options());
}

}  // namespace mxref::python
