// Summation orders against kernels recorded on an H100, and against sums worked out by hand.
#include "reference/dot_scalar.h"
#include "reference/layout.h"
#include "tests/reference/each_target.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"
#include "verify/case_file.h"

namespace mxref::test {
namespace {

Order order_of(std::string_view text) { return parse_text<Order>(text); }

TEST_CASE("kernels recorded on an H100 have the bits of their order, and not of its neighbours") {
  struct Recording {
    const char* file;
    Target target;
    const char* order;
    std::vector<const char*> others;
  };
  using enum Target;
  const Recording recordings[] = {
      {"smm_rowwise_randn",
       sm90_fp8,
       "promote=128,b-first",
       {"b-first", "promote=128", "promote=128,joined", "tile=128,b-first"}},
      {"smm_rowwise_uniform", sm90_fp8, "promote=128,b-first", {"b-first", "promote=64,b-first"}},
      {"smm_tensor_rand01", sm90_fp8, "promote=128,joined", {"joined", "promote=64,joined"}},
      {"smm_fast_splitk", sm90_fp8, "promote=2816,joined", {"joined", "promote=2816", "split=2816,joined"}},
      {"w8a8_block_k64", sm90_fp8, "scale-every=64,fma", {"fma", "scale-every=32,fma"}},
      {"mma_sync", sm90_bf16, "k-width=4", {"chain", "k-width=8"}},
  };
  for (const Recording& recording : recordings) {
    CAPTURE(recording.file);
    const Case recorded =
        read_case(source_file(fmt::format("data/vectors/h100-kernels/{}.safetensors", recording.file)));
    DotOptions options{.target = recording.target,
                       .out = *format_of(recorded.out->dtype()),
                       .order = order_of(recording.order)};
    CHECK(first_difference(dot_by_definition(recorded.inputs, options), *recorded.out) == "none");
    on_each_simd_target(
        [&] { CHECK(first_difference(dot(recorded.inputs, options), *recorded.out) == "none"); });
    for (const char* other : recording.others) {
      CAPTURE(other);
      options.order = order_of(other);
      CHECK(dot(recorded.inputs, options) != *recorded.out);
    }
  }
}

// A unit whose sums are formulas. "c[0,2)" is c with the blocks of 32 k from 0 up to 2 fed in.
struct FormulaUnit {
  const Arithmetic& how;

  std::string zero() const { return ""; }
  void add(std::string& sum, const std::string& other) const {
    sum = sum.empty() || other.empty() ? sum + other : fmt::format("({} + {})", sum, other);
  }
  void passes(std::string& sum, int64_t begin, int64_t end) const {
    sum += fmt::format("[{},{})", begin / 32, end / 32);
  }
  void add_scaled_tile(std::string& sum, const std::string& dot, int64_t k) const {
    add(sum, fmt::format("{}*s{}", dot, k / how.scale_width));
  }
  void chain(std::string& sum, int64_t begin, int64_t end) const {
    chain_with_scales(how, *this, sum, begin, end);
  }
};

TEST_CASE("each order adds up what its documentation says") {
  const auto formula = [](const char* order, int64_t k_count, int64_t scale_width = 0) {
    Arithmetic how{.order = order_of(order)};
    if (scale_width > 0) {
      how.scales = Arithmetic::Scales::after_tiles;
      how.scale_width = scale_width;
    }
    std::string sum = "c";
    sum_in_order(how.order, k_count, FormulaUnit{how}, sum);
    return sum;
  };
  CHECK(formula("panels=4x32", 160) == "(((c[0,1)[4,5) + [1,2)) + [2,3)) + [3,4))");
  CHECK(formula("tree=4x32", 160) == "((c[0,1)[4,5) + [2,3)) + ([1,2) + [3,4)))");
  CHECK(formula("tree=8x32", 256) ==
        "(((c[0,1) + [4,5)) + ([2,3) + [6,7))) + (([1,2) + [5,6)) + ([3,4) + [7,8))))");
  CHECK(formula("tree=2x64", 256) == formula("panels=2x64", 256));
  CHECK(formula("promote=64", 160) == "(((c + [0,2)) + [2,4)) + [4,5))");
  CHECK(formula("promote=64", 160) == formula("tile=64", 160));
  CHECK(formula("promote=64", 160, 128) == "((c + ([0,2) + [2,4))*s0) + [4,5)*s1)");
  CHECK(formula("scale-every=64", 160, 128) == "(((c + [0,2)*s0) + [2,4)*s0) + [4,5)*s1)");
  CHECK(formula("scale-every=256", 160, 128) == formula("chain", 160, 128));
  CHECK(formula("scale-every=64", 160) == "c[0,5)");
  CHECK(formula("split=96,promote=64", 192, kWhole) == "((c + ([0,2) + [2,3))*s0) + ([3,5) + [5,6))*s0)");
}

TEST_CASE("software scales are multiplied in the stated order") {
  // Only the order that takes the tiny scale before the huge one stays finite.
  const auto scaled = [](float dot, float a_scale, float b_scale, const char* order) {
    return add_scaled(0, dot, a_scale, b_scale, false, order_of(order).scale_order);
  };
  CHECK(std::isinf(scaled(0x1p100F, 0x1p100F, 0x1p-100F, "chain")));
  CHECK(scaled(0x1p100F, 0x1p100F, 0x1p-100F, "b-first") == 0x1p100F);
  CHECK(std::isinf(scaled(0x1p100F, 0x1p-100F, 0x1p100F, "b-first")));
  CHECK(scaled(0x1p100F, 0x1p100F, 0x1p-100F, "joined") == 0x1p100F);
  CHECK(std::isinf(scaled(0x1p-100F, 0x1p100F, 0x1p100F, "joined")));
  // (1 + 2^-12)^2 is 1 + 2^-11 + 2^-24, whose last term only an FMA keeps.
  const float x = 1 + 0x1p-12F;
  CHECK(add_scaled(-1, x, 1, x, true, ScaleOrder::joined) == 0x1p-11F + 0x1p-24F);
  CHECK(add_scaled(-1, x, 1, x, false, ScaleOrder::joined) == 0x1p-11F);
}

TEST_CASE("a k-width is the ascending order of operands whose columns were regrouped beforehand") {
  const int width = GENERATE(4, 8);
  constexpr int kK = 192;
  Random random(width);
  const OperandSpec plain{Format::bf16, Codes::gaussian, DType::e8m0, 1, 0};
  const DotInputs inputs{random_operand(random, {9, kK}, plain), random_operand(random, {20, kK}, plain)};
  // [spans, 8 runs, pairs of a run, 2] becomes [spans, pairs of a run, 8 runs, 2].
  const auto regrouped = [&](const ScaledTensor& x) {
    const std::vector<int64_t> strides = {8 * width, 2, width, 1};
    const Tensor moved = gather(x.codes(), 0, {x.codes().size() / (8 * width), width / 2, 8, 2}, strides);
    return ScaledTensor(moved.reinterpreted(DType::bf16, x.shape()), std::nullopt);
  };
  const Tensor actual = dot(inputs, {.target = Target::sm90_bf16, .order = {.k_width = width}});
  CHECK(actual == dot({regrouped(inputs.a), regrouped(inputs.b)}, {.target = Target::sm90_bf16}));
  CHECK(actual != dot(inputs, {.target = Target::sm90_bf16}));
}

TEST_CASE("an order is read back from its text") {
  Random random(3);
  for (int trial = 0; trial < 500; ++trial) {
    const Order order = random_order(random);
    CAPTURE(to_string(order));
    CHECK(order_of(to_string(order)) == order);
  }
  CHECK(to_string(order_of("panels=1x64")) == "panels=1x64");  // It applies software scales after each 64.
}

TEST_CASE("an order that cannot be is refused with its cause") {
  CHECK_THROWS_WITH(order_of("tree=3x32"), Says("power of two"));
  CHECK_THROWS_WITH(order_of("tree=4x32,panels=4x32"), Says("both panels and tree"));
  CHECK_THROWS_WITH(order_of("b-first,joined"), Says("both b-first and joined"));
  CHECK_THROWS_WITH(order_of("promote=48"), Says("multiples of 32"));
  CHECK_THROWS_WITH(order_of("k-width=2"), Says("4 or 8"));
  const auto run = [](Target target, int64_t k_count, const char* order) {
    const ScaledTensor x(Tensor::zeros(DType::e4m3, {1, k_count}), std::nullopt);
    return dot({x, x}, {.target = target, .order = order_of(order)});
  };
  CHECK_THROWS_WITH(run(Target::gfx950, 64, "k-width=4"), Says("needs the target sm90-bf16"));
  CHECK_THROWS_WITH(run(Target::sm90_bf16, 96, "k-width=8"), Says("regroups 64 k at a time"));
  CHECK_THROWS_WITH(run(Target::sm90_bf16, 128, "tile=32,k-width=8"), Says("regroups 64 k at a time"));
}

}  // namespace
}  // namespace mxref::test
