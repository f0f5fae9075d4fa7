#include "base/file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/mapped_pages.h"

namespace braze {
namespace {

[[noreturn]] void fail_on(const char* action, const std::string& path) {
  const int cause = errno;
  fail(cause == ENOENT ? ErrorKind::not_found : ErrorKind::invalid_argument, "cannot {} '{}': {}",
       action, path, std::generic_category().message(cause));
}

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, Close>;

}  // namespace

SharedBytes SharedBytes::own(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {owner, *owner};
}

SharedBytes map_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    fail_on("read", path);
  }
  if (!S_ISREG(status.st_mode)) {
    fail_argument("cannot read '{}': it is not a regular file", path);
  }

  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file || fstat(fileno(file.get()), &status) != 0) {
    fail_on("read", path);
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) {
    return {};
  }

  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED) {
    fail_on("map", path);
  }
  SharedBytes mapped = {std::shared_ptr<void>(start, Unmap{size}),
                        {static_cast<const char*>(start), size}};
  if (mapped.bytes.starts_with("version https://git-lfs")) {
    fail_argument("cannot read '{}': it is a Git LFS pointer; `git lfs pull` fetches the file",
                  path);
  }
  return mapped;
}

void write_file(const std::string& path, std::string_view bytes) {
  const File file(std::fopen(path.c_str(), "wbe"));
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    fail_on("write", path);
  }
}

}  // namespace braze
