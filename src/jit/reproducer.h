// What BRAZE_DUMP writes for a kernel: its source, and a reproducer: the command that runs it
// again.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/scalar.h"
#include "base/tensor_map.h"
#include "device/device.h"

namespace braze::jit {

/// Writes "<entry>-<hash>.cu" (or .cl, or .ll), and any in-memory headers beside it.
void dump_source(const device::Device& device, const device::Source& source,
                 const std::string& entry);

/// Arguments as `braze kernel --arg` spells them. A buffer of floats is filled with random numbers,
/// and any other with zeros, which are valid as indices.
std::string buffer_argument(DType type, std::span<const std::int64_t> shape);
std::string map_argument(const TensorMap<std::int64_t>& map);
std::string scalar_argument(const Scalar& value);
std::string bytes_argument(const void* value, std::size_t size);

/// Writes "<entry>-<hash>.sh", which runs the dumped source with `braze kernel`. Ask dumping()
/// first.
void dump_reproducer(const device::Device& device, const device::Source& source,
                     const std::string& entry, const device::LaunchShape& shape,
                     const std::vector<std::string>& arguments);

}  // namespace braze::jit
