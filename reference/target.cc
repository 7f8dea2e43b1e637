#include "reference/target.h"

namespace mxref::inline reference {

// clang-format off
Names<Target> names_of(Target) {
  using enum Target;
  static constexpr Name<Target> kRows[] = {
      {exact, "exact"}, {gfx950, "gfx950"}, {gfx950_bf16, "gfx950-bf16"}, {gfx942_bf16, "gfx942-bf16"},
      {gfx942_fp8, "gfx942-fp8"}, {sm90_bf16, "sm90-bf16"}, {sm90_fp8, "sm90-fp8"},
      {gfx942_bf16_v1, "gfx942-bf16-v1"},
  };
  return {"target", kRows};
}

Names<Scaling> names_of(Scaling) {
  using enum Scaling;
  static constexpr Name<Scaling> kRows[] = {{automatic, "auto"}, {dot_scaled, "dot-scaled"}, {software, "software"}};
  return {"scaling", kRows};
}
// clang-format on

}  // namespace mxref::inline reference
