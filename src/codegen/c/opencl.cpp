// OpenCL C 1.2, with no extension but cl_khr_fp64 where a kernel uses f64.

#include "codegen/c/dialect.h"

namespace braze::codegen::c {

const Dialect& opencl() {
  static const Dialect dialect = {
      .function_qualifiers = "static inline",
      .entry_point = "__kernel __attribute__((reqd_work_group_size($0, 1, 1))) void",
      .global_qualifier = "__global ",
      .shared_qualifier = "__local ",
      .restrict_qualifier = "restrict",
      .shared_memory = "__local u8 shared_memory[$0] __attribute__((aligned(16)));",
      .thread = "get_local_id(0)",
      .block = "get_group_id(0)",
      .blocks = "get_num_groups(0)",
      .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
      .helpers = {
          {"i64", "typedef long i64;"},
          {"u64", "typedef ulong u64;"},
          {"f64", "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double f64;"},
          {"bytes1", "typedef u8 bytes1;"},
          {"bytes2", "typedef u16 __attribute__((may_alias)) bytes2;"},
          {"bytes4", "typedef u32 __attribute__((may_alias)) bytes4;"},
          {"bytes8", "typedef uint2 __attribute__((may_alias)) bytes8;"},
          {"bytes16", "typedef uint4 __attribute__((may_alias)) bytes16;"},

          {"as_f32", "DEVICE f32 as_f32(u32 x) { return as_float(x); }"},
          {"as_f64", "DEVICE f64 as_f64(u64 x) { return as_double(x); }"},
          {"bits_f32", "DEVICE u32 bits_f32(f32 x) { return as_uint(x); }"},
          {"bits_f64", "DEVICE u64 bits_f64(f64 x) { return as_ulong(x); }"},
          {"toward_zero_T", "DEVICE f32 toward_zero_$T($T x) { return convert_float_rtz(x); }"},

          {"widen_f16", "DEVICE f32 widen_f16(f16 x) { return vload_half(0, (const half*)&x); }"},
          {"narrow_f16", R"(DEVICE f16 narrow_f16(f32 x) {
  f16 y;
  vstore_half_rte(x, 0, (half*)&y);
  return y;
})"},
      }};
  return dialect;
}

}  // namespace braze::codegen::c
