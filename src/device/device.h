// What a driver provides. Every method may be called from any thread, and fails by throwing Error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "device/compiler.h"
#include "device/target.h"

namespace braze::device {

/// Memory on a device. What Device::allocate gives is aligned to at least 64 bytes.
class Buffer {
 public:
  virtual ~Buffer() = default;

  virtual std::size_t size() const = 0;
  /// Its device address; null where the target's buffers have none.
  virtual void* address() const = 0;
};

/// A place in a buffer that someone else keeps alive.
struct Place {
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

/// A kernel's argument: a place in a buffer, or else `size` bytes passed by value.
struct Argument {
  Place place;
  const void* value = nullptr;
  std::size_t size = 0;
};

struct LaunchShape {
  std::array<std::int64_t, 3> grid = {1, 1, 1};
  std::array<std::int64_t, 3> block = {1, 1, 1};
  std::array<std::int64_t, 3> cluster = {1, 1, 1};
  /// Dynamic shared memory.
  std::int64_t shared_bytes = 0;
};

/// A kernel that is ready to launch. It keeps its module loaded.
///
/// On the CPU it is `void kernel(const uint64_t* arguments, int64_t block, int64_t blocks)`, with
/// each argument in the low bytes of one slot, and is called once for each block of grid[0].
class Function {
 public:
  virtual ~Function() = default;
};

/// A loaded Binary.
class Module {
 public:
  virtual ~Module() = default;

  virtual std::shared_ptr<Function> function(const std::string& name) = 0;
};

/// c = a b for each of `batch` dense row-major matrices that follow each other in memory. The
/// sums of 16-bit floats are kept in f32. No size is 0, and any element alignment is allowed.
struct Matmul {
  DType type = f32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// a is stored as [k, m] rather than [m, k]; b as [n, k] rather than [k, n].
  bool a_transposed = false;
  bool b_transposed = false;
  /// b comes from Device::pack_weights.
  bool b_packed = false;
  Place a;
  Place b;
  Place c;
};

/// A queue of work, done in order. A call may return before its work is done.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void launch(const Function& function, const LaunchShape& shape,
                      std::span<const Argument> arguments) = 0;
  /// For the types in Target::matmul_types.
  virtual void matmul(const Matmul& product) = 0;

  /// `source` may be changed as soon as this returns.
  virtual void upload(Place destination, const void* source, std::size_t bytes) = 0;
  /// Returns when `destination` holds the bytes.
  virtual void download(void* destination, Place source, std::size_t bytes) = 0;
  virtual void copy(Place destination, Place source, std::size_t bytes) = 0;
  virtual void zero(Place destination, std::size_t bytes) = 0;

  virtual std::unique_ptr<Event> record() = 0;
  virtual void synchronize() = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  /// "cpu", "cuda:0".
  virtual const std::string& name() const = 0;
  /// The make and model.
  virtual std::string description() const = 0;
  virtual const Target& target() const = 0;

  /// Throws `unavailable` if the compiler's library is missing.
  virtual Compiler& compiler() = 0;
  virtual std::shared_ptr<Module> load(const Binary& binary) = 0;

  virtual Stream& default_stream() = 0;
  virtual std::shared_ptr<Stream> create_stream() = 0;

  /// Memory for use on `stream`. It may be released while work that uses it is still queued there.
  virtual std::shared_ptr<Buffer> allocate(std::size_t bytes, Stream& stream) = 0;
  /// Device memory that belongs to someone else; `owner` is held as long as the buffer.
  virtual std::shared_ptr<Buffer> wrap(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) = 0;

  /// The constant b of an unbatched product, given in host memory that need not be aligned, in the
  /// layout that the library multiplies fastest. Null if it has no such layout.
  virtual std::shared_ptr<Buffer> pack_weights(const Matmul& /*product*/, const void* /*b*/) {
    return nullptr;
  }
};

}  // namespace braze::device
