#include "sim/request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "base/advice.h"

namespace mxref::sim {
namespace {

// What the text of a request has besides a Configuration's options.
struct StudyOptions {
  MXREF_REQUEST;
  MXREF_OPTION(std::string, set, {}, "KEY=VALUE,... of switches or options");
  MXREF_OPTION(std::string, vs, {}, "KEY=VALUE,...: compare with a second configuration that has these");
  MXREF_OPTION(std::string, explain, {}, "Show this op's kernels and buffers");
};

// In a sweep these change slowest, the first most of all. The others follow in the order of their
// declarations.
constexpr std::string_view kSlowestFirst[] = {"hardware", "engine", "weights", "linear",   "layers",
                                              "tp",       "ep",     "context", "speculate"};

std::vector<Field> with_study_options(std::vector<Field> fields) {
  std::ranges::copy(fields_of<StudyOptions>(), std::back_inserter(fields));
  return fields;
}

// The fields of a Configuration that are among `known`, in the order of a sweep.
std::vector<const Field*> sweep_order(std::span<const Field> known) {
  std::vector<const Field*> fields;
  for (const Field& field : fields_of<Configuration>()) {
    if (std::ranges::count(known, field.key, &Field::key) > 0) fields.push_back(&field);
  }
  std::ranges::sort(fields, {}, [](const Field* field) {
    return std::pair(std::ranges::find(kSlowestFirst, field->key), field);
  });
  return fields;
}

Setting parse_setting(const Field& field, std::string_view text) {
  const auto holder = std::make_shared<Configuration>();
  if (is_switch(field)) {
    model::parse_switch(field, holder.get(), text);
  } else {
    field.parse(holder.get(), option_text(field.key), text);
  }
  return {&field, holder, std::string(text)};
}

// A file's name or JSON text may hold commas of its own.
bool is_one_document(const Field& field, std::string_view text) {
  std::error_code unreachable;
  return field.names_file && (text.starts_with('{') || std::filesystem::is_regular_file(text, unreachable));
}

// Collects the values that were listed for each option.
class Lists {
 public:
  explicit Lists(std::span<const Field> known) : fields_(sweep_order(known)), values_(fields_.size()) {}

  void add_option(std::string_view key, std::string_view text) {
    const size_t list = start(key);
    if (is_one_document(*fields_[list], text)) return add(list, text);
    for (const std::string_view value : split(text, ",")) add(list, value);
  }

  // "a=1,2,b=3"
  void add_assignments(std::string_view option, std::string_view text) {
    std::optional<size_t> list;
    for (std::string_view piece : split(text, ",")) {
      if (const size_t equals = piece.find('='); equals != std::string_view::npos) {
        list = start(piece.substr(0, equals));
        piece = split(piece.substr(equals + 1), "").front();  // Without its blanks.
      }
      if (!list) fail("{} takes KEY=VALUE, not '{}'", option_text(option), piece);
      add(*list, piece);
    }
  }

  // Of the options that were given, in the order of a sweep.
  std::vector<std::vector<Setting>> finish() {
    std::erase_if(values_, [](const std::vector<Setting>& values) { return values.empty(); });
    return std::move(values_);
  }

 private:
  size_t start(std::string_view key) {
    std::vector<std::string> keys;
    for (size_t list = 0; list < fields_.size(); ++list) {
      keys.push_back(model::dashed_key(*fields_[list]));
      if (!same_name(keys.back(), key)) continue;
      if (!values_[list].empty()) fail("{} is given twice", keys.back());
      return list;
    }
    throw UnknownOption(
        fmt::format("unknown option or switch '{}'; choose from {}", key, fmt::join(keys, ", ")));
  }

  void add(size_t list, std::string_view text) {
    if (std::ssize(values_[list]) == kMaxSweep) fail("a sweep has at most {} configurations", kMaxSweep);
    values_[list].push_back(parse_setting(*fields_[list], text));
  }

  std::vector<const Field*> fields_;
  std::vector<std::vector<Setting>> values_;  // By field.
};

}  // namespace

std::vector<Edit> points_of(const Request& request) {
  std::vector<Edit> points = {{}};
  for (const std::vector<Setting>& values : request.sweep) {
    if (values.empty()) fail("a sweep has a list without values");
    if (std::ssize(points) * std::ssize(values) > kMaxSweep)
      fail("a sweep has at most {} configurations", kMaxSweep);
    std::vector<Edit> wider;
    for (const Edit& point : points) {
      for (const Setting& value : values) wider.emplace_back(point).push_back(value);
    }
    points = std::move(wider);
  }
  return points;
}

std::span<const Field> sim_options() {
  static const std::vector<Field> fields = with_study_options(fields_of<Configuration>());
  return fields;
}

// A plan has settled everything else.
std::span<const Field> replay_options() {
  static const std::vector<Field> fields = with_study_options({*setting(&Configuration::hardware, "").field});
  return fields;
}

Request read_request(const Metadata& options, std::span<const Field> known) {
  Request request;
  Lists base(known);
  Lists other(known);
  for (const auto& [key, text] : options) {
    if (same_name(key, "set")) {
      base.add_assignments(key, text);
    } else if (same_name(key, "vs")) {
      other.add_assignments(key, text);
    } else if (same_name(key, "explain")) {
      request.explain = text;
    } else {
      base.add_option(key, text);
    }
  }
  for (const std::vector<Setting>& values : other.finish()) {
    if (values.size() > 1) {
      fail("{} takes one value for {}; to sweep it, list its values with {}", option_text("vs"),
           values.front().key(), option_text("set"));
    }
    request.vs.push_back(values.front());
  }
  for (std::vector<Setting>& values : base.finish()) {
    if (values.size() == 1) {
      request.base = edited(std::move(request.base), values);
    } else {
      request.sweep.push_back(std::move(values));
    }
  }
  return request;
}

}  // namespace mxref::sim
