// OpenCL programs from named sources and from SPIR-V.
#include "api/jit/kernel_state.h"
#include "api/jit/opencl_access.h"
#include "base/dtype.h"
#include "braze/opencl.h"
#include "drivers/opencl/module.h"

namespace braze::opencl {
namespace {

constexpr const char* as_f32 = R"(typedef float stored; typedef float real; typedef float4 real4;
#define load_real(i, p) ((p)[i])
#define store_real(x, i, p) ((p)[i] = (x))
#define load_real4 vload4
#define store_real4 vstore4
#define read_real4 read_imagef
#define write_real4 write_imagef
)";

constexpr const char* as_f16 = R"(#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half stored; typedef half real; typedef half4 real4;
#define load_real(i, p) ((p)[i])
#define store_real(x, i, p) ((p)[i] = (x))
#define load_real4 vload4
#define store_real4 vstore4
#define read_real4 read_imageh
#define write_real4 write_imageh
)";

constexpr const char* as_f16_storage = R"(#define stored half
typedef float real; typedef float4 real4;
#define load_real vload_half
#define store_real vstore_half_rte
#define load_real4 vload_half4
#define store_real4 vstore_half4_rte
#define read_real4 read_imagef
#define write_real4 write_imagef
)";

const Function& function_of(const Kernel& kernel) {
  accelerator_of(kernel.device());
  return static_cast<const Function&>(*Access::state(kernel).function);
}

}  // namespace

Kernel compile_spirv(const Device& device, const std::string& module, const std::string& entry) {
  accelerator_of(device);
  constexpr std::size_t header_bytes = 20;
  if (!is_spirv(module) || module.size() < header_bytes || module.size() % 4 != 0) {
    fail_argument("the {} bytes given for {} are not a SPIR-V module", module.size(), entry);
  }
  return compile_source(device, {.name = "the SPIR-V module", .text = module}, entry);
}

std::string binary(const Kernel& kernel) {
  return function_of(kernel).binary();
}

int sub_group_size(const Kernel& kernel, Dim3 block) {
  return function_of(kernel).sub_group_size({block.x, block.y, block.z});
}

Sources::Sources(const Device& device, std::map<std::string, std::string> texts)
    : device_(device), texts_(std::move(texts)) {
  accelerator_of(device);
}

Kernel Sources::kernel(const std::string& source, const std::string& entry, DType precision,
                       CompileOptions options) const {
  const auto found = texts_.find(source);
  if (found == texts_.end()) {
    fail(ErrorKind::not_found, "there is no source '{}'; there are [{}]", source,
         join(texts_, ", ", [](const auto& text) { return text.first; }));
  }
  if (precision != f32 && precision != f16) {
    fail_argument("the precision is {}, but must be f32 or f16", precision);
  }

  // Headers make a build slower, so a source that includes nothing gets none.
  if (found->second.find("include") != std::string::npos) {
    options.headers.insert(texts_.begin(), texts_.end());
  }
  device::Source whole = make_source(device_, source, found->second, entry, options);
  const char* types = precision == f32 ? as_f32 : facts(device_).has_f16 ? as_f16 : as_f16_storage;
  whole.text = braze::format("{}#line 1\n{}", types, whole.text);
  return compile_source(device_, std::move(whole), entry);
}

}  // namespace braze::opencl
