// What the commands share. Each cli/<topic>.cc adds its commands to the program, and main.cc lists them.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <string>

#include "device/kind.h"
#include "reference/spelling.h"

namespace mxref::cli {

enum class Status : int { fine = 0, mismatch = 1, bad_input = 2 };

// One subcommand. Every one takes --json.
class Command {
 public:
  Command(CLI::App& program, const std::string& name, const std::string& summary, const std::string& example);

  CLI::App* operator->() const { return app_; }

  // Adds an option whose text goes to `settings[key]`, only if it is given. For the key scale_decode the
  // option is --scale-decode. `settings` must outlive the program's run.
  CLI::Option* setting(Metadata& settings, const std::string& key, const std::string& help,
                       const std::string& short_name = "") const;
  // The same for a flag, which sets "true".
  CLI::Option* flag(Metadata& settings, const std::string& key, const std::string& help) const;

  // The settings of dot_options(), and those that say how a case's tensors are stored.
  void dot_settings(Metadata& settings) const;
  void case_settings(Metadata& settings) const;

  // `action` gets whether --json was given. An exception from it ends the program with Status::bad_input.
  void run(std::function<Status(bool json)> action) const;

 private:
  CLI::App* app_;
};

// What a report adds to say that a GPU did the work.
inline std::string computed_on(DeviceKind device) {
  return device == DeviceKind::cpu ? "" : fmt::format(", computed on {}", name(device));
}

void add_tensor_commands(CLI::App& program);
void add_verify_commands(CLI::App& program);
void add_device_commands(CLI::App& program);
void add_sim_commands(CLI::App& program);

}  // namespace mxref::cli
