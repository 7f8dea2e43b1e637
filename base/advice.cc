#include "base/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

namespace mxref::inline base {
namespace {

std::atomic<OptionStyle> option_style = OptionStyle::flags;

}  // namespace

void set_option_style(OptionStyle style) { option_style = style; }

std::string option_text(std::string_view key, std::string_view value) {
  if (option_style == OptionStyle::keywords) {
    return value.empty() ? std::string(key) : fmt::format("{}=\"{}\"", key, value);
  }
  std::string flag = fmt::format("--{}", key);
  std::ranges::replace(flag, '_', '-');
  return value.empty() ? flag : fmt::format("{} {}", flag, value);
}

std::string_view in_option_style(std::string_view for_flags, std::string_view for_keywords) {
  return option_style == OptionStyle::flags ? for_flags : for_keywords;
}

}  // namespace mxref::inline base
