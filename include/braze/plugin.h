/* How a vendor adds a device to Braze: a shared library that exports braze_plugin_entry.
 * docs/plugins.md is the guide. A plug-in needs this header alone, and links nothing of Braze's.
 *
 * Any thread may call any function, several at once. A function that fails returns a status other
 * than BRAZE_OK, and last_error then says why. Handles are the plug-in's own. The structs of one
 * version never change.
 */
#ifndef BRAZE_PLUGIN_H
#define BRAZE_PLUGIN_H

#include "braze/braze.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BRAZE_PLUGIN_VERSION 1

/* The language that the device's compiler takes. */
enum { BRAZE_DIALECT_DESCRIBED, BRAZE_DIALECT_OPENCL, BRAZE_DIALECT_HIP, BRAZE_DIALECT_SYCL };

/* A language of the C family, described by the ways in which such languages differ. $0 to $2 stand
 * for what each comment says, and NULL for nothing. */
typedef struct braze_syntax {
  /* Starts every source. With it there must be bool, and the functions of <math.h> and rsqrt for
   * both float and double under one name. */
  const char* prelude;
  /* Before a helper function, such as "static inline". */
  const char* function_qualifiers;
  /* Before the kernel's name, with its return type. $0 is the threads of its block. */
  const char* entry_point;
  /* NULL gives the kernel a parameter for each argument. Otherwise these are its parameters, and
   * `unpack` is the statement that declares the variable $1 of type $0 from argument $2. */
  const char* parameters;
  const char* unpack;

  /* Before the types of pointers to the device's memory and to shared memory, and after them. */
  const char* global_qualifier;
  const char* shared_qualifier;
  const char* restrict_qualifier;
  /* Declares `shared_memory`: $0 elements of unsigned char, aligned to 16, one for each block. */
  const char* shared_memory;

  /* Along x: the thread's index in its block, the block's index, and the number of blocks. */
  const char* thread;
  const char* block;
  const char* blocks;
  /* The statement at which a block's threads wait for each other and see each other's writes. */
  const char* barrier;
  /* The value $0, of 32 or 64 bits, in the lane whose index is this one's xor $1. It is needed
   * only with a warp size above 1. */
  const char* shuffle;
} braze_syntax;

/* Braze zeroes it before `open` fills it, and copies the strings. */
typedef struct braze_device_info {
  /* The make and model. */
  const char* description;
  /* What kernels are compiled for. */
  const char* architecture;
  /* With the architecture, all that decides the compiler's output. It is part of cache keys. */
  const char* compiler_version;

  int32_t dialect;
  /* For BRAZE_DIALECT_DESCRIBED. */
  const braze_syntax* syntax;

  int32_t compute_units;
  /* The threads that one unit holds at once. */
  int32_t max_unit_threads;
  /* At least 32. */
  int32_t max_block_threads;
  /* The threads that can shuffle: a power of two, and 1 if none can. */
  int32_t warp_size;
  int64_t max_grid[3];
  /* The shared memory of one block. No kernel that Braze generates takes more. */
  int64_t shared_bytes;
  /* The last level of cache; 0 if unknown. */
  int64_t cache_bytes;
  int32_t has_f64;
} braze_device_info;

typedef struct braze_source {
  /* What messages call it. */
  const char* name;
  const char* text;
  /* "-DNAME=VALUE", "-Ifolder", or whatever the user gave. */
  braze_compile_options options;
} braze_source;

/* Takes a copy of what the compiler made. */
typedef void (*braze_binary_sink)(void* user, const void* binary, size_t bytes,
                                  const char* warnings);

/* Braze zeroes it before `find_kernel` fills in what it knows. */
typedef struct braze_kernel_info {
  braze_resources resources;
  /* If above 0, Braze refuses a launch with another number of arguments. */
  int32_t parameter_count;
} braze_kernel_info;

typedef struct braze_launch_info {
  int64_t grid[3];
  int64_t block[3];
  /* Dynamic shared memory. Generated kernels declare their own. */
  int64_t shared_bytes;
  /* Each argument's bytes, valid only during the call. A buffer is its address. */
  const void* const* values;
  const size_t* sizes;
  const uint8_t* is_buffer;
  size_t count;
} braze_launch_info;

typedef struct braze_plugin {
  /* BRAZE_PLUGIN_VERSION. It comes first in every version. */
  uint32_t version;
  /* Lower-case letters, digits and '_'. The devices are "name:0", "name:1" and so on. */
  const char* name;
  /* Why this thread's latest call failed: for a compile, the log. */
  const char* (*last_error)(void);

  /* BRAZE_UNAVAILABLE if the back end cannot be used here. */
  braze_status (*count_devices)(int32_t* count);
  /* Called once for each device, which is never closed. */
  braze_status (*open)(int32_t index, braze_device_info* info, void** device);

  /* Aligned to 64 bytes, or BRAZE_OUT_OF_MEMORY. Braze adds offsets to addresses, but never reads
   * through them. It keeps memory for reuse, and frees only what no work uses. */
  braze_status (*allocate)(void* device, size_t bytes, void** address);
  void (*free)(void* device, void* address);

  /* BRAZE_COMPILE_ERROR if the source is at fault. The binary is kept in the disk cache. */
  braze_status (*compile)(void* device, const braze_source* source, braze_binary_sink sink,
                          void* user);
  /* BRAZE_COMPILE_ERROR if it rejects the binary. */
  braze_status (*load)(void* device, const void* binary, size_t bytes, void** module);
  /* Called when no work uses it. */
  void (*unload)(void* module);
  /* BRAZE_NOT_FOUND if there is none. The kernel lasts as long as its module. */
  braze_status (*find_kernel)(void* module, const char* name, braze_kernel_info* info,
                              void** kernel);

  /* A stream does its work in order, and its calls may return before the work is done. Braze keeps
   * host memory alive until then, copies no empty range, and destroys only an idle stream. */
  braze_status (*create_stream)(void* device, void** stream);
  void (*destroy_stream)(void* stream);
  braze_status (*launch)(void* stream, void* kernel, const braze_launch_info* launch);
  braze_status (*upload)(void* stream, void* destination, const void* source, size_t bytes);
  braze_status (*download)(void* stream, void* destination, const void* source, size_t bytes);
  braze_status (*copy)(void* stream, void* destination, const void* source, size_t bytes);
  braze_status (*zero)(void* stream, void* destination, size_t bytes);
  braze_status (*synchronize)(void* stream);

  /* An event marks the stream's work so far. It may be destroyed before it has happened. */
  braze_status (*record)(void* stream, void** event);
  void (*destroy_event)(void* event);
  braze_status (*wait_for_event)(void* event);
  /* Between two events that have happened. */
  braze_status (*seconds_between)(void* start, void* end, double* seconds);
  /* Optional: holds the stream's later work back until the event. Without it, the host waits. */
  braze_status (*wait_in_stream)(void* stream, void* event);
} braze_plugin;

/* The one symbol that a plug-in exports. `version` is the newest that Braze knows, for a plug-in
 * that has tables of several. The table must last as long as the process. */
__attribute__((visibility("default"))) const braze_plugin* braze_plugin_entry(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
