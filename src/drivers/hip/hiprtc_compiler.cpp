#include "drivers/hip/hiprtc_compiler.h"

#include <algorithm>

#include "base/error.h"
#include "drivers/gpu/folders.h"
#include "drivers/gpu/prelude.h"
#include "drivers/hip/hip_api.h"

namespace braze::hip {
namespace {

bool chooses_architecture(const std::string& option) {
  return option.starts_with("--offload-arch") || option.starts_with("--gpu-architecture");
}

/// Whether the first error is in the lines that hiprtc appends for a kernel's name.
bool blames_name(std::string_view log) {
  const std::size_t error = log.find(": error: ");
  const std::size_t quoted = log.find('\n', error) + 1;
  return error != std::string_view::npos &&
         log.substr(quoted, log.find('\n', quoted) - quoted).find("__amdgcn_name_expr") !=
             std::string_view::npos;
}

class HiprtcCompiler final : public device::Compiler {
 public:
  HiprtcCompiler(const device::Target& target, const std::string& runtime_file)
      : api_(runtime_file),
        architecture_("--offload-arch=" + target.name),
        include_folder_(api_.include_folder()),
        identity_(braze::format("hiprtc {}; {}; headers {}; prelude {:x}", stamp(api_.file),
                                architecture_, stamp(include_folder_),
                                std::hash<std::string_view>()(prelude_text))) {}

  std::string identity() override { return identity_; }

  device::Binary compile(const device::Source& source) override {
    // hiprtc writes the source to a file of this name in a folder of its own.
    device::Source flat = source;
    flat.name = std::filesystem::path(source.name).filename();
    RtcProgram program(api_, flat);
    if (program.compile(options_for(source))) {
      return program.binary();
    }

    const std::string log = program.log();
    if (blames_name(log)) {
      fail(ErrorKind::not_found, "{} has no kernel '{}':\n{}", source.name,
           join(source.instantiations), log);
    }
    fail(ErrorKind::compile, "cannot compile {}:\n{}", source.name, log);
  }

 private:
  std::vector<std::string> options_for(const device::Source& source) const {
    // NVRTC's default. The source's own options come later, and so prevail.
    std::vector<std::string> options = {"-std=c++17"};
    options.insert(options.end(), source.options.begin(), source.options.end());
    if (std::ranges::none_of(options, chooses_architecture)) {
      options.push_back(architecture_);
    }
    if (!include_folder_.empty()) {
      options.push_back("-I" + include_folder_);
    }
    return options;
  }

  HiprtcApi api_;
  std::string architecture_;
  std::string include_folder_;
  std::string identity_;
};

}  // namespace

std::unique_ptr<device::Compiler> make_hiprtc_compiler(const device::Target& target,
                                                       const std::string& runtime_file) {
  return std::make_unique<HiprtcCompiler>(target, runtime_file);
}

}  // namespace braze::hip
