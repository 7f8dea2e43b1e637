// Requests: all that comes from one declaration of an option.
#include "base/fields.h"

#include "reference/dot_options.h"
#include "tests/support/catch.h"

namespace mxref {
namespace {

struct Operand {
  MXREF_REQUEST;
  MXREF_OPTION(std::optional<Format>, format, {}, "The format:");
  MXREF_OPTION(std::optional<int64_t>, width, {}, "Its width", .needs = "format", .least = 1, .most = 8);
};

struct Example {
  MXREF_REQUEST;
  MXREF_OPTION(int64_t, count, 3, "How many", .key = "how_many", .least = 1, .most = 10);
  int not_an_option = 7;
  MXREF_OPTION(bool, fast, false, "Hurry");
  MXREF_OPTION(std::vector<int64_t>, sizes, {}, "Sizes", .least = 1, .separator = "x");
  MXREF_OPTIONS(Operand, a, "a_", "Operands");
  MXREF_OPTIONS(Stated<DotOptions>, arithmetic, "", "");
};

TEST_CASE("a declaration gives a plain member, a key, and help with its default") {
  const Example example{.count = 5, .a = {.format = Format::e2m1}};
  CHECK(to_metadata(example) == Metadata{{"how_many", "5"}, {"fast", "false"}, {"a_format", "e2m1"}});

  const auto& fields = fields_of<Example>();
  CHECK(fields.size() == 5 + fields_of<DotOptions>().size());
  CHECK(find_field(fields, "how-many")->help == "How many (default 3)");
  CHECK(find_field(fields, "fast")->is_flag);
  CHECK(find_field(fields, "a_format")->heading == "Operands");
  CHECK_THAT(find_field(fields, "a_format")->help, Says("The format: e4m3, e5m2,"));
  CHECK(find_field(fields, "not_an_option") == nullptr);
}

TEST_CASE("text is parsed into the members, and written back in its plain spelling") {
  const auto example = parse_request<Example>({{"sizes", "[8, 64]"}, {"a_format", "FP4"}, {"fast", "yes"}});
  CHECK(example.sizes == std::vector<int64_t>{8, 64});
  CHECK((example.a.format == Format::e2m1 && example.fast && example.count == 3));
  CHECK(to_metadata(example).at("sizes") == "8x64");
  CHECK(to_metadata(parse_request<Example>(to_metadata(example))) == to_metadata(example));
}

TEST_CASE("unknown, inapplicable and out-of-range options are refused by name") {
  CHECK_THROWS_AS(parse_request<Example>({{"fsat", "true"}}), UnknownOption);
  CHECK_THROWS_WITH(parse_request<Example>({{"a_width", "2"}}),
                    Says("--a-width applies only with --a-format"));
  CHECK_THROWS_WITH(parse_request<Example>({{"how_many", "11"}}), Says("--how-many is '11'"));
  CHECK_THROWS_WITH(check_request(Example{.a = {Format::e4m3, 9}}),
                    Says("--a-width is 9, but must be from 1 to 8"));
  CHECK(from_metadata<Operand>({{"b_format", "e5m2"}, {"other", "program's"}}, "b_").format == Format::e5m2);
}

TEST_CASE("only what was stated overrides, even where it equals the default") {
  const auto file = parse_request<Example>({{"target", "exact"}, {"order", "fma"}, {"a_format", "e5m2"}});
  const auto flags = parse_request<Example>({{"target", "gfx950"}});
  CHECK((flags.arithmetic.has(&DotOptions::target) && !flags.arithmetic.has(&DotOptions::order)));
  const Example both = overlaid(file, flags);
  CHECK(*both.arithmetic == DotOptions{.target = Target::gfx950, .order = {.fused_scale = true}});
  CHECK(both.a.format == Format::e5m2);
}

TEST_CASE("a slip of a letter or two is a misspelling, and another word is not") {
  for (const char* slip : {"taget", "targte", "targets", "Target"}) CHECK(is_misspelling(slip, "target"));
  CHECK(is_misspelling("b_scale_layuot", "b_scale_layout"));
  CHECK(is_misspelling("b-layout", "b_layout"));
  CHECK(!is_misspelling("format", "a_format"));
  CHECK(!is_misspelling("author", "order"));
}

}  // namespace
}  // namespace mxref
