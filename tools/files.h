#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace braze::tools {

/// All of a file or a pipe. An error names the file and the cause.
std::string read_file(const std::string& path);

/// A file that is written under a temporary name, so that a failure leaves the old one as it was.
class StagedFile {
 public:
  explicit StagedFile(std::string path);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  const std::string& temporary_path() const { return temporary_path_; }

  void write(std::initializer_list<std::string_view> pieces) const;

  /// Throws an error that names the file and the cause in errno.
  [[noreturn]] void fail() const;

  /// Gives the file its real name.
  void publish() const;

 private:
  std::string path_;
  std::string temporary_path_;
};

}  // namespace braze::tools
