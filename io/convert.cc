#include "io/convert.h"

#include <algorithm>
#include <mutex>

#include "base/advice.h"
#include "base/file_io.h"
#include "io/announcements.h"
#include "io/conventions.h"
#include "io/rewrite.h"
#include "reference/dequantize.h"

namespace mxref::io {
namespace {

// A rank's share is of one weight. Its bias is cut with the rows, and is whole for each share of the columns.
void check_share(const TensorSet& set, const Share& share, const Selection& selection) {
  if (!share.tp || !selection.only().empty()) return;
  const auto would_be_cut = [&](const auto& entry) {
    const bool whole_bias = share.axis == Axis::cols && entry.first.ends_with("bias");
    return !whole_bias && role_of(set, entry.first).kind != TensorRole::companion;
  };
  if (std::ranges::count_if(set.tensors, would_be_cut) > 1)
    fail("{} cuts one tensor; name it with {}", option_text("tp"), option_text("tensor"));
}

// The rows that the runs of a matrix must be multiples of.
int64_t row_multiple(Tile tile) { return tile.rows == kWhole ? 1 : tile.rows; }

int64_t row_bytes(const Tensor& tensor) { return tensor.cols() * size_of(tensor.dtype()); }

// ---- quantize

// The tensor `name` as dense row-major floats. It stays in its file, aligned or not, unless it has a view or
// a layout.
Tensor values_of(const TensorSet& set, const std::string& name, const QuantizeRequest& request) {
  const StoredAs how = from_metadata<StoredAs>(set.metadata, name + "_");
  refuse_stray_keys(set, name);
  const StoredTensor stored{set.tensors.at(name), from_metadata<View>(set.metadata, name + "_")};
  const Tensor values = dense_plain(stored, how, name);
  return within(name, [&] { return as_floats(values, request.in_dtype); });
}

// What quantize(values, request) gives, without the data: its tensors, and how they are stored.
std::pair<std::vector<TensorInfo>, StoredAs> quantized_outputs(const std::string& name, Shape shape,
                                                               DType dtype, const QuantizeRequest& request) {
  // A small sample shows the dtypes, and whatever the request itself is refused for.
  QuantizeRequest plain = request;
  plain.share = {};
  const StoredOperand sample = quantize(Tensor::zeros(dtype, {16, 64}), plain);
  if (shape.empty() || element_count(shape) == 0)
    fail("it is {}, but needs at least one row and one column", to_string(shape));
  if (request.share.tp) shape = request.share.shape_of(shape);

  const auto laid_out = [](Shape plain_shape, Layout layout) {
    return layout == Layout::row_major ? plain_shape : stored_shape(layout, std::move(plain_shape));
  };
  Shape codes = shape;
  codes.back() = storage_bytes(sample.how.hints.format->element, codes.back());
  std::vector<TensorInfo> outputs = {
      {name, sample.codes.buffer.dtype(), laid_out(codes, request.layouts.of_codes())},
      {name + "_scale", sample.scales->buffer.dtype(),
       laid_out(scale_shape(shape, *sample.how.hints.tile), request.layouts.of_scales())}};
  if (sample.second_scales) {
    const int64_t matrices = element_count(scale_shape(shape, kTensorTile));
    outputs.push_back({name + "_scale_2", DType::f32, matrices == 1 ? Shape() : Shape{matrices}});
  }
  return {outputs, sample.how};
}

void quantize_in_runs(const Tensor& values, const QuantizeRequest& request, const Sink& write) {
  const BlockFormat format = format_to_make(request.options);
  const auto rows_at = [&](int64_t matrix, int64_t begin, int64_t end) {
    return values.rows_in_place(matrix * values.rows() + begin, matrix * values.rows() + end);
  };

  std::vector<std::optional<float>> amax(values.batch());
  if (needs_matrix_amax(format)) {
    std::mutex mutex;
    for_each_run(values.shape(), 1, [&](int64_t matrix, int64_t begin, int64_t end) {
      const Tensor rows = rows_at(matrix, begin, end);
      const float own = amax_of_matrices(rows.aligned(), request.options.rule).front();
      release_pages(rows.view());
      const std::lock_guard lock(mutex);
      amax[matrix] =
          std::max(own, amax[matrix].value_or(0), [](float x, float y) { return bits_of(x) < bits_of(y); });
    });
  }

  const int64_t scale_rows = ceil_div(values.rows(), format.tile.rows);
  for_each_run(values.shape(), row_multiple(format.tile), [&](int64_t matrix, int64_t begin, int64_t end) {
    const Tensor rows = rows_at(matrix, begin, end);
    const StoredOperand made = quantize(rows, request, amax[matrix]);
    release_pages(rows.view());
    const Tensor& scales = made.scales->buffer;
    write(0, (matrix * values.rows() + begin) * row_bytes(made.codes.buffer), made.codes.buffer);
    write(1, (matrix * scale_rows + begin / format.tile.rows) * row_bytes(scales), scales);
    if (made.second_scales && begin == 0) write(2, matrix * size_of(DType::f32), made.second_scales->buffer);
  });
}

Step quantize_step(const TensorSet& set, const std::string& name, const QuantizeRequest& request,
                   Metadata& metadata) {
  const Tensor planned = values_of(set, name, request);
  auto [outputs, how] =
      within(name, [&] { return quantized_outputs(name, planned.shape(), planned.dtype(), request); });
  forget_storage(metadata, name);
  add_metadata(metadata, how, name + "_");

  const auto run = [&set, name, &request](const Sink& write) {
    const Tensor values = values_of(set, name, request);
    within(name, [&] {
      const bool row_major =
          request.layouts.of_codes() == Layout::row_major && request.layouts.of_scales() == Layout::row_major;
      const Tile tile = format_to_make(request.options).tile;
      const bool tall_tiles = tile.rows == kWhole && tile != kTensorTile;
      if (is_large(values.shape()) && row_major && !tall_tiles && !request.share.tp)
        return quantize_in_runs(values, request, write);
      const StoredOperand made = quantize(values, request);
      write(0, 0, made.codes.buffer);
      write(1, 0, made.scales->buffer);
      if (made.second_scales) write(2, 0, made.second_scales->buffer);
    });
    release_pages(set.tensors.at(name).view());
  };
  BlockFormat format = format_to_make(request.options);
  format.element = how.hints.format->element;
  return {std::move(outputs), run, true, to_string(format)};
}

// Why quantize leaves a tensor as it is; empty if it takes it.
std::string why_not_quantized(const TensorSet& set, const std::string& name, const QuantizeRequest& request,
                              bool linears_only) {
  const Tensor& tensor = set.tensors.at(name);
  if (tensor.size() == 0 || tensor.rank() == 0) return "no matrix";
  const TensorRole::Kind role = role_of(set, name).kind;
  if (role != TensorRole::plain) return "part of a quantized weight";
  const bool patterns = request.in_dtype && (tensor.dtype() == DType::u16 || tensor.dtype() == DType::i16);
  if (!is_quantizable(tensor.dtype()) && !patterns) return std::string(base::name(tensor.dtype()));
  return std::string(linears_only ? why_no_linear(name, tensor) : "");
}

// ---- dequantize

Step dequantize_step(const TensorSet& set, const std::string& name, const DequantizeRequest& request,
                     const LayoutClaims& claims, Metadata& metadata) {
  const auto parts = find_weight(set, name);
  const ScaledTensor planned = read_weight(set, name, request.weight.stored, claims);
  if (!parts) fail("{0} has no scales {0}_scale, nor any named as checkpoints name them", name);
  const Shape shape = within(name, [&] { return request.weight.share.shape_of(planned.shape()); });
  forget_weight(metadata, name);
  const auto release = [&set, name, scales = parts->scales] {
    release_pages(set.tensors.at(name).view());
    release_pages(set.tensors.at(scales).view());
  };
  release();

  const auto run = [&set, name, &request, &claims, release](const Sink& write) {
    const ScaledTensor whole = read_weight(set, name, request.weight.stored, claims);
    const ScaledTensor weight = within(name, [&] { return request.weight.share.of(whole); });
    const auto floats = [&](const ScaledTensor& part) {
      return reference::dequantize(part, request.out_dtype, request.scale_decode);
    };
    if (is_large(weight.shape())) {
      for_each_run(weight.shape(), row_multiple(weight.tile()),
                   [&](int64_t matrix, int64_t begin, int64_t end) {
                     const ScaledTensor rows = rows_of(weight, matrix, begin, end);
                     const Tensor made = floats(rows);
                     release_pages(rows.codes().view());
                     release_pages(rows.scales()->view());
                     write(0, (matrix * weight.rows() + begin) * row_bytes(made), made);
                   });
    } else {
      write(0, 0, floats(weight));
    }
    release();
  };
  return {{{name, dtype_of(request.out_dtype), shape}}, run, true, to_string(planned.block_format())};
}

}  // namespace

Conversion quantize_files(const Checkpoint& input, const std::filesystem::path& output,
                          const QuantizeRequest& request, const Selection& selection) {
  const TensorSet& set = input.set;
  selection.check(set);
  check_share(set, request.share, selection);
  const LayoutClaims claims(set.metadata);
  const bool linears_only = selection.tensor.empty() && is_model(set);
  // A tensor that is named, or is all there is, is quantized or refused with its own reason.
  const bool alone = !selection.only().empty() ||
                     (set.tensors.size() == 1 && set.tensors.begin()->second.size() > 0 && !linears_only);

  const auto plan = [&](const std::string& name, Metadata& metadata) {
    std::string reason(selection.why_left(name));
    if (reason.empty() && !alone) reason = why_not_quantized(set, name, request, linears_only);
    if (!reason.empty()) return copy_step(set, name, reason);
    claims.check(name, from_metadata<StoredAs>(set.metadata, name + "_"));
    Step step = quantize_step(set, name, request, metadata);
    // Even a second scale that is not made would be taken for one later.
    for (const char* ending : {"_scale", "_scale_2"}) {
      if (!selection.only().empty() || !set.tensors.contains(name + ending)) continue;
      fail(
          "the scales of {0} would take the place of the tensor {0}{1}; rename it, or pick one tensor with "
          "{2}",
          name, ending, option_text("tensor"));
    }
    if (selection.only().empty()) refuse_strays(set, name);
    return step;
  };
  return rewrite(input, output, selection.only(), plan,
                 linears_only ? fmt::format("no linear has an F32, BF16 or F16 weight; to quantize other "
                                            "tensors, name them with {}, such as '*'",
                                            option_text("tensor"))
                              : "there is no F32, BF16 or F16 tensor with elements to quantize");
}

Conversion dequantize_files(const Checkpoint& input, const std::filesystem::path& output,
                            const DequantizeRequest& request, const Selection& selection) {
  const TensorSet& set = input.set;
  selection.check(set);
  check_share(set, request.weight.share, selection);
  const LayoutClaims claims(set.metadata);

  const auto plan = [&](const std::string& name, Metadata& metadata) -> Step {
    if (!selection.only().empty()) {
      if (!selection.why_left(name).empty()) fail("{} is both named and excluded", name);
      return dequantize_step(set, name, request, claims, metadata);
    }
    const TensorRole role = role_of(set, name);
    // Scales go the way of their weight.
    const std::string_view reason =
        selection.why_left(role.kind == TensorRole::companion ? role.weight_name : name);
    if (!reason.empty()) return copy_step(set, name, reason);
    if (role.kind == TensorRole::unread)
      fail("{} (to leave it as it is, list it under {})", role.reason, option_text("exclude"));
    if (role.kind == TensorRole::plain) return copy_step(set, name, "not quantized");
    if (role.kind == TensorRole::companion) return {};
    Step step = dequantize_step(set, name, request, claims, metadata);
    if (const std::string parameter = parameter_of(name); !set.tensors.contains(parameter))
      step.outputs[0].name = parameter;
    return step;
  };
  return rewrite(input, output, selection.only(), plan,
                 "no tensor x here has scales x_scale, or scales named as checkpoints name them");
}

}  // namespace mxref::io
