// Stored goldens of every version keep their meaning. Those named v1-* were written by the first release.
#include <set>

#include "io/safetensors.h"
#include "io/tensor_file.h"
#include "tests/reference/each_target.h"
#include "tests/support/files.h"
#include "verify/case_file.h"
#include "verify/diff.h"
#include "verify/golden.h"
#include "verify/golden_suite.h"

namespace mxref::verify {
namespace {

TEST_CASE("stored goldens open, and are made again byte for byte") {
  const test::ScratchFolder folder;
  std::set<Target> targets;
  for (const auto& entry : std::filesystem::directory_iterator(test::source_file("data/goldens"))) {
    const std::filesystem::path& path = entry.path();
    INFO(path);
    const Case stored = read_case(path.string());
    const Metadata metadata = io::read_safetensors(path).metadata;
    targets.insert(stored.options.target);
    CHECK(path.filename().string().starts_with(
        fmt::format("v{}-{}", metadata.at("mxref_format"), metadata.at("target"))));
    CHECK(dot(stored.inputs, stored.options) == *stored.out);
    CHECK(diff(stored, *stored.out, {.bit_for_bit = true, .nan_bits = true}).verdict == Verdict::identical);
    test::on_each_simd_target([&] {
      for (const Metadata& given : {metadata, Metadata{{"like", path.string()}}}) {
        write_tensors(folder / "again", make_golden(given));
        CHECK((map_file(folder / "again").bytes == map_file(path).bytes));
      }
    });
  }
  CHECK(targets.size() == all<Target>().size());
}

TEST_CASE("gfx942-bf16 in a file of version 1 is gfx942-bf16-v1") {
  const std::string path = test::source_file("data/goldens/v1-gfx942-bf16-nans.safetensors").string();
  io::TensorSet file = io::read_safetensors(path);
  const Case stored = make_case(file);
  CHECK(stored.options.target == Target::gfx942_bf16_v1);
  const Tensor newest = dot(stored.inputs, {.target = Target::gfx942_bf16});
  CHECK(newest != *stored.out);

  SECTION("but not in an option, which makes a file of version 2") {
    CHECK(make_case(file, from_metadata<CaseOptions>({{"target", "gfx942-bf16"}})).options.target ==
          Target::gfx942_bf16);
    const io::TensorSet remade = make_golden({{"like", path}, {"target", "gfx942-bf16"}});
    CHECK(remade.metadata.at("mxref_format") == "2");
    CHECK(remade.at("out") == newest);
    CHECK(make_case(remade).options.target == Target::gfx942_bf16);
  }
  SECTION("nor in a case that states no version") {
    file.metadata.erase("mxref_format");
    CHECK(make_case(file).options.target == Target::gfx942_bf16);
  }
}

TEST_CASE("a file states the oldest version that holds its target, and is read back with it") {
  for (const Target target : all<Target>()) {
    CAPTURE(name(target));
    const io::TensorSet file = with_output(make_golden({{"shape", "1x1x32"}}),
                                           Tensor::zeros(DType::f32, {1, 1}), {.target = target});
    CHECK(case_format_of(file.metadata) == (target == Target::gfx942_bf16 ? 2 : 1));
    CHECK(make_case(file).options.target == target);
  }
}

TEST_CASE("a newer golden is refused") {
  io::TensorSet golden = make_golden({{"shape", "1x1x32"}});
  golden.metadata["mxref_format"] = std::to_string(kCaseFormat + 1);
  CHECK_THROWS_WITH(make_case(golden), Says("use a newer mxref"));
}

TEST_CASE("a model's suite has the order of the engine's kernel, unless one is given") {
  const auto orders = [](const Metadata& given) {
    std::set<std::string> found;
    for (const SuiteEntry& entry : plan_suite(parse_request<SuiteSpec>(given)).entries)
      found.insert(fmt::format("{}: {}", entry.path, to_string(entry.spec.recipe.arithmetic->order)));
    return found;
  };
  using Texts = std::set<std::string>;
  CHECK(orders({{"model", "deepseek-v3"}}) ==
        Texts{"fp8 with software scales: chain,fma", "dequantize to bf16: chain"});
  CHECK(orders({{"model", "deepseek-v3"}, {"order", "chain"}}) ==
        Texts{"fp8 with software scales: chain", "dequantize to bf16: chain"});
  CHECK(orders({{"model", "deepseek-v4.1-flash"}}).contains("dot_scaled: chain"));
}

}  // namespace
}  // namespace mxref::verify
