// The only functions outside itself that a kernel can call.
#pragma once

#include <string_view>

namespace braze::cpu {

/// Null if there is none of that name.
const void* find_import(std::string_view name);

}  // namespace braze::cpu
