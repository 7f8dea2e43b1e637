// Faults in where a kernel looks for codes, and in what it takes them for.
#include <cmath>
#include <set>

#include "verify/diff/fault.h"

namespace mxref::verify {
namespace {

using enum FaultKind;
using Change = Catalogue::Change;

// Code c means number(c), and is handled as `format`. `inert` says why, should no code that is there change.
Change recoded(const Catalogue& catalogue, int side, Format format,
               const std::function<Number(uint32_t)>& number, const std::string& inert) {
  const std::vector<int64_t>& counts = catalogue.census(side).codes;
  if (counts.empty()) return {};
  const CodeTable& right = *catalogue.subject().right.operands[side].table;
  auto table = std::make_shared<CodeTable>(right.size());
  bool changes = false;
  for (uint32_t code = 0; code < table->size(); ++code) {
    (*table)[code] = CodeValue(number(code));
    const float value = (*table)[code].value;
    changes |= counts[code] > 0 && value != right[code].value &&
               !(std::isnan(value) && std::isnan(right[code].value));
  }
  return {[=](OperandReading& reading) {
            reading.format = format;
            reading.table = table;
          },
          changes ? "" : inert};
}

// What a code would be if the format had no Inf and no NaN.
Number as_ordinary(Format format, uint32_t code) {
  const Number right = decode(format, code);
  if (right.is_finite()) return right;
  const FormatSpec f = spec(format);
  const uint32_t hidden = 1U << f.mantissa_bits;
  const int field = static_cast<int>((code & (f.sign_bit() - 1)) >> f.mantissa_bits);
  if (field == 0) return {};
  return {Number::Kind::finite, right.negative, code % hidden + hidden, field - f.bias, f.mantissa_bits};
}

bool has_specials(const Census& census, Format format) {
  for (uint32_t code = 0; code < census.codes.size(); ++code) {
    if (census.codes[code] > 0 && !decode(format, code).is_finite()) return true;
  }
  return false;
}

void add_reinterpretations(Catalogue& catalogue) {
  using enum Format;
  constexpr struct {
    FaultKind kind;
    Format one;
    Format other;
  } kTwins[] = {{fnuz, e4m3, e4m3fnuz},
                {fnuz, e5m2, e5m2fnuz},
                {element_format, e4m3, e5m2},
                {element_format, e4m3fnuz, e5m2fnuz},
                {element_format, e2m3, e3m2}};
  const auto add = [&](FaultKind kind, const std::string& detail, Rarity rarity, bool keeps_specials) {
    catalogue.add_for_operands(kind, detail, kCodeValue, rarity, [&](int side) {
      const Format own = catalogue.subject().operand(side).format();
      for (const auto& twins : kTwins) {
        if (twins.kind != kind || (twins.one != own && twins.other != own)) continue;
        const Format twin = twins.one == own ? twins.other : twins.one;
        const auto number = [=](uint32_t code) {
          return keeps_specials ? decode(twin, code) : as_ordinary(twin, code);
        };
        if (keeps_specials || has_specials(catalogue.census(side), twin))
          return recoded(catalogue, side, twin, number, "it is all zeros");
      }
      return Change();
    });
  };
  add(fnuz, "fn codes are read as fnuz, or fnuz as fn", Rarity::typical, true);
  const std::string other = "the codes are read as the other format of their width";
  add(element_format, other, Rarity::rare, true);
  add(element_format, other + ", with its Inf and NaN as numbers", Rarity::rare, false);
}

void add_special_values(Catalogue& catalogue) {
  const auto format = [&](int side) { return catalogue.subject().operand(side).format(); };
  const auto add_nonfinite = [&](const std::string& detail, Rarity rarity, bool as_zero) {
    catalogue.add_for_operands(special_code, detail, kCodeValue, rarity, [&](int side) {
      const FormatSpec f = spec(format(side));
      const auto number = [&](uint32_t code) {
        return as_zero && !decode(format(side), code).is_finite() ? Number()
                                                                  : as_ordinary(format(side), code);
      };
      return f.specials == Specials::none
                 ? Change()
                 : recoded(catalogue, side, format(side), number, "it has no NaN or Inf code");
    });
  };
  add_nonfinite("NaN and Inf codes are widened like ordinary numbers", Rarity::typical, false);
  add_nonfinite("NaN and Inf codes are read as zero", Rarity::rare, true);
  catalogue.add_for_operands(
      special_code, "the code 0x80, a negative zero, is read as NaN", kCodeValue, Rarity::usual,
      [&](int side) {
        return spec(format(side)).bits() == 8 ? code_as_nan(catalogue, side, kMinusZero) : Change();
      });
  catalogue.add_for_operands(
      subnormal_flush, "subnormal codes are read as zero", kCodeValue, Rarity::typical, [&](int side) {
        const auto number = [&](uint32_t code) {
          const Number right = decode(format(side), code);
          return right.is_finite() && right.significand >> right.fraction_bits == 0 ? Number() : right;
        };
        return recoded(catalogue, side, format(side), number, "it has no subnormal code");
      });
  catalogue.add({{subnormal_flush, "", "dequantized elements below 2^-126 become zero"},
                 kRounding,
                 Rarity::rare,
                 [](Reading& reading) { reading.flushes_scaled = true; }});
}

// An operand's codes as a matrix of units: bytes for e2m1, else elements.
struct Payload {
  int64_t rows;
  int64_t cols;
  int per_unit;
};

// Unit (row, col) is looked for at place(payload, row, col) within its matrix, if `fits` the payload.
void add_moved(Catalogue& catalogue, const std::string& detail, Rarity rarity, bool (*fits)(Payload),
               int64_t (*place)(Payload, int64_t, int64_t)) {
  catalogue.add_for_operands(payload_layout, detail, kCodePlace, rarity, [&](int side) {
    const ScaledTensor& operand = catalogue.subject().operand(side);
    const Payload p{operand.rows(), operand.codes().cols(), operand.format() == Format::e2m1 ? 2 : 1};
    if (!fits(p)) return Change();
    return Change{[=](OperandReading& reading) {
      reading.codes.address = [=](int64_t row, int64_t k) {
        return (row / p.rows * p.rows * p.cols + place(p, row % p.rows, k / p.per_unit)) * p.per_unit +
               k % p.per_unit;
      };
    }};
  });
}

void add_layouts(Catalogue& catalogue) {
  const auto shufflable = [](Payload p) { return p.rows % 16 == 0 && p.cols % 32 == 0; };
  const auto is_matrix = [](Payload p) { return p.rows > 1; };
  add_moved(catalogue, "codes preshuffled as aiter-16x16 are read as row-major", Rarity::typical, shufflable,
            [](Payload p, int64_t r, int64_t c) {
              // The inverse of the layout: each band of rows is stored as a run of square tiles.
              constexpr int64_t kSide = 16;
              const int64_t in_band = r % kSide * p.cols + c;
              const int64_t tile = in_band / (kSide * kSide);
              const int64_t row = r / kSide * kSide + in_band / kSide % kSide;
              return row * p.cols + tile * kSide + in_band % kSide;
            });
  add_moved(catalogue, "row-major codes are read as aiter-16x16", Rarity::usual, shufflable,
            [](Payload p, int64_t r, int64_t c) {
              return layout_offset(Layout::aiter_16x16, p.rows, p.cols, r, c);
            });
  add_moved(catalogue, "row-major codes are read as column-major", Rarity::usual, is_matrix,
            [](Payload p, int64_t r, int64_t c) { return c * p.rows + r; });
  add_moved(catalogue, "column-major codes are read as row-major", Rarity::rare, is_matrix,
            [](Payload p, int64_t r, int64_t c) {
              const int64_t at = r * p.cols + c;
              return at % p.rows * p.cols + at / p.rows;
            });
}

// The kernel steps from one row of codes to the next by another amount than the buffer has.
void add_row_strides(Catalogue& catalogue) {
  const int64_t k_count = catalogue.subject().k_count();
  std::set<int64_t> strides = {k_count, k_count / 2, 2 * k_count};
  for (const int64_t tile : {64, 128, 256, 512}) strides.insert(round_up(k_count, tile));
  for (const int64_t stride : strides) {
    const bool dense = stride == k_count;
    const std::string detail = dense ? "rows of codes with padding are read as dense"
                                     : fmt::format("rows of codes are taken to be {} elements apart", stride);
    catalogue.add_for_operands(
        payload_layout, detail, kCodePlace, dense ? Rarity::usual : Rarity::rare, [&](int side) {
          const Catalogue::Buffer buffer = catalogue.code_buffer(side);
          if (buffer.row_stride == stride || catalogue.subject().operand(side).rows() == 1) return Change();
          return Change{[=](OperandReading& reading) {
            reading.codes = {buffer.memory,
                             [=](int64_t row, int64_t k) { return buffer.offset + row * stride + k; }};
          }};
        });
  }
}

// Orders of the 32 nibbles of a block.
void add_nibble_orders(Catalogue& catalogue) {
  const auto add = [&](FaultKind kind, const std::string& detail, Rarity rarity, int64_t (*place)(int64_t)) {
    catalogue.add_for_operands(kind, detail, kCodePlace, rarity, [&](int side) {
      if (catalogue.subject().operand(side).format() != Format::e2m1) return Change();
      return Change{[=, k_count = catalogue.subject().k_count()](OperandReading& reading) {
        reading.codes.address = [=](int64_t row, int64_t k) {
          return row * k_count + k - k % kMxBlock + place(k % kMxBlock);
        };
      }};
    });
  };
  add(nibble_order, "the high nibble is taken first", Rarity::typical, [](int64_t i) { return i ^ 1; });
  add(nibble_order, "low nibbles are taken as a block's first half and high ones as its second, as in GGML",
      Rarity::usual, [](int64_t i) { return i % 16 * 2 + i / 16; });
  add(nibble_order, "blocks packed in halves, as in GGML, are read as pairs", Rarity::rare,
      [](int64_t i) { return i / 2 + i % 2 * 16; });
}

// The rows of a fused gate and up weight, with their scales, in another order than the kernel expects.
void add_gate_up_orders(Catalogue& catalogue) {
  const int64_t rows = catalogue.subject().operand(1).rows();
  if (rows % 2 != 0 || rows < 4) return;
  const auto add = [&](const std::string& detail, int64_t (*move)(int64_t row, int64_t half)) {
    const auto moved = [=](int64_t row) { return row - row % rows + move(row % rows, rows / 2); };
    catalogue.add({{payload_layout, "b", detail},
                   parts_of(1, kCodePlace | kScalePlace | kSecondScale),
                   Rarity::rare,
                   [=, k_count = catalogue.subject().k_count()](Reading& reading) {
                     OperandReading& b = reading.operands[1];
                     b.codes.address = [=](int64_t row, int64_t k) { return moved(row) * k_count + k; };
                     for (Fetch* scales : {&b.scales, &b.second_scales}) {
                       if (!scales->address) continue;
                       scales->address = [=, right = scales->address](int64_t row, int64_t k) {
                         return right(moved(row), k);
                       };
                     }
                   }});
  };
  add("the two halves of the rows, gate and up, are exchanged",
      [](int64_t row, int64_t half) { return (row + half) % (2 * half); });
  add("the two halves of the rows, gate and up, come interleaved",
      [](int64_t row, int64_t half) { return row / 2 + row % 2 * half; });
  add("interleaved gate and up rows come as two halves",
      [](int64_t row, int64_t half) { return row % half * 2 + row / half; });
}

}  // namespace

Change code_as_nan(const Catalogue& catalogue, int side, uint32_t byte) {
  const Format format = catalogue.subject().operand(side).format();
  return recoded(
      catalogue, side, format,
      [=](uint32_t code) { return code == byte ? Number{Number::Kind::nan} : decode(format, code); },
      "that code does not occur");
}

void add_code_faults(Catalogue& catalogue) {
  add_reinterpretations(catalogue);
  add_special_values(catalogue);
  add_layouts(catalogue);
  add_row_strides(catalogue);
  add_nibble_orders(catalogue);
  add_gate_up_orders(catalogue);
}

}  // namespace mxref::verify
