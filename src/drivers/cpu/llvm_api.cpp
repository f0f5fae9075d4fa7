#include "drivers/cpu/llvm_api.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/shared_library.h"

namespace braze::cpu::llvm {
namespace {

/// The newest of those that have been tried comes first; then come those yet to be released.
constexpr std::array versions = {22, 21, 20, 19, 18, 17, 16, 23, 24, 25, 26};
constexpr const char* wanted = "LLVM 16 or newer (Debian's libllvm19, for one)";

std::vector<std::string> library_names() {
  std::vector<std::string> names;
  for (const int version : versions) {
    names.push_back(version >= 18 ? braze::format("libLLVM.so.{}.1", version)
                                  : braze::format("libLLVM-{}.so.1", version));
    names.push_back(braze::format("libLLVM-{}.so", version));
  }
  return names;
}

/// Where the dynamic linker looks, in its order, leaving out ld.so.cache.
std::vector<std::string> library_folders() {
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) {
    return {};
  }

  std::vector<Dl_serinfo> storage(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, storage.data()) != 0) {
    return {};
  }

  std::vector<std::string> folders;
  folders.reserve(sizes.dls_cnt);
  const Dl_serpath* paths = storage.front().dls_serpath;
  for (unsigned folder = 0; folder < sizes.dls_cnt; ++folder) {
    folders.emplace_back(paths[folder].dls_name);
  }
  return folders;
}

/// A wheel has its own beside the module.
std::optional<std::string> bundled_library() {
  const std::filesystem::path path =
      std::filesystem::path(own_file()).replace_filename("libbraze_llvm.so");
  return path.is_absolute() && access(path.c_str(), R_OK) == 0 ? std::optional(path.string())
                                                               : std::nullopt;
}

std::string find_library() {
  if (const std::optional<std::string> bundled = bundled_library()) {
    return *bundled;
  }

  const std::vector<std::string> names = library_names();
  for (const std::string& folder : library_folders()) {
    for (const std::string& name : names) {
      if (std::string path = folder + "/" + name; access(path.c_str(), R_OK) == 0) {
        return path;
      }
    }
  }

  const SharedLibrary library(wanted, names);
  const std::string file = file_holding(library.find("LLVMContextCreate"));
  return file.empty() ? library.name() : file;
}

Api open_library() {
  const SharedLibrary library(wanted, {library_path()});
  Api functions;
#define BRAZE_BIND(name, ...) library.bind(functions.name, #name);
  BRAZE_LLVM_FUNCTIONS(BRAZE_BIND)
#undef BRAZE_BIND

  // A library that was built without one of them fails only the compiles that need it.
  for (const char* back_end : {"X86", "AArch64"}) {
    for (const char* part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"}) {
      if (void* initialize =
              library.find(braze::format("LLVMInitialize{}{}", back_end, part).c_str())) {
        reinterpret_cast<void (*)()>(initialize)();
      }
    }
  }
  return functions;
}

}  // namespace

const std::string& library_path() {
  // Never destroyed: a background compile may ask for it while the process exits.
  static const auto* const path = new std::string(find_library());
  return *path;
}

const Api& api() {
  static const Api functions = open_library();
  return functions;
}

}  // namespace braze::cpu::llvm
