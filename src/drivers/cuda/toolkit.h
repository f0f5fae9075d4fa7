// Where NVIDIA's libraries and headers are: a toolkit that a variable names, one in the usual
// folders, or NVIDIA's pip packages.
#pragma once

#include <string>
#include <vector>

namespace braze::cuda {

/// The major versions of CUDA that our declarations hold for.
inline constexpr int oldest_major = 12;
inline constexpr int newest_major = 13;

/// What to try for "libnvrtc" or the like, from the major version `major` down.
std::vector<std::string> library_names(const std::string& stem, int major);

/// The same for a library that counts its versions apart from CUDA's.
std::vector<std::string> names_of_version(const std::string& stem, int major);

/// The header folders of one toolkit: that of CUDA_HOME or CUDA_PATH, or else the one that holds
/// `library_file`, or else the first found. Empty if there is none.
std::vector<std::string> include_folders(const std::string& library_file);

}  // namespace braze::cuda
