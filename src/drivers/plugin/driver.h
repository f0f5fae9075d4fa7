#pragma once

#include <memory>
#include <string>

#include "device/driver.h"

namespace braze::plugin {

/// The devices of the shared library at `path`, which implements braze/plugin.h. Throws, naming
/// the file and the cause, if it does not load or its table is not a whole one of our version.
std::unique_ptr<device::Driver> load_driver(const std::string& path);

}  // namespace braze::plugin
