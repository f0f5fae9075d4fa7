// The part of oneDNN's C API that Braze calls, in versions 2 and 3. A test checks every declaration
// against dnnl.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

namespace braze::cpu::onednn {

struct Attributes;
struct Choice;
struct Engine;
struct Layout;
struct Memory;
struct Primitive;
struct Stream;

/// Version 2 fills its caller's memory with these two, and we only pass them on.
using RoomForLayout = std::array<std::int64_t, 87>;
using Operation = std::array<std::int64_t, 747>;

struct Argument {
  int role;
  Memory* memory;
};

struct Version {
  int major;
  int minor;
  int patch;
  const char* hash;
  unsigned cpu_runtime;
  unsigned gpu_runtime;
};

// X(our name, oneDNN's name, value)
#define BRAZE_ONEDNN_CONSTANTS(X)                     \
  X(success, dnnl_success, 0)                         \
  X(out_of_memory, dnnl_out_of_memory, 1)             \
  X(on_cpu, dnnl_cpu, 1)                              \
  X(with_openmp, DNNL_RUNTIME_OMP, 2)                 \
  X(in_order, dnnl_stream_default_flags, 1)           \
  X(type_f32, dnnl_f32, 3)                            \
  X(any_layout, dnnl_format_tag_any, 1)               \
  X(inference, dnnl_forward_inference, 96)            \
  X(direct, dnnl_convolution_direct, 1)               \
  X(direct_transposed, dnnl_deconvolution_direct, 10) \
  X(own_scratch, dnnl_scratchpad_mode_user, 1)        \
  X(query_name, dnnl_query_impl_info_str, 8)          \
  X(query_weights, dnnl_query_weights_md, 131)        \
  X(query_scratch, dnnl_query_scratchpad_md, 136)     \
  X(role_source, DNNL_ARG_SRC, 1)                     \
  X(role_result, DNNL_ARG_DST, 17)                    \
  X(role_weights, DNNL_ARG_WEIGHTS, 33)               \
  X(role_scratch, DNNL_ARG_SCRATCHPAD, 80)

using Sizes = const std::int64_t*;

// X(name, type)
#define BRAZE_ONEDNN_FUNCTIONS(X)                                                     \
  X(dnnl_version, const Version*())                                                   \
  X(dnnl_engine_create, int(Engine**, int, std::size_t))                              \
  X(dnnl_stream_create, int(Stream**, Engine*, unsigned))                             \
  X(dnnl_stream_destroy, int(Stream*))                                                \
  X(dnnl_memory_desc_equal, int(const Layout*, const Layout*))                        \
  X(dnnl_memory_desc_get_size, std::size_t(const Layout*))                            \
  X(dnnl_memory_create, int(Memory**, const Layout*, Engine*, void*))                 \
  X(dnnl_memory_destroy, int(Memory*))                                                \
  X(dnnl_primitive_attr_create, int(Attributes**))                                    \
  X(dnnl_primitive_attr_set_scratchpad_mode, int(Attributes*, int))                   \
  X(dnnl_reorder_primitive_desc_create,                                               \
    int(Choice**, const Layout*, Engine*, const Layout*, Engine*, const Attributes*)) \
  X(dnnl_primitive_desc_query, int(const Choice*, int, int, void*))                   \
  X(dnnl_primitive_desc_query_md, const Layout*(const Choice*, int, int))             \
  X(dnnl_primitive_desc_destroy, int(Choice*))                                        \
  X(dnnl_primitive_create, int(Primitive**, const Choice*))                           \
  X(dnnl_primitive_execute, int(const Primitive*, Stream*, int, const Argument*))     \
  X(dnnl_primitive_destroy, int(Primitive*))

using Describe = int(Operation*, int, int, const Layout*, const Layout*, const Layout*,
                     const Layout*, Sizes, Sizes, Sizes, Sizes);

#define BRAZE_ONEDNN_2_FUNCTIONS(X)                                         \
  X(dnnl_memory_desc_init_by_strides, int(Layout*, int, Sizes, int, Sizes)) \
  X(dnnl_memory_desc_init_by_tag, int(Layout*, int, Sizes, int, int))       \
  X(dnnl_dilated_convolution_forward_desc_init, Describe)                   \
  X(dnnl_dilated_deconvolution_forward_desc_init, Describe)                 \
  X(dnnl_primitive_desc_create,                                             \
    int(Choice**, const void*, const Attributes*, Engine*, const Choice*))

using Choose = int(Choice**, Engine*, int, int, const Layout*, const Layout*, const Layout*,
                   const Layout*, Sizes, Sizes, Sizes, Sizes, const Attributes*);

#define BRAZE_ONEDNN_3_FUNCTIONS(X)                                              \
  X(dnnl_memory_desc_create_with_strides, int(Layout**, int, Sizes, int, Sizes)) \
  X(dnnl_memory_desc_create_with_tag, int(Layout**, int, Sizes, int, int))       \
  X(dnnl_memory_desc_destroy, int(Layout*))                                      \
  X(dnnl_convolution_forward_primitive_desc_create, Choose)                      \
  X(dnnl_deconvolution_forward_primitive_desc_create, Choose)

#define BRAZE_DECLARE_CONSTANT(ours, theirs, value) inline constexpr int ours = value;
BRAZE_ONEDNN_CONSTANTS(BRAZE_DECLARE_CONSTANT)
#undef BRAZE_DECLARE_CONSTANT

using Numbers = std::vector<std::int64_t>;
using SharedLayout = std::shared_ptr<const Layout>;

/// A convolution in the library's terms.
struct Problem {
  bool transposed = false;
  SharedLayout x;
  SharedLayout weights;
  SharedLayout y;

  /// For each axis of space.
  Numbers strides;
  Numbers gaps;
  Numbers before;
  Numbers after;
};

/// Throws unless the status is `success`.
void check(int status);

/// Hides the differences between the versions.
class Api {
 public:
  /// Throws `unavailable`.
  Api();

  /// Of an f32 tensor. Without strides, it leaves them to the library's choice.
  SharedLayout layout(const Numbers& sizes, const Numbers& strides = {}) const;

  /// Null if the library has no way to do it.
  std::shared_ptr<const Choice> choose(const Problem& problem, Engine* engine,
                                       const Attributes* attributes) const;

#define BRAZE_DECLARE_FUNCTION(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  BRAZE_ONEDNN_FUNCTIONS(BRAZE_DECLARE_FUNCTION)

  /// Its version and file.
  std::string description;

 private:
  // Those of the other version stay null.
  BRAZE_ONEDNN_2_FUNCTIONS(BRAZE_DECLARE_FUNCTION)
  BRAZE_ONEDNN_3_FUNCTIONS(BRAZE_DECLARE_FUNCTION)
#undef BRAZE_DECLARE_FUNCTION

  int major_ = 0;
};

}  // namespace braze::cpu::onednn
