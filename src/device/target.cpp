#include "device/target.h"

#include "base/dtype.h"
#include "base/error.h"

namespace braze::device {
namespace {

constexpr std::int64_t kib = 1024;

Target cpu(const char* name, const char* triple, const char* processor, const std::string& features,
           int vector_bytes) {
  return {.name = name,
          .dialect = Dialect::llvm,
          .compute_units = 8,
          .vector_bytes = vector_bytes,
          .cache_bytes = 16 * kib * kib,
          .triple = triple,
          .processor = processor,
          .features = features};
}

/// One of NVIDIA's architectures. What a multiprocessor holds is from the CUDA programming guide's
/// table of compute capabilities; their number and the cache are those of the usual card.
struct Nvidia {
  int capability;
  int unit_threads;
  int unit_blocks;
  int unit_shared_kib;
  int cluster_blocks;
  int units;
  int cache_mib;
};

Target nvidia(const Nvidia& row) {
  // From Ampere on, the driver takes a kilobyte of each block's shared memory.
  const int reserved_kib = row.capability >= 80 ? 1 : 0;
  Target target{.name = "sm_" + std::to_string(row.capability),
                .dialect = Dialect::cuda,
                .compute_units = row.units,
                .max_unit_threads = row.unit_threads,
                .unit_registers = 65536,
                .max_unit_blocks = row.unit_blocks,
                .max_block_threads = 1024,
                .max_block = {1024, 1024, 64},
                .max_grid = {INT32_MAX, 65535, 65535},
                .max_cluster_blocks = row.cluster_blocks,
                .warp_size = 32,
                .block_shared_bytes = (row.unit_shared_kib - reserved_kib) * kib,
                .unit_shared_bytes = row.unit_shared_kib * kib,
                .cache_bytes = row.cache_mib * kib * kib,
                .compute_capability = row.capability,
                .libraries = nvidia_libraries(row.capability)};
  add_cuda_instructions(target);
  return target;
}

/// A modest OpenCL 1.2 GPU, or one whose vendor's extensions give it sub-groups of a known size.
Target opencl(const char* name, int warp_size) {
  return {.name = name,
          .dialect = Dialect::opencl,
          .compute_units = 16,
          .max_unit_threads = 1024,
          .max_unit_blocks = 16,
          .max_block_threads = 256,
          .max_block = {256, 256, 256},
          .max_grid = {INT32_MAX / 256, 65535, 65535},
          .warp_size = warp_size,
          .block_shared_bytes = 32 * kib,
          .unit_shared_bytes = 32 * kib,
          .cache_bytes = kib * kib,
          .buffers_have_addresses = false};
}

/// The same GPU through SYCL, where memory has addresses.
Target sycl() {
  Target target = opencl("sycl", 1);
  target.dialect = Dialect::sycl;
  target.buffers_have_addresses = true;
  return target;
}

}  // namespace

bool Target::has_feature(std::string_view feature) const {
  return (features + ",").find(braze::format("+{},", feature)) != std::string::npos;
}

void add_cuda_instructions(Target& target) {
  if (target.compute_capability >= 80) {
    target.has_async_copies = true;
    target.matrix_instructions = {{f16, f32, 16, 8, 16, 8, 4}, {bf16, f32, 16, 8, 16, 8, 4}};
    for (const DType type : {i8, u8}) {
      target.matrix_instructions.push_back({type, i32, 16, 8, 32, 8, 4});
    }
  }
  if (target.compute_capability >= 89) {
    for (const DType type : {f8e4m3, f8e5m2}) {
      target.matrix_instructions.push_back({type, f32, 16, 8, 32, 8, 4});
    }
  }
  // Later architectures have no wgmma.
  if (target.compute_capability == 90) {
    target.has_tensor_maps = true;
    for (const DType type : {f16, bf16}) {
      target.matrix_instructions.push_back({type, f32, 64, 8, 16, 8, 4, 4});
    }
    for (const DType type : {i8, u8, f8e4m3, f8e5m2}) {
      target.matrix_instructions.push_back({type, is_byte(type) ? i32 : f32, 64, 8, 32, 8, 4, 4});
    }
    // See loops::MatrixMultiply::allows_tf32.
    target.matrix_instructions.push_back({f32, f32, 64, 8, 8, 8, 4, 4});
  }
}

std::vector<LibraryTraits> nvidia_libraries(int compute_capability) {
  constexpr int first_capability_with_bf16 = 80;
  LibraryTraits blas{.name = cublas_name, .matmul_types = {f16, f32, f64}, .adds_bias = true};
  if (compute_capability >= first_capability_with_bf16) {
    blas.matmul_types.push_back(bf16);
  }
  return {
      blas,
      {.name = cudnn_name, .convolution_types = {f16, bf16, f32, f64}, .needs_alignment = true}};
}

Target amd_target(std::string_view name, int wavefront, int units) {
  // HIP counts the threads along each axis of a grid in 32 bits.
  constexpr int threads = 1024;
  return {.name = std::string(name),
          .dialect = Dialect::hip,
          .compute_units = units,
          .max_unit_threads = 2048,
          .max_unit_blocks = 16,
          .max_block_threads = threads,
          .max_block = {threads, threads, threads},
          .max_grid = {UINT32_MAX / threads, 65535, 65535},
          .warp_size = wavefront,
          .block_shared_bytes = 64 * kib,
          .unit_shared_bytes = 64 * kib,
          .cache_bytes = 4 * kib * kib};
}

Target named_target(std::string_view name) {
  const char* x86 = "x86_64-unknown-linux-gnu";
  const char* arm = "aarch64-unknown-linux-gnu";
  const std::string v3 = "+sse2,+avx2,+fma,+f16c";
  const std::string v4 = v3 + ",+avx512f,+avx512bw,+avx512dq";
  const std::vector<Target> targets = {
      cpu("x86-64", x86, "x86-64", "+sse2", 16),
      cpu("x86-64-v3", x86, "x86-64-v3", v3, 32),
      cpu("x86-64-v3-vnni", x86, "x86-64-v3", v3 + ",+avxvnni", 32),
      cpu("x86-64-v4", x86, "x86-64-v4", v4, 64),
      cpu("x86-64-v4-vnni", x86, "x86-64-v4", v4 + ",+avx512vnni", 64),
      cpu("x86-64-v4-bf16", x86, "x86-64-v4", v4 + ",+avx512vnni,+avx512bf16", 64),
      cpu("aarch64", arm, "generic", "+neon", 16),
      cpu("aarch64-dotprod", arm, "generic", "+neon,+dotprod", 16),
      nvidia({75, 1024, 16, 64, 1, 40, 4}),
      nvidia({80, 2048, 32, 164, 1, 108, 40}),
      nvidia({86, 1536, 16, 100, 1, 72, 6}),
      nvidia({87, 1536, 16, 164, 1, 16, 4}),
      nvidia({89, 1536, 24, 100, 1, 142, 96}),
      nvidia({90, 2048, 32, 228, 8, 132, 50}),
      nvidia({100, 2048, 32, 228, 8, 148, 126}),
      nvidia({103, 2048, 32, 228, 8, 148, 126}),
      // A cluster lies within one GPC, and some of Jetson Thor's have fewer than 8 units.
      nvidia({110, 1536, 24, 228, 4, 20, 32}),
      nvidia({120, 1536, 24, 100, 8, 170, 96}),
      nvidia({121, 1536, 24, 100, 8, 48, 24}),
      opencl("opencl", 1),
      opencl("opencl-intel", 16),
      opencl("opencl-nvidia", 32),
      amd_target("gfx906", 64, 60),
      amd_target("gfx908", 64, 120),
      amd_target("gfx90a", 64, 104),
      amd_target("gfx942", 64, 304),
      amd_target("gfx1030", 32, 40),
      amd_target("gfx1100", 32, 48),
      sycl(),
  };

  for (const Target& target : targets) {
    if (target.name == name) {
      return target;
    }
  }
  fail(ErrorKind::not_found, "there is no target '{}'; there are {}", name,
       join(targets, ", ", [](const Target& target) { return target.name; }));
}

}  // namespace braze::device
