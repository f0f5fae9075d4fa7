// DequantizePacked, whose formats are the blocks of GGUF files. Each block is a row of bytes, and a
// format is arithmetic on the columns, so the weights stay packed until a kernel reads them.

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "onnx/operators/quantization.h"

namespace braze::onnx {
namespace {

using enum ScalarOp;

/// What the codes of IQ4 stand for, and twice what those of FP4 do.
constexpr std::array<float, 16> iq4_levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                              1,    13,   25,  38,  53,  69,  89,  113};
constexpr std::array<float, 16> fp4_levels = {0, 1,  2,  3,  4,  6,  8,  12,
                                              0, -1, -2, -3, -4, -6, -8, -12};

/// The fields of all blocks at once, each with a row for each block.
class Blocks {
 public:
  explicit Blocks(Value rows) : rows_(rows) {}

  Value bytes(int offset, int count) const { return narrow(rows_, 1, offset, count); }
  Value signed_bytes(int offset, int count) const {
    return rows_.builder().bitcast(bytes(offset, count), i8);
  }
  Value half() const { return half_at(0); }
  Value half_at(int offset) const { return convert(number_at(offset, u16, f16), f32); }
  Value single() const { return number_at(0, u32, f32); }

  /// Each run of `group` bytes gives the lowest `bits` of all its bytes, and then the next.
  Value planes(int offset, int count, int bits, int group) const {
    const Value runs = unflatten(bytes(offset, count), 1, {count / group, 1, group});
    const Value shifts = rows_.builder().iota(u8, {8 / bits, 1}, 0) * bits;
    return flatten(apply(bit_and, {apply(shift_right, {runs, shifts}), (1 << bits) - 1}), 1, 4);
  }

  /// Each run of `group` bytes gives the first digit of each byte, as a fraction in base 3, and
  /// then the next.
  Value ternary_digits(int offset, int group, int digits) const {
    Values parts;
    for (Value rest = bytes(offset, group); std::ssize(parts) < digits; rest = rest * 3) {
      parts.push_back(apply(shift_right, {convert(rest, i32) * 3, 8}));
    }
    return rows_.builder().concat(parts, 1);
  }

 private:
  Value number_at(int offset, DType bits, DType type) const {
    Value word = convert(bytes(offset, 1), bits);
    for (int i = 1; i < static_cast<int>(size_of(bits)); ++i) {
      word = word | apply(shift_left, {convert(bytes(offset + i, 1), bits), 8 * i});
    }
    return rows_.builder().bitcast(word, type);
  }

  Value rows_;
};

Value as_f32(Value codes) {
  return convert(codes, f32);
}

/// Codes whose lowest `bits` are apart from the rest.
Value spliced(Value low, int bits, Value high) {
  return as_f32(low | apply(shift_left, {high, bits}));
}

Value looked_up(Value codes, std::span<const float> levels) {
  graph::Builder& builder = codes.builder();
  std::string bytes(reinterpret_cast<const char*>(levels.data()), levels.size_bytes());
  const Value table = builder.constant(f32, {std::ssize(levels)}, SharedBytes::own(bytes));
  return builder.gather(table, convert(codes, i32), 0);
}

Value looked_up(Value bytes, float (*meaning)(int byte)) {
  std::array<float, 256> levels{};
  std::ranges::generate(levels, [&, byte = 0]() mutable { return meaning(byte++); });
  return looked_up(bytes, levels);
}

/// Each of a block's scales and minimums serves an equal part of its levels.
Value scaled(Value levels, Value scales, std::optional<Value> minimums = std::nullopt) {
  const Value parts = unflatten(levels, 1, {scales.size(1), levels.size(1) / scales.size(1)});
  const Value products = parts * with_trailing(scales, 1);
  return flatten(minimums ? products + with_trailing(*minimums, 1) : products, 1, 3);
}

Value q5_codes(const Blocks& b, int offset) {
  return spliced(b.planes(offset + 4, 16, 4, 16), 4, b.planes(offset, 4, 1, 1));
}

Value q2_k(const Blocks& b) {
  const Value both = as_f32(b.planes(0, 16, 4, 16));
  return scaled(as_f32(b.planes(16, 64, 2, 32)), narrow(both, 1, 0, 16) * b.half_at(80),
                -narrow(both, 1, 16, 16) * b.half_at(82));
}

Value q3_k(const Blocks& b) {
  const Value scales = spliced(b.planes(96, 8, 4, 8), 4, b.planes(104, 4, 2, 4)) - 32;
  return scaled(spliced(b.planes(32, 64, 2, 32), 2, b.planes(0, 32, 1, 32)) - 4,
                scales * b.half_at(108));
}

/// Of Q4_K and Q5_K, which have eight scales and eight minimums of 6 bits. The last four of each
/// have their top bits above the first four.
Value with_six_bit_scales(const Blocks& b, Value codes) {
  const auto numbers = [&](int which) {
    const Value first = b.bytes(4 + 4 * which, 4);
    const Value low = narrow(b.planes(12, 4, 4, 4), 1, 4 * which, 4);
    const Value last = spliced(low, 4, apply(shift_right, {first, 6}));
    return codes.builder().concat({as_f32(apply(bit_and, {first, 63})), last}, 1) *
           b.half_at(2 * which);
  };
  return scaled(codes, numbers(0), -numbers(1));
}

Value q5_k(const Blocks& b) {
  return with_six_bit_scales(b, spliced(b.planes(48, 128, 4, 32), 4, b.planes(16, 32, 1, 32)));
}

Value q6_k(const Blocks& b) {
  return scaled(spliced(b.planes(0, 128, 4, 64), 4, b.planes(128, 64, 2, 32)) - 32,
                as_f32(b.signed_bytes(192, 16)) * b.half_at(208));
}

Value iq4_xs(const Blocks& b) {
  const Value scales = spliced(b.planes(4, 4, 4, 1), 4, b.planes(2, 2, 2, 1)) - 32;
  return scaled(looked_up(b.planes(8, 128, 4, 16), iq4_levels), scales * b.half());
}

Value tq1_0(const Blocks& b) {
  const Values parts = {b.ternary_digits(0, 32, 5), b.ternary_digits(32, 16, 5),
                        b.ternary_digits(48, 4, 4)};
  return as_f32(parts[0].builder().concat(parts, 1) - 1) * b.half_at(52);
}

Value mxfp4(const Blocks& b) {
  const auto half_of_e8m0 = [](int byte) { return std::ldexp(1.F, byte - 128); };
  return looked_up(b.planes(1, 16, 4, 16), fp4_levels) * looked_up(b.bytes(0, 1), half_of_e8m0);
}

Value nvfp4(const Blocks& b) {
  // It has no sign, and its NaN counts as 0.
  const auto half_of_e4m3 = [](int byte) {
    const int exponent = byte / 8 % 16;
    const auto fraction = static_cast<float>(byte % 8 + (exponent > 0 ? 8 : 0));
    return byte == 0x7f ? 0 : std::ldexp(fraction, std::max(exponent, 1) - 11);
  };
  return scaled(looked_up(b.planes(4, 32, 4, 8), fp4_levels),
                looked_up(b.bytes(0, 4), half_of_e4m3));
}

struct Format {
  std::string_view name;
  /// In a block.
  int elements;
  int bytes;
  Value (*decode)(const Blocks&);
};

using B = const Blocks&;

/// The others have codebooks of up to 2,048 vectors.
constexpr auto formats = std::to_array<Format>({
    {"q1_0", 128, 18, [](B b) { return (as_f32(b.planes(2, 16, 1, 1)) * 2 - 1) * b.half(); }},
    {"q2_0", 64, 18, [](B b) { return (as_f32(b.planes(2, 16, 2, 1)) - 1) * b.half(); }},
    {"q4_0", 32, 18, [](B b) { return (as_f32(b.planes(2, 16, 4, 16)) - 8) * b.half(); }},
    {"q4_1", 32, 20, [](B b) { return as_f32(b.planes(4, 16, 4, 16)) * b.half() + b.half_at(2); }},
    {"q5_0", 32, 22, [](B b) { return (q5_codes(b, 2) - 16) * b.half(); }},
    {"q5_1", 32, 24, [](B b) { return q5_codes(b, 4) * b.half() + b.half_at(2); }},
    {"q8_0", 32, 34, [](B b) { return as_f32(b.signed_bytes(2, 32)) * b.half(); }},
    {"q8_1", 32, 36, [](B b) { return as_f32(b.signed_bytes(4, 32)) * b.half(); }},
    {"q2_k", 256, 84, q2_k},
    {"q3_k", 256, 110, q3_k},
    {"q4_k", 256, 144,
     [](B b) { return with_six_bit_scales(b, as_f32(b.planes(16, 128, 4, 32))); }},
    {"q5_k", 256, 176, q5_k},
    {"q6_k", 256, 210, q6_k},
    {"q8_k", 256, 292, [](B b) { return as_f32(b.signed_bytes(4, 256)) * b.single(); }},
    {"iq4_nl", 32, 18,
     [](B b) { return looked_up(b.planes(2, 16, 4, 16), iq4_levels) * b.half(); }},
    {"iq4_xs", 256, 136, iq4_xs},
    {"tq1_0", 256, 54, tq1_0},
    {"tq2_0", 256, 66, [](B b) { return (as_f32(b.planes(0, 64, 2, 32)) - 1) * b.half_at(64); }},
    {"mxfp4", 32, 17, mxfp4},
    {"nvfp4", 64, 36, nvfp4},
});

const Format& format_named(const std::string& name) {
  const auto* const found = std::ranges::find(
      formats, name, [](const Format& each) { return "gguf:" + std::string(each.name); });
  if (found == formats.end()) {
    fail(ErrorKind::unsupported, "the format '{}' is not supported, only 'gguf:' and one of {}",
         name, join(formats, ", ", [](const Format& each) { return std::string(each.name); }));
  }
  return *found;
}

}  // namespace

Value dequantize_packed(const Call& call) {
  const Format& packing = format_named(call.text("format"));
  const Value bytes = call.input(0, 1);
  const DType type = element_type(call.integer("output_dtype", element_code(f32)));
  if (bytes.type() != u8 || !is_float(type)) {
    fail_argument("it turns u8 into floats, and not {} into {}", bytes.type(), type);
  }

  const Integers& sizes = call.integers("shape");
  if (sizes.empty() || std::ranges::min(sizes) < 0 || sizes.back() % packing.elements != 0) {
    fail_argument("the rows of the shape [{}] are not whole blocks of {}", join(sizes),
                  packing.elements);
  }
  const Shape shape(sizes.begin(), sizes.end());
  const Expr count = sym::product(shape) / packing.elements;
  call.require(sym::equal(bytes.size(0), count * packing.bytes),
               "the bytes are {}, and the blocks of {} need {}",
               {bytes.shape(), shape, {count * packing.bytes}});

  graph::Builder& builder = call.builder();
  const Blocks blocks(builder.reshape(bytes, {count, packing.bytes}));
  return builder.cast(builder.reshape(packing.decode(blocks), shape), type);
}

}  // namespace braze::onnx
