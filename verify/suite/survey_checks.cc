// The kernels with which diff surveys a large output, against the same survey on the CPU.
#include <cmath>
#include "verify/diff/survey.h"
#include "verify/diff/yardstick.h"
#include "verify/suite/checks.h"

namespace mxref::verify::suite {
namespace {

void check_survey(Checker& checker, const DotInputs& inputs, Format format, bool spoil) {
  DotOptions options{.target = Target::sm90_bf16, .out = format};
  if (why_refused(inputs, options)) options.target = Target::exact;
  Tensor out = dot(inputs, options);
  const int64_t spoilt = out.size() - 2;
  constexpr uint8_t kSignBit = 0x80;
  if (spoil) out.edit()[(spoilt + 1) * size_of(out.dtype()) - 1] ^= kSignBit;
  const Case source{.inputs = inputs};
  const Subject subject(source, out);
  Reading reading = subject.right;
  reading.noise = Yardstick(Excerpt(subject)).loosest();
  const Survey expected = survey_of(subject, reading, nullptr);

  const std::string label = fmt::format("{}, {}", name(format), spoil ? "one wrong sign" : "right");
  checker.repeat(label, 64 * out.size() * subject.k_count(), [&](Device& device) {
    const Survey found = survey_of(subject, reading, &device);
    checker.require(found.passes != spoil, spoil ? "the output passes" : "the output does not pass");
    checker.require(!spoil || found.hard.front() == spoilt, "another output is blamed");
    checker.require(found.distance && expected.distance &&
                        found.distance->error == expected.distance->error &&
                        found.distance->exact == expected.distance->exact,
                    "the sums of squares differ");
    // A CPU without FMA sums the outputs' sizes a little differently.
    constexpr double kSlack = 1e-3;
    checker.require(std::abs(found.noise_share - expected.noise_share) <= kSlack * expected.noise_share,
                    "the share of the allowed noise differs");
  });
}

void check_surveys(Checker& checker) {
  // The rows and columns cross the kernel's tiles.
  constexpr Sizes kSizes = {261, 131, 96};
  DotInputs inputs = {checker.operand(Pattern::varied, 0, kSizes.m, kSizes.k, kMxfp8),
                      checker.operand(Pattern::varied, 1, kSizes.n, kSizes.k, kMxfp4)};
  check_survey(checker, inputs, Format::bf16, false);
  inputs.acc = make_addend(Pattern::varied, 0, 0, {kSizes.m, kSizes.n});
  inputs.bias = make_addend(Pattern::varied, 0, 1, {kSizes.n});
  check_survey(checker, inputs, Format::f32, true);
  const ScaledTensor weight = checker.operand(Pattern::gaussian, 1, kSizes.n, kSizes.k, kNvfp4);
  const Tensor batch = checker.operand(Pattern::gaussian, 0, 3 * 7, kSizes.k, kBf16).codes();
  check_survey(checker, {{batch.reinterpreted(DType::bf16, {3, 7, kSizes.k}), std::nullopt}, weight},
               Format::f16, true);
  checker.against("the same survey on the CPU");
}

}  // namespace

void add_survey_checks(std::vector<Check>& checks) {
  checks.push_back({"Hardware targets computed on the device", "diff's survey of an output", check_surveys});
}

}  // namespace mxref::verify::suite
