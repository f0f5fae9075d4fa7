/* Braze's C API. It mirrors the C++ classes, whose headers say more.
 *
 * A function that can fail returns a status, and writes its results only on success. A handle that
 * a function gives is the caller's to release, devices aside; releasing NULL does nothing. Handles
 * may be released in any order, and any thread may use one. The structs here never change: what
 * they lack comes as new functions.
 */
#ifndef BRAZE_BRAZE_H
#define BRAZE_BRAZE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BRAZE_C_API_VERSION 1

typedef enum braze_status {
  BRAZE_OK,
  BRAZE_INVALID_ARGUMENT,
  BRAZE_NOT_FOUND,
  BRAZE_UNSUPPORTED,
  BRAZE_UNAVAILABLE,
  BRAZE_COMPILE_ERROR,
  BRAZE_OUT_OF_MEMORY,
  BRAZE_DEVICE_ERROR,
  BRAZE_INTERNAL_ERROR
} braze_status;

typedef struct braze_device braze_device;
typedef struct braze_stream braze_stream;
typedef struct braze_event braze_event;
typedef struct braze_tensor braze_tensor;
typedef struct braze_kernel braze_kernel;
typedef struct braze_program braze_program;
typedef struct braze_decoding braze_decoding;

#pragma GCC visibility push(default)

/* The message of this thread's latest failure, valid until its next. */
const char* braze_last_error(void);

/* Called with each of some names, which are valid only during the call. */
typedef void (*braze_name_visitor)(const char* name, void* user);

/* The process */

typedef struct braze_stats {
  uint64_t compiles;
  uint64_t cache_hits;
  uint64_t launches;
  uint64_t compile_waits;
} braze_stats;

braze_stats braze_get_stats(void);

/* The BRAZE_C_API_VERSION that the library was built with. */
int32_t braze_c_api_version(void);

/* A NULL folder keeps the present one. A limit of 0 turns the disk cache off. */
braze_status braze_cache_configure(const char* folder, uint64_t limit_bytes);
braze_status braze_cache_clear(void);
braze_status braze_cache_get_usage(uint64_t* entries, uint64_t* bytes);

/* Devices, which last as long as the process */

/* Adds the devices of a shared library that implements braze/plugin.h. */
braze_status braze_load_plugin(const char* path);
braze_status braze_list_devices(braze_name_visitor visit, void* user);

/* Called for each back end with a NULL library and why it lacks devices, if it does; and then for
 * each of its libraries, with the file and version, or what is missing or mismatched. */
typedef void (*braze_backend_visitor)(const char* backend, const char* library, int32_t is_usable,
                                      const char* detail, void* user);
braze_status braze_list_backends(braze_backend_visitor visit, void* user);

/* A NULL name opens the best device. */
braze_status braze_device_open(const char* name, braze_device** device);
const char* braze_device_name(const braze_device* device);

/* Streams and events. Where a function takes a device and a stream, NULL is the default stream. */

braze_status braze_stream_create(braze_device* device, braze_stream** stream);
/* The caller's own stream, such as a CUstream. */
braze_status braze_stream_wrap(braze_device* device, void* native_handle, braze_stream** stream);
void* braze_stream_native_handle(const braze_stream* stream);
braze_status braze_stream_synchronize(braze_device* device, braze_stream* stream);
braze_status braze_stream_record(braze_device* device, braze_stream* stream, braze_event** event);
braze_status braze_stream_wait(braze_device* device, braze_stream* stream,
                               const braze_event* event);
void braze_stream_release(braze_stream* stream);

braze_status braze_event_wait(const braze_event* event);
/* Waits for both. */
braze_status braze_event_seconds(const braze_event* start, const braze_event* end, double* seconds);
void braze_event_release(braze_event* event);

/* Tensors */

typedef int32_t braze_dtype;
enum {
  BRAZE_BOOL,
  BRAZE_I8,
  BRAZE_I16,
  BRAZE_I32,
  BRAZE_I64,
  BRAZE_U8,
  BRAZE_U16,
  BRAZE_U32,
  BRAZE_U64,
  BRAZE_F16,
  BRAZE_BF16,
  BRAZE_F32,
  BRAZE_F64,
  BRAZE_F8E4M3,
  BRAZE_F8E5M2
};

/* A dense, row-major tensor: a copy of the host's `elements`, or undefined if they are NULL. */
braze_status braze_tensor_create(braze_device* device, braze_stream* stream, braze_dtype dtype,
                                 size_t rank, const int64_t* shape, const void* elements,
                                 braze_tensor** tensor);
/* The caller's memory on that device, which must outlive all work on it. Strides count elements,
 * and NULL means dense. */
braze_status braze_tensor_wrap(braze_device* device, braze_stream* stream, braze_dtype dtype,
                               size_t rank, const int64_t* shape, const int64_t* strides,
                               void* data, braze_tensor** tensor);
/* A dense tensor on the CPU, in memory that `device` copies to and from fastest. */
braze_status braze_tensor_create_pinned(braze_device* device, braze_dtype dtype, size_t rank,
                                        const int64_t* shape, braze_tensor** tensor);
braze_status braze_tensor_copy(const braze_tensor* source, braze_device* device,
                               braze_stream* stream, braze_tensor** copy);

typedef struct braze_tensor_info {
  braze_dtype dtype;
  size_t rank;
  /* Valid as long as the tensor. */
  const int64_t* shape;
  const int64_t* strides;
  /* On its device; NULL where buffers have no address. */
  void* data;
  /* Of a dense copy. */
  size_t bytes;
} braze_tensor_info;

braze_status braze_tensor_get_info(const braze_tensor* tensor, braze_tensor_info* info);

/* `bytes` must be those of a dense copy. The async ones only queue the copy: leave the host memory
 * alone until braze_tensor_wait returns. */
braze_status braze_tensor_read(const braze_tensor* tensor, void* destination, size_t bytes);
braze_status braze_tensor_write(braze_tensor* tensor, const void* source, size_t bytes);
braze_status braze_tensor_read_async(const braze_tensor* tensor, void* destination, size_t bytes);
braze_status braze_tensor_write_async(braze_tensor* tensor, const void* source, size_t bytes);
braze_status braze_tensor_wait(const braze_tensor* tensor);
void braze_tensor_release(braze_tensor* tensor);

/* Hand-written kernels */

typedef struct braze_header {
  const char* name;
  const char* text;
} braze_header;

typedef struct braze_compile_options {
  /* The compiler's own, one each: "-DN=4", "-Ifolder", "--use_fast_math". */
  const char* const* flags;
  size_t flag_count;
  const braze_header* headers;
  size_t header_count;
} braze_compile_options;

/* `options` may be NULL. */
braze_status braze_kernel_compile(braze_device* device, const char* source, const char* entry,
                                  const braze_compile_options* options, braze_kernel** kernel);
braze_status braze_kernel_compile_file(braze_device* device, const char* path, const char* entry,
                                       const braze_compile_options* options, braze_kernel** kernel);
braze_status braze_kernel_load_binary(braze_device* device, const void* binary, size_t bytes,
                                      const char* symbol, braze_kernel** kernel);
void braze_kernel_release(braze_kernel* kernel);

typedef struct braze_resources {
  int64_t registers;
  int64_t local_bytes;
  int64_t shared_bytes;
  int64_t max_block_threads;
} braze_resources;

braze_status braze_kernel_get_resources(const braze_kernel* kernel, braze_resources* resources);

/* The compiler's warnings, valid as long as the kernel. */
const char* braze_kernel_log(const braze_kernel* kernel);

/* What a launch's extents count. */
enum {
  BRAZE_ELEMENTS,    /* elements, each of which gets a thread */
  BRAZE_GRID_STRIDE, /* elements, over which the resident threads loop */
  BRAZE_GRID         /* blocks */
};

/* Start from braze_elements, then change what differs. */
typedef struct braze_launch {
  int32_t coverage;
  int64_t extents[3];
  /* All 0 lets Braze choose. */
  int64_t block[3];
  int64_t per_thread[3];
  int64_t cluster[3];
  int64_t shared_bytes;
  /* NULL is the stream of the first tensor among the arguments. */
  braze_stream* stream;
} braze_launch;

braze_launch braze_elements(int64_t x, int64_t y, int64_t z);

typedef struct braze_configuration {
  int64_t grid[3];
  int64_t block[3];
  double occupancy;
} braze_configuration;

braze_status braze_kernel_get_configuration(const braze_kernel* kernel, const braze_launch* launch,
                                            braze_configuration* configuration);

/* A tensor, or else `size` bytes that are passed by value. */
typedef struct braze_argument {
  const braze_tensor* tensor;
  const void* value;
  size_t size;
} braze_argument;

/* A tensor that a kernel takes as a `const __grid_constant__ CUtensorMap`, from sm_90 on. */
typedef struct braze_tensor_map braze_tensor_map;

/* Lists follow the tensor's axes, outermost first. braze/tensor_map.h explains each. */
typedef struct braze_tensor_map_options {
  /* A number for each axis; with corners, two. */
  const int* box;
  int swizzle;
  /* NULL, or a number for each axis. */
  const int* steps;
  /* Both NULL, or a number for each axis but the first and the last. */
  const int* lower_corner;
  const int* upper_corner;
} braze_tensor_map_options;

/* The map keeps the tensor's memory alive. */
braze_status braze_tensor_map_create(const braze_tensor* tensor,
                                     const braze_tensor_map_options* options,
                                     braze_tensor_map** map);
void braze_tensor_map_release(braze_tensor_map* map);
/* It refers to the map, which must outlive it. */
braze_argument braze_tensor_map_argument(const braze_tensor_map* map);

braze_status braze_kernel_launch(const braze_kernel* kernel, const braze_launch* launch,
                                 const braze_argument* arguments, size_t count);

/* The same with a type for each argument, so that numbers are checked as tensors are. It is
 * BRAZE_UNTYPED for a tensor, and for a value that is not one number. */
enum { BRAZE_UNTYPED = -1 };
braze_status braze_kernel_launch_typed(const braze_kernel* kernel, const braze_launch* launch,
                                       const braze_argument* arguments, const braze_dtype* types,
                                       size_t count);

enum { BRAZE_TUNE_OFF, BRAZE_TUNE_FAST, BRAZE_TUNE_EXHAUSTIVE };

typedef struct braze_parameter {
  const char* name;
  const int64_t* values;
  size_t count;
} braze_parameter;

typedef struct braze_tune_options {
  int32_t mode;
  const braze_parameter* parameters;
  size_t parameter_count;
  /* If not NULL, it fits a copy of the launch to one value of each parameter. */
  void (*adjust)(braze_launch* launch, const int64_t* values, void* user);
  void* user;
  /* If not NULL, it is told of each trial. `problem` is empty unless the candidate was dropped. */
  void (*progress)(const int64_t* values, const int64_t block[3], double seconds,
                   const char* problem, void* user);
  /* How far floats may differ, relative to their size. 0 suits their type. */
  double tolerance;
} braze_tune_options;

/* Gives the fastest variant, and changes `launch` into the one to use with it. */
braze_status braze_kernel_tune(const braze_kernel* kernel, braze_launch* launch,
                               const braze_argument* arguments, size_t count,
                               const braze_tune_options* options, braze_kernel** winner);

/* Each device's kernels by name */

braze_status braze_pool_add(braze_device* device, const char* name, const braze_kernel* kernel);
braze_status braze_pool_get(braze_device* device, const char* name, braze_kernel** kernel);
braze_status braze_pool_list(braze_device* device, braze_name_visitor visit, void* user);
braze_status braze_pool_remove(braze_device* device, const char* name);

/* Programs. These alone need more than the braze::jit library. */

braze_status braze_program_load(braze_device* device, const char* path, braze_program** program);
void braze_program_release(braze_program* program);

/* A custom operation, as braze/operation.h describes it. A text that is NULL is empty. */
typedef struct braze_operation_kernel {
  const char* dialect;
  const char* source;
  const char* entry;
  const char* launch;
  const char* arguments;
  const braze_compile_options* options;
} braze_operation_kernel;

typedef struct braze_operation {
  const char* name;
  const char* inputs;
  const char* outputs;
  const char* scratch;
  const char* attributes;
  const braze_operation_kernel* kernels;
  size_t kernel_count;
  const char* graph;
} braze_operation;

/* What every call promises about a size. A multiple_of of 0 promises nothing. */
typedef struct braze_dim {
  const char* name;
  int64_t min;
  int64_t max;
  int64_t multiple_of;
} braze_dim;

typedef struct braze_load_options {
  const braze_dim* dims;
  size_t dim_count;
  const braze_operation* operations;
  size_t operation_count;
} braze_load_options;

/* `options` may be NULL. They and the bytes are copied. */
braze_status braze_program_load_with(braze_device* device, const char* path,
                                     const braze_load_options* options, braze_program** program);
braze_status braze_program_load_from_memory(braze_device* device, const void* data, size_t bytes,
                                            const braze_load_options* options,
                                            braze_program** program);

/* The same, with the model's f32 matmuls and convolutions in BRAZE_F16 or BRAZE_BF16. */
braze_status braze_program_load_narrow(braze_device* device, const char* path,
                                       const braze_load_options* options, braze_dtype precision,
                                       braze_program** program);
braze_status braze_program_load_narrow_from_memory(braze_device* device, const void* data,
                                                   size_t bytes, const braze_load_options* options,
                                                   braze_dtype precision, braze_program** program);

/* Options::replay and Options::workspace_limit, for the programs that are loaded from now on. */
enum { BRAZE_REPLAY_DEFAULT = INT32_MIN };
braze_status braze_serving_configure(int32_t replay, uint64_t workspace_limit_bytes);

/* Each writes a bundle at `path`. The second needs no device. */
braze_status braze_program_save(const braze_program* program, const char* path);
braze_status braze_compile_bundle(const char* model, const char* target, const char* path,
                                  const braze_load_options* options);

typedef struct braze_port {
  const char* name;
  braze_dtype dtype;
  size_t rank;
  /* Each size as a number, or as an expression over the inputs' sizes. */
  const char* const* shape;
} braze_port;

/* The ports are valid as long as the program. */
braze_status braze_program_inputs(const braze_program* program, const braze_port** ports,
                                  size_t* count);
braze_status braze_program_outputs(const braze_program* program, const braze_port** ports,
                                   size_t* count);

/* A program with only the named outputs, or with none named, the same ones. The overrides name
 * initializers that an ONNX file also lists as inputs, and which become inputs of the program. */
braze_status braze_program_select(const braze_program* program, const char* const* outputs,
                                  size_t output_count, const char* const* overrides,
                                  size_t override_count, braze_program** selected);

/* On the CPU, its runs use at most so many threads. 0 is the process's setting. */
braze_status braze_program_set_threads(const braze_program* program, int32_t threads);

typedef struct braze_property {
  const char* key;
  const char* value;
} braze_property;

/* What an ONNX file says of itself, as in braze/ports.h. It is valid as long as the program. */
typedef struct braze_metadata {
  const char* producer;
  const char* domain;
  int64_t version;
  const char* description;
  const char* graph_name;
  const char* graph_description;
  const braze_property* properties;
  size_t property_count;
  const braze_port* inputs;
  size_t input_count;
  const braze_port* outputs;
  size_t output_count;
  const braze_port* overridable;
  size_t overridable_count;
} braze_metadata;

braze_status braze_program_get_metadata(const braze_program* program, braze_metadata* metadata);

/* The tensors are in the order of the ports. An output that is not NULL is written into, and one
 * that is NULL is set to a new tensor. */
braze_status braze_program_run(const braze_program* program, braze_tensor* const* inputs,
                               size_t input_count, braze_tensor** outputs, size_t output_count);
/* The same, queued on `stream`. NULL is the stream of the first input that is on the device. */
braze_status braze_program_run_on(const braze_program* program, braze_stream* stream,
                                  braze_tensor* const* inputs, size_t input_count,
                                  braze_tensor** outputs, size_t output_count);

/* Runs on zeros at sizes throughout the ranges, so that later runs find their kernels compiled. */
braze_status braze_program_warm_up(const braze_program* program, const braze_dim* dims,
                                   size_t dim_count);

/* Decodings: requests that keep a decoder's past in place. One thread may use each at a time. */

/* The past starts empty, and can grow to `capacity`. Its other open sizes are `batch`. */
braze_status braze_decoding_create(const braze_program* program, int64_t capacity, int64_t batch,
                                   braze_decoding** decoding);
/* The tensors are in the order of the program's ports, with NULL for each past and every output.
 * The presents stay NULL, and the other outputs are set to new tensors. */
braze_status braze_decoding_run(braze_decoding* decoding, braze_tensor* const* inputs,
                                size_t input_count, braze_tensor** outputs, size_t output_count);

/* As braze::GenerationOptions and braze::Sampling. All zeros but max_tokens is the greedy choice.
 */
typedef struct braze_generation_options {
  int64_t max_tokens;
  const int64_t* stop_tokens;
  size_t stop_token_count;
  float temperature;
  int64_t top_k;
  /* 0 stands for 1. */
  float top_p;
  uint64_t seed;
} braze_generation_options;

/* Gets a token for each row, and returns whether to go on. */
typedef int (*braze_token_visitor)(const int64_t* tokens, size_t count, void* user);

/* Runs the inputs as a prompt, and then each chosen token. They are as for braze_decoding_run, and
 * the mask and the positions may be NULL too. */
braze_status braze_decoding_generate(braze_decoding* decoding, braze_tensor* const* inputs,
                                     size_t input_count, const braze_generation_options* options,
                                     braze_token_visitor visit, void* user);
braze_status braze_decoding_get_length(const braze_decoding* decoding, int64_t* length);
/* Forgets all of the past beyond that length. */
braze_status braze_decoding_truncate(braze_decoding* decoding, int64_t length);
void braze_decoding_release(braze_decoding* decoding);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
