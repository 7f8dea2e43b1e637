#include "verify/case_version.h"

#include "reference/target.h"

namespace mxref::verify {
namespace {

constexpr const char* kVersionKey = "mxref_format";
constexpr const char* kTargetKey = "target";

bool states(const Metadata& metadata, Target target) {
  const auto text = lookup(metadata, kTargetKey);
  return text && try_parse<Target>(*text) == target;
}

}  // namespace

int case_format_of(const Metadata& metadata) {
  const auto text = lookup(metadata, kVersionKey);
  if (!text) return kCaseFormat;
  const int64_t version = parse_integer(*text, kVersionKey, kOldestCaseFormat, INT32_MAX);
  if (version > kCaseFormat)
    fail("its mxref_format is {}, but this version reads up to {}; use a newer mxref", *text, kCaseFormat);
  return static_cast<int>(version);
}

Metadata in_newest_format(Metadata metadata) {
  if (case_format_of(metadata) == 1 && states(metadata, Target::gfx942_bf16)) {
    metadata[kTargetKey] = name(Target::gfx942_bf16_v1);
    metadata[kVersionKey] = "2";
  }
  return metadata;
}

Metadata in_oldest_format(Metadata metadata) {
  metadata[kVersionKey] = states(metadata, Target::gfx942_bf16) ? "2" : "1";
  if (states(metadata, Target::gfx942_bf16_v1)) metadata[kTargetKey] = name(Target::gfx942_bf16);
  return metadata;
}

}  // namespace mxref::verify
