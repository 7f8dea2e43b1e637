// What the commands share. Each cli/<topic>_commands.cc adds its commands to the program, and program.cc
// lists them.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "base/fields.h"
#include "base/json.h"
#include "device/kind.h"

namespace mxref::cli {

enum class Status : int { fine = 0, mismatch = 1, bad_input = 2 };

// The text of the options that were given, by key. It is filled in before a command's action runs.
using Given = std::shared_ptr<Metadata>;

// One subcommand.
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  CLI::App* operator->() const { return app_; }

  // Adds a flag for each option of `Request`: --scale-decode for the key scale_decode. Those without a
  // heading of their own stand under `heading`. A key that the command has already gets this help after its
  // own.
  template <class Request>
  Given options(const std::string& heading = "", Given given = std::make_shared<Metadata>()) const {
    return options(fields_of<Request>(), heading, std::move(given));
  }
  // The same for the rows of a static table.
  Given options(std::span<const Field> fields, const std::string& heading = "",
                Given given = std::make_shared<Metadata>()) const {
    for (const Field& field : fields) add(field, heading, given);
    return given;
  }

  // A positional argument, or with dashes in its name an option that belongs to no request, such as a file to
  // write.
  enum class Presence : uint8_t { required, optional };
  std::shared_ptr<const std::string> argument(const std::string& name, const std::string& help,
                                              Presence presence = Presence::required) const;

  // `action` gets whether --json was given. An exception from it ends the program with Status::bad_input.
  void run(std::function<Status(bool json)> action) const;

 private:
  void add(const Field& field, const std::string& heading, const Given& given) const;

  CLI::App* app_;
};

// Every command takes --json. `define` adds the rest, and runs only for the command that is given, which
// keeps the program's start short.
void add_command(CLI::App& program, const std::string& name, const std::string& summary,
                 const std::string& example, void (*define)(const Command&));

template <class Report>
void print(const Report& report, bool json) {
  fmt::print("{}", json ? json_text(to_json(report)) : to_text(report));
}

// What a report adds to say that a GPU did the work.
inline std::string computed_on(DeviceKind device) {
  return device == DeviceKind::cpu ? "" : fmt::format(", computed on {}", name(device));
}

void add_tensor_commands(CLI::App& program);
void add_golden_command(CLI::App& program);
void add_verify_commands(CLI::App& program);
void add_device_commands(CLI::App& program);
void add_sim_commands(CLI::App& program);

}  // namespace mxref::cli
