// The intrinsics of specialised warps, as Hopper's PTX. A signal is an mbarrier.

#include "base/format.h"
#include "codegen/c/dialect.h"

namespace braze::codegen::c {
namespace {

constexpr int hopper = 90;

/// Has one thread of the warp run it.
std::string elected(const std::string& ptx) {
  return "{ .reg .pred p; elect.sync _|p, 0xffffffff; @p " + ptx + "; }";
}

/// One or more instructions, whose operands may include the template's `immediate`.
Helper intrinsic(const char* name, const char* parameters, const std::string& ptx,
                 const char* operands) {
  return {name,
          format(R"(template <int immediate>
static __device__ __forceinline__ void {}({}) {{
  asm volatile("{}" :: {} : "memory");
}})",
                 name, parameters, ptx, operands),
          hopper};
}

/// With `shifts` it is in im2col mode, where they are the place within each window.
std::string copy_of_rank(const char* name, int rank, int shifts) {
  std::string parameters;
  std::string operands;
  std::vector<std::string> numbers;
  for (int i = 0; i < rank + shifts; ++i) {
    parameters += format(", u32 x{}", i);
    operands += i < rank ? format(R"(, "r"(x{}))", i) : format(R"(, "h"((u16)x{}))", i);
    numbers.push_back(format("%{}", 3 + i));
  }

  const std::vector<std::string> corner(numbers.begin(), numbers.begin() + rank);
  const std::vector<std::string> within(numbers.begin() + rank, numbers.end());
  const std::string ptx = format(
      "cp.async.bulk.tensor.{}d.shared::cluster.global{}.mbarrier::complete_tx::bytes "
      "[%1], [%0, {{{}}}], [%2]{}",
      rank, shifts > 0 ? ".im2col" : "", join(corner),
      shifts > 0 ? ", {" + join(within) + "}" : "");
  return format(R"(__device__ __forceinline__ void {}(const TensorMap* map, u32 to, u32 signal{}) {{
  asm volatile("{}"
               :: "l"(map), "r"(to), "r"(signal){} : "memory");
}}
)",
                name, parameters, elected(ptx), operands);
}

Helper copies(const char* name, bool has_windows) {
  std::string overloads;
  for (int rank = has_windows ? 3 : 2; rank <= 5; ++rank) {
    overloads += copy_of_rank(name, rank, has_windows ? rank - 2 : 0);
  }
  return {name, overloads, hopper};
}

}  // namespace

std::vector<Helper> warpgroup_helpers() {
  const char* const on_signal = R"("r"(signal), "n"(immediate))";
  const char* const on_barrier = R"("r"(barrier), "n"(immediate))";
  return {
      {"TensorMap", "struct alignas(64) TensorMap { u64 words[16]; };", hopper},
      // The compiler keeps what follows from it in uniform registers, and computes it only once.
      {"as_uniform", "DEVICE u32 as_uniform(u32 x) { return __shfl_sync(0xffffffff, x, 0); }"},
      copies("copy_box", false),
      copies("copy_windows", true),
      {"prefetch_map", R"(DEVICE void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(map));
})",
       hopper},

      intrinsic("init_signal", "u32 signal",
                "mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster; "
                "fence.proxy.async.shared::cta;",
                on_signal),
      intrinsic("arrive_at_signal", "u32 signal", elected("mbarrier.arrive.shared.b64 _, [%0]"),
                R"("r"(signal))"),
      intrinsic("expect_bytes", "u32 signal",
                elected("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1"), on_signal),
      {"await_signal", R"(template <int>
static __device__ __forceinline__ void await_signal(u32 signal, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
               "@!p bra again; }" :: "r"(signal), "r"(parity) : "memory");
})",
       hopper},

      intrinsic("sync_threads", "u32 barrier", "bar.sync %0, %1;", on_barrier),
      intrinsic("arrive_threads", "u32 barrier", "bar.arrive %0, %1;", on_barrier),
      intrinsic("grow_registers", "", "setmaxnreg.inc.sync.aligned.u32 %0;", R"("n"(immediate))"),
      intrinsic("shrink_registers", "", "setmaxnreg.dec.sync.aligned.u32 %0;", R"("n"(immediate))"),

      // The compiler does not know that wgmma runs on, and must move no use of its registers across
      // the start or the end.
      {"pin_registers", R"(__device__ __forceinline__ void pin_register(f32& x) {
  asm volatile("" : "+f"(x) :: "memory");
}
template <typename Integer>
static __device__ __forceinline__ void pin_register(Integer& x) {
  asm volatile("" : "+r"(x) :: "memory");
}
template <typename Element, int count>
static __device__ __forceinline__ void pin_registers(Element (&array)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) pin_register(array[i]);
})",
       hopper},
      {"begin_multiply", R"(template <typename... Arrays>
static __device__ __forceinline__ void begin_multiply(Arrays&... arrays) {
  (pin_registers(arrays), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
})",
       hopper},
      {"end_multiply", R"(DEVICE void end_multiply() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
})",
       hopper},
      {"await_multiplies", R"(template <int pending, typename... Arrays>
static __device__ __forceinline__ void await_multiplies(Arrays&... arrays) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory");
  (pin_registers(arrays), ...);
})",
       hopper},
  };
}

}  // namespace braze::codegen::c
