// Stand-ins for a launch's tensors, so that a kernel can be tried without touching the user's.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/kernel.h"
#include "device/device.h"

namespace braze {

class Scratch {
 public:
  /// Each copy keeps its tensor's strides and alignment, and tensors that share a buffer share its
  /// copy. The arguments must outlive this.
  Scratch(Stream stream, std::span<const Argument> arguments);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() = default;

  std::span<const Argument> arguments() const { return arguments_; }

  /// Gives every copy the elements of its original again.
  void restore() const;

  /// Takes the copies' elements as they are now for the right ones.
  void remember();
  /// Names the first element that differs from the remembered ones; empty if none does.
  std::string disagreement(std::optional<double> tolerance) const;

 private:
  struct Copy {
    const device::Buffer* original;
    std::shared_ptr<device::Buffer> buffer;
    std::size_t offset;
  };

  const Copy& copy_of(const device::Buffer& original);

  Stream stream_;
  std::vector<Copy> copies_;
  std::vector<Tensor> tensors_;
  std::vector<Argument> arguments_;
  /// A dense copy of each of `tensors_`.
  std::vector<Tensor> remembered_;
};

}  // namespace braze
