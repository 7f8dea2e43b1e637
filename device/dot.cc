#include "device/dot.h"

namespace mxref {

DeviceKind dot_device(DeviceKind kind, Target) {
  if (kind == DeviceKind::hip || kind == DeviceKind::cuda) fail("this build has no {} back end", name(kind));
  return DeviceKind::cpu;
}

Tensor dot_on_device(DeviceKind kind, const DotInputs& inputs, const DotOptions& options) {
  dot_device(kind, options.target);
  return dot(inputs, options);
}

}  // namespace mxref
