/* A make-believe chip with 16 KB of shared memory, played by the host: its compiler is `cc`, its
 * binaries are shared objects, and its threads take turns on the thread that launches them. */
#ifndef TOY_H
#define TOY_H

#include <braze/plugin.h>

#define TOY_SHARED_BYTES 16384
#define TOY_BLOCK_THREADS 256

#define TOY_TEXT(...) #__VA_ARGS__
#define TOY_EXPANDED_TEXT(...) TOY_TEXT(__VA_ARGS__)

/* What a kernel knows of its thread. It is a macro so that kernels can be given its text. */
#define TOY_THREAD_STRUCT  \
  struct toy_thread {      \
    long thread[3];        \
    long threads[3];       \
    long block[3];         \
    long blocks[3];        \
    unsigned char* shared; \
    void (*barrier)(void); \
  }
TOY_THREAD_STRUCT;

typedef void toy_kernel(const struct toy_thread* self, const void* const* arguments);

/* Keeps the message for last_error, and returns the status. */
braze_status toy_fail(braze_status status, const char* message);

extern const braze_syntax toy_syntax;

braze_status toy_compile(void* device, const braze_source* source, braze_binary_sink sink,
                         void* user);
braze_status toy_load(void* device, const void* binary, size_t bytes, void** module);
void toy_unload(void* module);
braze_status toy_find_kernel(void* module, const char* name, braze_kernel_info* info,
                             void** kernel);
braze_status toy_launch(void* stream, void* kernel, const braze_launch_info* launch);

#endif
