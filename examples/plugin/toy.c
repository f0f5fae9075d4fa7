/* The table, the device's limits, memory, streams and events. */
#include "toy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static _Thread_local char error_message[8192];

braze_status toy_fail(braze_status status, const char* message) {
  snprintf(error_message, sizeof error_message, "%s", message);
  return status;
}

static const char* last_error(void) {
  return error_message;
}

static braze_status count_devices(int32_t* count) {
  *count = 1;
  return BRAZE_OK;
}

static braze_status open_device(int32_t, braze_device_info* info, void** device) {
  *info = (braze_device_info){.description = "A toy chip, played by the host",
                              .architecture = "toy1",
                              .compiler_version = "cc, as called by version 1 of the toy",
                              .dialect = BRAZE_DIALECT_DESCRIBED,
                              .syntax = &toy_syntax,
                              .compute_units = 4,
                              .max_unit_threads = 2 * TOY_BLOCK_THREADS,
                              .max_block_threads = TOY_BLOCK_THREADS,
                              .warp_size = 1,
                              .max_grid = {65535, 65535, 65535},
                              .shared_bytes = TOY_SHARED_BYTES,
                              .has_f64 = 1};
  *device = NULL;
  return BRAZE_OK;
}

static braze_status allocate(void*, size_t bytes, void** address) {
  return posix_memalign(address, 64, bytes) == 0 ? BRAZE_OK
                                                 : toy_fail(BRAZE_OUT_OF_MEMORY, "no room");
}

static void release(void*, void* address) {
  free(address);
}

/* Every call finishes its work before it returns, so a stream holds nothing. */
static braze_status create_stream(void*, void** stream) {
  *stream = NULL;
  return BRAZE_OK;
}

static void destroy_stream(void*) {}

static braze_status wait_for_nothing(void*) {
  return BRAZE_OK;
}

static braze_status copy(void*, void* destination, const void* source, size_t bytes) {
  memmove(destination, source, bytes);
  return BRAZE_OK;
}

static braze_status zero(void*, void* destination, size_t bytes) {
  memset(destination, 0, bytes);
  return BRAZE_OK;
}

/* An event is the time at which it was recorded. */
static braze_status record(void*, void** event) {
  *event = malloc(sizeof(struct timespec));
  if (*event == NULL) {
    return toy_fail(BRAZE_OUT_OF_MEMORY, "no room for an event");
  }
  clock_gettime(CLOCK_MONOTONIC, *event);
  return BRAZE_OK;
}

static braze_status seconds_between(void* start, void* end, double* seconds) {
  const struct timespec* from = start;
  const struct timespec* to = end;
  *seconds = (double)(to->tv_sec - from->tv_sec) + (double)(to->tv_nsec - from->tv_nsec) * 1e-9;
  return BRAZE_OK;
}

const braze_plugin* braze_plugin_entry(uint32_t) {
  static const braze_plugin table = {.version = BRAZE_PLUGIN_VERSION,
                                     .name = "toy",
                                     .last_error = last_error,
                                     .count_devices = count_devices,
                                     .open = open_device,
                                     .allocate = allocate,
                                     .free = release,
                                     .compile = toy_compile,
                                     .load = toy_load,
                                     .unload = toy_unload,
                                     .find_kernel = toy_find_kernel,
                                     .create_stream = create_stream,
                                     .destroy_stream = destroy_stream,
                                     .launch = toy_launch,
                                     .upload = copy,
                                     .download = copy,
                                     .copy = copy,
                                     .zero = zero,
                                     .synchronize = wait_for_nothing,
                                     .record = record,
                                     .destroy_event = free,
                                     .wait_for_event = wait_for_nothing,
                                     .seconds_between = seconds_between};
  return &table;
}
