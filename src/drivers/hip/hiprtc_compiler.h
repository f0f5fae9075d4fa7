// HIP C++ to a code object, with hiprtc. It needs no GPU and no runtime.
#pragma once

#include <memory>
#include <string>

#include "device/compiler.h"
#include "device/target.h"

namespace braze::hip {

/// The code runs on the target's architecture however its XNACK and ECC are set. `runtime_file`
/// chooses among the installed hiprtcs. Throws `unavailable` if there is none.
std::unique_ptr<device::Compiler> make_hiprtc_compiler(const device::Target& target,
                                                       const std::string& runtime_file = "");

}  // namespace braze::hip
