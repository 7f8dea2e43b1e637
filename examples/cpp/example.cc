// The installed library from C++: a golden, a diff, the differential suite and the simulator.
#include <cstdio>

#include "reference/dot.h"
#include "sim/simulate.h"
#include "verify/diff.h"
#include "verify/golden.h"
#include "verify/suite/check.h"

int main() try {
  const mxref::Case golden = mxref::make_case(mxref::make_golden({{"shape", "8x256x576"}}));

  // The output of another GPU stands in for your kernel's.
  const mxref::Tensor out = mxref::dot(golden.inputs, {.target = mxref::Target::sm90_bf16});
  const mxref::DiffReport report = mxref::diff(golden, out);
  fmt::print("{}", to_text(report));

  const mxref::SuiteReport suite =
      mxref::check(*mxref::open_device(mxref::DeviceKind::automatic), {.m = {1}, .max_rows = 32});
  fmt::print("{} checks of the kernels passed, and {} failed\n", suite.passed(), suite.failed());

  const mxref::Study study = mxref::simulate("deepseek-v4.1-flash", {{"tp", "4"}});
  fmt::print("the checkpoint has {} bytes\n", study.points[0].base.checkpoint_bytes);
  return report.verdict == mxref::Verdict::mismatch || suite.failed() > 0 ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
