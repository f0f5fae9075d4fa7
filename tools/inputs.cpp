#include "inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <random>
#include <set>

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

using Ranges = std::vector<DimRange>;

/// "N", or "MIN..MAX" where either may be left out; then perhaps ":MULTIPLE".
std::optional<DimRange> parse_range(std::string_view text) {
  const auto take = [&](std::string_view mark) {
    const bool is_next = text.starts_with(mark);
    text.remove_prefix(is_next ? mark.size() : 0);
    return is_next;
  };
  const auto take_number = [&](std::int64_t& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && take(text.substr(0, end - text.data()));
  };

  DimRange range;
  const bool has_min = take_number(range.min);
  if (take("..")) {
    take_number(range.max);
  } else if (has_min) {
    range.max = range.min;
  } else {
    return std::nullopt;
  }
  const bool is_whole = (!take(":") || take_number(range.multiple_of)) && text.empty();
  return is_whole ? std::optional(range) : std::nullopt;
}

/// From the least value that it allows to the greatest. Nothing if it is unbounded or empty.
std::optional<DimRange> tightened(const std::optional<DimRange>& range) {
  if (!range || range->min < 0 || range->max == INT64_MAX || range->multiple_of < 1) {
    return std::nullopt;
  }
  const auto [min, max, step] = *range;
  const std::int64_t greatest = max / step * step;
  if (max < min || greatest < min) {
    return std::nullopt;
  }
  return DimRange{greatest - (greatest - min) / step * step, greatest, step};
}

/// Nothing unless each size is a range, or one of the `dims`.
std::optional<Ranges> ranges_in(const std::vector<std::string>& sizes,
                                const std::map<std::string, DimRange>& dims = {}) {
  Ranges ranges;
  for (const std::string& size : sizes) {
    const auto range = tightened(dims.contains(size) ? dims.at(size) : parse_range(size));
    if (!range) {
      return std::nullopt;
    }
    ranges.push_back(*range);
  }
  return ranges;
}

/// The inputs, with the file's own names for their sizes, where it has any.
std::vector<Port> named_ports(const Program& program) {
  std::vector<Port> ports = program.inputs();
  for (const Port& declared : program.metadata().inputs) {
    const auto port = std::ranges::find(ports, declared.name, &Port::name);
    if (port != ports.end() && port->shape.size() == declared.shape.size()) {
      std::ranges::transform(
          declared.shape, port->shape, port->shape.begin(),
          [](const auto& own, const auto& ours) { return own == "?" ? ours : own; });
    }
  }
  return ports;
}

void check_dims(const std::map<std::string, DimRange>& dims, const std::vector<Port>& ports) {
  std::set<std::string> names;
  for (const Port& port : ports) {
    std::ranges::copy_if(port.shape, std::inserter(names, names.end()),
                         [](const std::string& size) { return !parse_range(size); });
  }
  for (const auto& [name, range] : dims) {
    if (!names.contains(name)) {
      refuse(
          fmt::format("no input has the size '{}'; they have [{}]", name, fmt::join(names, ", ")));
    }
    if (!tightened(range)) {
      refuse("the range of '" + name + "' needs both ends, and a value between them");
    }
  }
}

/// By the name of an input, which may be empty.
std::map<std::string, Ranges> read_shapes(const std::vector<std::string>& arguments,
                                          const std::vector<Port>& ports) {
  std::map<std::string, Ranges> shapes;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.rfind('=');
    const std::string name = equals == std::string::npos ? "" : argument.substr(0, equals);
    const auto shape = ranges_in(split(argument.substr(equals + 1), 'x'));
    if (!shape) {
      refuse("--shape '" + argument + "' is not like 4x64, NAME=4x64 or 1..8x16..512");
    }
    if (!name.empty() && std::ranges::count(ports, name, &Port::name) == 0) {
      refuse("the model has no input '" + name + "'");
    }
    if (!shapes.emplace(name, *shape).second) {
      refuse("--shape '" + argument + "' is the second for the same inputs");
    }
  }
  return shapes;
}

/// The sizes of one call.
class Draw {
 public:
  explicit Draw(std::size_t call) : call_(call), random_(call) {}

  std::int64_t size(const Port& port, std::size_t axis, const DimRange& range) {
    const auto [min, max, step] = range;
    const std::string name = axis < port.shape.size() ? port.shape[axis] : "";
    for (const Size& known : sizes_) {
      const bool has_range = std::tie(known.range.min, known.range.max, known.range.multiple_of) ==
                             std::tie(min, max, step);
      if (has_range && (known.name == name || known.axis == axis)) {
        return sizes_.emplace_back(Size{name, axis, range, known.value}).value;
      }
    }

    std::uniform_int_distribution<std::int64_t> steps(0, (max - min) / step);
    const std::int64_t value = call_ == 0 ? min : call_ == 1 ? max : min + step * steps(random_);
    return sizes_.emplace_back(Size{name, axis, range, value}).value;
  }

 private:
  struct Size {
    std::string name;
    std::size_t axis;
    DimRange range;
    std::int64_t value;
  };

  std::size_t call_;
  std::mt19937_64 random_;
  std::vector<Size> sizes_;
};

Tensor ones(const Stream& stream, DType type, const std::vector<std::int64_t>& shape) {
  // An impossible size is refused here, before the host makes room for it.
  const std::int64_t count = Tensor::empty(stream, type, shape).element_count();
  const std::string one = encode_element(type, 1);
  std::string bytes;
  for (std::int64_t i = 0; i < count; ++i) {
    bytes += one;
  }
  return Tensor::from_host(stream, type, shape, bytes.data());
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

std::map<std::string, DimRange> read_dims(const std::vector<std::string>& arguments) {
  std::map<std::string, DimRange> dims;
  for (const std::string& dim : arguments) {
    // A model may have '=' in the name of a size.
    const std::size_t equals = dim.rfind('=');
    const auto range =
        equals != std::string::npos ? parse_range(dim.substr(equals + 1)) : std::nullopt;
    if (!range) {
      refuse("--dim '" + dim + "' is not NAME=SIZE, NAME=MIN..MAX or NAME=MIN..MAX:MULTIPLE");
    }
    if (!dims.emplace(dim.substr(0, equals), *range).second) {
      refuse("the size '" + dim.substr(0, equals) + "' is given twice");
    }
  }
  return dims;
}

void add_call_options(Command& command, CallArguments& arguments) {
  command.option("-i,--input", arguments.files, "NAME=FILE.npy, or FILE.npz; may be repeated");
  command.option("--shape", arguments.shapes,
                 "Ones of NAME=4x64, or of 4x64 for all other open inputs");
  command.option("--dim", arguments.dims, "Or ones with one of the model's own sizes, as batch=4");
}

Calls::Calls(const Program& program, const CallArguments& arguments)
    : read_(read_inputs(arguments.files, program)) {
  // With files alone, the program names an input that they lack.
  if (!arguments.files.empty() && arguments.shapes.empty() && arguments.dims.empty()) {
    return;
  }

  const std::vector<Port> ports = named_ports(program);
  std::map<std::string, Ranges> given = read_shapes(arguments.shapes, ports);
  const std::map<std::string, DimRange> dims = read_dims(arguments.dims);
  check_dims(dims, ports);

  for (const Port& port : ports) {
    const bool has_own = given.contains(port.name);
    if (read_.contains(port.name)) {
      if (has_own) {
        refuse("input '" + port.name + "' is given both by --input and by --shape");
      }
      continue;
    }
    const std::optional<Ranges> fixed = ranges_in(port.shape, dims);
    if (!has_own && !fixed && !given.contains("")) {
      refuse(
          fmt::format("input '{0}' has open sizes, [{1}]: give --shape {0}=AxB, or --dim for each",
                      port.name, fmt::join(port.shape, ", ")));
    }
    ones_.push_back({port, has_own ? given[port.name] : fixed ? *fixed : given[""]});
  }
}

bool Calls::vary() const {
  return std::ranges::any_of(ones_, [](const Ones& input) {
    return std::ranges::any_of(input.shape,
                               [](const DimRange& size) { return size.min != size.max; });
  });
}

Tensors Calls::inputs(std::size_t call, const Stream& stream) const {
  Tensors inputs;
  for (const auto& [name, tensor] : read_) {
    inputs.emplace(name, tensor.copy_to(stream));
  }
  Draw draw(call);
  for (const auto& [port, ranges] : ones_) {
    std::vector<std::int64_t> shape;
    for (const DimRange& range : ranges) {
      shape.push_back(draw.size(port, shape.size(), range));
    }
    inputs.emplace(port.name, ones(stream, port.dtype, shape));
  }
  return inputs;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

}  // namespace braze::tools
