// The container of a bundle: named sections under one checksum. docs/bundles.md fixes its layout,
// which every later release must read.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/file.h"

namespace braze::plan {

inline constexpr std::uint64_t bundle_version = 1;

struct Section {
  std::string name;
  SharedBytes data;
};

using Sections = std::vector<Section>;

/// Whether it starts as a bundle does.
bool is_bundle(std::string_view bytes);

/// The sections lie in `file`. Throws, saying what is wrong, unless it is whole and unaltered.
Sections read_bundle(const SharedBytes& file);

/// The first of that name, or null.
const SharedBytes* find_section(const Sections& sections, std::string_view name);

/// A bundle that takes its name only when it is whole, so that a failure, or a process that has the
/// old one mapped, sees no change. Making one fails at once if it could not be written.
class BundleFile {
 public:
  explicit BundleFile(std::string path);
  BundleFile(const BundleFile&) = delete;
  BundleFile& operator=(const BundleFile&) = delete;
  ~BundleFile();

  /// Call it once. Returns the file's size.
  std::uint64_t write(const Sections& sections);

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::string temporary_;
};

}  // namespace braze::plan
