#include "drivers/cuda/recorder.h"

#include "base/error.h"
#include "base/log.h"

namespace braze::cuda {
namespace {

using namespace gpu;

class Recording final : public device::Recording {
 public:
  Recording(const Gpu& gpu, GraphHandle graph) : gpu_(gpu) {
    const Result result = gpu.api().replay_create(&handle_, graph, 0);
    gpu.api().graph_destroy(graph);
    gpu.check(result, "prepare a graph");
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  /// The driver lets a replay that is under way finish.
  ~Recording() override {
    gpu_.release([&] { gpu_.api().replay_destroy(handle_); });
  }

  void replay(device::Stream& stream) const override {
    const Gpu::Current current(gpu_);
    const std::scoped_lock lock(mutex_);
    gpu_.check(gpu_.api().replay_launch(handle_, static_cast<gpu::Stream&>(stream).handle()),
               "replay a graph");
  }

 private:
  const Gpu& gpu_;
  ReplayHandle handle_ = nullptr;
  mutable std::mutex mutex_;
};

GraphHandle capture(const Gpu& gpu, gpu::Stream& stream,
                    const std::function<void(device::Stream&)>& work) {
  GraphHandle graph = nullptr;
  const std::scoped_lock lock(gpu.recording());
  gpu.check(gpu.api().begin_capture(stream.handle(), capture_mode_relaxed), "start a capture");
  try {
    work(stream);
  } catch (...) {
    if (gpu.api().end_capture(stream.handle(), &graph) == success) {
      gpu.api().graph_destroy(graph);
    }
    throw;
  }
  gpu.check(gpu.api().end_capture(stream.handle(), &graph), "end a capture");
  return graph;
}

}  // namespace

std::unique_ptr<device::Recording> record_on(const Gpu& gpu, gpu::Stream& stream,
                                             const std::function<void(device::Stream&)>& work) {
  if (gpu.api().replay_create == nullptr) {
    return nullptr;
  }
  try {
    const Gpu::OutsideCapture current(gpu);
    return std::make_unique<Recording>(gpu, capture(gpu, stream, work));
  } catch (const Error& error) {
    log_line(format("a call is not recorded: {}", error.what()));
    return nullptr;
  }
}

}  // namespace braze::cuda
