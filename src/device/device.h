// What a driver provides. Every method may be called from any thread, and fails by throwing Error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/compiler.h"
#include "device/target.h"

namespace braze {
template <typename Size>
struct TensorMap;
}  // namespace braze

namespace braze::device {

/// Memory on a device. What Device::allocate gives is aligned to at least 64 bytes.
class Buffer {
 public:
  virtual ~Buffer() = default;

  virtual std::size_t size() const = 0;
  /// Its device address; null where the target's buffers have none.
  virtual void* address() const = 0;
};

/// A position in a buffer that someone else keeps alive.
struct BufferRef {
  const Buffer* buffer = nullptr;
  std::size_t offset = 0;
};

/// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;

  virtual void wait() = 0;
  /// The device's time between two events that have both happened.
  virtual double seconds_since(const Event& start) = 0;
};

/// A kernel's argument: a position in a buffer, or else `size` bytes passed by value.
struct Argument {
  BufferRef place;
  const void* value = nullptr;
  std::size_t size = 0;
  /// If not null, the kernel gets this map of what lies at `place`. Only for CUDA from sm_90 on.
  const TensorMap<std::int64_t>* map = nullptr;
};

struct LaunchShape {
  std::array<std::int64_t, 3> grid = {1, 1, 1};
  std::array<std::int64_t, 3> block = {1, 1, 1};
  std::array<std::int64_t, 3> cluster = {1, 1, 1};
  /// Dynamic shared memory.
  std::int64_t shared_bytes = 0;
  /// Programmatic dependent launch: the kernel may start while the one before it still runs, since
  /// it waits for that one itself.
  bool is_dependent_launch = false;
};

/// A kernel's parameter that is a number or a vector of numbers, or a pointer to such.
struct ParameterType {
  DType element = f32;
  bool is_pointer = false;
};

/// What a driver knows about a loaded kernel. A number that it does not know is 0.
struct FunctionFacts {
  /// For each thread: registers, and memory for its stack and spills.
  int registers = 0;
  std::int64_t local_bytes = 0;
  /// Static shared memory.
  std::int64_t shared_bytes = 0;
  /// The largest block that this kernel can have, which may be less than the target's.
  int max_block_threads = 0;
  /// The only block that it accepts, if its source names one.
  std::optional<std::array<std::int64_t, 3>> required_block;
  /// The bytes of each parameter (0 for one whose size is unknown), if their number is known.
  std::optional<std::vector<std::size_t>> parameter_sizes;
  /// Empty unless the driver tells types. A parameter of any other type has none.
  std::vector<std::optional<ParameterType>> parameter_types;
};

/// A kernel that is ready to launch. It keeps its module loaded.
///
/// On the CPU it is `void kernel(const uint64_t* arguments, int64_t block, int64_t blocks)`, with
/// each argument in the low bytes of one slot, and is called once for each block of grid[0].
class Function {
 public:
  virtual ~Function() = default;

  virtual FunctionFacts facts() const { return {}; }
};

/// A loaded Binary.
class Module {
 public:
  virtual ~Module() = default;

  /// Throws `not_found` if the module has no such kernel.
  virtual std::shared_ptr<Function> function(const std::string& name) = 0;
};

/// A queue of work, done in order. A call may return before its work is done.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(const Function& function, const LaunchShape& shape,
                      std::span<const Argument> arguments) = 0;

  /// `source` may be changed as soon as this returns.
  virtual void upload(BufferRef destination, const void* source, std::size_t bytes) = 0;
  /// Returns when `destination` holds the bytes.
  virtual void download(void* destination, BufferRef source, std::size_t bytes) = 0;
  virtual void copy(BufferRef destination, BufferRef source, std::size_t bytes) = 0;
  virtual void zero(BufferRef destination, std::size_t bytes) = 0;

  /// These may return at once: the host memory must be left alone until the stream has passed them.
  virtual void upload_async(BufferRef destination, const void* source, std::size_t bytes) {
    upload(destination, source, bytes);
  }
  virtual void download_async(void* destination, BufferRef source, std::size_t bytes) {
    download(destination, source, bytes);
  }

  virtual std::unique_ptr<Event> record() = 0;
  /// Holds later work back until an event of the same device has happened.
  virtual void wait(Event& event) { event.wait(); }
  virtual void synchronize() = 0;

  /// Whether its owner is recording its work into a graph, so that nothing may wait for it.
  virtual bool capturing() { return false; }
  /// The vendor's name for it: a CUstream, a cl_command_queue.
  virtual void* native_handle() const { return nullptr; }
};

class Recorder;

class Device {
 public:
  virtual ~Device() = default;

  /// "cpu", "cuda:0".
  virtual const std::string& name() const = 0;
  /// The make and model.
  virtual std::string description() const = 0;
  /// To learn it, a driver may have to start using the device.
  virtual const Target& target() const = 0;
  /// The target's name, which is known without starting the device.
  virtual const std::string& architecture() const { return target().name; }

  /// Throws `unavailable` if the compiler's library is missing.
  virtual Compiler& compiler() = 0;
  /// Throws `compile` if it rejects the binary.
  virtual std::shared_ptr<Module> load(const Binary& binary) = 0;

  virtual Stream& default_stream() = 0;
  virtual std::shared_ptr<Stream> create_stream() = 0;
  /// A stream that belongs to the caller, by its native handle. Null if the driver takes none.
  virtual std::shared_ptr<Stream> wrap_stream(void* /*handle*/) { return nullptr; }

  /// Memory for use on `stream`. It may be released while work that uses it is still queued there.
  virtual std::shared_ptr<Buffer> allocate(std::size_t bytes, Stream& stream) = 0;
  /// The same for a program's constants, which are written on the default stream and read on any.
  virtual std::shared_ptr<Buffer> allocate_constant(std::size_t bytes) {
    return allocate(bytes, default_stream());
  }
  /// Device memory that belongs to someone else; `owner` is held as long as the buffer.
  virtual std::shared_ptr<Buffer> wrap(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) = 0;

  /// Host memory that the device copies to and from fastest. Null if any is as good.
  virtual std::shared_ptr<void> allocate_pinned(std::size_t /*bytes*/) { return nullptr; }
  /// Returns the memory that the allocator keeps for reuse.
  virtual void trim() {}

  /// Null if the device cannot record.
  virtual Recorder* recorder() { return nullptr; }
};

}  // namespace braze::device
