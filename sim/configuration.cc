#include "sim/configuration.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/advice.h"

namespace mxref::sim {

int64_t parse_ep(std::string_view text) {
  return same_name(text, "tp") ? kSameAsTp : parse_integer(text, option_text("ep"), 1, kMaxRanks);
}

std::string print_ep(const int64_t& ep) { return ep == kSameAsTp ? "tp" : std::to_string(ep); }

int64_t parse_context(std::string_view text) {
  constexpr Name<int64_t> kUnits[] = {{1 << 10, "k"}, {1 << 20, "m"}};
  const std::string_view digits = text.substr(0, text.empty() ? 0 : text.size() - 1);
  const std::string_view suffix = text.substr(digits.size());
  for (const auto& [unit, letter] : kUnits) {
    if (!same_name(suffix, letter)) continue;
    return unit * parse_integer(digits, fmt::format("{}, in {},", option_text("context"), suffix), 1,
                                kMaxContext / unit);
  }
  return parse_integer(text, option_text("context"), 1, kMaxContext);
}

void from_text(std::string_view text, Linears& linears) {
  linears = {.spelling = std::string(text)};
  for (const std::string_view item : split(text, "+")) {
    const auto parts = split(item, ":");
    const Shape shape = parse_shape(parts[0], option_text("linear"));
    if (shape.size() != 2 || parts.size() > 2)
      fail("{} is '{}', but must be NxK or NxK:FORMAT", option_text("linear"), item);
    LinearShape& linear = linears.shapes.emplace_back(LinearShape{shape[0], shape[1]});
    if (parts.size() == 2) linear.weights = parse<model::Scheme>(parts[1]);
  }
}

std::string to_string(const Linears& linears) {
  if (!linears.spelling.empty()) return linears.spelling;
  std::vector<std::string> items;
  for (const LinearShape& linear : linears.shapes) {
    std::string& item = items.emplace_back(fmt::format("{}x{}", linear.n, linear.k));
    if (linear.weights != model::Scheme::config) item += fmt::format(":{}", name(linear.weights));
  }
  return fmt::to_string(fmt::join(items, "+"));
}

const Field& field_at(const Configuration& configuration, const void* member) {
  for (const Field& field : fields_of<Configuration>()) {
    if (field.address(&configuration) == member) return field;
  }
  fail("this member is no option of the simulator");
}

// The switches are the last group of a Configuration.
bool is_switch(const Field& field) {
  return &field >= std::span(fields_of<Configuration>()).last(fields_of<Engine>().size()).data();
}

Configuration edited(Configuration configuration, const Edit& edit) {
  for (const Setting& setting : edit) setting.field->copy(setting.holder.get(), &configuration);
  return configuration;
}

Edit joined(Edit first, const Edit& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Edit without(Edit edit, const Field& field) {
  std::erase_if(edit, [&](const Setting& setting) { return setting.field == &field; });
  return edit;
}

Edit edit_to(const Configuration& configuration) {
  static const Configuration kDefault;
  const auto holder = std::make_shared<const Configuration>(configuration);
  Edit edit;
  for (const Field& field : fields_of<Configuration>()) {
    // An option that has no default, as a switch has none, counts once it is set.
    const bool differs = field.is_set(&kDefault) ? field.print(&kDefault) != field.print(&configuration)
                                                 : field.is_set(&configuration);
    if (differs) edit.push_back({&field, holder});
  }
  return edit;
}

bool touches(const Edit& edit, const Field& field) {
  return std::ranges::count(edit, &field, &Setting::field) > 0;
}

std::string to_string(const Edit& edit, std::string_view separator) {
  std::string text;
  for (const Setting& setting : edit) {
    if (!text.empty()) text += separator;
    text += fmt::format("{}={}", setting.key(), setting.text());
  }
  return text;
}

}  // namespace mxref::sim
