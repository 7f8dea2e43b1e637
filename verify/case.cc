#include "verify/case.h"

#include <algorithm>

#include "base/advice.h"
#include "io/conventions.h"
#include "io/operands.h"

namespace mxref::verify {
namespace {

constexpr const char* kCaseTensors[] = {"a",         "a_scale", "a_scale_2", "b",  "b_scale",
                                        "b_scale_2", "acc",     "bias",      "out"};

// The earlier content of an operand, for the fault stale-input.
constexpr std::string_view kPrevious = "previous_";

// Why a tensor that is none of a case's could bear on its result; empty if it could not.
std::string why_it_could_bear(const std::string& name, const Tensor& tensor, const DotInputs& inputs) {
  for (const char* known : kCaseTensors) {
    if (same_name(name, known) || (name.size() > 3 && is_misspelling(name, known)))
      return fmt::format("may be meant as {}", known);
  }
  for (const auto& [operand, label] : {std::pair{&inputs.a, "a"}, {&inputs.b, "b"}}) {
    if (operand->scales() || spec(operand->format()).bits() > 8) continue;
    return fmt::format("may be the {0}_scale that is missing", label);
  }
  if (io::is_named_like_scales(name) || mentions(name, {"bias", "alpha", "offset", "expert"}))
    return "its name says that it bears on the result";
  if (is_integer(tensor.dtype()) && size_of(tensor.dtype()) > 1) return "";
  const int64_t rows = inputs.a.batch() * inputs.a.rows();
  for (const int64_t size : {int64_t{1}, rows, inputs.b.rows(), rows * inputs.b.rows()}) {
    if (tensor.size() == size) return "it has the size of a scale, a bias or an output";
  }
  for (const ScaledTensor* operand : {&inputs.a, &inputs.b}) {
    if (tensor.shape() == scale_shape(operand->shape(), Tile()))
      return "it has the shape of an operand's scales";
  }
  return "";
}

// A product under scales of zero is zero whatever a kernel does.
void note_zero_scales(const ScaledTensor& operand, std::string_view label, Provenance& provenance) {
  if (!operand.scales()) return;
  const auto bytes = operand.scales()->view();
  if (std::ranges::any_of(bytes, [](uint8_t byte) { return byte != 0; })) return;
  provenance.notes.push_back(
      fmt::format("every byte of {}_scale is 0, so this case shows little; were the scales loaded?", label));
}

// Only the commands have that option.
std::string_view or_ignore() { return in_option_style(", or list it under --ignore", ""); }

// The keys of a case's metadata that bear on its result.
std::vector<std::string> keys_of_case() {
  std::vector<std::string> keys = {"mxref_format"};
  for (const Field& field : fields_of<CaseOptions>()) keys.push_back(field.key);
  keys.emplace_back("out_layout");
  for (const char* tensor : kCaseTensors) {
    for (const Field& field : fields_of<io::View>()) keys.push_back(fmt::format("{}_{}", tensor, field.key));
  }
  return keys;
}

}  // namespace

std::optional<io::StoredTensor> StoredCase::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Tensor> StoredCase::dense(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? std::nullopt : std::optional(found->second.dense(name));
}

io::StoredOperand StoredCase::operand(int side) const {
  const std::string name = side == 0 ? "a" : "b";
  auto codes = find(name);
  if (!codes) fail("there is no tensor '{}'", name);
  return {std::move(*codes), find(name + "_scale"), find(name + "_scale_2"),
          side == 0 ? options.a : options.b, name + "_"};
}

bool is_case_tensor(std::string_view name) {
  if (name.starts_with(kPrevious)) name.remove_prefix(kPrevious.size());
  return std::ranges::count(kCaseTensors, name) > 0;
}

Case make_case(StoredCase stored) {
  auto [a, b] = io::read_operands(stored.operand(0), stored.operand(1));
  Case result{.inputs = {std::move(a), std::move(b), stored.dense("acc"), stored.dense("bias")},
              .out = stored.dense("out")};
  check_shapes(result.inputs);
  result.options = options_for(result.inputs, stored.options.arithmetic);
  result.stored = std::move(stored);
  for (const auto& [bare, other, label] :
       {std::tuple{&result.inputs.a, &result.inputs.b, "a"}, {&result.inputs.b, &result.inputs.a, "b"}}) {
    if (bare->scales() || !other->scales() || spec(bare->format()).bits() > 8) continue;
    result.provenance.notes.push_back(fmt::format("there is no {}_scale, so those scales count as 1", label));
  }
  if (auto doubt = io::doubt_about_b(result.stored.operand(1))) result.provenance.notes.push_back(*doubt);
  note_zero_scales(result.inputs.a, "a", result.provenance);
  note_zero_scales(result.inputs.b, "b", result.provenance);
  return result;
}

Case make_case(const io::TensorSet& file, const CaseOptions& overrides,
               const std::vector<std::string>& ignore) {
  // An override also stands in for a value that could not be parsed.
  io::TensorSet rest = file;
  for (const auto& [key, unused] : to_metadata(overrides)) rest.metadata.erase(key);
  for (const std::string& name : ignore) {
    if (is_case_tensor(name)) fail("{} is a part of the case, and cannot be ignored", name);
    rest.metadata.erase(name);
    rest.tensors.erase(name);
  }
  check_case_metadata(rest);
  rest.require("a");
  rest.require("b");
  StoredCase stored{.options =
                        overlaid(from_metadata<CaseOptions>(in_newest_format(rest.metadata)), overrides)};
  const io::LayoutClaims claims(rest.metadata);
  claims.check("b", stored.options.b, "b_");
  claims.check("a", stored.options.a, "a_");
  refuse_stray_keys(rest, "a");
  refuse_stray_keys(rest, "b");
  for (const auto& [name, tensor] : rest.tensors) {
    if (is_case_tensor(name)) stored.tensors[name] = stored_tensor(rest, name);
    if (name == "offsets" || name == "experts")
      fail("there is a tensor '{}', but mxref has no grouped products", name);
  }

  Case result = make_case(std::move(stored));
  for (const auto& [name, tensor] : rest.tensors) {
    if (is_case_tensor(name)) continue;
    if (const std::string reason = why_it_could_bear(name, tensor, result.inputs); !reason.empty()) {
      fail("the tensor '{}' is none of a case's, and {}. Rename it{}", name, reason, or_ignore());
    }
    result.provenance.notes.push_back(fmt::format("the case's tensor {} was not used", name));
  }
  return result;
}

std::optional<Case> with_row_as_matrix(const Case& source) {
  const ScaledTensor& a = source.inputs.a;
  if (a.codes().rank() > 1) return std::nullopt;
  const auto as_matrix = [](const Tensor& row) { return row.reinterpreted(row.dtype(), {1, row.size()}); };
  Case result = source;
  result.inputs.a = a.with_data(as_matrix(a.codes()),
                                a.scales() ? std::optional(as_matrix(*a.scales())) : std::nullopt, a.tile());
  if (source.inputs.acc) result.inputs.acc = as_matrix(*source.inputs.acc);
  if (source.out) result.out = as_matrix(*source.out);
  return result;
}

void check_case_metadata(const io::TensorSet& file) {
  case_format_of(file.metadata);  // Refuses a newer one.
  static const std::vector<std::string> known = keys_of_case();
  for (const auto& [key, value] : file.metadata) {
    if (std::ranges::count(known, key) > 0) continue;
    // Such as x_format, for a tensor x that is none of a case's.
    const std::string owner = key.substr(0, key.rfind('_'));
    if (file.tensors.contains(owner) && std::ranges::count(kCaseTensors, owner) == 0) continue;
    for (const std::string& meant : known) {
      if (is_misspelling(key, meant)) fail("the key '{}' is not known; is it {}?", key, meant);
    }
    const bool of_operand = key.starts_with("a_") || key.starts_with("b_");
    const bool is_factor = (io::is_named_like_scales(key) || key == "alpha") && !value.empty() &&
                           value.find_first_not_of("0123456789+-.,eE[] ") == std::string::npos;
    if (of_operand || is_factor || mentions(key, {"activation", "gate_layout"})) {
      fail("the key '{}' may bear on the result, but is not known; remove it{}", key, or_ignore());
    }
  }
}

DotOptions options_for(const DotInputs& inputs, const Stated<DotOptions>& stated) {
  DotOptions options = *stated;
  const bool exact_only = inputs.a.block_format().is_exact_only() || inputs.b.block_format().is_exact_only();
  if (exact_only && !stated.has(&DotOptions::target)) options.target = Target::exact;
  return options;
}

io::TensorSet to_tensors(const DotInputs& inputs, const io::Layouts& a, const io::Layouts& b) {
  io::TensorSet set;
  put(set, "a", to_stored(inputs.a, a));
  put(set, "b", to_stored(inputs.b, b));
  if (inputs.acc) set.tensors["acc"] = *inputs.acc;
  if (inputs.bias) set.tensors["bias"] = *inputs.bias;
  return set;
}

io::TensorSet with_output(io::TensorSet file, Tensor out, const DotOptions& options) {
  file.tensors["out"] = std::move(out);
  io::forget_storage(file.metadata, "out");
  add_metadata(file.metadata, options);
  file.metadata = in_oldest_format(std::move(file.metadata));
  return file;
}

}  // namespace mxref::verify
