#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "verify/suite/check.h"
#include "verify/suite/selftest.h"

namespace mxref::cli {
namespace {

std::unique_ptr<Device> open(const Metadata& settings) {
  return open_device(parse<DeviceKind>(lookup(settings, "device").value_or("auto")));
}

std::optional<int64_t> integer(const Metadata& settings, const std::string& key, int64_t least) {
  const auto text = lookup(settings, key);
  return text ? std::optional(parse_integer(*text, key, least, INT64_MAX)) : std::nullopt;
}

Status print(const SuiteReport& report, bool json) {
  fmt::print("{}", json ? to_text(to_json(report)) : to_text(report));
  return report.failed() == 0 ? Status::fine : Status::mismatch;
}

std::shared_ptr<Metadata> shared_settings(const Command& command) {
  auto settings = std::make_shared<Metadata>();
  command.setting(*settings, "device", choices<DeviceKind>() + " [auto: the best one present]");
  command.setting(*settings, "seed", "Of the inputs [0]");
  return settings;
}

void add_check(CLI::App& program) {
  const Command command(program, "check", "Test every kernel against the reference, bit for bit",
                        "mxref check --device cpu --model deepseek-v4.1-flash --tp 8");
  const auto settings = shared_settings(command);
  command.setting(*settings, "model",
                  "Whose linears to run: a built-in name or a config.json [deepseek-v4.1-flash]");
  command.setting(*settings, "tp", "Tensor-parallel ranks [4]");
  command.setting(*settings, "m", "Rows of x for the model's linears [1,8,64,200 on a GPU; 1,7 on cpu]");
  command.setting(*settings, "max_rows", "Crop N of the production shapes to this");
  command.setting(*settings, "only", "Run the checks that have this text in their group or name");
  command.flag(*settings, "bare", "Run each case once and without guard bytes, for a sanitizer to watch");
  command.setting(*settings, "plant", "A fault that must turn the check red: " + choices<PlantedFault>());
  command.run([settings](bool json) {
    CheckOptions options;
    options.model = lookup(*settings, "model").value_or(options.model);
    options.tp = integer(*settings, "tp", 1).value_or(options.tp);
    if (const auto list = lookup(*settings, "m")) {
      for (const std::string_view m : split(*list, ","))
        options.m.push_back(parse_integer(m, "m", 1, kMaxCheckM));
    }
    options.max_rows = integer(*settings, "max_rows", 1);
    options.seed = integer(*settings, "seed", 0).value_or(0);
    options.only = lookup(*settings, "only").value_or("");
    options.bare = lookup(*settings, "bare") == "true";
    options.plant = parse<PlantedFault>(lookup(*settings, "plant").value_or("none"));
    return print(check(*open(*settings), options), json);
  });
}

void add_selftest(CLI::App& program) {
  const Command command(program, "selftest",
                        "Compare a GPU's single instructions with the reference's models",
                        "mxref selftest --device hip -o disagreements");
  const auto settings = shared_settings(command);
  const auto options = std::make_shared<SelftestOptions>();
  command.setting(*settings, "instructions", "For each kind of input [512 on a GPU; 2 on cpu]");
  command->add_option("-o,--output", options->folder,
                      "The folder for disagreements, as case files [mxref-selftest]");
  command.run([settings, options](bool json) {
    options->instructions = integer(*settings, "instructions", 1);
    options->seed = integer(*settings, "seed", 0).value_or(0);
    return print(selftest(*open(*settings), *options), json);
  });
}

}  // namespace

void add_device_commands(CLI::App& program) {
  add_check(program);
  add_selftest(program);
}

}  // namespace mxref::cli
