#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>

#include "device/allocator.h"
#include "device/recording.h"
#include "drivers/gpu/gpu.h"

namespace braze::gpu {

/// What the streams of one device share.
struct Services {
  const Gpu& gpu;
  device::Allocator& allocator;
  /// The pool that inherits the memory of streams that have ended.
  const std::shared_ptr<device::Pool>& orphans;
};

class Stream final : public device::Stream {
 public:
  /// A new stream, which does not wait for the legacy default stream.
  explicit Stream(const Services& services);
  /// Wraps someone else's stream. The handle of the per-thread default stream means the calling
  /// thread's.
  Stream(const Services& services, StreamHandle handle);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() override;

  /// For use on the calling thread. No handle names another thread's default stream, so the legacy
  /// one stands for it: the work of each waits for the other's.
  StreamHandle handle() const {
    return is_per_thread() && std::this_thread::get_id() != thread_ ? nullptr : handle_;
  }

  /// During a capture the memory belongs to the graph, whose every replay will use it: it serves
  /// nothing outside the graph until the graph is destroyed.
  std::shared_ptr<device::Buffer> allocate(std::size_t bytes);
  /// Where its next capture gets memory. That must outlast the capture.
  void capture_with(device::SharedWorkspace& workspace);

  void launch(const device::Function& function, const device::LaunchShape& shape,
              std::span<const device::Argument> arguments) override;

  void upload(device::BufferRef destination, const void* source, std::size_t bytes) override;
  void download(void* destination, device::BufferRef source, std::size_t bytes) override;
  void upload_async(device::BufferRef destination, const void* source, std::size_t bytes) override;
  void download_async(void* destination, device::BufferRef source, std::size_t bytes) override;
  void copy(device::BufferRef destination, device::BufferRef source, std::size_t bytes) override;
  void zero(device::BufferRef destination, std::size_t bytes) override;

  std::unique_ptr<device::Event> record() override;
  void wait(device::Event& event) override;
  void synchronize() override;

  bool capturing() override { return capture().status != capture_status_none; }
  void* native_handle() const override { return handle(); }

 private:
  struct Capture {
    int status = capture_status_none;
    std::uint64_t id = 0;
    GraphHandle graph = nullptr;
  };

  bool is_per_thread() const {
    return reinterpret_cast<std::uintptr_t>(handle_) == per_thread_stream;
  }
  Capture capture() const;
  std::shared_ptr<device::Pool> pool_of(const Capture& capture);

  const Gpu& gpu_;
  const Api& api_;
  device::Allocator& allocator_;
  StreamHandle handle_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool owned_ = false;
  std::shared_ptr<device::Pool> pool_;

  std::mutex capture_mutex_;
  std::uint64_t capture_id_ = 0;
  std::weak_ptr<device::Pool> capture_pool_;
  device::SharedWorkspace* workspace_ = nullptr;
};

}  // namespace braze::gpu
