#pragma once

#include <string>

#include "codegen/c/dialect.h"
#include "device/target.h"
#include "loops/ir.h"

namespace braze::codegen::c {

std::string emit(const loops::Kernel& kernel, const device::Target& target, const Dialect& dialect);

}  // namespace braze::codegen::c
