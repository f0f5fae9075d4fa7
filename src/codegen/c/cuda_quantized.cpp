// PTX for numbers of 8 and 4 bits: their conversions, and matrix instructions.

#include <array>

#include "base/dtype.h"
#include "base/format.h"
#include "codegen/c/dialect.h"

namespace braze::codegen::c {
namespace {

constexpr int ampere = 80;
constexpr int ada = 89;

Helper matrix_instruction(DType a, DType b) {
  const DType sums = is_byte(a) ? i32 : f32;
  const std::string name = format("mma_m16n8k32_{}_{}", a, b);
  return {name,
          format(R"(DEVICE void {0}({1}* upper, {1}* lower, bytes16 a, u32 b0, u32 b1) {{
  asm volatile("mma.sync.aligned.m16n8k32.row.col.{2}.{3}.{4}.{2}"
               "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
               : "+{5}"(upper[0]), "+{5}"(upper[1]), "+{5}"(lower[0]), "+{5}"(lower[1])
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}})",
                 name, sums, ptx_name(sums), ptx_name(a), ptx_name(b), is_byte(a) ? "r" : "f"),
          is_byte(a) ? ampere : ada};
}

/// The instruction clamps, and makes 0 of a NaN.
Helper saturation(DType type) {
  const std::string name = format("saturate_to_{}", type);
  return {name, format(R"(DEVICE {0} {1}(f32 x) {{
  u32 y;
  asm("cvt.rzi.{2}.f32 %0, %1;" : "=r"(y) : "f"(x));
  return ({0})y;
}})",
                       type, name, ptx_name(type))};
}

Helper fma_of_pairs() {
  return {"fma_pair_T", R"(DEVICE u32 fma_pair_$T(u32 a, u32 b, u32 c) {
  u32 y;
  asm("fma.rn.$Tx2 %0, %1, %2, %3;" : "=r"(y) : "r"(a), "r"(b), "r"(c));
  return y;
})",
          ampere};
}

/// A code that is put among the fraction bits of a power of two is added to that power. Taking the
/// power and the zero point away again is exact.
std::vector<Helper> decoders() {
  return {
      {"splice_bits", R"(DEVICE u32 splice_bits(u32 x, u32 mask, u32 rest) {
  u32 y;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(y) : "r"(x), "r"(mask), "r"(rest));
  return y;
})"},
      // Unlike arithmetic, this becomes part of the instruction that reads it.
      {"both_halves", R"(DEVICE u32 both_halves(u16 x) {
  u32 y;
  asm("mov.b32 %0, {%1, %1};" : "=r"(y) : "h"(x));
  return y;
})"},
      // The pair is first 1024 + low and 1024 + 16 high.
      {"decode_pair_f16", R"(DEVICE u32 decode_pair_f16(u32 word, u32 byte, u32 zero, f16 scale) {
  const u32 pair = splice_bits(__byte_perm(word, 0, byte * 0x1111), 0x00f0000f, 0x64006400);
  const u32 offset = fma_pair_f16(0x64006400 + zero * 0x10001, 0xbc00bc00, 0x63800000);
  return fma_pair_f16(fma_pair_f16(pair, 0x2c003c00, offset), both_halves(scale), 0x80008000);
})",
       ampere},
      // The pair is first 128 + each code. A zero point's top bit would not fit beside that.
      {"decode_pair_bf16",
       R"(DEVICE u32 decode_pair_bf16(u32 word, u32 byte, u32 zero, bf16 scale) {
  const u32 pair = splice_bits(__byte_perm(word, 0, 0x4440 + byte) * 0x1001, 0x000f000f, 0x43004300);
  const u32 scales = both_halves(scale);
  const u32 rest = zero < 128 ? 0x80008000 : fma_pair_bf16(scales, 0xc300c300, 0x80008000);
  const u32 offset = 0xc300c300 + (zero & 127) * 0x10001;
  return fma_pair_bf16(fma_pair_bf16(pair, 0x3f803f80, offset), scales, rest);
})",
       ampere}};
}

}  // namespace

std::string ptx_name(DType type) {
  std::string name = to_string(type);
  return is_fp8(type) ? name.substr(2) : is_signed_integer(type) ? name.replace(0, 1, "s") : name;
}

std::vector<Helper> quantized_helpers() {
  std::vector<Helper> all = decoders();
  all.insert(all.end(), {fma_of_pairs(), saturation(i8), saturation(u8)});
  all.push_back({"narrow_f8e4m3", R"(DEVICE f8e4m3 narrow_f8e4m3(f32 x) {
  u16 y;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(y) : "f"(x));
  return (f8e4m3)y;
})",
                 ada});

  for (const auto& types : {std::array{i8, u8}, std::array{f8e4m3, f8e5m2}}) {
    for (const DType a : types) {
      for (const DType b : types) {
        all.push_back(matrix_instruction(a, b));
      }
    }
  }
  return all;
}

}  // namespace braze::codegen::c
