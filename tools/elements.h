// Single elements of arrays in host memory, for filling and comparing them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "braze/dtype.h"

namespace braze::tools {

/// It holds every value of every element type exactly.
using Number = long double;

bool is_float(DType type);

/// The inverse of to_string. An error lists the names.
DType parse_dtype(std::string_view name);

/// Throws unless all of the text is a value of that type.
Number parse_number(DType type, const std::string& text);

Number load_element(DType type, const std::string& bytes, std::size_t index);

/// A float is rounded to nearest. An integer must be in range.
std::string encode_element(DType type, Number value);

}  // namespace braze::tools
