#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "braze/device.h"
#include "braze/stream.h"
#include "braze/tensor.h"
#include "braze/tensor_map.h"

namespace braze {

/// Extents along x, which varies fastest, y and z.
struct Dim3 {
  constexpr Dim3(std::int64_t x = 1, std::int64_t y = 1, std::int64_t z = 1) : x(x), y(y), z(z) {}

  bool operator==(const Dim3&) const = default;

  std::int64_t x;
  std::int64_t y;
  std::int64_t z;
};

/// How to launch a kernel. Start from elements, grid_stride or grid:
///
///     elements(width, height).block({32, 8}).shared_bytes(4096).on(stream)
///
/// A negative extent, or a zero one anywhere but in the work's size, is an error that names it.
class Launch {
 public:
  /// The threads of a block. Without this, one is chosen that suits the kernel and the device.
  [[nodiscard]] Launch block(Dim3 threads) const;
  /// The elements that each thread covers.
  [[nodiscard]] Launch per_thread(Dim3 elements) const;
  /// The blocks of a cluster. A grid that Braze chooses is rounded up to whole clusters.
  [[nodiscard]] Launch cluster(Dim3 blocks) const;
  /// Dynamic shared memory for each block, up to all that the device allows.
  [[nodiscard]] Launch shared_bytes(std::int64_t bytes) const;
  /// Without this, the stream of the first tensor among the arguments, or else the default one.
  [[nodiscard]] Launch on(const Stream& stream) const;

 private:
  friend struct Access;
  enum class Kind : std::uint8_t { elements, grid_stride, grid };
  Launch(Kind kind, Dim3 extents) : kind_(kind), extents_(extents) {}

  Kind kind_;
  Dim3 extents_;
  std::optional<Dim3> block_;
  Dim3 per_thread_;
  Dim3 cluster_;
  std::int64_t shared_bytes_ = 0;
  std::optional<Stream> stream_;
};

/// A thread for every element, rounded up to whole blocks: the kernel must skip those beyond the
/// end. With no elements, nothing is launched.
Launch elements(std::int64_t x, std::int64_t y = 1, std::int64_t z = 1);
/// The same, but with no more blocks than the device holds at once: the kernel must loop.
Launch grid_stride(std::int64_t x, std::int64_t y = 1, std::int64_t z = 1);
/// Exactly these blocks of these threads.
Launch grid(Dim3 blocks, Dim3 threads);

/// What a Launch comes to for one kernel.
struct Configuration {
  Dim3 grid;
  Dim3 block;
  /// The share of a multiprocessor's threads that blocks of this size can keep busy.
  double occupancy = 0;
};

/// What a kernel takes of the device. A number that the driver does not tell is 0.
struct Resources {
  int registers = 0;              ///< For each thread.
  std::int64_t local_bytes = 0;   ///< For each thread: its stack and spilled registers.
  std::int64_t shared_bytes = 0;  ///< For each block, not counting dynamic shared memory.
  int max_block_threads = 0;
};

/// One argument of a launch. It refers to its tensor or value, which must outlive it.
class Argument {
 public:
  /// The kernel gets a pointer to the first element.
  Argument(const Tensor& tensor) : tensor_(&tensor) {}
  /// The kernel gets a tensor map.
  Argument(const MappedTensor& mapped) : tensor_(&mapped.tensor()), mapped_(&mapped) {}
  /// A number, a device pointer or a plain struct, passed by value.
  template <typename T>
    requires std::is_trivially_copyable_v<T> && (!std::is_same_v<T, Argument>)
  Argument(const T& value) : value_(&value), size_(sizeof(T)) {
    if constexpr (requires { dtype_of<T>(); }) {
      type_ = dtype_of<T>();
    }
  }
  /// `size` bytes, passed by value.
  Argument(const void* value, std::size_t size) : value_(value), size_(size) {}
  /// A number of that type, passed by value.
  Argument(DType type, const void* value) : value_(value), size_(size_of(type)), type_(type) {}

  /// Null for a value.
  const Tensor* tensor() const { return tensor_; }
  /// Null unless the tensor is passed as a tensor map.
  const MappedTensor* mapped() const { return mapped_; }
  const void* value() const { return value_; }
  std::size_t size() const { return size_; }
  /// Of a number; none for a tensor and for any other value.
  std::optional<DType> type() const { return type_; }

 private:
  const Tensor* tensor_ = nullptr;
  const MappedTensor* mapped_ = nullptr;
  const void* value_ = nullptr;
  std::size_t size_ = 0;
  std::optional<DType> type_;
};

/// A compiled kernel on one device. Copies share it, and any thread may launch it.
class Kernel {
 public:
  /// Queues the kernel and returns. The arguments' number, sizes and types are checked where the
  /// driver tells them. A tensor of another stream is safe to pass: the two streams wait for each
  /// other.
  template <typename... Arguments>
  void launch(const Launch& how, const Arguments&... arguments) const {
    const std::array<Argument, sizeof...(Arguments)> list = {Argument(arguments)...};
    launch_with(how, list);
  }
  void launch_with(const Launch& how, std::span<const Argument> arguments) const;

  /// The grid and block that `how` gives. Zero elements have none, so that is an error here.
  Configuration configuration(const Launch& how) const;

  const std::string& name() const;
  Device device() const;
  Resources resources() const;
  /// The compiler's warnings.
  const std::string& log() const;

  struct State;

 private:
  friend struct Access;
  explicit Kernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// One device's kernels by name, shared by the whole process. Any thread may use it.
class KernelPool {
 public:
  /// Replaces any kernel of that name.
  void add(const std::string& name, const Kernel& kernel) const;
  /// Throws `not_found`, listing the names that exist.
  Kernel get(const std::string& name) const;
  bool contains(const std::string& name) const;
  /// In alphabetical order.
  std::vector<std::string> names() const;
  /// Copies of the kernel that are in use stay valid. Throws `not_found` as get does.
  void remove(const std::string& name) const;

 private:
  friend class Device;
  explicit KernelPool(const Device& device) : device_(device) {}

  Device device_;
};

}  // namespace braze
