// How a message tells its reader to set an option: as a flag on the command line, as a keyword in Python.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mxref::inline base {

enum class OptionStyle : uint8_t { flags, keywords };

// For the whole process. It starts as `flags`.
void set_option_style(OptionStyle style);

// `--out-dtype bf16`, or `out_dtype="bf16"`. Without a value, `--out-dtype` or `out_dtype`.
std::string option_text(std::string_view key, std::string_view value = {});

// For advice that differs by more than its spelling, as where only the command has the option.
std::string_view in_option_style(std::string_view for_flags, std::string_view for_keywords);

}  // namespace mxref::inline base
