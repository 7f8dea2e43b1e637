#include "cli/command.h"

#include "base/advice.h"

namespace mxref::cli {

void add_command(CLI::App& program, const std::string& name, const std::string& summary,
                 const std::string& example, void (*define)(const Command&)) {
  CLI::App* const app = program.add_subcommand(name, summary);
  app->footer("Example:\n  " + example);
  app->preparse_callback([app, define](size_t /*arguments*/) {
    app->add_flag("--json")->description("Print the result as JSON");
    define(Command(app));
  });
}

void Command::add(const Field& field, const std::string& heading, const Given& given) const {
  const std::string flag = option_text(field.key);
  if (CLI::Option* const known = app_->get_option_no_throw(flag)) {
    const std::string help = known->get_description();
    if (help != field.help) known->description(fmt::format("{}. {}: {}", help, heading, field.help));
    return;
  }
  const std::string names = field.letter == 0 ? flag : fmt::format("-{},{}", field.letter, flag);
  const auto set_flag = [given, &field](int64_t count) {
    (*given)[field.key] = count > 0 ? "true" : "false";
  };
  const auto set_text = [given, &field](const std::string& text) { (*given)[field.key] = text; };
  CLI::Option* const option = field.is_flag
                                  ? app_->add_flag_function(names, set_flag, field.help)
                                  : app_->add_option_function<std::string>(names, set_text, field.help);
  const std::string& group = field.heading.empty() ? heading : field.heading;
  if (!group.empty()) option->group(group);
}

std::shared_ptr<const std::string> Command::argument(const std::string& name, const std::string& help,
                                                     Presence presence) const {
  auto value = std::make_shared<std::string>();
  // An unset shell variable must not count as an argument that was left out.
  const auto set = [value, name](const std::string& text) {
    if (text.empty()) fail("{} is empty", name);
    *value = text;
  };
  app_->add_option_function<std::string>(name, set, help)->required(presence == Presence::required);
  return value;
}

void Command::run(std::function<Status(bool json)> action) const {
  app_->callback([app = app_, action = std::move(action)] {
    const Status status = action(app->count("--json") > 0);
    if (status != Status::fine) throw CLI::RuntimeError(static_cast<int>(status));
  });
}

}  // namespace mxref::cli
