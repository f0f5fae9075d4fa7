#include "drivers/cuda/recorder.h"

#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "drivers/gpu/module.h"
#include "drivers/gpu/parameters.h"

namespace braze::cuda {
namespace {

using namespace gpu;

/// It points into the parameters.
KernelNode node_of(const device::Launch& launch, Parameters& parameters) {
  const auto& [grid, block, cluster, shared_bytes, is_dependent] = launch.shape;
  return {.function = static_cast<const Function&>(launch.function).handle(),
          .grid = {narrow(grid[0]), narrow(grid[1]), narrow(grid[2])},
          .block = {narrow(block[0]), narrow(block[1]), narrow(block[2])},
          .shared_bytes = narrow(shared_bytes),
          .parameters = parameters.data()};
}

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

  void build(std::size_t steps, const device::Recorder::LaunchOf& launch_of) {
    const Gpu::OutsideCapture current(gpu_);
    gpu_.check(api_.graph_create(&graph_, 0), "create a graph");
    for (std::size_t step = 0; step < steps; ++step) {
      append(launch_of(step));
    }
    gpu_.check(api_.replay_create(&replay_, graph_, 0), "prepare a graph");
  }

  void capture(gpu::Stream& stream, device::SharedWorkspace& workspace, std::size_t steps,
               const device::Recorder::QueueStep& queue) {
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

  void update(std::size_t step, const device::Launch& launch) override {
    const Gpu::Current current(gpu_);
    Parameters parameters(gpu_, launch.arguments);
    const KernelNode node = node_of(launch, parameters);
    gpu_.check(api_.replay_update(replay_, nodes_[step], &node), "change a launch in a graph");
  }

 private:
  void append(const device::Launch& launch) {
    static_cast<const Function&>(launch.function).allow_dynamic_shared(launch.shape.shared_bytes);
    Parameters parameters(gpu_, launch.arguments);
    const KernelNode wanted = node_of(launch, parameters);
    const NodeHandle* const previous = nodes_.empty() ? nullptr : &nodes_.back();
    const bool overlaps =
        previous != nullptr && launch.shape.is_dependent_launch && api_.has_dependent_launch;

    NodeHandle node = nullptr;
    gpu_.check(api_.graph_add_kernel(&node, graph_, previous,
                                     previous != nullptr && !overlaps ? 1 : 0, &wanted),
               "add a launch to a graph");
    if (overlaps) {
      const Edge edge = {.from_port = port_programmatic, .type = edge_programmatic};
      gpu_.check(api_.graph_add_edges(graph_, previous, &node, &edge, 1), "add an edge to a graph");
    }
    if (const auto [x, y, z] = launch.shape.cluster; x * y * z > 1) {
      const LaunchAttribute cluster = {launch_cluster_extents, {narrow(x), narrow(y), narrow(z)}};
      gpu_.check(api_.node_set_attribute(node, cluster.id, cluster.value),
                 "give a launch in a graph its cluster");
    }
    nodes_.push_back(node);
  }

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

class Recorder final : public device::Recorder {
 public:
  explicit Recorder(gpu::Device& device) : device_(device) {}

  std::unique_ptr<device::Recording> build(std::size_t steps, const LaunchOf& launch_of) override {
    return record([&](Recording& recording) { recording.build(steps, launch_of); });
  }

  std::unique_ptr<device::Recording> capture(device::SharedWorkspace& workspace, std::size_t steps,
                                             const QueueStep& queue) override {
    const std::scoped_lock lock(mutex_);
    return record([&](Recording& recording) {
      stream_ = stream_ ? stream_ : device_.create_stream();
      recording.capture(static_cast<gpu::Stream&>(*stream_), workspace, steps, queue);
    });
  }

 private:
  std::unique_ptr<device::Recording> record(const std::function<void(Recording&)>& fill) const {
    try {
      auto recording = std::make_unique<Recording>(device_.gpu());
      fill(*recording);
      return recording;
    } catch (const Error& error) {
      log_line(format("a call is not recorded: {}", error.what()));
      return nullptr;
    }
  }

  gpu::Device& device_;
  std::mutex mutex_;
  /// It serves nothing but captures.
  std::shared_ptr<device::Stream> stream_;
};

}  // namespace

std::unique_ptr<device::Recorder> make_recorder(gpu::Device& device) {
  return std::make_unique<Recorder>(device);
}

}  // namespace braze::cuda
