// Layouts, files and checkpoints.
#include <fstream>
#include <numeric>

#include "base/json.h"
#include "io/checkpoint.h"
#include "io/conventions.h"
#include "io/npy.h"
#include "io/safetensors.h"
#include "io/source.h"
#include "io/tensor_file.h"
#include "reference/dequantize.h"
#include "reference/slice.h"
#include "tests/support/catch.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"
#include "verify/case.h"

namespace mxref::test {
namespace {

Tensor counting(const Shape& shape) {
  Tensor tensor(DType::i32, shape);
  const auto values = tensor.edit<int32_t>();
  std::iota(values.begin(), values.end(), 0);
  return tensor;
}

// As PyTorch's view(sizes).permute(order), which is how the libraries define their layouts.
Tensor permuted(const Tensor& tensor, const Shape& sizes, const std::vector<int>& order) {
  Shape shape;
  Shape strides;
  for (const int d : order) {
    shape.push_back(sizes[d]);
    strides.push_back(element_count(Shape(sizes.begin() + d + 1, sizes.end())));
  }
  return gather(tensor, 0, shape, strides).reinterpreted(tensor.dtype(), tensor.shape());
}

io::TensorSet parse_with_header(const std::string& header, size_t data_bytes) {
  const uint64_t size = header.size();
  const auto bytes = std::make_shared<std::string>(reinterpret_cast<const char*>(&size), 8);
  (*bytes += header).append(data_bytes, '\1');
  return io::parse_safetensors({*bytes, bytes});
}

TEST_CASE("the tiled layouts are the permutations that their libraries use") {
  const Tensor x = counting({256, 64});
  CHECK(to_layout(x, Layout::gfx950_32x8) == permuted(x, {8, 2, 16, 8, 2, 4}, {0, 3, 5, 2, 4, 1}));
  CHECK(to_layout(x, Layout::nvidia_128x4) == permuted(x, {2, 4, 32, 16, 4}, {0, 3, 2, 1, 4}));
  CHECK(to_layout(x, Layout::elements_16x16) == permuted(x, {16, 16, 2, 2, 16}, {0, 2, 3, 1, 4}));
  for (const DType dtype : {DType::u8, DType::bf16}) {
    const int64_t width = 16 / size_of(dtype);  // AITER's shuffle_weight counts bytes.
    Random random(1);
    Tensor weight(dtype, {256, 64});
    for (uint8_t& byte : weight.edit()) byte = random.between(0, 255);
    CHECK(to_layout(weight, Layout::aiter_16x16) ==
          permuted(weight, {16, 16, 2, 32 / width, width}, {0, 2, 3, 1, 4}));
  }
  CHECK(to_layout(counting({2, 3}), Layout::column_major) ==
        Tensor::of<int32_t>(DType::i32, {3, 2}, {0, 3, 1, 4, 2, 5}));
}

TEST_CASE("every layout goes there and back, padded and batched") {
  const Layout layout = GENERATE(from_range(all<Layout>()));
  const bool is_unpadded = layout == Layout::aiter_16x16 || layout == Layout::elements_16x16;
  const Tensor x = counting(is_unpadded ? Shape{3, 48, 96} : Shape{3, 131, 18});
  CHECK(from_layout(to_layout(x, layout), layout, x.shape()) == x);
  CHECK_THROWS_WITH(from_layout(counting({5}), layout, x.shape()), Says("but the tensor is [5]"));
}

TEST_CASE("a strided view must lie within its buffer") {
  const Tensor buffer = counting({10});
  CHECK(gather(buffer, 9, {2, 2}, Shape{-4, -1}) == Tensor::of<int32_t>(DType::i32, {2, 2}, {9, 8, 5, 4}));
  CHECK_THROWS_WITH(gather(buffer, 1, {2, 2}, Shape{8, 1}), Says("does not lie within 10"));
  CHECK_THROWS_WITH(gather(buffer, 0, {2, 2}, Shape{-1, 1}), Says("does not lie within 10"));
  CHECK_THROWS_WITH(gather(buffer, 0, {1 << 30, 1}, Shape{kMaxElements, 1}), Says("does not lie within 10"));
}

TEST_CASE("a case gives the same operands however they are stored") {
  Random random(7);
  const DotInputs inputs{random_operand(random, {48, 192}, {Format::e2m1}),
                         random_operand(random, {64, 192}, {.tile = {32, 32}})};
  const auto check_same = [&](const io::TensorSet& set) {
    const DotInputs read = make_case(set).inputs;
    CHECK(dequantize(read.a) == dequantize(inputs.a));
    CHECK(dequantize(read.b) == dequantize(inputs.b));
  };
  for (const Layout scale_layout : {Layout::column_major, Layout::gfx950_32x8, Layout::nvidia_128x4}) {
    check_same(verify::to_tensors(inputs, {Layout::aiter_16x16, scale_layout},
                                  {Layout::column_major, scale_layout}));
  }

  io::TensorSet set = verify::to_tensors(inputs);
  const MatrixView a = inputs.a.matrix();
  Tensor along_rows(DType::u8, {24, 192});
  for (int i = 0; i < 24 * 192; ++i)
    along_rows.edit()[i] = a.code(i / 192 * 2, i % 192) | a.code(i / 192 * 2 + 1, i % 192) << 4;
  set.tensors["a"] = along_rows;
  set.tensors["a_scale"] = to_layout(*inputs.a.scales(), Layout::column_major);
  set.metadata.insert({{"a_k_pack", "false"}, {"a_scale_shape", "48,6"}, {"a_scale_strides", "1,48"}});
  check_same(set);
}

TEST_CASE("a case that leaves something open is refused") {
  Random random(8);
  io::TensorSet set =
      verify::to_tensors({random_operand(random, {2, 576}, {}), random_operand(random, {64, 576}, {})});
  CHECK_THROWS_WITH(make_case(set, {.a = {.hints = {Format::e5m2}}}),
                    Says("a is F8_E4M3, but its format is stated as e5m2"));
  set.metadata.clear();
  SECTION("bytes without a format") {
    set.tensors["a"] = set.at("a").reinterpreted(DType::u8, {2, 576});
    CHECK_THROWS_WITH(make_case(set), Says("state a_format"));
    CHECK_THROWS_WITH(make_case(set, {.a = {.hints = {Format::e2m3}}}), Says("bytes above 63"));
  }
  SECTION("scales of the whole weight") {
    set.tensors["b_scale"] = Tensor::zeros(DType::u8, {2, 72});
    CHECK_THROWS_WITH(make_case(set), Says("b_scale is [2, 72], but b [64, 576] needs [64, 18] or [2, 18]"));
  }
  SECTION("scales under another name") {
    set.tensors["b_scales"] = set.tensors.extract("b_scale").mapped();
    CHECK_THROWS_WITH(make_case(set), Says("'b_scales' is none of a case's, and may be meant as b_scale"));
  }
}

TEST_CASE("safetensors files keep every dtype, and their metadata") {
  const ScratchFolder folder;
  io::TensorSet set{{{"empty", Tensor(DType::f32, {0, 3})}, {"scalar", counting({})}},
                    {{"note", "a \"quoted\"\nline"}}};
  for (const DType dtype : all<DType>())
    set.tensors[std::string(name(dtype))] = counting({6}).reinterpreted(dtype, {3, 8 / size_of(dtype)});
  io::write_tensors(folder / "all.safetensors", set);
  const io::TensorSet read = io::read_tensors((folder / "all.safetensors").string());
  CHECK(read.tensors == set.tensors);
  CHECK(read.metadata == set.metadata);
}

TEST_CASE("a safetensors header is checked against the data") {
  const auto entry = [](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return fmt::format(R"({{"dtype":"{}","shape":{},"data_offsets":{}}})", dtype, shape, offsets);
  };
  const auto one = [&](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return parse_with_header(R"({"x":)" + entry(dtype, shape, offsets) + "}", 9);
  };
  CHECK(one("F32", "[2]", "[1,9]").at("x").view<uint32_t>()[1] == 0x01010101);
  CHECK(one("F4", "[1,2]", "[0,1]").at("x").shape() == Shape{1, 1});
  CHECK_THROWS_WITH(one("F32", "[3]", "[0,12]"), Says("truncated"));
  CHECK_THROWS_WITH(one("F32", "[2]", "[0,4]"), Says("takes 8 bytes"));
  CHECK_THROWS_WITH(one("U8", "[4294967296,4294967296]", "[0,0]"), Says("past the limit"));
  CHECK_THROWS_WITH(one("U8", "[-1]", "[0,1]"), Says("whole numbers"));
  CHECK_THROWS_WITH(one("U8", "[1]", "[18446744073709551615,0]"), Says("whole numbers"));
  CHECK_THROWS_WITH(one("F9", "[1]", "[0,1]"), Says("tensor 'x': unknown dtype 'F9'"));
  const std::string four = entry("U8", "[4]", "[0,4]");
  CHECK_THROWS_WITH(
      parse_with_header(R"({"x":)" + four + R"(,"y\u001b":)" + entry("U8", "[2]", "[3,5]") + "}", 9),
      Says(R"('x' and 'y\x1b' overlap)"));
  CHECK_THROWS_WITH(parse_with_header(R"({"x":)" + four + R"(,"x":)" + four + "}", 9), Says("stands twice"));
  const std::string deep = R"({"x":)" + std::string(100000, '[');
  CHECK_THROWS_WITH(parse_with_header(deep, 0), Says("bad JSON"));
  CHECK_THROWS_WITH(parse_with_header(deep + std::string(100000, ']') + "}", 0), Says("nested more than"));
}

TEST_CASE("a write replaces a file whole, through a link, and keeps its permissions") {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  write_file(folder / "file", "old");
  fs::permissions(folder / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  const MappedFile before = map_file(folder / "file");
  write_file(folder / "link", "newer");
  CHECK(before.bytes == "old");
  CHECK(map_file(folder / "file").bytes == "newer");
  CHECK(fs::status(folder / "file").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_THROWS_WITH(write_file(folder / "absent/file", ""), Says("cannot write: No such file"));
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
}

TEST_CASE("weights are found under the names of real checkpoints") {
  const auto [weight, dtype, shape, scale, scale_dtype, scale_sizes, format, cols,
              tile] = GENERATE(table<std::string, DType, Shape, std::string, DType, Shape, Format, int64_t,
                                     Tile>({
      {"w2.weight", DType::e4m3, {64, 256}, "w2.scale", DType::e8m0, {2, 8}, Format::e4m3, 256, {32, 32}},
      {"w1.weight", DType::i8, {64, 128}, "w1.scale", DType::e8m0, {64, 8}, Format::e2m1, 256, {1, 32}},
      {"q.weight",
       DType::e4m3,
       {200, 256},
       "q.weight_scale_inv",
       DType::f32,
       {2, 2},
       Format::e4m3,
       256,
       {128, 128}},
      {"q.weight",
       DType::e4m3,
       {256, 384},
       "q.weight_scale",
       DType::f32,
       {2, 1, 3, 1},
       Format::e4m3,
       384,
       {128, 128}},
      {"q.weight_packed", DType::u8, {8, 32}, "q.weight_scale", DType::u8, {8, 2}, Format::e2m1, 64, {1, 32}},
      {"down_blocks",
       DType::u8,
       {2, 8, 3, 16},
       "down_scales",
       DType::u8,
       {2, 8, 3},
       Format::e2m1,
       96,
       {1, 32}},
  }));
  const ScaledTensor read = io::read_weight(
      {{{weight, Tensor::zeros(dtype, shape)}, {scale, Tensor::zeros(scale_dtype, scale_sizes)}}}, weight);
  CHECK(read.format() == format);
  CHECK(read.cols() == cols);
  CHECK(read.tile() == tile);
}

TEST_CASE("one tensor comes out of a sharded checkpoint without the other shards") {
  const ScratchFolder folder;
  io::write_tensors(folder / "1.safetensors", {{{"l.weight", Tensor::zeros(DType::e4m3, {32, 32})}}});
  io::write_tensors(folder / "2.safetensors", {{{"l.scale", Tensor::zeros(DType::e8m0, {1, 1})}}});
  write_file(
      folder / "model.safetensors.index.json",
      R"({"weight_map": {"l.weight": "1.safetensors", "l.scale": "2.safetensors", "m.weight": "absent.safetensors"}})");
  CHECK(io::read_weight(io::read_checkpoint(folder.path(), "l.weight").set, "l.weight").tile() ==
        Tile{32, 32});
  CHECK_THROWS_WITH(io::read_checkpoint(folder.path()), Says("absent.safetensors: cannot read"));
  CHECK_THROWS_WITH(io::read_checkpoint(folder.path(), "n.weight"), Says("lists no tensor 'n.weight'"));
}

TEST_CASE("a rank's share has the values of that part of the weight") {
  Random random(9);
  const auto [format, tile] = GENERATE(
      table<Format, Tile>({{Format::e4m3, {32, 32}}, {Format::e4m3, {128, 128}}, {Format::e2m1, {1, 32}}}));
  const ScaledTensor weight =
      random_operand(random, {200, 384}, {format, Codes::gaussian, DType::e8m0, 100, 150, tile});
  const Tensor whole = dequantize(weight);
  CHECK(dequantize(rank_share(weight, Axis::cols, 3, 4)) == gather(whole, 288, {200, 96}, Shape{384, 1}));
  CHECK(dequantize(rank_share(weight, Axis::rows, 1, 4)) ==
        gather(whole, 50 * 384, {50, 384}, Shape{384, 1}));
  CHECK_THROWS_WITH(rank_share(weight, Axis::cols, 0, 8), Says("48 columns, which cuts through a block"));
  CHECK_THROWS_WITH(rank_share(weight, Axis::rows, 0, 3), Says("TP 3 does not divide the 200 rows"));
}

TEST_CASE("options survive being written as text") {
  const DotOptions options{Target::sm90_fp8,
                           Format::bf16,
                           ScaleDecode::flush,
                           Scaling::software,
                           {2048, 256, 4, true, true, true},
                           true,
                           true};
  CHECK(parse_request<DotOptions>(to_metadata(options)) == options);
  CHECK(parse_request<DotOptions>(to_metadata(DotOptions{})) == DotOptions{});
  CHECK(parse_request<DotOptions>({{"target", " GFX950_BF16"}, {"out_dtype", "torch.float16"}}) ==
        DotOptions{Target::gfx950_bf16, Format::f16});
  CHECK_THROWS_WITH(parse_text<Order>("split=100"), Says("multiples of 32"));
  CHECK_THROWS_WITH(parse<Target>("mi355"), Says("unknown target 'mi355'; choose from exact, gfx950,"));
  CHECK(printable("gr\xC3\xBCn\n\x1b[2J\xC2\x9B\xFF") == "gr\xC3\xBCn\\x0a\\x1b[2J\\xc2\\x9b\\xff");
}

}  // namespace
}  // namespace mxref::test
