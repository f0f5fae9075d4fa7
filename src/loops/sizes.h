// The host knows the sizes that a kernel was built with, and the body knows its arguments.
#pragma once

#include <vector>

#include "loops/ir.h"

namespace braze::loops {

/// The host's sizes, each once, as they first appear in the arguments' values, the maps, the
/// condition and the grid.
std::vector<Expr> host_sizes(const Kernel& kernel);

/// Whether the kernel's arguments are the host's sizes themselves, and all of them.
bool takes_host_sizes(const Kernel& kernel);

/// Makes takes_host_sizes hold, which lets the kernel's condition speak of its body.
Kernel with_host_sizes(Kernel kernel);

}  // namespace braze::loops
