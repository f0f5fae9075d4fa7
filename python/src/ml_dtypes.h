// The element types that the package ml_dtypes adds to NumPy.
#pragma once

#include <array>

#include "braze/dtype.h"

namespace braze::python {

struct AddedType {
  DType dtype;
  const char* name;
};

inline constexpr std::array<AddedType, 3> ml_dtypes = {
    {{bf16, "bfloat16"}, {f8e4m3, "float8_e4m3fn"}, {f8e5m2, "float8_e5m2"}}};

}  // namespace braze::python
