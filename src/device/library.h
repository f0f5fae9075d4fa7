// What a library of matmuls or convolutions provides for one device. Target::libraries tells the
// compiler what each can do. Every method may be called from any thread.
#pragma once

#include <memory>
#include <string_view>

#include "base/library_operation.h"
#include "device/device.h"

namespace braze::device {

class Library {
 public:
  /// Its result is not empty.
  using Operation = LibraryOperation<std::int64_t>;

  /// Each is dense. Only a library whose description offers it is given a bias.
  struct Operands {
    BufferRef result;
    /// A matmul's a and b, or a convolution's x and weights.
    BufferRef first;
    BufferRef second;
    /// If it has a buffer, a row to add to each of the result's.
    BufferRef bias = {};
  };

  /// An operation, ready to be queued.
  class Call {
   public:
    virtual ~Call() = default;

    virtual void run(Stream& stream, const Operands& operands) const = 0;
  };

  virtual ~Library() = default;

  /// As in the target.
  virtual std::string_view name() const = 0;
  /// Loads it, if that is still to do. The methods below may be called only if this is true.
  virtual bool is_present() { return true; }
  /// Does now the slow part of any first operation, which would report a failure itself.
  virtual void warm_up() {}

  /// Null if the library declines these sizes.
  virtual std::shared_ptr<const Call> prepare(const Operation& operation) = 0;
};

}  // namespace braze::device
