#include "codegen/c/library.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/letters.h"

namespace braze::codegen::c {
namespace {

const std::vector<Helper>& portable_helpers() {
  static const std::vector<Helper> helpers = {
      {"i8", "typedef signed char i8;"},
      {"i16", "typedef short i16;"},
      {"i32", "typedef int i32;"},
      {"u8", "typedef unsigned char u8;"},
      {"u16", "typedef unsigned short u16;"},
      {"u32", "typedef unsigned int u32;"},
      {"f16", "typedef unsigned short f16;"},
      {"bf16", "typedef unsigned short bf16;"},
      {"f8e4m3", "typedef unsigned char f8e4m3;"},
      {"f8e5m2", "typedef unsigned char f8e5m2;"},
      {"f32", "typedef float f32;"},

      {"widen_bf16", "DEVICE f32 widen_bf16(bf16 x) { return as_f32((u32)x << 16); }"},
      {"widen_low_bf16", "DEVICE f32 widen_low_bf16(u32 x) { return as_f32(x << 16); }"},
      {"widen_high_bf16", "DEVICE f32 widen_high_bf16(u32 x) { return as_f32(x & 0xffff0000); }"},
      {"widen_low_f16", "DEVICE f32 widen_low_f16(u32 x) { return widen_f16((f16)x); }"},
      {"widen_high_f16", "DEVICE f32 widen_high_f16(u32 x) { return widen_f16((f16)(x >> 16)); }"},
      // With the sum inside the choice, PoCL's `loops` method gives one thread's NaN to the rest.
      {"narrow_bf16", R"(DEVICE bf16 narrow_bf16(f32 x) {
  const u32 bits = bits_f32(x);
  const u32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return (bf16)(x != x ? 0x7fc0 : rounded);
})"},
      // Moved into an f16, an f8e4m3 is 256 times too small.
      {"widen_f8e4m3", R"(DEVICE f32 widen_f8e4m3(f8e4m3 x) {
  const u32 size = x & 0x7f;
  return widen_f16((f16)(size == 0x7f ? 0x7e00 : (x ^ size) << 8 | size << 7)) * 256.0f;
})"},
      {"widen_f8e5m2", "DEVICE f32 widen_f8e5m2(f8e5m2 x) { return widen_f16((f16)(x << 8)); }"},
      // Beside `anchor`, an f32 has the spacing of the subnormals, so the addition rounds.
      {"narrow_to_byte",
       R"(DEVICE u32 narrow_to_byte(f32 x, int fraction_bits, u32 overflow, u32 nan) {
  const int dropped = 23 - fraction_bits;
  const u32 least_normal = (129u - (64 >> fraction_bits)) << 23;
  const f32 anchor = as_f32(least_normal + (dropped << 23));
  const u32 size = bits_f32(x) & 0x7fffffff;
  const u32 moved = size - least_normal + (1 << 23);
  const u32 normal = (moved + (1 << (dropped - 1)) - 1 + (moved >> dropped & 1)) >> dropped;
  const u32 subnormal = bits_f32(as_f32(size) + anchor) & 0xff;
  const u32 bits = size < least_normal ? subnormal : normal < overflow ? normal : overflow;
  const u32 with_sign = bits | (bits_f32(x) >> 24 & 0x80);
  return x != x ? nan : with_sign;
})"},
      {"narrow_f8e4m3",
       "DEVICE f8e4m3 narrow_f8e4m3(f32 x) { return narrow_to_byte(x, 3, 0x7e, 0x7f); }"},
      {"narrow_f8e5m2",
       "DEVICE f8e5m2 narrow_f8e5m2(f32 x) { return narrow_to_byte(x, 2, 0x7c, 0x7e); }"},
      {"narrow_pair_T", R"(DEVICE u32 narrow_pair_$T(f32 low, f32 high) {
  return (u32)narrow_$T(low) | (u32)narrow_$T(high) << 16;
})"},
      {"saturate_to_u8",
       "DEVICE u8 saturate_to_u8(f32 x) { return x >= 255 ? 255 : x > 0 ? (u8)x : 0; }"},
      {"saturate_to_i8", R"(DEVICE i8 saturate_to_i8(f32 x) {
  return x != x ? 0 : x >= 127 ? 127 : x > -128 ? (i8)x : -128;
})"},
      {"join_bytes", R"(DEVICE u32 join_bytes(u32 a, u32 b, u32 c, u32 d) {
  return a | b << 8 | c << 16 | d << 24;
})"},
      {"decode_pair_T", R"(DEVICE u32 decode_pair_$T(u32 word, u32 byte, i32 zero, $T scale) {
  const i32 codes = word >> 8 * byte & 0xff;
  return narrow_pair_$T(((codes & 15) - zero) * widen_$T(scale), ((codes >> 4) - zero) * widen_$T(scale));
})"},
      // Rounding this f32 to 16 bits gives what rounding x itself would.
      {"round_to_odd_T", R"(DEVICE f32 round_to_odd_$T($T x) {
  const f32 y = toward_zero_$T(x);
  return as_f32(bits_f32(y) | (u32)(($T)y != x));
})"},

      {"wrap_T", "DEVICE $T wrap_$T(u32 x) { return ($T)x; }"},
      {"max_T", "DEVICE $T max_$T($T a, $T b) { return a > b || a != a ? a : b; }"},
      {"min_T", "DEVICE $T min_$T($T a, $T b) { return a < b || a != a ? a : b; }"},
      {"erf_T", "DEVICE $T erf_$T($T x) { return erf(x); }"},
      // exp(-x) would overflow while the result is still above 0.
      {"sigmoid_T", R"(DEVICE $T sigmoid_$T($T x) {
  const $T small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
})"},

      // NVIDIA's own logarithms are an ulp off at some whole powers. An f64 holds ten's up to 1e22.
      {"exact_log2_T", R"(DEVICE $T exact_log2_$T($T x) {
  const $T y = log2(x), whole = rint(y);
  return exp2(whole) == x ? whole : y;
})"},
      {"exact_log10_T", R"(DEVICE $T exact_log10_$T($T x) {
  const $T y = log10(x), whole = rint(y);
  if (y == whole || !(fabs(y - whole) < 0.001f && whole <= 22)) return y;
  $T power = 1;
  for (int i = 0; i < whole; ++i) power *= 10;
  return power == x ? whole : y;
})"},

      // For signed integers. C leaves the least of them undefined when it is divided by -1. A
      // division by a negative constant ends in a negation, which $N must hide.
      {"trunc_div_T", R"(DEVICE $T trunc_div_$T($T a, $T b) {
  const $T whole = b == 0 ? 0 : b == -1 ? ($T)(0 - ($U)a) : a / b;
  return b < 0 ? $N(whole) : whole;
})"},
      {"trunc_mod_T",
       "DEVICE $T trunc_mod_$T($T a, $T b) { return b == 0 || b == -1 ? 0 : a % b; }"},
      {"floor_div_T", R"(DEVICE $T floor_div_$T($T a, $T b) {
  return trunc_div_$T(a, b) - (trunc_mod_$T(a, b) != 0 && (a < 0) != (b < 0));
})"},
      {"floor_mod_T", R"(DEVICE $T floor_mod_$T($T a, $T b) {
  const $T rest = trunc_mod_$T(a, b);
  return rest != 0 && (a < 0) != (b < 0) ? rest + b : rest;
})"},

      {"power_T", R"(DEVICE $T power_$T($T base, $T exponent) {
  $U result = 1;
  for ($U square = base, bits = exponent; bits != 0; bits >>= 1, square *= square) {
    result *= bits & 1 ? square : 1;
  }
  return exponent < 0 && base != 1 && base != ($T)-1 ? 0 : $N(result);
})"},

      // (x * multiplier) >> 62, from two products of 32 bits by 32.
      {"high_product", R"(DEVICE u64 high_product(u64 a, u64 b) {
  const u64 low = (a >> 32) * (u32)b + ((u64)(u32)a * (u32)b >> 32);
  const u64 high = (b >> 32) * (u32)a + (u32)low;
  return (a >> 32) * (b >> 32) + (low >> 32) + (high >> 32);
})"},
      {"wide_quotient",
       "DEVICE u64 wide_quotient(u64 x, u64 multiplier) { return high_product(2 * x, 2 * "
       "multiplier); }"},
      {"quotient", R"(DEVICE u32 quotient(u32 x, u64 multiplier) {
  const u32 carry = (u32)((u64)x * (u32)multiplier >> 32);
  return (u32)(((u64)x * (u32)(multiplier >> 32) + carry) >> 30);
})"},
  };
  return helpers;
}

}  // namespace

std::string fill(std::string_view pattern, DType type,
                 std::initializer_list<std::string_view> operands) {
  std::string text;
  for (std::size_t mark = 0; (mark = pattern.find('$')) != std::string_view::npos;) {
    text += pattern.substr(0, mark);
    const char key = pattern[mark + 1];
    pattern.remove_prefix(mark + 2);

    if (key == 'T') {
      text += to_string(type);
    } else if (key == 'U') {
      text += size_of(type) == 8 ? "u64" : "u32";
    } else if (key == 'N') {
      text += size_of(type) <= 4 ? format("wrap_{}", type) : format("({})", type);
    } else if (key == 'W') {
      text += std::to_string(8 * size_of(type));
    } else {
      text += std::data(operands)[key - '0'];
    }
  }
  return text += pattern;
}

Library::Library(const Dialect& dialect, const device::Target& target)
    : dialect_(dialect), target_(target) {
  for (const std::vector<Helper>* helpers : {&dialect.helpers, &portable_helpers()}) {
    for (const Helper& helper : *helpers) {
      if (helper.since <= target.compute_capability) {
        helpers_.emplace(helper.name, helper.text);
      }
    }
  }
}

std::string Library::prelude(std::string_view code) const {
  std::unordered_set<std::string> seen;
  std::string text;
  gather(code, seen, text);
  if (!target_.has_f64 && seen.contains("f64")) {
    fail(ErrorKind::unsupported, "the target {} has no f64", target_.name);
  }
  return text;
}

std::optional<std::string> Library::definition(std::string_view name) const {
  if (const auto found = helpers_.find(name); found != helpers_.end()) {
    return std::string(found->second);
  }

  const std::size_t suffix = name.rfind('_') + 1;
  const auto generic = helpers_.find(std::string(name.substr(0, suffix)) + "T");
  if (generic == helpers_.end()) {
    return std::nullopt;
  }
  const std::optional<DType> type = parse_dtype(name.substr(suffix));
  return type ? std::optional(fill(generic->second, *type)) : std::nullopt;
}

void Library::gather(std::string_view code, std::unordered_set<std::string>& seen,
                     std::string& text) const {
  for (std::size_t begin = 0, end = 0; begin < code.size(); begin = end + 1) {
    for (end = begin; end < code.size() && is_word_character(code[end]);) {
      ++end;
    }
    // Most words are numbers and values, and no helper starts as those do.
    if (end - begin < 2 || is_digit(code[begin]) || code[begin] == 'v') {
      continue;
    }
    const auto [word, is_new] = seen.emplace(code.substr(begin, end - begin));
    std::optional<std::string> helper = is_new ? definition(*word) : std::nullopt;
    if (!helper) {
      continue;
    }

    gather(*helper, seen, text);
    if (constexpr std::string_view marker = "DEVICE"; helper->starts_with(marker)) {
      helper->replace(0, marker.size(), dialect_.function_qualifiers);
    }
    text.append(*helper).push_back('\n');
  }
}

}  // namespace braze::codegen::c
