#include "verify/suite/check.h"

#include "base/parallel.h"
#include "base/random.h"
#include "model/lower.h"
#include "verify/suite/checks.h"

namespace mxref::verify {
namespace {

using namespace suite;

// Two tiles of 32x32 scales, and a ragged end for every kernel.
constexpr int64_t kEmulatedRows = 40;

void add_model_checks(std::vector<Check>& checks, const CheckOptions& options, bool emulated,
                      std::vector<std::string>& notes) {
  const model::Model model = model::load_model(options.model);
  const std::string group = fmt::format("{} at TP{}", model.name, options.tp);
  const int64_t max_rows = options.max_rows.value_or(emulated ? kEmulatedRows : device::kMaxDeviceSide);
  std::vector<int64_t> batches = options.m;
  if (batches.empty()) batches = emulated ? std::vector<int64_t>{1, 7} : std::vector<int64_t>{1, 8, 64, 200};

  const size_t before = checks.size();
  for (const model::RankLinear& linear :
       quantized_linears(model, options.tp, model::load_engine(options.engine))) {
    const BlockFormat weight = linear.format;
    const model::Lowered& lowered = linear.lowered;
    const int64_t rows = lowered.n / lowered.groups;
    const int64_t n = std::min(rows, max_rows);
    const std::string title = fmt::format("{} {}x{}{}, {} {}; the engine: {}", name(linear.role), rows,
                                          lowered.k, n < rows ? fmt::format(" ({} rows)", n) : "",
                                          name(weight.element), to_string(weight.tile), lowered.summary());
    if (!has_kernels(weight) || lowered.k % kKMultiple != 0) {
      notes.push_back(fmt::format("Not checked, since no kernel takes it: {}.", title));
      continue;
    }
    checks.push_back({group, title, [=, k = lowered.k](Checker& checker) {
                        for (const int64_t m : batches)
                          check_products(checker, {m, n, k}, weight, Pattern::varied, DType::f32);
                      }});
  }
  if (checks.size() == before) fail("{} has no block-scaled linear that the kernels take", model.name);
}

// Each fault, planted under checks that pass without it, must make them fail.
void add_fault_checks(std::vector<Check>& checks) {
  for (const PlantedFault fault : all<PlantedFault>()) {
    if (fault == PlantedFault::none) continue;
    checks.push_back({"Planted faults are caught", std::string(name(fault)), [fault](Checker& checker) {
                        Checker faulty(checker.device(), fault, 0);
                        check_reloading(faulty);
                        checker.require(!faulty.outcome().failure.empty(), "the fault went unnoticed");
                        checker.against("caught");
                      }});
  }
}

}  // namespace

SuiteReport check(Device& device, const CheckOptions& options) {
  check_request(options);
  SuiteReport report{device.info()};
  const DeviceKind kind = device.info().kind;
  std::vector<Check> checks;
  add_linear_checks(checks, options.max_rows.value_or(device::kMaxDeviceSide));
  add_model_checks(checks, options, kind == DeviceKind::cpu, report.notes);
  add_elementwise_checks(checks);
  add_product_checks(checks);
  add_target_checks(checks);
  add_survey_checks(checks);
  add_fault_checks(checks);

  std::erase_if(checks, [&](const Check& one) {
    return (one.group + '\n' + one.name).find(options.only) == std::string::npos;
  });
  if (checks.empty()) fail("no check has '{}' in its group or name", options.only);

  Progress progress("check", static_cast<int64_t>(checks.size()));
  for (const Check& next : checks) {
    Checker checker(device, options.plant, Random(options.seed, next.name.size()).next(), options.bare);
    within(next.name, [&] { next.run(checker); });
    report.outcomes.push_back({next.group, next.name, checker.outcome().against, checker.outcome().failure});
    progress.report(static_cast<int64_t>(report.outcomes.size()));
  }
  if (kind == DeviceKind::cpu)
    report.notes.emplace_back("No GPU ran: gfx950's instructions were the reference's models.");
  if (kind == DeviceKind::cuda) {
    report.notes.emplace_back(
        "The bf16 products ran on tensor cores; the scaled MFMA was the reference's model.");
  }
  if (options.plant != PlantedFault::none)
    report.notes.push_back(fmt::format("Planted: {}.", name(options.plant)));
  return report;
}

}  // namespace mxref::verify
