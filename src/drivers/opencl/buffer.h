#pragma once

#include <memory>

#include "device/device.h"
#include "drivers/opencl/context.h"

namespace braze::opencl {

class Buffer final : public device::Buffer {
 public:
  /// Throws `out_of_memory`; many drivers do so only when the memory is first used.
  Buffer(std::shared_ptr<const Context> context, std::size_t bytes);

  std::size_t size() const override { return bytes_; }
  void* address() const override { return nullptr; }

  cl_mem handle() const { return memory_.get(); }

  /// All from `offset` on, which is how a kernel is given a place inside a buffer. Throws
  /// `unsupported` unless the offset has the alignment that the device asks for.
  Owned<cl_mem> rest(std::size_t offset) const;

 private:
  std::shared_ptr<const Context> context_;
  std::size_t bytes_;
  Owned<cl_mem> memory_;
};

inline const Buffer& buffer_of(device::Place place) {
  return static_cast<const Buffer&>(*place.buffer);
}

}  // namespace braze::opencl
