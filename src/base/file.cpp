#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/private_copy.h"
#include "base/staged_file.h"

namespace braze {
namespace {

struct stat status_of(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    fail_on_file("read", path);
  }
  return status;
}

}  // namespace

SharedBytes SharedBytes::own(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {owner, *owner};
}

SharedBytes map_file(const std::string& path) {
  // Opening a pipe would otherwise wait for its writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const struct stat before = status_of(file, path);
  if (!S_ISREG(before.st_mode)) {
    fail_argument("cannot read '{}': it is not a regular file", path);
  }

  SharedBytes copy = private_copy(file, before.st_size, path);
  if (const struct stat after = status_of(file, path);
      after.st_size != before.st_size || after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
      after.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    fail_argument("cannot read '{}': it was written to while it was being read", path);
  }
  if (copy.bytes.starts_with("version https://git-lfs")) {
    fail_argument("cannot read '{}': it is a Git LFS pointer; `git lfs pull` fetches the file",
                  path);
  }
  return copy;
}

void write_file(const std::string& path, std::string_view bytes) {
  StagedFile file(path);
  file.append(bytes);
  file.publish();
}

}  // namespace braze
