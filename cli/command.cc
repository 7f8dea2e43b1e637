#include "cli/command.h"

#include <algorithm>

namespace mxref::cli {
namespace {

std::string option_name(std::string key) {
  std::ranges::replace(key, '_', '-');
  return "--" + key;
}

}  // namespace

Command::Command(CLI::App& program, const std::string& name, const std::string& summary,
                 const std::string& example)
    : app_(program.add_subcommand(name, summary)) {
  app_->footer("Example:\n  " + example);
  app_->add_flag("--json")->description("Print the result as JSON");
}

CLI::Option* Command::setting(Metadata& settings, const std::string& key, const std::string& help,
                              const std::string& short_name) const {
  return app_->add_option_function<std::string>(
      (short_name.empty() ? "" : short_name + ",") + option_name(key),
      [&settings, key](const std::string& value) { settings[key] = value; }, help);
}

CLI::Option* Command::flag(Metadata& settings, const std::string& key, const std::string& help) const {
  return app_->add_flag_function(
      option_name(key), [&settings, key](int64_t count) { settings[key] = count > 0 ? "true" : "false"; },
      help);
}

void Command::dot_settings(Metadata& settings) const {
  setting(settings, "target", "The arithmetic: " + choices<Target>());
  setting(settings, "out_dtype", "f32, bf16 or f16");
  setting(settings, "scale_decode", "How software reads scale bytes 0 and 255: " + choices<ScaleDecode>());
  setting(settings, "order",
          "Summation order: chain, or a list of tile=W, split=W, panels=PxW, fma, bias-after");
  setting(settings, "scaling", "Where scales are applied: " + choices<Scaling>());
  flag(settings, "fast_math", "Triton's fast_math");
  flag(settings, "fp16_ovfl", "AMD's MODE.FP16_OVFL: NaN becomes 0, and Inf the largest f32");
}

void Command::case_settings(Metadata& settings) const {
  for (const std::string operand : {"a", "b"}) {
    const auto add = [&](const std::string& key, const std::string& help) {
      setting(settings, operand + key, help)
          ->group("How the case is stored, where its metadata does not say");
    };
    add("_format", "The format of integer codes, such as e4m3 or e2m1");
    add("_block", "The scale tile, such as 1x32 or 32x32");
    add("_layout", "row-major, column-major (stored as [K, rows]) or aiter-16x16");
    add("_scale_layout", "row-major, column-major, gfx950-32x8 or nvidia-128x4");
    add("_k_pack", "false if pairs of e2m1 run along the rows instead of K");
  }
  for (const std::string tensor : {"a", "a_scale", "b", "b_scale", "acc", "bias"}) {
    setting(settings, tensor + "_file", "")
        ->group("Tensors from files of their own: .npy, or FILE:DTYPE:SHAPE");
  }
}

void Command::run(std::function<Status(bool json)> action) const {
  app_->callback([app = app_, action = std::move(action)] {
    const Status status = action(app->count("--json") > 0);
    if (status != Status::fine) throw CLI::RuntimeError(static_cast<int>(status));
  });
}

}  // namespace mxref::cli
