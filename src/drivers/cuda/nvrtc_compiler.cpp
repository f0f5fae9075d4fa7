#include "drivers/cuda/nvrtc_compiler.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/cuda/prelude.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {
namespace {

/// CUDA 13 dropped the architectures before Turing.
constexpr int oldest_capability_of_13 = 75;

/// The file in which NVRTC reports a fault in an instantiation's name.
constexpr std::string_view names_file = "__nv_name_map";

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) {
    pointers.push_back(text.c_str());
  }
  return pointers;
}

class Program {
 public:
  Program(const NvrtcApi& api, const device::Source& source) : api_(api) {
    std::vector<const char*> names = {prelude_name};
    std::vector<const char*> texts = {prelude_text};
    for (const device::Header& header : source.headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    check(api.create(&handle_, source.text.c_str(), source.name.c_str(), names.size(), texts.data(),
                     names.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { api_.destroy(&handle_); }

  void instantiate(const std::string& name) { check(api_.add_name(handle_, name.c_str())); }

  Result compile(const std::vector<std::string>& options) {
    return api_.compile(handle_, options.size(), c_strings(options).data());
  }

  std::string symbol(const std::string& name) const {
    const char* lowered = nullptr;
    check(api_.get_lowered_name(handle_, name.c_str(), &lowered));
    return lowered;
  }

  std::string log() const {
    std::string text = output(api_.get_log_size, api_.get_log);
    text.erase(text.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
    return text;
  }

  /// There is no cubin for a virtual architecture.
  std::string code() const {
    std::string cubin = output(api_.get_cubin_size, api_.get_cubin);
    return cubin.empty() ? output(api_.get_ptx_size, api_.get_ptx) : cubin;
  }

 private:
  void check(Result result) const {
    if (result != success) {
      fail(ErrorKind::compile, "NVRTC failed: {}", api_.get_error_string(result));
    }
  }

  std::string output(Result (*get_size)(ProgramHandle, std::size_t*),
                     Result (*get)(ProgramHandle, char*)) const {
    std::size_t size = 0;
    check(get_size(handle_, &size));
    std::string bytes(size, '\0');
    if (size > 0) {
      check(get(handle_, bytes.data()));
    }
    return bytes;
  }

  const NvrtcApi& api_;
  ProgramHandle handle_ = nullptr;
};

/// Tells one installation of a file from another, which NVRTC's two-part version does not.
std::string stamp(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return braze::format("{} {} {}", path, status.st_size, status.st_mtime);
}

bool chooses_architecture(const std::string& option) {
  return option.starts_with("-arch") || option.starts_with("--gpu-architecture");
}

/// Whether the first error is in a kernel's name rather than in the source.
bool blames_name(std::string_view log) {
  const std::string_view before = log.substr(0, log.find("): error"));
  return before.substr(before.rfind('\n') + 1).starts_with(names_file);
}

class NvrtcCompiler final : public device::Compiler {
 public:
  NvrtcCompiler(int capability, int driver_version)
      : api_(major_for(capability, driver_version)),
        architecture_(architecture_for(capability)),
        include_folders_(include_folders(api_.file)),
        identity_(braze::format("NVRTC {} {}; {}; driver {}; headers {}; prelude {:x}",
                                api_.version, stamp(api_.file), architecture_, driver_version,
                                join(include_folders_, ", ", stamp),
                                std::hash<std::string_view>()(prelude_text))) {}

  std::string identity() override { return identity_; }

  device::Binary compile(const device::Source& source) override {
    Program program(api_, source);
    for (const std::string& name : source.instantiations) {
      program.instantiate(name);
    }
    if (const Result result = program.compile(options_for(source)); result != success) {
      report_failure(source, result, program.log());
    }

    device::Binary binary{.bytes = program.code(), .log = program.log()};
    for (const std::string& name : source.instantiations) {
      binary.symbols.push_back(program.symbol(name));
    }
    return binary;
  }

 private:
  /// A driver loads the cubins of any NVRTC of its own major version or an older one.
  static int major_for(int capability, int driver_version) {
    if (capability < oldest_capability_of_13) {
      return 12;
    }
    return driver_version > 0 ? driver_version / 1000 : newest_major;
  }

  std::string architecture_for(int capability) const {
    const auto newer = std::ranges::upper_bound(api_.architectures, capability);
    if (newer == api_.architectures.begin()) {
      fail(ErrorKind::unavailable, "NVRTC {} cannot compile for a GPU as old as sm_{}",
           version_text(api_.version), capability);
    }
    const int known = *std::prev(newer);
    return braze::format("--gpu-architecture={}_{}", known == capability ? "sm" : "compute", known);
  }

  std::vector<std::string> options_for(const device::Source& source) const {
    std::vector<std::string> options = source.options;
    if (std::ranges::none_of(options, chooses_architecture)) {
      options.push_back(architecture_);
    }
    for (const std::string& folder : include_folders_) {
      options.push_back("-I" + folder);
    }
    return options;
  }

  [[noreturn]] void report_failure(const device::Source& source, Result result,
                                   const std::string& log) const {
    if (blames_name(log)) {
      fail(ErrorKind::not_found, "{} has no kernel '{}':\n{}", source.name,
           join(source.instantiations), log);
    }
    const bool lacks_toolkit =
        include_folders_.empty() && log.find("open source file") != std::string::npos;
    fail(ErrorKind::compile, "cannot compile {}:\n{}{}", source.name,
         log.empty() ? api_.get_error_string(result) : log,
         lacks_toolkit ? "\nThe CUDA toolkit's headers were not found: set CUDA_HOME." : "");
  }

  NvrtcApi api_;
  std::string architecture_;
  std::vector<std::string> include_folders_;
  std::string identity_;
};

}  // namespace

std::unique_ptr<device::Compiler> make_nvrtc_compiler(const device::Target& target,
                                                      int driver_version) {
  return std::make_unique<NvrtcCompiler>(target.compute_capability, driver_version);
}

}  // namespace braze::cuda
