// What a caller says about one call of a program.
#pragma once

#include <functional>
#include <span>

#include "device/tensor_view.h"
#include "runtime/launch_list.h"

namespace braze::runtime {

struct Argument {
  /// Null for an input that only binds symbols.
  const device::TensorView* tensor;
  /// The elements of an input that holds sizes.
  std::span<const std::int64_t> values = {};
};

/// The elements of such an input, or a float's bits. The work that writes them is on the stream.
std::vector<std::int64_t> sizes_in(const device::Device& device, device::Stream& stream,
                                   const device::TensorView& tensor);

device::TensorView empty(device::Device& device, device::Stream& stream, DType type,
                         const Extents& shape);
device::TensorView zeros(device::Device& device, device::Stream& stream, DType type,
                         const Extents& shape);

/// How a call is made, along with all those inside it.
struct CallMode {
  /// Whether to wait for the best variants.
  bool is_settled = false;
  /// The data means nothing, so a loop that only its data would end is cut short. The best variants
  /// are ready afterwards.
  bool warms_up = false;
  /// Its new seeds are 0, 1, 2 and so on, as the reference's are, and not the program's next.
  bool has_own_seeds = false;
  /// Told of each list of launches, once that is queued.
  std::function<void(const LaunchList&, std::span<const Argument>)> observe = nullptr;
};

struct Call {
  device::Stream& stream;
  std::span<const Argument> inputs;
  /// None, or for each output a dense tensor to write into, or null for a new one.
  std::span<const device::TensorView* const> outputs = {};
  /// Whether an output may cover part of an input, which then costs a temporary and a copy.
  bool allows_overlap = false;
  /// Nothing is queued. The call's launches are only listed, and its recordings updated, so that
  /// such a call later finds the host's work done.
  bool is_dry_run = false;
};

/// Where a call gets memory. All of it is aligned, and for use on the call's stream.
class Memory {
 public:
  virtual ~Memory() = default;

  /// A new dense tensor, which is that output.
  virtual device::BufferRef new_output(std::size_t port, DType type, const Extents& shape) = 0;
  /// Takes as that output a dense tensor that nothing else has.
  virtual void keep_output(std::size_t port, device::TensorView tensor) = 0;
  /// It lasts until the call's work is queued.
  virtual device::BufferRef scratch(std::size_t bytes) = 0;
  /// A LaunchList::Status, which is the caller's to clear and to check.
  virtual device::BufferRef status() = 0;
};

}  // namespace braze::runtime
