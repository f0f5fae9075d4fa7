#include "codegen/llvm/dot.h"

namespace braze::codegen::llvm {
namespace {

Operand as_type(const Operand& value, Type type) {
  return value.builder->define(type, "bitcast {} to {}", value, type_name(type));
}

Operand call(Type type, const std::string& intrinsic, const std::vector<Operand>& arguments) {
  Builder& builder = *arguments[0].builder;
  const std::string function = braze::format("{} @llvm.{}", type_name(type), intrinsic);
  builder.declare(braze::format(
      "declare {}({})", function,
      join(arguments, ", ", [](const Operand& argument) { return type_name(argument.type); })));
  return builder.define(type, "call {}({})", function, join(arguments));
}

}  // namespace

// Where an intrinsic's signature has changed, these are the oldest, which every LLVM upgrades.
Operand dot(const Operand& sums, const Operand& a, const Operand& b) {
  Builder& builder = *sums.builder;
  const Type type = sums.type;
  const int bits = 32 * type.lanes;
  const Operand left = builder.splat(as_type(a, {i32}), type.lanes);
  const Operand right = as_type(b, left.type);

  if (builder.has("dotprod")) {
    return call(type,
                braze::format("aarch64.neon.{}dot.v4i32.v16i8", b.type.element == i8 ? "s" : "u"),
                {sums, b, as_type(left, b.type)});
  }
  if (a.type.element == bf16) {
    return call(type, braze::format("x86.avx512bf16.dpbf16ps.{}", bits), {sums, right, left});
  }
  if (a.type.element == i16) {
    const char* name = bits == 128   ? "x86.sse2.pmadd.wd"
                       : bits == 256 ? "x86.avx2.pmadd.wd"
                                     : "x86.avx512.pmaddw.d.512";
    return sums + call(type, name, {b, as_type(left, b.type)});
  }
  // The unsigned factor comes first.
  return call(
      type, braze::format("x86.avx512.vpdpbusd.{}", bits),
      a.type.element == u8 ? std::vector{sums, left, right} : std::vector{sums, right, left});
}

}  // namespace braze::codegen::llvm
