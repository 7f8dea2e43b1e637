// The typed front door, the text door beside it, and options that have no effect.
#include "base/file_io.h"
#include "sim/views/views.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"

namespace mxref::sim {
namespace {

constexpr const char* kV41 = "deepseek-v4.1-flash";
constexpr const char* kLlama = "llama-3.1-70b";

std::string idle_keys(const Study& study) {
  std::string keys;
  for (const IdleSetting& idle : study.no_effect) keys += idle.setting.key() + ' ';
  return keys;
}

TEST_CASE("a typed request gives what its text does") {
  Request request{.model = kV41,
                  .base = {.workload = {.tp = 4, .ep = kSameAsTp}, .hardware = "mi350x"},
                  .sweep = {{setting(&Workload::batch, 1), setting(&Workload::batch, 8)}},
                  .vs = {setting(&Engine::dequant, model::When::per_step)}};
  request.base.switches.set(&Engine::kv, model::KvFormat::native);
  const Study from_text = simulate(kV41, {{"tp", "4"},
                                          {"ep", "tp"},
                                          {"hardware", "mi350x"},
                                          {"batch", "1,8"},
                                          {"kv", "native"},
                                          {"vs", "dequant=per-step"}});
  const Study typed = simulate(request);
  CHECK(to_json_text(typed) == to_json_text(from_text));
  CHECK(to_text(typed) == to_text(from_text));

  const Linears linears{.shapes = {{5120, 576}, {64, 64, model::Scheme::bf16}}};
  CHECK(to_text(simulate({.base = {.linear = linears}})) ==
        to_text(simulate("", {{"linear", "5120x576+64x64:bf16"}})));
}

TEST_CASE("a typed request is checked too") {
  CHECK_THROWS_WITH(simulate({.model = kLlama, .base = {.workload = {.tp = 0}}}), Says("tp is 0"));
  CHECK_THROWS_WITH(simulate({.model = kLlama, .vs = {setting(&Engine::k_alignment, 0)}}),
                    Says("--k-alignment is 0"));
  CHECK_THROWS_WITH(simulate({.base = {.linear = Linears{}}}), Says("0 linears"));
}

TEST_CASE("whatever has no effect is named") {
  CHECK(idle_keys(simulate(kLlama, {{"vs", "kv=native"}})) == "kv ");
  CHECK(idle_keys(simulate(kLlama, {{"vs", "kv=native,tp=2"}})) == "kv ");
  CHECK(idle_keys(simulate(kLlama, {{"vs", "tp=1"}})) == "tp ");
  CHECK(idle_keys(simulate(kLlama, {{"engram", "hbm,host"}})) == "engram ");
  CHECK(idle_keys(simulate(kLlama, {{"weights", "bf16"}, {"engine", "vllm-before"}})) == "weights engine ");
  CHECK(idle_keys(simulate("", {{"linear", "64x128"}, {"tp", "4"}, {"context", "1k"}, {"speculate", "1"}})) ==
        "tp context ");
  const Study one_linear = simulate("", {{"linear", "64x128"}});
  CHECK(idle_keys(replay(plan_of(one_linear), {.base = {.workload = {.batch = 2}, .hardware = "h100"}})) ==
        "batch ");
}

TEST_CASE("an effect anywhere in a study counts") {
  CHECK(simulate(kLlama, {{"vs", "kv=fp8"}}).no_effect.empty());
  CHECK(simulate(kLlama, {{"vs", "hardware=h100"}}).no_effect.empty());
  CHECK(simulate(kLlama, {{"dequant", "at-load"}}).no_effect.empty());  // The engine's own value.
  // At one point of a sweep, in the second configuration, and in late layers.
  CHECK(simulate(kV41, {{"tp", "1,2,4"}, {"vs", "dequant=per-step"}}).no_effect.empty());
  CHECK(simulate(kV41, {{"dequant", "per-step"}, {"vs", "tp=4"}}).no_effect.empty());
  CHECK(simulate(kV41, {{"context", "1m"}, {"index-scores", "candidates"}}).no_effect.empty());
}

TEST_CASE("a plan of the first release opens, and is made again byte for byte") {
  const std::string path = test::source_file("data/plans/v1-linears.json").string();
  const Study made =
      simulate("", {{"linear", "5120x576+256x2048:fp8-block-e8m0+256x2048"}, {"engine", "vllm-before"}});
  CHECK(to_json_text(plan_of(made)) == map_file(path).bytes);
  const Cost replayed = replay(path).points.at(0).base.step;
  CHECK(replayed.launches == 7 + 4 + 2);
  CHECK(replayed.requested_bytes == made.points.at(0).base.step.requested_bytes);
}

}  // namespace
}  // namespace mxref::sim
