#include "base/fields.h"

#include <algorithm>

#include "base/advice.h"

namespace mxref::inline base {

std::optional<std::string_view> lookup(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::nullopt : std::optional<std::string_view>(found->second);
}

const Field* find_field(std::span<const Field> fields, std::string_view key) {
  auto found = std::ranges::find(fields, key, &Field::key);
  if (found == fields.end()) {
    found = std::ranges::find_if(fields, [&](const Field& field) { return same_name(field.key, key); });
  }
  return found == fields.end() ? nullptr : &*found;
}

std::string keys_of(std::span<const Field> fields) {
  std::string keys;
  for (const Field& field : fields) keys += (keys.empty() ? "" : ", ") + field.key;
  return keys;
}

namespace untyped {

void assign(std::span<const Field> fields, void* request, const Metadata& given) {
  if (given.empty()) return;
  for (const auto& [key, text] : given) {
    const Field* field = find_field(fields, key);
    if (field == nullptr) {
      throw UnknownOption(fmt::format("unknown option '{}'; choose from {}", key, keys_of(fields)));
    }
    field->parse(request, option_text(field->key), text);
  }
  check(fields, request);
}

void read(std::span<const Field> fields, void* request, const Metadata& metadata, const std::string& prefix) {
  if (metadata.empty()) return;
  for (const Field& field : fields) {
    const auto found = metadata.find(prefix + field.key);
    if (found != metadata.end()) field.parse(request, found->first, found->second);
  }
}

void write(std::span<const Field> fields, const void* request, Metadata& metadata,
           const std::string& prefix) {
  for (const Field& field : fields) {
    if (field.is_set(request)) metadata[prefix + field.key] = field.print(request);
  }
}

void check(std::span<const Field> fields, const void* request) {
  for (const Field& field : fields) {
    if (!field.is_set(request)) continue;
    field.check_range(request, option_text(field.key));
    if (!field.needs.empty() && !find_field(fields, field.needs)->is_set(request)) {
      fail("{} applies only with {}", option_text(field.key), option_text(field.needs));
    }
  }
}

}  // namespace untyped
}  // namespace mxref::inline base
