// The part of oneDNN 2's C API that we call, declared here so that Braze builds without oneDNN. A
// test checks it against oneDNN's headers. Version 3 has another API.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace braze::cpu::dnnl {

struct Attributes;
struct Engine;
struct Memory;
struct Plan;
struct Primitive;
struct Stream;

/// Descriptions that only oneDNN looks into, each with at least the room that it needs.
struct Layout {
  std::array<std::int64_t, 128> opaque;
};

struct Operation {
  std::array<std::int64_t, 512> opaque;
};

/// The start of a dnnl_version_t.
struct Version {
  int major;
  int minor;
  int patch;
};

struct Argument {
  int role;
  Memory* memory;
};

// X(our name, oneDNN's name, value)
#define BRAZE_DNNL_CONSTANTS(X)                        \
  X(success, dnnl_success, 0)                          \
  X(out_of_memory, dnnl_out_of_memory, 1)              \
  X(cpu_engine, dnnl_cpu, 1)                           \
  X(in_order, dnnl_stream_in_order, 1)                 \
  X(type_f32, dnnl_f32, 3)                             \
  X(any_layout, dnnl_format_tag_any, 1)                \
  X(user_scratch, dnnl_scratchpad_mode_user, 1)        \
  X(query_implementation, dnnl_query_impl_info_str, 8) \
  X(query_weights, dnnl_query_weights_md, 131)         \
  X(query_scratch, dnnl_query_scratchpad_md, 136)      \
  X(role_source, DNNL_ARG_SRC, 1)                      \
  X(role_destination, DNNL_ARG_DST, 17)                \
  X(role_weights, DNNL_ARG_WEIGHTS, 33)                \
  X(role_scratch, DNNL_ARG_SCRATCHPAD, 80)

// X(name, type)
#define BRAZE_DNNL_FUNCTIONS(X)                                                     \
  X(dnnl_version, const Version*())                                                 \
  X(dnnl_status2str, const char*(int))                                              \
  X(dnnl_engine_create, int(Engine**, int, std::size_t))                            \
  X(dnnl_engine_destroy, int(Engine*))                                              \
  X(dnnl_stream_create, int(Stream**, Engine*, unsigned))                           \
  X(dnnl_stream_wait, int(Stream*))                                                 \
  X(dnnl_stream_destroy, int(Stream*))                                              \
  X(dnnl_memory_desc_init_by_strides,                                               \
    int(Layout*, int, const std::int64_t*, int, const std::int64_t*))               \
  X(dnnl_memory_desc_init_by_tag, int(Layout*, int, const std::int64_t*, int, int)) \
  X(dnnl_memory_desc_equal, int(const Layout*, const Layout*))                      \
  X(dnnl_memory_desc_get_size, std::size_t(const Layout*))                          \
  X(dnnl_memory_create, int(Memory**, const Layout*, Engine*, void*))               \
  X(dnnl_memory_destroy, int(Memory*))                                              \
  X(dnnl_primitive_attr_create, int(Attributes**))                                  \
  X(dnnl_primitive_attr_set_scratchpad_mode, int(Attributes*, int))                 \
  X(dnnl_primitive_attr_destroy, int(Attributes*))                                  \
  X(dnnl_matmul_desc_init,                                                          \
    int(Operation*, const Layout*, const Layout*, const Layout*, const Layout*))    \
  X(dnnl_primitive_desc_create,                                                     \
    int(Plan**, const Operation*, const Attributes*, Engine*, const Plan*))         \
  X(dnnl_reorder_primitive_desc_create,                                             \
    int(Plan**, const Layout*, Engine*, const Layout*, Engine*, const Attributes*)) \
  X(dnnl_primitive_desc_query, int(const Plan*, int, int, void*))                   \
  X(dnnl_primitive_desc_query_md, const Layout*(const Plan*, int, int))             \
  X(dnnl_primitive_desc_destroy, int(Plan*))                                        \
  X(dnnl_primitive_create, int(Primitive**, const Plan*))                           \
  X(dnnl_primitive_execute, int(const Primitive*, Stream*, int, const Argument*))   \
  X(dnnl_primitive_destroy, int(Primitive*))

#define BRAZE_CONSTANT(ours, theirs, value) inline constexpr int ours = value;
BRAZE_DNNL_CONSTANTS(BRAZE_CONSTANT)
#undef BRAZE_CONSTANT

struct Api {
#define BRAZE_MEMBER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  BRAZE_DNNL_FUNCTIONS(BRAZE_MEMBER)
#undef BRAZE_MEMBER
};

/// Opens the library. Throws `unavailable`.
const Api& api();

}  // namespace braze::cpu::dnnl
