#include "files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <system_error>

#include "braze/error.h"

namespace braze::tools {
namespace {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_on(const std::string& action, const std::string& path) {
  const int cause = errno;
  throw Error(cause == ENOENT ? ErrorKind::not_found : ErrorKind::invalid_argument,
              "cannot " + action + " '" + path + "': " + std::generic_category().message(cause));
}

/// In the same folder, since a file cannot be renamed onto another disk.
std::string temporary_path_for(const std::string& path) {
  const std::size_t mark = std::hash<std::string>()(path);
  return std::filesystem::path(path).replace_filename(".braze-" + std::to_string(getpid()) + "-" +
                                                      std::to_string(mark));
}

}  // namespace

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) {
    fail_on("read", path);
  }

  std::string bytes;
  std::array<char, 1 << 16> block;
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) {
    fail_on("read", path);
  }
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error(
        ErrorKind::invalid_argument,
        "cannot read '" + path + "': it is a Git LFS pointer; `git lfs pull` fetches the file");
  }
  return bytes;
}

StagedFile::StagedFile(std::string path)
    : path_(std::move(path)), temporary_path_(temporary_path_for(path_)) {
  // Renaming would replace a device or a pipe, and fails on a folder only when others are in place.
  std::error_code ignored;
  const auto status = std::filesystem::status(path_, ignored);
  if (exists(status) && !is_regular_file(status)) {
    throw Error(ErrorKind::invalid_argument,
                "cannot write '" + path_ + "': it exists and is not a regular file");
  }
}

StagedFile::~StagedFile() {
  std::remove(temporary_path_.c_str());
}

void StagedFile::write(std::initializer_list<std::string_view> pieces) const {
  const File file(std::fopen(temporary_path_.c_str(), "wbe"));
  if (!file) {
    fail();
  }
  for (const std::string_view piece : pieces) {
    if (std::fwrite(piece.data(), 1, piece.size(), file.get()) != piece.size()) {
      fail();
    }
  }
  if (std::fflush(file.get()) != 0) {
    fail();
  }
}

void StagedFile::fail() const {
  fail_on("write", path_);
}

void StagedFile::publish() const {
  if (std::rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    fail();
  }
}

}  // namespace braze::tools
