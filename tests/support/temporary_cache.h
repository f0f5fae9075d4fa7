#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "braze/options.h"
#include "jit/compile_queue.h"

namespace braze::testing {

/// An empty folder that holds the disk cache, and any other files, while this exists.
/// A compile outlives its program and stores into the cache of the moment, so both ends wait.
class TemporaryCache {
 public:
  TemporaryCache() : folder_(std::filesystem::temp_directory_path() / "braze-test-XXXXXX") {
    jit::CompileQueue::shared().wait_until_idle();
    mkdtemp(folder_.data());
    Options changed = before_;
    changed.cache_dir = path("cache");
    set_options(changed);
  }
  TemporaryCache(const TemporaryCache&) = delete;
  TemporaryCache& operator=(const TemporaryCache&) = delete;
  ~TemporaryCache() {
    jit::CompileQueue::shared().wait_until_idle();
    set_options(before_);
    std::filesystem::remove_all(folder_);
  }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }

  std::string write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(path(name)).parent_path());
    std::ofstream(path(name), std::ios::binary) << text;
    return path(name);
  }

 private:
  Options before_ = options();
  std::string folder_;
};

}  // namespace braze::testing
