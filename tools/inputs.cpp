#include "inputs.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "command.h"
#include "elements.h"
#include "kernel_argument.h"
#include "npz.h"

namespace braze::tools {
namespace {

namespace fs = std::filesystem;

/// The arrays of one --input. An input's name and a path may both contain '='.
Arrays read_input(const std::string& argument, const std::vector<Port>& ports) {
  std::error_code ignored;
  std::size_t equals = fs::exists(argument, ignored) ? std::string::npos : argument.find('=');
  for (const Port& port : ports) {
    if (argument.starts_with(port.name + "=") && equals < port.name.size()) {
      equals = port.name.size();
    }
  }

  if (equals != std::string::npos) {
    return {{argument.substr(0, equals), read_npy(argument.substr(equals + 1))}};
  }
  if (!lower_case(argument).ends_with(".npy")) {
    return read_npz(argument);
  }
  if (ports.size() != 1) {
    refuse("say which input '" + argument + "' is: --input NAME=" + argument);
  }
  return {{ports.front().name, read_npy(argument)}};
}

std::optional<Shape> numbers_in(const std::vector<std::string>& sizes) {
  Shape shape;
  for (const std::string& size : sizes) {
    const auto [end, error] =
        std::from_chars(size.data(), size.data() + size.size(), shape.emplace_back());
    if (error != std::errc() || end != size.data() + size.size() || shape.back() < 0) {
      return std::nullopt;
    }
  }
  return shape;
}

}  // namespace

Tensors read_inputs(const std::vector<std::string>& arguments, const Program& program) {
  Tensors inputs;
  for (const std::string& argument : arguments) {
    for (const auto& [name, array] : read_input(argument, program.inputs())) {
      if (inputs.contains(name)) {
        refuse("input '" + name + "' is given twice");
      }
      inputs.emplace(
          name, Tensor::from_host(program.device(), array.dtype, array.shape, array.bytes.data()));
    }
  }
  return inputs;
}

std::vector<Shape> shapes_of(const std::vector<Port>& ports,
                             const std::vector<std::string>& arguments) {
  std::map<std::string, Shape> given;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.rfind('=');
    const std::string name = equals == std::string::npos ? "" : argument.substr(0, equals);
    const auto shape = numbers_in(split(argument.substr(equals + 1), 'x'));
    if (!shape) {
      refuse("--shape '" + argument + "' is not like 4x64 or NAME=4x64");
    }
    if (!name.empty() && std::ranges::count(ports, name, &Port::name) == 0) {
      refuse("the model has no input '" + name + "'");
    }
    if (!given.emplace(name, *shape).second) {
      refuse("--shape '" + argument + "' is the second for the same inputs");
    }
  }

  std::vector<Shape> shapes;
  for (const Port& port : ports) {
    const std::optional<Shape> fixed = numbers_in(port.shape);
    if (!given.contains(port.name) && !fixed && !given.contains("")) {
      refuse("input '" + port.name + "' has open sizes: give --shape " + port.name + "=AxB");
    }
    shapes.push_back(given.contains(port.name) ? given[port.name] : fixed ? *fixed : given[""]);
  }
  return shapes;
}

std::vector<Tensor> ones(const Program& program, const std::vector<Shape>& shapes,
                         const Stream& stream) {
  std::vector<Tensor> inputs;
  for (const Port& port : program.inputs()) {
    // An impossible size is refused here, before the host makes room for it.
    const std::int64_t count =
        Tensor::empty(stream, port.dtype, shapes[inputs.size()]).element_count();
    const std::string one = encode_element(port.dtype, 1);
    std::string bytes;
    for (std::int64_t i = 0; i < count; ++i) {
      bytes += one;
    }
    inputs.push_back(Tensor::from_host(stream, port.dtype, shapes[inputs.size()], bytes.data()));
  }
  return inputs;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

}  // namespace braze::tools
