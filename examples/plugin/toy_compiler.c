/* The chip's language, its compiler and its loader. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "toy.h"

/* Every source starts with this, a hand-written one too. */
static const char built_in[] = TOY_EXPANDED_TEXT(TOY_THREAD_STRUCT) ";\n"
    "#define TOY_SHARED_BYTES " TOY_EXPANDED_TEXT(TOY_SHARED_BYTES) "\n";

const braze_syntax toy_syntax = {
    .prelude = "#include <stdbool.h>\n#include <tgmath.h>\n#define rsqrt(x) (1 / sqrt(x))\n",
    .function_qualifiers = "static inline",
    .entry_point = "void",
    .parameters = "const struct toy_thread* self, const void* const* arguments",
    .unpack = "$0 $1 = *($0 const*)arguments[$2];",
    .shared_memory =
        "_Static_assert($0 <= TOY_SHARED_BYTES, \"too much shared memory\"); "
        "unsigned char* const shared_memory = self->shared;",
    .thread = "self->thread[0]",
    .block = "self->block[0]",
    .blocks = "self->blocks[0]",
    .barrier = "self->barrier();"};

typedef struct {
  char text[PATH_MAX];
} path;

/* Empty, and so no file's, if it is too long. */
static path join(const char* folder, const char* name) {
  path joined;
  if (snprintf(joined.text, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX) {
    joined.text[0] = '\0';
  }
  return joined;
}

static bool make_folder(path* folder) {
  *folder = join(getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp", "toy-XXXXXX");
  return mkdtemp(folder->text) != NULL;
}

static int remove_entry(const char* name, const struct stat*, int, struct FTW*) {
  return remove(name);
}

static void remove_folder(const path* folder) {
  nftw(folder->text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Makes the folders that the name passes through. The name must stay inside `folder`. */
static bool write_file(const path* folder, const char* name, const void* bytes, size_t size) {
  path file = join(folder->text, name);
  if (file.text[0] == '\0' || strstr(name, "..") != NULL) {
    errno = EINVAL;
    return false;
  }
  for (char* slash = file.text + strlen(folder->text); (slash = strchr(slash + 1, '/')) != NULL;) {
    *slash = '\0';
    mkdir(file.text, S_IRWXU);
    *slash = '/';
  }

  FILE* stream = fopen(file.text, "we");
  if (stream == NULL) {
    return false;
  }
  const bool written = fwrite(bytes, 1, size, stream) == size;
  return fclose(stream) == 0 && written;
}

/* The caller frees it. It ends in a zero byte, which `size` does not count. NULL on failure. */
static char* read_file(const path* file, size_t* size) {
  struct stat status;
  FILE* stream = fopen(file->text, "re");
  if (stream == NULL) {
    return NULL;
  }
  char* bytes = fstat(fileno(stream), &status) == 0 ? calloc(status.st_size + 1, 1) : NULL;
  *size = bytes != NULL ? fread(bytes, 1, status.st_size, stream) : 0;
  fclose(stream);
  return bytes;
}

static bool write_sources(const path* folder, const braze_source* source) {
  bool written = write_file(folder, "built_in.h", built_in, strlen(built_in)) &&
                 write_file(folder, "kernel.c", source->text, strlen(source->text));
  for (size_t index = 0; written && index < source->options.header_count; ++index) {
    const braze_header header = source->options.headers[index];
    written = write_file(folder, header.name, header.text, strlen(header.text));
  }
  return written;
}

/* Whether it succeeded. What it prints goes to the log. */
static bool run_compiler(const path* folder, const braze_compile_options* options, const path* log,
                         const path* binary) {
  const path prefix = join(folder->text, "built_in.h");
  const path input = join(folder->text, "kernel.c");
  /* Braze's kernels count on a product being rounded before it is subtracted. */
  const char* const fixed[] = {
      "cc",       "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-include", prefix.text,
      input.text, "-o",  binary->text,        "-lm"};
  const size_t count = sizeof fixed / sizeof *fixed;
  const char** words = calloc(count + options->flag_count + 1, sizeof *words);
  if (words == NULL) {
    return false;
  }
  for (size_t index = 0; index < count + options->flag_count; ++index) {
    words[index] = index < count ? fixed[index] : options->flags[index - count];
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log->text, O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, words[0], &actions, NULL, (char**)words, environ) == 0) {
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
  }
  posix_spawn_file_actions_destroy(&actions);
  free(words);
  return status == 0;
}

braze_status toy_compile(void*, const braze_source* source, braze_binary_sink sink, void* user) {
  path folder;
  if (!make_folder(&folder)) {
    return toy_fail(BRAZE_DEVICE_ERROR, "cannot make a temporary folder");
  }
  const path log_file = join(folder.text, "log");
  const path binary_file = join(folder.text, "kernel.so");
  const bool compiled = write_sources(&folder, source) &&
                        run_compiler(&folder, &source->options, &log_file, &binary_file);

  size_t size = 0;
  char* log = read_file(&log_file, &size);
  char* binary = compiled ? read_file(&binary_file, &size) : NULL;
  braze_status status = BRAZE_OK;
  if (binary != NULL) {
    sink(user, binary, size, log);
  } else {
    const bool has_log = log != NULL && *log != '\0';
    status = toy_fail(BRAZE_COMPILE_ERROR, has_log ? log : "cannot write the sources, or run cc");
  }
  free(binary);
  free(log);
  remove_folder(&folder);
  return status;
}

braze_status toy_load(void*, const void* binary, size_t bytes, void** module) {
  path folder;
  if (!make_folder(&folder)) {
    return toy_fail(BRAZE_DEVICE_ERROR, "cannot make a temporary folder");
  }
  const path file = join(folder.text, "kernel.so");
  braze_status status = BRAZE_OK;
  if (!write_file(&folder, "kernel.so", binary, bytes)) {
    status = toy_fail(BRAZE_DEVICE_ERROR, "cannot write a temporary file");
  } else if ((*module = dlopen(file.text, RTLD_NOW | RTLD_LOCAL)) == NULL) {
    status = toy_fail(BRAZE_COMPILE_ERROR, dlerror());
  }
  remove_folder(&folder);
  return status;
}

void toy_unload(void* module) {
  dlclose(module);
}

braze_status toy_find_kernel(void* module, const char* name, braze_kernel_info*, void** kernel) {
  *kernel = dlsym(module, name);
  return *kernel != NULL ? BRAZE_OK : toy_fail(BRAZE_NOT_FOUND, "the module has no such function");
}
