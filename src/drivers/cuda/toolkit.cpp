#include "drivers/cuda/toolkit.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>

#include "base/format.h"

namespace braze::cuda {
namespace {

namespace fs = std::filesystem;

using Paths = std::vector<fs::path>;

bool present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// What a folder holds under names that start with `prefix`, the last name first.
Paths children(const fs::path& folder, std::string_view prefix = "") {
  Paths found;
  std::error_code error;
  for (fs::directory_iterator child(folder, error); child != fs::directory_iterator();
       child.increment(error)) {
    if (child->path().filename().native().starts_with(prefix)) {
      found.push_back(child->path());
    }
  }
  std::ranges::sort(found, std::greater());
  return found;
}

void append(Paths& paths, const Paths& more) {
  paths.insert(paths.end(), more.begin(), more.end());
}

Paths variables(std::initializer_list<const char*> names) {
  Paths paths;
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      paths.emplace_back(value);
    }
  }
  return paths;
}

/// The one that Braze's own package is in, and those of the active environment.
Paths site_packages() {
  const fs::path own_file = file_holding(reinterpret_cast<const void*>(&site_packages));
  Paths sites;
  if (own_file.is_absolute()) {
    sites.push_back(own_file.parent_path().parent_path());
  }
  for (const fs::path& prefix : variables({"VIRTUAL_ENV", "CONDA_PREFIX"})) {
    for (const fs::path& python : children(prefix / "lib", "python3")) {
      sites.push_back(python / "site-packages");
    }
  }
  return sites;
}

/// Folders that may have a lib or an include below them. Each pip package is one.
Paths roots() {
  Paths roots = variables({"CUDA_HOME", "CUDA_PATH"});
  for (const fs::path& site : site_packages()) {
    append(roots, children(site / "nvidia"));
  }
  for (const fs::path& prefix : variables({"CONDA_PREFIX"})) {
    append(roots, children(prefix / "targets"));
  }
  append(roots, {"/usr/local/cuda", "/opt/cuda"});
  append(roots, children("/usr/local", "cuda-"));
  append(roots, {"/usr"});
  return roots;
}

}  // namespace

std::vector<std::string> library_names(const std::string& stem, int major) {
  const Paths folders = roots();
  std::vector<std::string> names;
  for (major = std::min(major, newest_major); major >= oldest_major; --major) {
    const std::string name = braze::format("{}.so.{}", stem, major);
    names.push_back(name);
    for (const fs::path& root : folders) {
      for (const fs::path& file : {root / "lib64" / name, root / "lib" / name}) {
        if (present(file)) {
          names.push_back(file);
        }
      }
    }
  }
  return names;
}

std::vector<std::string> include_folders(const std::string& library_file) {
  Paths candidates = variables({"CUDA_HOME", "CUDA_PATH"});
  const fs::path own_root = fs::path(library_file).parent_path().parent_path().lexically_normal();
  append(candidates, {own_root, own_root.parent_path() / "cuda_runtime"});
  append(candidates, roots());

  const auto root = std::ranges::find_if(
      candidates, [](const fs::path& root) { return present(root / "include/cuda_fp16.h"); });
  if (root == candidates.end()) {
    return {};
  }

  // CUDA 13 keeps CUB in a folder of its own, and the pip packages of CUDA 12 in a sibling.
  std::vector<std::string> folders;
  for (const fs::path& folder :
       {*root / "include", *root / "include/cccl", root->parent_path() / "cuda_cccl/include",
        root->parent_path() / "cuda_nvcc/include"}) {
    if (present(folder)) {
      folders.push_back(folder);
    }
  }
  return folders;
}

std::string file_holding(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

}  // namespace braze::cuda
