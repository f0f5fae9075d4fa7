#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/error.h"

namespace braze {

/// Throws unless one of the ports has that name. `what` they are is for the message.
template <typename Ports>
void check_port_name(const std::string& name, const Ports& ports, std::string_view what) {
  const auto name_of = [](const auto& port) -> const std::string& { return port.name; };
  if (std::ranges::count(ports, name, name_of) == 0) {
    fail_argument(
        "the program has no {} '{}'; {}", what, name,
        ports.empty() ? "it has none" : format("its {}s are {}", what, join(ports, ", ", name_of)));
  }
}

}  // namespace braze
