#include "verify/suite/selftest.h"

#include <fmt/ranges.h>

#include <set>

#include "base/parallel.h"
#include "device/probe.h"
#include "io/safetensors.h"
#include "io/tensor_file.h"
#include "reference/dequantize.h"
#include "verify/case.h"
#include "verify/suite/checker.h"
#include "verify/suite/probe_inputs.h"

namespace mxref::verify {
namespace {

using namespace suite;

class Selftest {
 public:
  Selftest(Device& device, const SelftestOptions& options)
      : device_(device),
        options_(options),
        count_(options.instructions.value_or(device.info().kind == DeviceKind::cpu ? 2 : 512)),
        is_cdna_(device.info().kind != DeviceKind::cuda) {}

  SuiteReport run() {
    check_request(options_);
    Progress progress("selftest", 3);
    for (const int width : {16, 32}) {
      if (is_cdna_) scaled_mfma(width);
      progress.report(width / 16);
    }
    for (const Scenario& scenario : scenarios()) {
      if (is_cdna_ || !scenario.fp16_ovfl) bf16_mma(scenario);
    }
    convert(false);
    if (is_cdna_) convert(true);
    if (device_.info().kind == DeviceKind::cpu) {
      report_.notes.emplace_back("No GPU ran: this tested the self-test, and says nothing of any hardware.");
    }
    if (!is_cdna_) report_.notes.emplace_back("The scaled MFMA was left out: this GPU has none.");
    return report_;
  }

 private:
  std::vector<DotInputs> inputs(const Scenario& scenario, int64_t count, Format a, Format b, int rows,
                                int depth, int used_depth) {
    std::vector<DotInputs> all(count);
    const uint64_t stream = streams_++ << 32;
    parallel_for("selftest", count, [&](int64_t i, int) {
      Random random(options_.seed, stream + i);
      all[i] = probe_inputs(scenario, random, a, b, rows, depth, used_depth);
    });
    return all;
  }

  Outcome& begin(std::string group, std::string_view title) {
    outputs_ = 0;
    return report_.outcomes.emplace_back(Outcome{std::move(group), std::string(title)});
  }

  void save(Outcome& outcome, std::string_view finding, const io::TensorSet& tensors) const {
    std::error_code reported_by_the_write;
    create_directories(options_.folder, reported_by_the_write);
    const auto path = options_.folder / fmt::format("disagreement-{}.safetensors", report_.outcomes.size());
    write_tensors(path, tensors);
    outcome.failure = fmt::format("{}; saved as {}", finding, path.string());
  }

  void compare(Outcome& outcome, std::string_view form, const std::vector<DotInputs>& given,
               const std::vector<Tensor>& results, const DotOptions& model) {
    for (size_t i = 0; i < given.size(); ++i) {
      outputs_ += results[i].size();
      if (!outcome.failure.empty()) continue;
      const std::string found = difference(results[i], dot(given[i], model));
      if (found.empty()) continue;
      save(outcome, fmt::format("instruction {}{} {}", i, form, found),
           with_output(to_tensors(given[i]), results[i], model));
    }
    outcome.against = fmt::format("{}, {} outputs", name(model.target), outputs_);
  }

  void scaled_form(Outcome& outcome, const device::wave::MfmaForm& form, const Scenario& scenario,
                   int64_t count) {
    const auto given = inputs(scenario, count, form.a, form.b, form.width, form.depth(), form.depth());
    compare(outcome,
            fmt::format(" ({} x {}, opsel {} and {})", name(form.a), name(form.b), form.a_byte, form.b_byte),
            given, probe_scaled_mfma(device_, form, given, scenario.fp16_ovfl),
            {.fp16_ovfl = scenario.fp16_ovfl});
  }

  void scaled_mfma(int width) {
    const device::wave::MfmaForm fp8 = {width};
    const std::string group = fmt::format("v_mfma_scale_f32_{0}x{0}x{1}_f8f6f4", width, fp8.depth());
    for (const Scenario& scenario : scenarios()) {
      scaled_form(begin(group, fmt::format("e4m3, {}", scenario.name)), fp8, scenario, count_);
    }
    Outcome& outcome = begin(group, "all 25 format pairs and 16 opsels");
    for (const device::wave::MfmaForm& form : device::probe_forms()) {
      if (form.width == width) scaled_form(outcome, form, ordinary_scenario(), ceil_div(count_, 8));
    }
  }

  void bf16_mma(const Scenario& scenario) {
    const auto given =
        inputs(scenario, count_, Format::bf16, Format::bf16, 16, kMxBlock, is_cdna_ ? kMxBlock : 16);
    compare(begin(is_cdna_ ? "v_mfma_f32_16x16x32_bf16" : "mma.m16n8k16 on bf16", scenario.name), "", given,
            probe_bf16_mma(device_, given, scenario.fp16_ovfl),
            {.target = device_.info().bf16_target, .fp16_ovfl = scenario.fp16_ovfl});
  }

  // The model knows no bits for this instruction's NaN, and no effect of FP16_OVFL on it.
  void convert(bool fp16_ovfl) {
    Outcome& outcome = begin(is_cdna_ ? "v_cvt_scalef32_pk_bf16_fp8" : "cvt.f16x2.e4m3x2 and mul.bf16x2",
                             fp16_ovfl ? "all 65,536 pairs under FP16_OVFL" : "all 65,536 pairs");
    const ScaledTensor pairs = all_pairs();
    const Tensor out = probe_convert(device_, pairs.codes(), fp16_ovfl);
    std::set<uint16_t> nans;
    for (const uint16_t code : out.view<uint16_t>()) {
      if (decode(Format::bf16, code).is_nan()) nans.insert(code);
    }
    outcome.against = fmt::format("dequantize, NaNs alike (seen: {:04X})", fmt::join(nans, " "));
    const std::string found = difference(out, dequantize(pairs), Nans::by_class);
    if (found.empty()) return;
    save(outcome, "the table " + found,
         {{{"x", pairs.codes()}, {"x_scale", *pairs.scales()}, {"out", out}},
          {{"fp16_ovfl", fp16_ovfl ? "true" : "false"}}});
  }

  Device& device_;
  const SelftestOptions& options_;
  int64_t count_;
  bool is_cdna_;
  SuiteReport report_{device_.info()};
  uint64_t streams_ = 0;
  int64_t outputs_ = 0;
};

}  // namespace

SuiteReport selftest(Device& device, const SelftestOptions& options) {
  return Selftest(device, options).run();
}

}  // namespace mxref::verify
