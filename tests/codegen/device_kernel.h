// Runs kernel IR on a device.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "codegen/emit.h"
#include "loops/passes.h"
#include "support/on_device.h"
#include "symbolic/tape.h"

namespace braze::testing {

/// Elements of one type, as a buffer holds them.
class Elements {
 public:
  explicit Elements(DType type, std::size_t count = 0, char fill = 0)
      : type_(type), bytes_(count * size_of(type), fill) {}

  std::size_t size() const { return bytes_.size() / size_of(type_); }
  Scalar operator[](std::size_t i) const {
    return Scalar::load(type_, &bytes_.at(i * size_of(type_)));
  }
  std::string& bytes() { return bytes_; }

  void push_back(const Scalar& value) {
    bytes_.resize(bytes_.size() + size_of(type_));
    value.store(&bytes_[bytes_.size() - size_of(type_)]);
  }

 private:
  DType type_;
  std::string bytes_;
};

class DeviceKernel {
 public:
  DeviceKernel(device::Device& device, const loops::Kernel& kernel)
      : device_(device), kernel_(loops::optimize(kernel, device.target())) {
    const device::Source source = {kernel.name, codegen::emit(kernel_, device.target()),
                                   codegen::compiler_options(kernel_, device.target())};
    function_ = device.load(device.compiler().compile(source))->function(kernel.name);
  }

  /// Every buffer is copied to the device and back.
  void operator()(std::vector<Elements>& buffers, const sym::Substitution& sizes = {}) const {
    device::Stream& stream = device_.default_stream();
    // Each starts inside its allocation, as a kernel's arguments usually do.
    const std::uint64_t offset = 64;

    std::vector<std::shared_ptr<device::Buffer>> memory;
    std::vector<device::Argument> arguments;
    for (Elements& buffer : buffers) {
      memory.push_back(device_.allocate(offset + buffer.bytes().size(), stream));
      const device::BufferRef place = {memory.back().get(), offset};
      stream.upload(place, buffer.bytes().data(), buffer.bytes().size());
      if (device_.target().buffers_have_addresses) {
        arguments.push_back({place});
      } else {
        arguments.push_back({{place.buffer, 0}});
        arguments.push_back({.value = &offset, .size = sizeof(offset)});
      }
    }

    std::deque<TensorMap<std::int64_t>> maps;
    for (const auto& [buffer, layout] : kernel_.maps) {
      maps.push_back(layout.map([&](const sym::Expr& size) { return sym::evaluate(size, sizes); }));
      arguments.push_back({.place = {memory[buffer].get(), offset}, .map = &maps.back()});
    }

    std::vector<std::int64_t> values(kernel_.sizes.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = sym::evaluate(kernel_.sizes[i].value, sizes);
      arguments.push_back({.value = &values[i], .size = size_of(kernel_.sizes[i].type)});
    }

    const bool dynamic = device_.target().dialect == device::Dialect::cuda;
    const device::LaunchShape shape = {.grid = {sym::evaluate(kernel_.blocks, sizes), 1, 1},
                                       .block = {kernel_.threads, 1, 1},
                                       .cluster = {kernel_.cluster, 1, 1},
                                       .shared_bytes = dynamic ? kernel_.shared_bytes : 0};
    if (shape.grid[0] > 0) {
      stream.launch(*function_, shape, arguments);
    }
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      std::string& bytes = buffers[i].bytes();
      stream.download(bytes.data(), {memory[i].get(), offset}, bytes.size());
    }
  }

 private:
  device::Device& device_;
  loops::Kernel kernel_;
  std::shared_ptr<device::Function> function_;
};

}  // namespace braze::testing
