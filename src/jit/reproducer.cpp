#include "jit/reproducer.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "jit/digest.h"

namespace braze::jit {
namespace {

constexpr std::size_t longest_stem = 64;

/// An entry is the user's text, so only its letters and digits reach the file system.
std::string stem(const device::Source& source, const std::string& entry) {
  std::string name = entry.substr(0, longest_stem);
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');

  Digest digest;
  digest.add(source.text).add(entry).add(join(source.options));
  for (const device::Header& header : source.headers) {
    digest.add(header.text);
  }
  return name + "-" + digest.hex().substr(0, 8);
}

const char* extension(const device::Device& device) {
  switch (device.target().dialect) {
    case device::Dialect::llvm:
      return ".ll";
    case device::Dialect::cuda:
      return ".cu";
    case device::Dialect::opencl:
      return ".cl";
    case device::Dialect::hip:
      return ".hip";
    case device::Dialect::sycl:
      return ".cpp";
    case device::Dialect::described:
      return ".c";
  }
  unreachable();
}

std::string header_file(const std::string& stem, std::size_t index) {
  return braze::format("{}.{}.h", stem, index);
}

std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) {
    word += c == '\'' ? "'\\''" : std::string(1, c);
  }
  return word + "'";
}

/// The script may be run from any folder.
std::string with_absolute_folder(const std::string& option) {
  const bool names_folder = option.starts_with("-I") && option.size() > 2;
  return names_folder ? "-I" + std::filesystem::absolute(option.substr(2)).string() : option;
}

}  // namespace

void dump_source(const device::Device& device, const device::Source& source,
                 const std::string& entry) {
  const std::string name = stem(source, entry);
  dump(name + extension(device), source.text);
  for (std::size_t index = 0; index < source.headers.size(); ++index) {
    dump(header_file(name, index), source.headers[index].text);
  }
}

std::string buffer_argument(DType type, std::span<const std::int64_t> shape) {
  return braze::format("{}[{}]:{}", type, join(shape, ","), is_float(type) ? "random" : "0");
}

std::string map_argument(const TensorMap<std::int64_t>& map) {
  const auto setting = [](const char* name, const auto& numbers) {
    const std::vector outermost_first(numbers.rbegin(), numbers.rend());
    return numbers.empty() ? "" : braze::format(";{}={}", name, join(outermost_first, ","));
  };

  std::vector<std::int64_t> strides = map.strides;
  strides.insert(strides.begin(), 1);
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    count += (map.extents[axis] - 1) * strides[axis];
  }
  return buffer_argument(map.type, {&count, 1}) + setting("shape", map.extents) +
         setting("strides", strides) + setting("box", map.box) +
         braze::format(";swizzle={}", map.swizzle) + setting("steps", map.steps) +
         (map.window ? setting("lower", map.window->lower) + setting("upper", map.window->upper)
                     : "");
}

std::string scalar_argument(const Scalar& value) {
  return braze::format("{}:{}", value.type(), value);
}

std::string bytes_argument(const void* value, std::size_t size) {
  const std::span bytes(static_cast<const unsigned char*>(value), size);
  return "bytes:" + join(bytes, "", [](unsigned byte) { return braze::format("{:02x}", byte); });
}

void dump_reproducer(const device::Device& device, const device::Source& source,
                     const std::string& entry, const device::LaunchShape& shape,
                     const std::vector<std::string>& arguments) {
  const std::string name = stem(source, entry);
  std::vector<std::string> lines = {
      braze::format("exec braze kernel \"$here/{}{}\" --name {} --device {}", name,
                    extension(device), shell_word(entry), device.name()),
      braze::format("--grid {} --block {} --cluster {} --shared {}", join(shape.grid, ","),
                    join(shape.block, ","), join(shape.cluster, ","), shape.shared_bytes)};

  for (const std::string& option : source.options) {
    lines.push_back("--flag=" + shell_word(with_absolute_folder(option)));
  }
  for (std::size_t index = 0; index < source.headers.size(); ++index) {
    lines.push_back(braze::format("--header {}=\"$here/{}\"",
                                  shell_word(source.headers[index].name),
                                  header_file(name, index)));
  }
  for (const std::string& argument : arguments) {
    lines.push_back("--arg " + shell_word(argument));
  }
  dump(name + ".sh",
       braze::format("#!/bin/sh\nhere=$(dirname \"$0\")\n{} \"$@\"\n", join(lines, " \\\n  ")));
}

}  // namespace braze::jit
