// All that differs between the C-like languages. The emitter itself names none of them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "device/target.h"

namespace braze::codegen::c {

/// A type or function that goes before the kernel if the kernel, or another helper, mentions it.
///
/// A name that ends in "_T" stands for one helper for each element type, with its text a pattern
/// for fill(). The word DEVICE stands for the dialect's function qualifiers.
struct Helper {
  std::string name;
  std::string text;
  /// The least Target::compute_capability that can use it.
  int since = 0;
};

struct Dialect {
  /// What every source starts with.
  std::string_view preamble;
  /// What keeps the compiler from fusing a multiplication into a sum.
  std::string_view no_contraction = "#ifdef __clang__\n#pragma clang fp contract(off)\n#endif\n";
  std::string_view function_qualifiers;
  /// What comes before the entry point's name. $0 is its threads, and $1 the launch bounds.
  std::string_view entry_point;
  /// If not empty, the parameters of every entry point. `unpack` then declares the variable $1 of
  /// type $0 from argument $2.
  std::string_view parameters;
  std::string_view unpack;

  std::string_view global_qualifier;
  std::string_view shared_qualifier;
  std::string_view restrict_qualifier;
  /// Declares the array `shared_memory` of $0 bytes, aligned to 16, or with tensor maps to $1.
  std::string_view shared_memory;

  std::string_view thread;
  std::string_view block;
  std::string_view blocks;
  std::string_view barrier;
  /// Empty if there is none.
  std::string_view warp_barrier;
  /// Of the value $0, of 32 or 64 bits, with the mask $1. Empty if there is none.
  std::string_view shuffle;
  /// Whether $0 holds throughout the warp. Empty if there is none.
  std::string_view vote;
  /// The function that adds to a float or an unsigned integer in memory. Empty if there is none.
  std::string_view atomic_add;
  /// The u64 whose high word is $0 and whose low word is $1.
  std::string_view join_words = "((u64)$0 << 32 | $1)";

  /// Every dialect defines the element types, bytes1 to bytes16, as_f32, as_f64, bits_f32,
  /// bits_f64, toward_zero_{i64,u64,f64}, widen_f16 and narrow_f16. It may override a portable
  /// helper, give any operation a form of its own (as add_f32), give a `quick_` form of any f32
  /// operation, and define load_if_bytesN and load_constant_if_bytesN and load_unaligned_if for
  /// global memory. One with asynchronous copies defines start_copy and await_copies, and one with
  /// matrix instructions shared_address, load_matrices, load_matrices_transposed and mma_mMnNkK_T.
  /// One with tensor maps defines TensorMap, the intrinsics, and what wgmma needs. Any may define
  /// prefetch_to_cache. One with clusters defines Mailbox, announce_mailboxes and await_mailboxes.
  /// With wait_for_prior_kernels, a kernel calls that first. Of two with one name, the first usable
  /// one counts.
  std::vector<Helper> helpers;
};

/// wrap_T for whatever becomes PTX.
Helper ptx_wrap();

/// For quantised tensors, in CUDA.
std::vector<Helper> quantized_helpers();

/// What PTX calls the type.
std::string ptx_name(DType type);

/// For specialised warps, in CUDA.
std::vector<Helper> warpgroup_helpers();

const Dialect& cuda();
/// The name of the target says whose sub-groups it has, if any.
const Dialect& opencl(std::string_view target);
const Dialect& hip();
const Dialect& sycl();
/// The dialect refers to the syntax, which must outlive it.
Dialect described(const device::Syntax& syntax);

/// A dialect's own helpers, followed by all that it must define, written in C with GNU attributes.
std::vector<Helper> with_plain_helpers(std::vector<Helper> own);

}  // namespace braze::codegen::c
