#include "device/dot.h"

#include "base/advice.h"
#include "base/parallel.h"
#include "device/launch.h"
#include "device/memory.h"
#include "reference/dequantize.h"

namespace mxref::device {
namespace {

using kernels::ModelPasses;

void require_hardware_target(Target target) {
  if (target == Target::exact)
    fail("the target exact is computed on the CPU only; leave out {}", option_text("device"));
}

// Faulting a large output in takes as long as the kernels do, so it is done while they run.
void map_pages(std::span<uint8_t> memory) {
  constexpr int64_t kPage = 4096;
  constexpr int64_t kChunk = 512 * kPage;  // A huge page, which one thread should fault in.
  parallel_for("dot", std::ssize(memory) / kChunk, [&](int64_t chunk, int) {
    for (int64_t at = 0; at < kChunk; at += kPage) memory[chunk * kChunk + at] = 0;
  });
}

// One matrix of a batch, copied to the device.
class Operand {
 public:
  Operand(Device& device, const MatrixView& host, const Arithmetic& how)
      : view_(host), terms_(device, DType::u32, {host.cols, host.rows}) {
    view_.codes = copy(device, host.codes, host.rows * host.row_bytes());
    view_.scales = copy(device, host.scales_as<uint8_t>(), host.format.scale_bytes(host.rows, host.cols));
    launch_each(device, Kernel::model_decode, terms_.size(), kernels::DecodeTerms{terms(), view_, how});
  }

  const MatrixView& view() const { return view_; }
  uint32_t* terms() const { return terms_.data<uint32_t>(); }

 private:
  const uint8_t* copy(Device& device, const uint8_t* from, size_t bytes) {
    if (from == nullptr) return nullptr;
    uint8_t* to = memory_.emplace_back(device.allocate(bytes)).get();
    device.upload(to, {from, bytes});
    return to;
  }

  MatrixView view_;
  DeviceTensor terms_;
  std::vector<std::shared_ptr<uint8_t>> memory_;
};

// The `Unit` of sum_in_order, whose sums are whole output matrices.
struct DeviceUnit {
  Device& device;
  const Arithmetic& how;
  const Operand& a;
  const Operand& b;
  std::function<void(int64_t k_count)> on_progress;
  const ModelPasses::Operands operands = {how, a.view(), b.view()};
  const DeviceTensor device_operands = {device,
                                        Tensor::of(DType::u8, {sizeof(operands)}, std::vector{operands})};

  DeviceTensor zero() const {
    DeviceTensor sums(device, DType::f32, {a.view().rows, b.view().rows});
    device.fill(sums.data(), 0, sums.size() * sizeof(float));
    return sums;
  }

  void add(const DeviceTensor& sums, const DeviceTensor& other) const {
    launch_each(device, Kernel::model_add, sums.size(),
                kernels::AddSums{sums.data<float>(), other.data<float>()});
  }

  void chain(DeviceTensor& sums, int64_t begin, int64_t end) const {
    chain_with_scales(how, *this, sums, begin, end);
  }

  void add_scaled_tile(const DeviceTensor& sums, const DeviceTensor& dots, int64_t k) const {
    launch_each(device, Kernel::model_add_scaled, sums.size(),
                kernels::AddScaledTile{sums.data<float>(), dots.data<float>(), a.view(), b.view(), how, k});
  }

  // In launches of a fraction of a second.
  void passes(const DeviceTensor& sums, int64_t begin, int64_t end) const {
    constexpr int64_t kProductsPerLaunch = int64_t{1} << 38;
    const int64_t step = round_up(ceil_div(kProductsPerLaunch, sums.size()), kKMultiple);
    const int64_t blocks =
        ceil_div(a.view().rows, ModelPasses::kRows) * ceil_div(b.view().rows, ModelPasses::kThreads);
    for (int64_t k = begin; k < end; k += step) {
      const int64_t next = std::min(k + step, end);
      device.synchronize();  // So that progress is at most one launch ahead of the device.
      launch(device, Kernel::model_passes, blocks,
             ModelPasses::Args{sums.data<float>(), a.terms(), b.terms(), k, next,
                               device_operands.data<ModelPasses::Operands>(), how.unit});
      on_progress(next - k);
    }
  }
};

}  // namespace

DeviceKind dot_device(DeviceKind kind, Target target) {
  if (kind == DeviceKind::cpu || (kind == DeviceKind::automatic && target == Target::exact))
    return DeviceKind::cpu;
  require_hardware_target(target);
  return open_device(kind)->info().kind;
}

Tensor dot_on_device(DeviceKind kind, const DotInputs& inputs, const DotOptions& options) {
  kind = dot_device(kind, options.target);
  return kind == DeviceKind::cpu ? dot(inputs, options) : dot_on_device(*open_device(kind), inputs, options);
}

Tensor dot_on_device(Device& device, const DotInputs& inputs, const DotOptions& options) {
  require_hardware_target(options.target);
  const Arithmetic how = arithmetic_of(inputs, options);
  Tensor out(dtype_of(how.out), output_shape(inputs));
  if (out.size() == 0) return out;
  const std::optional<Tensor> acc = inputs.acc ? std::optional(cast(*inputs.acc, Format::f32)) : std::nullopt;
  std::optional<DeviceTensor> bias;
  if (inputs.bias) bias.emplace(device, cast(*inputs.bias, Format::f32));

  const int64_t count = out.rows() * out.cols();
  const DeviceTensor codes(device, out.dtype(), {count});
  Progress progress("dot", out.batch() * inputs.a.cols());
  int64_t done = 0;
  const auto on_progress = [&](int64_t k_count) {
    done += k_count;
    progress.report(done);
  };
  std::optional<Operand> b;
  for (int64_t i = 0; i < out.batch(); ++i) {
    const Operand a(device, inputs.a.matrix(i), how);
    if (i < inputs.b.batch()) b.emplace(device, inputs.b.matrix(i), how);
    const DeviceUnit unit{device, how, a, *b, on_progress};
    DeviceTensor sums = unit.zero();
    if (acc)
      device.upload(sums.data(), acc->view().subspan(i * count * sizeof(float), count * sizeof(float)));
    sum_in_order(how.order, inputs.a.cols(), unit, sums);
    launch_each(device, Kernel::model_finish, count,
                kernels::FinishOutputs{codes.data(), sums.data<float>(), bias ? bias->data<float>() : nullptr,
                                       out.cols(), how});
    const int64_t bytes = count * size_of(out.dtype());
    const std::span<uint8_t> to = out.edit().subspan(i * bytes, bytes);
    map_pages(to);
    device.download(to, codes.data());
  }
  return out;
}

}  // namespace mxref::device
