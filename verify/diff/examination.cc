#include "verify/diff/examination.h"

#include <algorithm>

#include "device/dot.h"
#include "verify/diff/trial.h"

namespace mxref::verify {
namespace {

// With fewer products, or rows of either operand, the CPU is done before a GPU has the operands.
constexpr int64_t kLeastProductsForGpu = int64_t{1} << 30;
constexpr int64_t kLeastRowsForGpu = 32;

std::unique_ptr<Device> gpu_for(const Subject& subject, DeviceKind kind) {
  const int64_t fewer_rows = std::min(subject.size() / subject.cols(), subject.cols());
  const bool gains =
      subject.size() > kLeastProductsForGpu / subject.k_count() && fewer_rows >= kLeastRowsForGpu;
  if (kind == DeviceKind::cpu || (kind == DeviceKind::automatic && !gains)) return nullptr;
  std::unique_ptr<Device> device = open_device(kind);
  return device->info().kind == DeviceKind::cpu ? nullptr : std::move(device);
}

// Hopper's fp8 unit is noisy enough to hide a small loss of precision in a kernel that does not use it. This
// says whether such a loss accounts for the excerpt down to the noise of the other units.
bool has_closer_cause(const Excerpt& excerpt, const Yardstick& yardstick) {
  const Noise& bounded = yardstick.bounded;
  // On data of one sign the unit's error is mostly a gain, and so is that of any such loss.
  const double own_gain = bounded.least_gain - yardstick.loosest().least_gain;
  if (own_gain > yardstick.loosest().spread / kRightMargin) return false;
  const Subject& subject = excerpt.subject();
  Reading right = subject.right;
  right.noise = bounded;
  const Standing standing = standing_of(subject, right);
  Trial trial(subject, right, standing);
  if (!trial.is_ample()) return false;
  for (const Fault& fault : precision_faults(subject)) {
    if (trial.explains({&fault})) return true;
  }
  trial.assume(tf32_variants(subject));
  if (trial.explains(Suspects())) return true;
  // Partial sums in bf16 are too noisy to hide there, and those in f16 go with no output in bf16.
  return subject.format != Format::bf16 && narrow_sums_of(excerpt, bounded).is_shown;
}

}  // namespace

Examination::Examination(const Subject& subject, DeviceKind device)
    : subject_(subject),
      excerpt_(subject),
      gpu_(gpu_for(subject, device)),
      may_leave_gpu_(device == DeviceKind::automatic) {}

// A GPU that nobody asked for is often full of the user's own tensors, which must not fail their test.
template <class Work>
auto Examination::on_gpu_or_cpu(const Work& work) {
  try {
    return work(gpu_.get());
  } catch (const Error&) {
    if (!gpu_ || !may_leave_gpu_) throw;
    gpu_.reset();
    return work(nullptr);
  }
}

Tensor Examination::dot(const DotInputs& inputs, const DotOptions& options) {
  return on_gpu_or_cpu([&](Device* gpu) {
    const bool on_cpu = gpu == nullptr || options.target == Target::exact;
    return on_cpu ? reference::dot(inputs, options) : device::dot_on_device(*gpu, inputs, options);
  });
}

bool Examination::excerpt_passes(const Noise& noise) const {
  Reading reading = excerpt_.subject().right;
  reading.noise = noise;
  return standing_of(excerpt_.subject(), reading).passes();
}

Yardstick& Examination::yardstick() {
  if (yardstick_) return *yardstick_;
  Yardstick& made = yardstick_.emplace(excerpt_);
  needs_promoted_ = made.promoted && !excerpt_passes(made.bounded) && excerpt_passes(*made.promoted);
  if (needs_promoted_ && has_closer_cause(excerpt_, made)) {
    needs_promoted_ = false;
    made.make_strict();
  }
  return made;
}

Reading Examination::right() {
  Reading reading = subject_.right;
  reading.noise = yardstick().loosest();
  return reading;
}

std::string Examination::reference() {
  yardstick();
  return plain_variant().name + (needs_promoted_ ? " within the noise of sm90-fp8" : "");
}

const Survey* Examination::survey() {
  if (!std::exchange(surveyed_, true)) {
    const bool suits = is_large(subject_) && !excerpt_.is_whole() && subject_.operand(1).batch() == 1;
    if (suits && excerpt_passes(yardstick().loosest()))
      survey_ = on_gpu_or_cpu([&](Device* gpu) { return survey_of(subject_, right(), gpu); });
  }
  return survey_if_made();
}

}  // namespace mxref::verify
