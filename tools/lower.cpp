#include "braze/lower.h"

#include <fmt/core.h>

#include "command.h"
#include "files.h"
#include "json.h"

namespace braze::tools {
namespace {

struct Settings {
  std::string file;
  std::string target;
  bool ir = false;
  bool json = false;
};

const char* space_of(const LoweredBuffer& buffer) {
  return buffer.shared ? "shared" : "local";
}

std::int64_t bytes_of(const LoweredBuffer& buffer) {
  return buffer.extent * static_cast<std::int64_t>(size_of(buffer.dtype));
}

void print_text(const LoweredKernel& kernel, const Settings& settings) {
  fmt::print("kernel {} for {}\n", kernel.name, settings.target);
  for (const LoweredBuffer& buffer : kernel.buffers) {
    fmt::print("  {} {}: {}[{}], {} bytes{}\n", space_of(buffer), buffer.name,
               to_string(buffer.dtype), buffer.extent, bytes_of(buffer),
               buffer.shared ? fmt::format(" at {}", buffer.offset) : "");
  }
  fmt::print("shared memory: {} of {} bytes\n\n{}", kernel.shared_bytes, kernel.shared_limit,
             settings.ir ? kernel.ir : kernel.source);
}

void print_json(const LoweredKernel& kernel, const Settings& settings) {
  auto buffers = nlohmann::ordered_json::array();
  for (const LoweredBuffer& buffer : kernel.buffers) {
    buffers.push_back({{"name", buffer.name},
                       {"space", space_of(buffer)},
                       {"dtype", to_string(buffer.dtype)},
                       {"extent", buffer.extent},
                       {"bytes", bytes_of(buffer)}});
    if (buffer.shared) {
      buffers.back()["offset"] = buffer.offset;
    }
  }

  const nlohmann::ordered_json json = {{"name", kernel.name},
                                       {"target", settings.target},
                                       {"buffers", buffers},
                                       {"shared_bytes", kernel.shared_bytes},
                                       {"shared_limit", kernel.shared_limit},
                                       {"ir", kernel.ir},
                                       {"source", kernel.source}};
  fmt::print("{}", json_text(json));
}

}  // namespace

void add_lower(Command& braze) {
  Command command =
      braze.subcommand("lower", "Bound the buffers of a kernel in IR text, and print its source");
  auto& settings = command.keep<Settings>();
  command.argument("file", settings.file, "The kernel, in the text form of the kernel IR");
  command.argument("--target", settings.target, "sm_90, opencl, x86-64-v3 or the like");
  command.flag("--ir", settings.ir, "Print the kernel IR after its passes, instead of the source");
  command.json_flag(settings.json);
  command.footer("No device or compiler is needed.");

  command.action([&settings] {
    const LoweredKernel kernel = lower(read_file(settings.file), settings.target, settings.file);
    (settings.json ? print_json : print_text)(kernel, settings);
  });
}

}  // namespace braze::tools
