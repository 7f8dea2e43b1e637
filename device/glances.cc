#include "device/glances.h"

#include <algorithm>

#include "device/launch.h"
#include "device/memory.h"

namespace mxref::device {
namespace {

using kernels::Glance;
using kernels::Glances;

// All rows of an operand with their scales applied, as f64 [K, stride].
DeviceTensor decoded(Device& device, const ScaledTensor& operand, int64_t stride, ScaleDecode how) {
  DeviceTensor values(device, DType::f64, {operand.cols(), stride});
  if (stride > operand.batch() * operand.rows())
    device.fill(values.data(), 0, values.size() * sizeof(double));
  const DeviceTensor codes(device, operand.codes());
  const DeviceTensor scales(device, operand.scales().value_or(Tensor()));
  std::vector<float> factors;
  for (int64_t row = 0; operand.second_scales() && row < operand.batch() * operand.rows(); ++row)
    factors.push_back(operand.matrix().second_factor(row));
  const DeviceTensor second_factors(device, Tensor::of(DType::f32, {std::ssize(factors)}, factors));

  for (int64_t i = 0; i < operand.batch(); ++i) {
    MatrixView view = operand.matrix(i);
    view.codes = codes.data() + i * view.format.code_bytes(view.rows, view.cols);
    view.scales = scales.data() + i * view.format.scale_bytes(view.rows, view.cols);
    const float* const own_factors = factors.empty() ? nullptr : second_factors.data<float>() + i * view.rows;
    launch_each(device, Kernel::glance_decode, view.rows * view.cols,
                kernels::DecodeValues{values.data<double>() + i * view.rows, stride, view, own_factors, how});
  }
  return values;
}

// Each row of an f32 matrix, filled up with zeros to `cols`.
Tensor widened_to(const Tensor& matrix, int64_t cols) {
  if (matrix.cols() == cols) return matrix;
  Tensor wide = Tensor::zeros(DType::f32, {matrix.rows(), cols});
  const std::span<float> to = wide.edit<float>();
  for (int64_t row = 0; row < matrix.rows(); ++row)
    std::copy_n(&matrix.view<float>()[row * matrix.cols()], matrix.cols(), &to[row * cols]);
  return wide;
}

}  // namespace

std::vector<Glance> glances_on_device(Device& device, const GlanceTask& task) {
  const DotInputs& inputs = task.inputs;
  const int64_t cols = task.out.cols();
  const int64_t padded_rows = round_up(task.rows(), Glances::kAtOnce);
  const DeviceTensor a_values = decoded(device, inputs.a, padded_rows, task.scale_decode);
  const DeviceTensor b_values = decoded(device, inputs.b, cols, task.scale_decode);
  const DeviceTensor a_numbers(device, widened_to(task.numbers[0], padded_rows));
  const DeviceTensor b_numbers(device, task.numbers[1]);
  const DeviceTensor out(device, task.out);
  const DeviceTensor acc(device, inputs.acc.value_or(Tensor()));
  const DeviceTensor bias(device, inputs.bias.value_or(Tensor()));

  std::vector<Glance> glances(task.bands() * cols);
  const DeviceTensor result(device, DType::u8, {std::ssize(glances), sizeof(Glance)});
  launch(device, Kernel::glances, ceil_div(task.bands(), Glances::kBands) * ceil_div(cols, Glances::kCols),
         Glances::Args{.glances = result.data<Glance>(),
                       .a_values = a_values.data<double>(),
                       .a_numbers = a_numbers.data<float>(),
                       .b_values = b_values.data<double>(),
                       .b_numbers = b_numbers.data<float>(),
                       .out = out.data(),
                       .acc = inputs.acc ? acc.data<float>() : nullptr,
                       .bias = inputs.bias ? bias.data<float>() : nullptr,
                       .rows = task.rows(),
                       .padded_rows = padded_rows,
                       .cols = cols,
                       .k_count = static_cast<int>(inputs.a.cols()),
                       .format = *format_of(task.out.dtype()),
                       .rules = task.rules});
  device.download({reinterpret_cast<uint8_t*>(glances.data()), glances.size() * sizeof(Glance)},
                  result.data());
  return glances;
}

}  // namespace mxref::device
