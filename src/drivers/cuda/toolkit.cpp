#include "drivers/cuda/toolkit.h"

#include <algorithm>
#include <filesystem>

#include "drivers/gpu/folders.h"

namespace braze::cuda {
namespace {

using namespace gpu;
namespace fs = std::filesystem;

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
  return library_candidates(roots(), stem, std::min(major, newest_major), oldest_major);
}

std::vector<std::string> names_of_version(const std::string& stem, int major) {
  return library_candidates(roots(), stem, major, major);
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

}  // namespace braze::cuda
