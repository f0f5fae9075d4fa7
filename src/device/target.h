// What a compiler needs to know about a device, as plain data.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "braze/dtype.h"

namespace braze::device {

/// The language of a target's kernels.
enum class Dialect : std::uint8_t { llvm, cuda, opencl, hip, sycl, described };

/// A dialect as a plug-in describes it. braze/plugin.h says what each part is.
struct Syntax {
  std::string prelude;
  std::string function_qualifiers;
  std::string entry_point;
  std::string parameters;
  std::string unpack;
  std::string global_qualifier;
  std::string shared_qualifier;
  std::string restrict_qualifier;
  std::string shared_memory;
  std::string thread;
  std::string block;
  std::string blocks;
  std::string barrier;
  std::string shuffle;
};

/// Asks OpenCL's compiler to round f32 quotients and square roots correctly, if the device can. To
/// any other compiler it is a macro that nothing uses.
inline constexpr const char* exact_division_option = "-DBRAZE_EXACT_DIVISION";

/// The threads of a warp together multiply [m, k] by [k, n], and add that to their sums. They hold
/// the sums as a grid, which is numbered row by row and repeats down the rows.
struct MatrixInstruction {
  DType operands;
  DType sums;
  int m;
  int n;
  int k;
  int threads_down;
  int threads_across;
  /// With more than one, so many neighbouring warps divide the rows, n may be any multiple up to
  /// 256, and the instruction reads shared memory by itself while the threads go on.
  int warps = 1;
};

/// What a library does, should the device have it. device/library.h is how it is called.
struct LibraryTraits {
  std::string name;
  std::vector<DType> matmul_types;
  std::vector<DType> convolution_types;

  /// To each row of an unbatched matmul.
  bool adds_bias = false;
  /// Whether its buffers must start at multiples of 16 bytes.
  bool needs_alignment = false;
};

inline constexpr const char* cublas_name = "cuBLASLt";
inline constexpr const char* cudnn_name = "cuDNN";

struct Target {
  /// "sm_90", "x86-64-v3", "opencl" and the like.
  std::string name;
  Dialect dialect = Dialect::llvm;

  /// Multiprocessors, or the threads that a CPU runs kernels on.
  int compute_units = 1;
  int max_unit_threads = 1;
  int unit_registers = 0;
  int max_unit_blocks = 1;

  /// A CPU's blocks have one thread.
  int max_block_threads = 1;
  /// For a launch that names no block. 256 divides every desktop GPU's threads per multiprocessor.
  int usual_block_threads = 256;
  std::array<std::int64_t, 3> max_block = {1, 1, 1};
  std::array<std::int64_t, 3> max_grid = {INT64_MAX, 1, 1};
  int max_cluster_blocks = 1;

  /// Threads that can exchange registers by shuffles; 1 where there are none.
  int warp_size = 1;
  /// The widest access of one thread.
  int vector_bytes = 16;

  /// The most shared memory that one block may ask for, and all that one unit has.
  std::int64_t block_shared_bytes = 0;
  std::int64_t unit_shared_bytes = 0;
  std::int64_t cache_bytes = 0;

  bool has_f64 = true;
  /// Without addresses, a generated kernel takes a byte offset (u64) after each buffer.
  bool buffers_have_addresses = true;

  /// Whether a thread can start a copy from global to shared memory, and wait for it later.
  bool has_async_copies = false;
  /// Whether one thread can start the copy of a whole tile, which a tensor map describes.
  bool has_tensor_maps = false;
  std::vector<MatrixInstruction> matrix_instructions;

  /// CUDA: 90 for sm_90.
  int compute_capability = 0;
  /// LLVM: the triple, the processor and its features ("+avx2,+fma").
  std::string triple;
  std::string processor;
  std::string features;

  std::vector<LibraryTraits> libraries;

  /// For Dialect::described.
  Syntax syntax;

  bool is_cpu() const { return dialect == Dialect::llvm; }
  /// Whether it lists one, such as "f16c".
  bool has_feature(std::string_view feature) const;
};

/// A typical device of the named architecture, for compiling without one. An unknown name is a
/// not-found error that lists those that exist.
Target named_target(std::string_view name);

/// Lists the copies and matrix instructions that a CUDA target's compute capability has.
void add_cuda_instructions(Target& target);
std::vector<LibraryTraits> nvidia_libraries(int compute_capability);

/// Any of AMD's architectures, or Hygon's, with the limits that they all share.
Target amd_target(std::string_view name, int wavefront, int units);

}  // namespace braze::device
