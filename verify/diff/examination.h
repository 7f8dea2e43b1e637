// One output under examination. What several steps need to know of it is worked out once, when it is first
// asked for.
#pragma once

#include "verify/diff/survey.h"
#include "verify/diff/variants.h"
#include "verify/same_bits.h"

namespace mxref::verify {

class Examination {
 public:
  // Whole passes over a large output run on `device`. Refuses one that is absent.
  Examination(const Subject& subject, DeviceKind device);

  const Subject& subject() const { return subject_; }
  const Excerpt& excerpt() const { return excerpt_; }
  bool has_gpu() const { return gpu_ != nullptr; }
  Tensor dot(const DotInputs& inputs, const DotOptions& options);

  Yardstick& yardstick();
  // The right reading with the yardstick's noise, and how to call that.
  Reading right();
  std::string reference();

  // Null if the output is too small to need one, or its excerpt already fails.
  const Survey* survey();
  const Survey* survey_if_made() const { return survey_ ? &*survey_ : nullptr; }

 private:
  template <class Work>
  auto on_gpu_or_cpu(const Work& work);
  bool excerpt_passes(const Noise& noise) const;

  const Subject& subject_;
  Excerpt excerpt_;
  std::unique_ptr<Device> gpu_;  // Or null.
  bool may_leave_gpu_;
  std::optional<Yardstick> yardstick_;
  bool needs_promoted_ = false;
  bool surveyed_ = false;
  std::optional<Survey> survey_;
};

}  // namespace mxref::verify
