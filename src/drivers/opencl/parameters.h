// What kind each of a kernel's parameters is. A driver takes any eight bytes for a buffer's handle
// and follows them, so arguments must be checked first; but some drivers tell the kinds only for a
// program that they built from source. So they are noted then, and travel in front of the binary.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/opencl/api.h"

namespace braze::opencl {

/// Each is the letter that stands for it in a binary.
enum class Parameter : char {
  unknown = '?',
  value = 'v',
  buffer = 'b',
  image = 'i',
  shared = 's',
  sampler = 'm'
};

/// "a buffer".
std::string to_string(Parameter parameter);

std::vector<Parameter> read_parameters(cl_kernel kernel);

/// The text that goes in front of the program's binary.
std::string note_parameters(cl_program program);

/// By the kernel's name.
using NotedParameters = std::map<std::string, std::vector<Parameter>>;

/// Takes that text off the front, if it is there.
NotedParameters take_note(std::string_view& bytes);

}  // namespace braze::opencl
