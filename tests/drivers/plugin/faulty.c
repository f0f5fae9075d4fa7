/* The example plug-in, with the fault that the variable FAULT names. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "braze/plugin.h"

static const braze_plugin* sound;

static int has(const char* fault) {
  return strcmp(getenv("FAULT"), fault) == 0;
}

static braze_status open_device(int32_t index, braze_device_info* info, void** device) {
  static braze_syntax syntax;
  const braze_status status = sound->open(index, info, device);
  syntax = *info->syntax;
  syntax.barrier = has("barrier") ? NULL : syntax.barrier;
  syntax.entry_point = has("pattern") ? "void $7" : syntax.entry_point;
  info->syntax = &syntax;
  info->warp_size = has("warp") ? 24 : has("shuffle") ? 32 : 1;
  info->compute_units = has("units") ? 0 : 1;
  info->dialect = has("dialect") ? 99 : info->dialect;
  return status;
}

static braze_status find_kernel(void* module, const char* name, braze_kernel_info* info,
                                void** kernel) {
  info->resources.shared_bytes = has("shared") ? 16385 : 0;
  info->parameter_count = 2;
  return sound->find_kernel(module, name, info, kernel);
}

/* Takes the number 77 for 78. */
static braze_status miscompile(void* device, const braze_source* source, braze_binary_sink sink,
                               void* user) {
  char* text = strdup(source->text);
  char* number = strstr(text, "77");
  if (number != NULL) {
    number[1] = '8';
  }
  braze_source changed = *source;
  changed.text = text;
  const braze_status status = sound->compile(device, &changed, sink, user);
  free(text);
  return status;
}

const braze_plugin* braze_plugin_entry(uint32_t version) {
  static braze_plugin table;
  typedef const braze_plugin* entry(uint32_t);
  sound = ((entry*)dlsym(dlopen(TOY_PLUGIN, RTLD_NOW), "braze_plugin_entry"))(version);
  table = *sound;
  table.version += has("version");
  table.name = has("name") ? "my:chip" : has("taken") ? "cpu" : "faulty";
  table.launch = has("function") ? NULL : table.launch;
  table.open = open_device;
  table.find_kernel = has("number") ? table.find_kernel : find_kernel;
  table.compile = has("number") ? miscompile : table.compile;
  return has("table") ? NULL : &table;
}
