#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace braze {

SharedLibrary::SharedLibrary(const std::string& what, const std::vector<std::string>& names) {
  // A library that exists but will not load says more than all those that do not exist.
  std::string cause = "not found as " + join(names);

  for (const int mode : {RTLD_NOLOAD, 0}) {
    for (const std::string& name : names) {
      // RTLD_LOCAL keeps our LLVM apart from the copies inside OpenCL drivers.
      handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | mode);
      if (handle_ != nullptr) {
        name_ = name;
        return;
      }

      const char* message = dlerror();
      if (message != nullptr && !std::string_view(message).starts_with(name + ": cannot open")) {
        cause = message;
      }
    }
  }
  fail(ErrorKind::unavailable, "cannot load {}: {}", what, cause);
}

void* SharedLibrary::find(const char* symbol) const {
  return dlsym(handle_, symbol);
}

void* SharedLibrary::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) {
    fail(ErrorKind::unavailable, "{} has no function {}: its version is not supported", name_,
         symbol);
  }
  return address;
}

std::string file_holding(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

std::string own_file() {
  return file_holding(reinterpret_cast<const void*>(&own_file));
}

}  // namespace braze
