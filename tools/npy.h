// NumPy's file format for one array. NumPy has no bf16: it is the two-byte void type, which is how
// an array of ml_dtypes.bfloat16 is saved.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "braze/dtype.h"

namespace braze::tools {

/// A dense row-major array in the host's memory and byte order.
struct Array {
  DType dtype = f32;
  std::vector<std::int64_t> shape;
  std::string bytes;
};

/// Reads versions 1 to 3, in either order of axes and of bytes. Errors name the `origin`.
Array parse_npy(std::string bytes, const std::string& origin);

/// What precedes the array's bytes in its file.
std::string npy_header(const Array& array);

Array read_npy(const std::string& path);

/// Replaces the file only once all is written.
void write_npy(const std::string& path, const Array& array);

}  // namespace braze::tools
