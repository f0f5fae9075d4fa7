#pragma once

#include <memory>

#include "device/device.h"
#include "drivers/opencl/context.h"

namespace braze::opencl {

/// A new in-order queue.
std::shared_ptr<device::Stream> make_stream(std::shared_ptr<const Context> context);

}  // namespace braze::opencl
