// Making kernels, and keeping them by name.
#include <algorithm>
#include <cctype>
#include <filesystem>
#include <mutex>

#include "api/jit/access.h"
#include "api/jit/kernel_state.h"
#include "base/error.h"
#include "base/file.h"
#include "base/fork_guard.h"
#include "base/letters.h"
#include "base/log.h"

namespace braze {
namespace {

/// Without a byte-order mark. Compilers take C strings, and would stop at a zero byte unnoticed.
std::string plain_text(std::string_view name, std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    fail_argument("{} holds a zero byte: it must be text in UTF-8", name);
  }
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return std::string(text.substr(text.starts_with(mark) ? mark.size() : 0));
}

Kernel make_kernel(const Device& device, const std::string& name, jit::Compiled compiled,
                   std::optional<device::Source> source) {
  device::FunctionFacts facts = compiled.function->facts();
  const bool dumped = source && dumping();
  return Access::kernel(std::make_shared<const Kernel::State>(
      device, name, std::move(compiled.function), std::move(facts), std::move(compiled.log),
      std::move(source), dumped));
}

using Kernels = std::map<std::string, Kernel>;

struct Pools {
  std::mutex mutex;
  std::map<const jit::Context*, Kernels> by_device;
};

Pools& pools() {
  static Pools& pools = *new Pools;
  return pools;
}

/// Calls `action` with the device's pool, which no other thread touches meanwhile.
template <typename Action>
auto with_pool(const Device& device, Action action) {
  const ForkGuard guard;
  const std::scoped_lock lock(pools().mutex);
  return action(pools().by_device[&Access::context(device)]);
}

Kernels::iterator find_kernel(Kernels& kernels, const Device& device, const std::string& name) {
  const auto found = kernels.find(name);
  if (found == kernels.end()) {
    const std::string names = join(kernels, ", ", [](const auto& entry) { return entry.first; });
    fail(ErrorKind::not_found, "{} has no kernel named '{}'; it has {}", device.name(), name,
         kernels.empty() ? "none" : names);
  }
  return found;
}

/// OpenCL's habit is one string of options. A value may hold spaces, but not before a dash and a
/// letter.
void add_each_option(std::string_view flags, std::vector<std::string>& options) {
  std::size_t start = std::min(flags.find_first_not_of(' '), flags.size());
  for (std::size_t at = flags.find(" -", start); at != flags.npos; at = flags.find(" -", at + 1)) {
    if (at + 2 < flags.size() &&
        (flags[at + 2] == '-' || is_c_identifier(std::string(1, flags[at + 2])))) {
      options.emplace_back(flags.substr(start, flags.find_last_not_of(' ', at) + 1 - start));
      start = at + 1;
    }
  }
  options.emplace_back(flags.substr(start));
}

}  // namespace

device::Source make_source(std::string name, const std::string& text, const std::string& entry,
                           const CompileOptions& options) {
  if (entry.empty() || entry.find_first_of(std::string_view("\0\r\n", 3)) != std::string::npos) {
    fail_argument("'{}' is not the name of a kernel", entry);
  }

  device::Source source{.text = plain_text(name, text)};
  source.name = std::move(name);
  for (const auto& [macro, value] : options.defines) {
    source.options.push_back(define_option(macro, value));
  }
  for (const std::string& folder : options.include_dirs) {
    source.options.push_back("-I" + (folder.empty() ? "." : folder));
  }
  for (const std::string& flags : options.flags) {
    add_each_option(flags, source.options);
  }
  for (const auto& [header, contents] : options.headers) {
    source.headers.push_back({header, plain_text(header, contents)});
  }
  return source;
}

device::Source make_source(const Device& device, std::string name, const std::string& text,
                           const std::string& entry, const CompileOptions& options) {
  device::Source source = make_source(std::move(name), text, entry, options);
  if (const device::Dialect dialect = Access::context(device).device().target().dialect;
      dialect == device::Dialect::cuda || dialect == device::Dialect::hip) {
    source.instantiations = {entry};
  }
  return source;
}

std::string define_option(const std::string& macro, const std::string& value) {
  if (!is_c_identifier(macro)) {
    fail_argument("cannot define '{}': it is not an identifier", macro);
  }
  return braze::format("-D{}={}", macro, value);
}

Kernel compile_source(const Device& device, device::Source source, const std::string& entry) {
  jit::Compiled compiled = Access::context(device).compile(source, entry);
  return make_kernel(device, entry, std::move(compiled), std::move(source));
}

Kernel Device::compile(const std::string& source, const std::string& entry,
                       const CompileOptions& options) const {
  return compile_source(*this, make_source(*this, "source", source, entry, options), entry);
}

Kernel Device::compile_file(const std::string& path, const std::string& entry,
                            const CompileOptions& options) const {
  const std::string text(map_file(path).bytes);
  CompileOptions with_folder = options;
  if (!Access::context(*this).device().target().is_cpu()) {
    with_folder.include_dirs.insert(with_folder.include_dirs.begin(),
                                    std::filesystem::path(path).parent_path());
  }
  return compile_source(*this, make_source(*this, path, text, entry, with_folder), entry);
}

Kernel Device::load_binary(const std::string& bytes, const std::string& symbol) const {
  const ForkGuard guard;
  const auto module = Access::context(*this).device().load({.bytes = bytes});
  return make_kernel(*this, symbol, {.function = module->function(symbol)}, std::nullopt);
}

KernelPool Device::kernels() const {
  return KernelPool(*this);
}

void KernelPool::add(const std::string& name, const Kernel& kernel) const {
  if (kernel.device() != device_) {
    fail_argument("cannot add '{}' to the kernels of {}: it was compiled for {}", name,
                  device_.name(), kernel.device().name());
  }
  with_pool(device_, [&](Kernels& kernels) { kernels.insert_or_assign(name, kernel); });
}

Kernel KernelPool::get(const std::string& name) const {
  return with_pool(device_,
                   [&](Kernels& kernels) { return find_kernel(kernels, device_, name)->second; });
}

bool KernelPool::contains(const std::string& name) const {
  return with_pool(device_, [&](const Kernels& kernels) { return kernels.contains(name); });
}

std::vector<std::string> KernelPool::names() const {
  std::vector<std::string> names;
  with_pool(device_, [&](const Kernels& kernels) {
    for (const auto& [name, kernel] : kernels) {
      names.push_back(name);
    }
  });
  return names;
}

void KernelPool::remove(const std::string& name) const {
  with_pool(device_, [&](Kernels& kernels) { kernels.erase(find_kernel(kernels, device_, name)); });
}

}  // namespace braze
