#include "drivers/cuda/recorder.h"

#include "base/error.h"
#include "base/log.h"
#include "drivers/gpu/module.h"
#include "drivers/gpu/parameters.h"

namespace braze::cuda {
namespace {

using namespace gpu;

class Recording final : public device::Recording {
 public:
  explicit Recording(const Gpu& gpu) : gpu_(gpu), api_(gpu.api()) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  /// The driver lets a replay that is under way finish.
  ~Recording() override {
    gpu_.release([&] {
      if (replay_ != nullptr) {
        api_.replay_destroy(replay_);
      }
      if (graph_ != nullptr) {
        api_.graph_destroy(graph_);
      }
    });
  }

  void capture(gpu::Stream& stream, device::SharedWorkspace& workspace, std::size_t steps,
               const device::QueueStep& queue) {
    const Gpu::OutsideCapture current(gpu_);
    stream.capture_with(workspace);
    gpu_.check(api_.begin_capture(stream.handle(), capture_mode_relaxed), "start a capture");
    try {
      for (std::size_t step = 0; step < steps; ++step) {
        queue(step, stream);
        nodes_.push_back(latest_node(stream));
      }
    } catch (...) {
      api_.end_capture(stream.handle(), &graph_);
      throw;
    }
    gpu_.check(api_.end_capture(stream.handle(), &graph_), "end a capture");
    gpu_.check(api_.replay_create(&replay_, graph_, 0), "prepare a graph");
  }

  void replay(device::Stream& stream) override {
    const Gpu::Current current(gpu_);
    gpu_.check(api_.replay_launch(replay_, static_cast<gpu::Stream&>(stream).handle()),
               "replay a graph");
  }

  void amend(std::size_t step, const device::Function& function, const device::LaunchShape& shape,
             std::span<const device::Argument> arguments) override {
    const Gpu::Current current(gpu_);
    Parameters parameters(gpu_, arguments);
    const KernelNode node = {
        .function = static_cast<const Function&>(function).handle(),
        .grid = {narrow(shape.grid[0]), narrow(shape.grid[1]), narrow(shape.grid[2])},
        .block = {narrow(shape.block[0]), narrow(shape.block[1]), narrow(shape.block[2])},
        .shared_bytes = narrow(shape.shared_bytes),
        .parameters = parameters.data()};
    gpu_.check(api_.replay_amend(replay_, nodes_[step], &node), "change a launch in a graph");
  }

 private:
  NodeHandle latest_node(const gpu::Stream& stream) const {
    int status = 0;
    const NodeHandle* nodes = nullptr;
    std::size_t count = 0;
    gpu_.check(
        api_.stream_get_capture_info(stream.handle(), &status, nullptr, nullptr, &nodes, &count),
        "examine a capture");
    return count == 1 ? nodes[0] : nullptr;
  }

  const Gpu& gpu_;
  const Api& api_;
  /// The nodes belong to the graph, so it is kept.
  GraphHandle graph_ = nullptr;
  std::vector<NodeHandle> nodes_;
  ReplayHandle replay_ = nullptr;
};

}  // namespace

std::unique_ptr<device::Recording> record_on(const Gpu& gpu, gpu::Stream& stream,
                                             device::SharedWorkspace& workspace, std::size_t steps,
                                             const device::QueueStep& queue) {
  try {
    auto recording = std::make_unique<Recording>(gpu);
    recording->capture(stream, workspace, steps, queue);
    return recording;
  } catch (const Error& error) {
    log_line(format("a call is not recorded: {}", error.what()));
    return nullptr;
  }
}

}  // namespace braze::cuda
