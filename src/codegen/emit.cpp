#include "codegen/emit.h"

#include "base/error.h"
#include "codegen/c/emit.h"
#include "codegen/c/library.h"
#include "codegen/llvm/emit.h"

namespace braze::codegen {

std::string emit(const loops::Kernel& kernel, const device::Target& target) {
  switch (target.dialect) {
    case device::Dialect::llvm:
      return emit_llvm(kernel, target);
    case device::Dialect::cuda:
      return c::emit(kernel, target, c::cuda());
    case device::Dialect::opencl:
      return c::emit(kernel, target, c::opencl(target.name));
    case device::Dialect::hip:
      return c::emit(kernel, target, c::hip());
    case device::Dialect::sycl:
      return c::emit(kernel, target, c::sycl());
    case device::Dialect::described:
      return c::emit(kernel, target, c::described(target.syntax));
  }
  unreachable();
}

std::vector<std::string> compiler_options(const loops::Kernel& kernel,
                                          const device::Target& target) {
  if (!kernel.maps.empty()) {
    return {"--gpu-architecture=" + target.name + "a"};
  }
  if (target.dialect == device::Dialect::opencl) {
    return {device::exact_division_option};
  }
  return {};
}

std::int64_t dynamic_shared_bytes(const loops::Kernel& kernel, const device::Target& target) {
  return target.dialect == device::Dialect::cuda ? kernel.shared_bytes : 0;
}

bool waits_for_earlier_kernels(const device::Target& target) {
  return target.dialect == device::Dialect::cuda &&
         c::Library(c::cuda(), target).has("wait_for_prior_kernels");
}

}  // namespace braze::codegen
