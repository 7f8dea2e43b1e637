#include "reference/scale_rule.h"

namespace mxref::inline reference {

// clang-format off
Names<ScaleRule> names_of(ScaleRule) {
  using enum ScaleRule;
  static constexpr Name<ScaleRule> kRows[] = {
      {rceil, "rceil"}, {floor, "floor"}, {floor, "ocp"}, {ceil, "ceil"}, {even, "even"},
      {vllm, "vllm"}, {vllm_torch, "vllm-torch"}, {vllm_floor, "vllm-floor"}, {aiter_hip, "aiter-hip"},
      {aiter_triton, "aiter-triton"}, {flashinfer, "flashinfer"}, {deepgemm, "deepgemm"}, {plain_f32, "plain-f32"},
      {vllm_f32, "vllm-f32"}, {vllm_triton_f32, "vllm-triton-f32"}, {aiter_f32, "aiter-f32"},
  };
  return {"scale rule", kRows};
}
// clang-format on

}  // namespace mxref::inline reference
