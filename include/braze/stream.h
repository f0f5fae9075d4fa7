#pragma once

#include <memory>

namespace braze {

class Device;

/// A point in a stream's work. Copies are the same event.
class Event {
 public:
  /// Returns when all work before the event is done.
  void wait() const;
  /// The device's time from an earlier event to this one. Waits for both.
  double seconds_since(const Event& start) const;

 private:
  friend struct Access;
  struct State;
  explicit Event(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// A queue of work on one device, done in order. Copies are the same stream.
class Stream {
 public:
  Device device() const;
  /// The vendor's name for it, such as a CUstream; null on the CPU.
  void* native_handle() const;

  Event record() const;
  /// Holds this stream's later work back until the event has happened.
  void wait(const Event& event) const;
  /// Returns when all its work is done.
  void synchronize() const;

  bool operator==(const Stream& other) const { return queue_ == other.queue_; }

 private:
  friend struct Access;
  Stream(void* device, std::shared_ptr<void> queue) : device_(device), queue_(std::move(queue)) {}

  void* device_;
  std::shared_ptr<void> queue_;
};

}  // namespace braze
