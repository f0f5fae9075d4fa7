#include "drivers/opencl/parameters.h"

#include <algorithm>

namespace braze::opencl {
namespace {

/// It is followed by "name:letters;" for each kernel, and the end of the line.
constexpr std::string_view note_start = "braze parameters 1 ";

/// Takes the text up to the delimiter off the front, and the delimiter too.
std::string_view take_until(std::string_view& text, char delimiter) {
  const std::string_view taken = text.substr(0, text.find(delimiter));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

Parameter read_parameter(cl_kernel kernel, cl_uint position) {
  const auto qualifier = [&](cl_kernel_arg_info which) {
    cl_uint answer = 0;
    api().clGetKernelArgInfo(kernel, position, which, sizeof answer, &answer, nullptr);
    return answer;
  };

  const auto type_name = [&] {
    return BRAZE_CL_QUERY(std::string, clGetKernelArgInfo, kernel, position,
                          CL_KERNEL_ARG_TYPE_NAME);
  };

  switch (qualifier(CL_KERNEL_ARG_ADDRESS_QUALIFIER)) {
    case CL_KERNEL_ARG_ADDRESS_PRIVATE:
      return type_name() == "sampler_t" ? Parameter::sampler : Parameter::value;
    case CL_KERNEL_ARG_ADDRESS_LOCAL:
      return Parameter::shared;
    case CL_KERNEL_ARG_ADDRESS_GLOBAL:
    case CL_KERNEL_ARG_ADDRESS_CONSTANT: {
      // A type that goes by another name could be either.
      const std::string type = type_name();
      const bool is_image = type.find("image2d_t") != std::string::npos;
      return is_image              ? Parameter::image
             : type.ends_with('*') ? Parameter::buffer
                                   : Parameter::unknown;
    }
    default:
      return Parameter::unknown;
  }
}

}  // namespace

std::string to_string(Parameter parameter) {
  return parameter == Parameter::value    ? "a value"
         : parameter == Parameter::buffer ? "a buffer"
         : parameter == Parameter::image  ? "an image"
         : parameter == Parameter::sampler
             ? "a sampler, which must be a constant in the source instead"
             : "something else";
}

std::vector<Parameter> read_parameters(cl_kernel kernel) {
  std::vector<Parameter> parameters(
      BRAZE_CL_QUERY(cl_uint, clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS));
  for (cl_uint position = 0; position < parameters.size(); ++position) {
    parameters[position] = read_parameter(kernel, position);
  }
  return parameters;
}

std::string note_parameters(cl_program program) {
  const auto names =
      BRAZE_CL_QUERY(std::string, clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
  std::string note(note_start);
  for (std::string_view rest = names; !rest.empty();) {
    const std::string name(take_until(rest, ';'));
    note += name + ':';
    for (const Parameter parameter :
         read_parameters(BRAZE_CL_CREATE(clCreateKernel, program, name.c_str()).get())) {
      note += static_cast<char>(parameter);
    }
    note += ';';
  }
  return note + '\n';
}

NotedParameters take_note(std::string_view& bytes) {
  NotedParameters noted;
  if (!bytes.starts_with(note_start)) {
    return noted;
  }

  for (std::string_view rest = take_until(bytes, '\n').substr(note_start.size()); !rest.empty();) {
    std::vector<Parameter>& parameters = noted[std::string(take_until(rest, ':'))];
    for (const char letter : take_until(rest, ';')) {
      parameters.push_back(static_cast<Parameter>(letter));
    }
  }
  return noted;
}

}  // namespace braze::opencl
