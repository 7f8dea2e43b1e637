// golden.
#include "base/advice.h"
#include "cli/command.h"
#include "io/source.h"
#include "io/tensor_file.h"
#include "verify/golden_suite.h"

namespace mxref::cli {
namespace {

// The command has the flags of two requests, and --model picks one.
template <class Request>
void refuse_others(const Metadata& given, std::string_view reason) {
  for (const auto& [key, unused] : given) {
    if (find_field(fields_of<Request>(), key) == nullptr) fail("{} {}", option_text(key), reason);
  }
}

void write_suite(const Metadata& given, const std::string& folder, bool json) {
  refuse_others<verify::SuiteSpec>(given, "does not go with --model, whose goldens take that from the model");
  verify::Suite suite = plan_suite(parse_request<verify::SuiteSpec>(given));
  const Json manifest = write_suite(folder, suite);
  if (json) return fmt::print("{}", json_text(manifest));
  fmt::print("wrote {} goldens and manifest.json to {}{}\n", suite.entries.size(), printable(folder),
             computed_on(suite.device));
  for (const verify::SuiteEntry& entry : suite.entries)
    fmt::print("  {:<28} {}\n", entry.role, describe(entry.spec));
}

void write_golden(const Metadata& given, const std::string& path, bool json) {
  refuse_others<verify::GoldenRequest>(given, "applies only with --model");
  const verify::GoldenRequest request = verify::parse_golden(given);
  const verify::Golden golden = build_golden(request.spec, request.device);
  write_tensors(path, golden.file);
  if (json) {
    const Json result{{"file", path}, {"device", name(golden.device)}, {"settings", golden.file.metadata}};
    return fmt::print("{}", json_text(result));
  }
  fmt::print("wrote {}: {}{}\n", printable(path), describe(golden.spec), computed_on(golden.device));
}

void define_golden(const Command& command) {
  const auto output = command.argument("-o,--output", "The file to write, or with --model the folder");
  const Given given = command.options<verify::GoldenRequest>();
  command.options<verify::SuiteSpec>("With --model", given);
  command.run([=](bool json) {
    if (given->contains("model")) {
      write_suite(*given, *output, json);
    } else {
      write_golden(*given, *output, json);
    }
    return Status::fine;
  });
}

}  // namespace

void add_golden_command(CLI::App& program) {
  add_command(program, "golden", "Write seeded inputs with the output of a target, or a model's whole suite",
              "mxref golden --shape 8x5120x576 -o case.safetensors\n"
              "  mxref golden --model deepseek-v4.1-flash --tp 4 -o goldens",
              define_golden);
}

}  // namespace mxref::cli
