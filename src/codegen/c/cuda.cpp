// CUDA C++ as NVRTC takes it with no header. What the toolkit's headers would give is inline PTX.

#include <algorithm>

#include "base/format.h"
#include "codegen/c/dialect.h"

namespace braze::codegen::c {
namespace {

/// `result name(parameters)` as one PTX instruction, whose operand %0 is the result.
Helper instruction(const char* result, const char* name, const char* parameters, const char* ptx,
                   const char* operands, int since = 0) {
  return {name,
          format("DEVICE {0} {1}({2}) {{\n  {0} y;\n  asm(\"{3};\" : {4});\n  return y;\n}}",
                 result, name, parameters, ptx, operands),
          since};
}

Helper unary(const char* name, const std::string& ptx) {
  return instruction("f32", name, "f32 x", (ptx + " %0, %1").c_str(), R"("=f"(y) : "f"(x))");
}

/// A load under a predicate, or zeros. Given an `if`, the compiler moves the load down to its use
/// under the same condition, and a thread then has only one load in flight at a time.
Helper predicated_load(int bytes, bool constant) {
  const char* type = bytes == 16 ? "v4.b32" : bytes == 8 ? "v2.b32" : bytes == 4 ? "b32" : "";
  const char* registers = bytes == 16 ? "{%0, %1, %2, %3}" : bytes == 8 ? "{%0, %1}" : "%0";
  const char* outputs = bytes == 16  ? R"("+r"(y.x), "+r"(y.y), "+r"(y.z), "+r"(y.w))"
                        : bytes == 8 ? R"("+r"(y.x), "+r"(y.y))"
                        : bytes == 4 ? R"("+r"(y))"
                                     : R"("+h"(y))";
  const int words = bytes < 4 ? 1 : bytes / 4;
  const std::string name = format("load_{}if_bytes{}", constant ? "constant_" : "", bytes);
  return {name, format(R"(DEVICE bytes{0} {1}(const void* address, bool wanted) {{
  bytes{2} y = {{}};
  asm volatile("{{ .reg .pred p; setp.ne.u32 p, %{3}, 0; @p ld.global{4}.{5} {6}, [%{7}]; }}"
               : {8} : "l"(address), "r"((u32)wanted){9});
  return y;
}})",
                       bytes, name, bytes < 2 ? 2 : bytes, words + 1, constant ? ".nc" : "",
                       bytes < 4 ? format("u{}", 8 * bytes) : type, registers, words, outputs,
                       constant ? "" : R"( : "memory")")};
}

std::vector<Helper> exact_helpers() {
  const char* const from_one = R"("=h"(y) : "f"(x))";
  const char* const from_two = R"("=r"(y) : "f"(high), "f"(low))";
  const char* const of_two = R"("=f"(y) : "f"(a), "f"(b))";
  return {
      {"i64", "typedef long long i64;"},
      {"u64", "typedef unsigned long long u64;"},
      {"f64", "typedef double f64;"},
      {"bytes1", "typedef u8 bytes1;"},
      {"bytes2", "typedef u16 bytes2;"},
      {"bytes4", "typedef u32 bytes4;"},
      {"bytes8", "typedef uint2 bytes8;"},
      {"bytes16", "typedef uint4 bytes16;"},

      {"high_product", "DEVICE u64 high_product(u64 a, u64 b) { return __umul64hi(a, b); }"},
      {"as_f32", "DEVICE f32 as_f32(u32 x) { return __uint_as_float(x); }"},
      {"as_f64", "DEVICE f64 as_f64(u64 x) { return __longlong_as_double((i64)x); }"},
      {"bits_f32", "DEVICE u32 bits_f32(f32 x) { return __float_as_uint(x); }"},
      {"bits_f64", "DEVICE u64 bits_f64(f64 x) { return (u64)__double_as_longlong(x); }"},
      {"toward_zero_i64", "DEVICE f32 toward_zero_i64(i64 x) { return __ll2float_rz(x); }"},
      {"toward_zero_u64", "DEVICE f32 toward_zero_u64(u64 x) { return __ull2float_rz(x); }"},
      {"toward_zero_f64", "DEVICE f32 toward_zero_f64(f64 x) { return __double2float_rz(x); }"},

      instruction("f32", "widen_f16", "f16 x", "cvt.f32.f16 %0, %1", R"("=f"(y) : "h"(x))"),
      instruction("f16", "narrow_f16", "f32 x", "cvt.rn.f16.f32 %0, %1", from_one),
      instruction("bf16", "narrow_bf16", "f32 x", "cvt.rn.bf16.f32 %0, %1", from_one, 80),
      instruction("u32", "narrow_pair_f16", "f32 low, f32 high", "cvt.rn.f16x2.f32 %0, %1, %2",
                  from_two, 80),
      instruction("u32", "narrow_pair_bf16", "f32 low, f32 high", "cvt.rn.bf16x2.f32 %0, %1, %2",
                  from_two, 80),
      instruction("f32", "max_f32", "f32 a, f32 b", "max.NaN.f32 %0, %1, %2", of_two, 80),
      instruction("f32", "min_f32", "f32 a, f32 b", "min.NaN.f32 %0, %1, %2", of_two, 80),

      // Within 2 ulp. CUDA's own selects each coefficient, and takes twice as long.
      {"erf_f32", R"(DEVICE f32 erf_f32(f32 x) {
  const f32 s = x * x;
  f32 p = fma(fma(-0.0006222259f, s, 0.005035845f), s, -0.02679394f);
  p = fma(fma(fma(p, s, 0.11282524f), s, -0.37612557f), s, 0.12837915f);
  const f32 a = fabs(x);
  f32 q = fma(fma(-0.0018586429f, a, 0.022877967f), a, -0.13262887f);
  q = fma(fma(fma(q, a, -0.9371394f), a, -1.6172835f), a, -0.0023844093f);
  const f32 near = fma(p, x, x), far = copysign(1.0f - coarse_exp2(q), x);
  return a > 0.875f ? far : near;
})"},

      // CUDA has no pragma against contraction, but never fuses these.
      {"add_f32", "DEVICE f32 add_f32(f32 a, f32 b) { return __fadd_rn(a, b); }"},
      {"add_f64", "DEVICE f64 add_f64(f64 a, f64 b) { return __dadd_rn(a, b); }"},
      {"sub_f32", "DEVICE f32 sub_f32(f32 a, f32 b) { return __fsub_rn(a, b); }"},
      {"sub_f64", "DEVICE f64 sub_f64(f64 a, f64 b) { return __dsub_rn(a, b); }"},
      {"mul_f32", "DEVICE f32 mul_f32(f32 a, f32 b) { return __fmul_rn(a, b); }"},
      {"mul_f64", "DEVICE f64 mul_f64(f64 a, f64 b) { return __dmul_rn(a, b); }"},
  };
}

/// Each is within 1 ulp of an f16, and most within a tenth of that, since errors add up.
/// Where a formula cancels near 0, the first terms of the series take over.
std::vector<Helper> quick_helpers() {
  return {
      unary("coarse_exp2", "ex2.approx.ftz.f32"),
      {"coarse_tanh", unary("coarse_tanh", "tanh.approx.f32").text, /*since=*/75},
      unary("reciprocal", "rcp.approx.ftz.f32"),
      unary("binary_log", "lg2.approx.f32"),
      unary("quick_sqrt", "sqrt.approx.f32"),
      unary("quick_rsqrt", "rsqrt.approx.f32"),
      unary("quick_exp2", "ex2.approx.f32"),
      // Squaring reaches the subnormals in one instruction.
      {"quick_exp", R"(DEVICE f32 quick_exp(f32 x) {
  const f32 root = coarse_exp2(x * 0.72134752f);
  return mul_f32(root, root);
})"},
      {"quick_expm1", R"(DEVICE f32 quick_expm1(f32 x) {
  const f32 y = quick_exp(x) - 1.0f;
  return fabs(x) < 0.0078125f ? x * (1.0f + 0.5f * x) : y;
})"},
      {"log_of_both", R"(DEVICE f32 log_of_both(f32 x, f32 excess) {
  const f32 y = binary_log(x) * 0.693147181f;
  return fabs(excess) < 0.0078125f ? excess * (1.0f - 0.5f * excess) : y;
})"},
      {"quick_log", "DEVICE f32 quick_log(f32 x) { return log_of_both(x, x - 1.0f); }"},
      {"quick_log1p", "DEVICE f32 quick_log1p(f32 x) { return log_of_both(x + 1.0f, x); }"},
      {"quick_sigmoid", R"(DEVICE f32 quick_sigmoid(f32 x) {
  return mul_f32(0x1p-16f, reciprocal(0x1p-16f + coarse_exp2(x * -1.44269504f - 16.0f)));
})"},
      // tanh.approx is too coarse near -1 for the 1 + tanh(x) of a GELU.
      {"quick_tanh", R"(DEVICE f32 quick_tanh(f32 x) {
  const f32 y = 1.0f - 2.0f * reciprocal(1.0f + coarse_exp2(x * 2.88539008f));
  return fabs(x) < 0.0078125f ? x : y;
})"},
      // A minimax fit of log2(erfc(a)) on [2^-7, 4], weighted to keep erf within 2e-5 and erfc,
      // which a GELU's tail needs, within 2e-4 or the rounding of 1 - erfc. It falls for ever
      // beyond.
      {"quick_erf", R"(DEVICE f32 quick_erf(f32 x) {
  const f32 a = fabs(x);
  f32 p = -0.00252738442f * a + 0.027982479f;
  p = p * a - 0.146885628f;
  p = p * a - 0.919037703f;
  p = p * a - 1.62787648f;
  const f32 y = 1.0f - coarse_exp2(p * a);
  return copysign(a < 0.0078125f ? a * 1.12837917f : y, x);
})"},
      // The scale keeps the divisor and its reciprocal normal. Lanes with one divisor share both.
      {"quick_div", R"(DEVICE f32 quick_div(f32 a, f32 b) {
  const f32 scale = fabs(b) > 8.0e37f ? 0.25f : fabs(b) < 1.2e-38f ? 16777216.0f : 1.0f;
  return mul_f32(a * scale, reciprocal(b * scale));
})"},
  };
}

/// Cuts 16 bytes out of the two aligned vectors that hold them. It reads only vectors that hold a
/// wanted byte, so it stays inside the buffer's pages.
Helper unaligned_load() {
  return {"load_unaligned_if",
          R"(DEVICE bytes16 load_unaligned_if(const void* address, u32 unit, bool wanted) {
  const u32 skip = (u32)(u64)address & (16 - unit);
  const bytes16* const first = (const bytes16*)((u64)address & ~15ull);
  const bytes16 a = load_constant_if_bytes16(first, wanted);
  const bytes16 b = load_constant_if_bytes16(first + 1, wanted && skip != 0);
  u32 w[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) w[i] = skip & 8 ? w[i + 2] : w[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) w[i] = skip & 4 ? w[i + 1] : w[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) w[i] = __funnelshift_r(w[i], w[i + 1], 8 * (skip & 3));
  return {w[0], w[1], w[2], w[3]};
})"};
}

/// Each block stores its values in every block's mailbox, whose barrier counts the bytes that have
/// come. No fence waits for the stores to global memory that are still on their way. Turns take
/// its two sides alternately, since a block may be one turn ahead of another.
std::vector<Helper> mailbox_helpers() {
  return {{"Mailbox", R"(template <typename Element, int count, int blocks, int threads, int run>
struct Mailbox {
  union Message {
    Element lanes[count];
    u32 words[(count * sizeof(Element) + 3) / 4];
  };
  static constexpr int waiting = run < 32 && run < threads ? 32 : run;
  u64 barriers[2][threads / waiting];
  Message messages[2][threads / run][blocks];

  __device__ u32 open() {
    for (int side = 0; side < 2 && threadIdx.x % waiting == 0; ++side) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                   :: "r"(address(&barriers[side][threadIdx.x / waiting])) : "memory");
    }
    return 0;
  }

  __device__ Message exchange(Message own, u32 from, u32 turn) {
    u64* const barrier = &barriers[turn % 2][threadIdx.x / waiting];
    Message* const slots = messages[turn % 2][threadIdx.x / run];
    if (run < threads) __syncwarp();
    if (threadIdx.x % waiting == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                   :: "r"(address(barrier)), "n"(waiting / run * blocks * (int)sizeof(Message))
                   : "memory");
    }
    if (threadIdx.x % run < blocks) {
#pragma unroll
      for (int i = 0; i < sizeof(Message) / 4; ++i) {
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
                     :: "r"(there(&slots[blockIdx.x % blocks].words[i])), "r"(own.words[i]),
                        "r"(there(barrier)) : "memory");
      }
    }
    for (u32 is_full = 0; !is_full;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2;"
                   "selp.u32 %0, 1, 0, p; }"
                   : "=r"(is_full) : "r"(address(barrier)), "r"(turn / 2 % 2) : "memory");
    }
    return slots[from % blocks];
  }

  static __device__ u32 address(const void* place) { return __cvta_generic_to_shared(place); }
  static __device__ u32 there(const void* place) {
    u32 mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(mapped) : "r"(address(place)), "r"(threadIdx.x % run));
    return mapped;
  }
};)",
           90},
          {"announce_mailboxes", R"(DEVICE void announce_mailboxes() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
})",
           90},
          {"await_mailboxes", R"(DEVICE void await_mailboxes() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
})",
           90}};
}

/// Programmatic dependent launch: waits for the kernel before, and lets the next be scheduled
/// meanwhile, which hides most of the gap between launches. The result is always true, but no
/// compiler can know that. Without a branch on it, a load through the read-only cache could move
/// above the wait.
Helper wait_for_prior_kernels() {
  return {"wait_for_prior_kernels", R"(DEVICE bool wait_for_prior_kernels() {
  u32 opaque;
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;"
               "mov.u32 %0, %%dynamic_smem_size;" : "=r"(opaque) :: "memory");
  return opaque != 0xffffffff;
})",
          90};
}

Helper load_matrices(const char* name, const char* modifier) {
  return {name,
          format(R"(DEVICE bytes16 {}(u32 address) {{
  bytes16 y;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
               : "=r"(y.x), "=r"(y.y), "=r"(y.z), "=r"(y.w) : "r"(address) : "memory");
  return y;
}})",
                 name, modifier),
          80};
}

std::vector<Helper> tile_helpers() {
  return {{"shared_address",
           "DEVICE u32 shared_address(const void* x) { return __cvta_generic_to_shared(x); }"},
          {"prefetch_to_cache", R"(DEVICE void prefetch_to_cache(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(address));
})"},
          {"start_copy", R"(DEVICE void start_copy(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(to)), "l"(from), "r"(wanted ? 16 : 0) : "memory");
})",
           80},
          {"await_copies", R"(template <int pending>
static __device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" :: "n"(pending) : "memory");
})",
           80},
          load_matrices("load_matrices", ""),
          load_matrices("load_matrices_transposed", ".trans"),
          {"mma_m16n8k16_T",
           R"(DEVICE void mma_m16n8k16_$T(f32* upper, f32* lower, bytes16 a, u32 b0, u32 b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.$T.$T.f32"
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
})",
           80}};
}

std::vector<Helper> helpers() {
  std::vector<Helper> all = exact_helpers();
  std::ranges::move(quick_helpers(), std::back_inserter(all));
  std::ranges::move(mailbox_helpers(), std::back_inserter(all));
  std::ranges::move(tile_helpers(), std::back_inserter(all));
  std::ranges::move(warpgroup_helpers(), std::back_inserter(all));
  std::ranges::move(quantized_helpers(), std::back_inserter(all));
  all.push_back(unaligned_load());
  all.push_back(wait_for_prior_kernels());
  all.push_back(ptx_wrap());
  for (int bytes = 1; bytes <= 16; bytes *= 2) {
    all.push_back(predicated_load(bytes, false));
    all.push_back(predicated_load(bytes, true));
  }
  return all;
}

}  // namespace

// ptxas 13.0 goes wrong in three ways where it sees that an integer is a negation or a magnitude:
// - It leaves neg.s16 and abs.s16 of -32768 as +32768, and widens or compares that as it is.
// - It takes abs.s32 of the least integer for positive in a remainder.
// - From sm_90 on, it drops the negation when it makes one instruction of max(max(-a, b), c).
// Any sum or product of elements may prove to be a negation, so each is or-ed with a 0 that no
// compiler knows. Indices, whose speed counts, only have their minima and maxima kept apart.
Helper ptx_wrap() {
  return {"wrap_T", R"(DEVICE $T wrap_$T(u32 x) {
  u32 y;
  asm("{ .reg .b32 zero; mov.u32 zero, %%dynamic_smem_size; shr.s32 zero, zero, 31;"
      "or.b32 %0, %1, zero; }" : "=r"(y) : "r"(x));
  return ($T)y;
})"};
}

const Dialect& cuda() {
  static const Dialect dialect = {
      .no_contraction = "",
      .function_qualifiers = "static __device__ __forceinline__",
      .entry_point = R"(extern "C" __global__ void __launch_bounds__($1))",
      .restrict_qualifier = "__restrict__",
      .shared_memory = "extern __shared__ __align__($1) u8 shared_memory[];",
      .thread = "threadIdx.x",
      .block = "blockIdx.x",
      .blocks = "gridDim.x",
      .barrier = "__syncthreads();",
      .warp_barrier = "__syncwarp();",
      .shuffle = "__shfl_xor_sync(0xffffffff, $0, $1)",
      .vote = "($T)__all_sync(0xffffffff, $0)",
      .atomic_add = "atomicAdd",
      .helpers = helpers(),
  };
  return dialect;
}

}  // namespace braze::codegen::c
