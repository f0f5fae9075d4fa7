// NumPy's file format for several arrays: a zip archive of .npy files.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "npy.h"

namespace braze::tools {

using Arrays = std::map<std::string, Array>;
using ArrayViews = std::vector<std::pair<std::string, const Array*>>;

/// Reads stored and compressed archives of any size.
Arrays read_npz(const std::string& path);

/// Replaces the file only once all is written.
void write_npz(const std::string& path, const ArrayViews& arrays);

}  // namespace braze::tools
