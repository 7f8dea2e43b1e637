#include "python/call.h"

#include <nanobind/stl/string.h>

#include <chrono>

#include "base/progress_line.h"

namespace mxref::python {
namespace {

std::string to_setting(nb::handle value) {
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value) || PyRange_Check(value.ptr()) ||
      PyAnySet_Check(value.ptr())) {
    std::string list;
    for (const nb::handle item : value) (list += list.empty() ? "" : ",") += to_setting(item);
    return list;
  }
  return nb::cast<std::string>(value.is_type() ? nb::str(value.attr("__name__")) : nb::str(value));
}

std::map<std::string, std::span<const Field>>& fields_by_call() {
  static std::map<std::string, std::span<const Field>> fields;
  return fields;
}

ProgressListener::Callback interruptible_progress() {
  using Clock = std::chrono::steady_clock;
  constexpr auto kPause = std::chrono::milliseconds(50);
  return [line = ProgressLine(), next = Clock::now() + kPause, kPause](std::string_view what, int64_t done,
                                                                       int64_t total) mutable {
    line(what, done, total);
    if (done >= total || Clock::now() < next) return;
    next = Clock::now() + kPause;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
}

}  // namespace

Metadata to_settings(const nb::dict& keywords) {
  Metadata settings;
  for (const auto& [key, value] : keywords) {
    if (!value.is_none()) settings[nb::cast<std::string>(key)] = to_setting(value);
  }
  return settings;
}

Metadata to_settings(const nb::dict& keywords, std::span<const Field> fields) {
  for (const auto& [keyword, value] : keywords) {
    const auto key = nb::cast<std::string>(keyword);
    if (find_field(fields, key) != nullptr) continue;
    throw UnknownOption(
        fmt::format("unexpected keyword argument '{}'; the options are {}", key, keys_of(fields)));
  }
  return to_settings(keywords);
}

void list_keywords(const std::string& call, std::span<const Field> fields) {
  fields_by_call()[call] = fields;
}

std::string keywords_of(const std::string& call) {
  std::string text;
  for (const Field& field : fields_by_call().at(call)) text += fmt::format("{}: {}\n", field.key, field.help);
  return text;
}

Working::Working() : listener_(interruptible_progress()) {}

}  // namespace mxref::python
