#include "drivers/gpu/stream.h"

#include <array>
#include <tuple>

#include "base/error.h"
#include "drivers/gpu/module.h"
#include "drivers/gpu/parameters.h"

namespace braze::gpu {
namespace {

class Event final : public device::Event {
 public:
  explicit Event(const Gpu& gpu) : gpu_(gpu) {
    gpu.check(gpu.api().event_create(&handle_, 0), "create an event");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() override {
    gpu_.release([&] { gpu_.api().event_destroy(handle_); });
  }

  EventHandle handle() const { return handle_; }

  void wait() override {
    const Gpu::OutsideCapture current(gpu_);
    gpu_.check(gpu_.api().event_synchronize(handle_), "finish the work before an event");
  }

  double seconds_since(const device::Event& start) override {
    const Gpu::OutsideCapture current(gpu_);
    float milliseconds = 0;
    gpu_.check(gpu_.api().event_elapsed_time(&milliseconds,
                                             static_cast<const Event&>(start).handle_, handle_),
               "time two events");
    return milliseconds / 1e3;
  }

 private:
  const Gpu& gpu_;
  EventHandle handle_ = nullptr;
};

Result launch_with_attributes(const Api& api, FunctionHandle function, LaunchConfig config,
                              const device::LaunchShape& shape, void** parameters) {
  std::array<LaunchAttribute, 2> attributes;
  config.attributes = attributes.data();
  if (const auto [x, y, z] = shape.cluster; x * y * z > 1) {
    attributes[config.attribute_count++] = {launch_cluster_extents,
                                            {narrow(x), narrow(y), narrow(z)}};
  }
  if (shape.is_dependent_launch && api.has_dependent_launch) {
    attributes[config.attribute_count++] = {programmatic_launch, {1}};
  }
  return api.launch_with_attributes != nullptr
             ? api.launch_with_attributes(&config, function, parameters, nullptr)
             : error_invalid_value;
}

}  // namespace

Stream::Stream(const Services& services, StreamHandle handle)
    : gpu_(services.gpu),
      api_(gpu_.api()),
      allocator_(services.allocator),
      handle_(handle),
      pool_(allocator_.make_pool({.parent = services.orphans})) {}

Stream::Stream(const Services& services) : Stream(services, nullptr) {
  const Gpu::OutsideCapture current(gpu_);
  gpu_.check(api_.stream_create(&handle_, stream_non_blocking), "create a stream");
  owned_ = true;
}

Stream::~Stream() {
  if (owned_) {
    gpu_.release([&] {
      // The stream's pool is about to pass to other streams.
      api_.stream_synchronize(handle_);
      api_.stream_destroy(handle_);
    });
  }
}

Stream::Capture Stream::capture() const {
  Capture capture;
  // The legacy default stream cannot be captured.
  if (reinterpret_cast<std::uintptr_t>(handle()) > legacy_stream) {
    const Gpu::Current current(gpu_);
    gpu_.check(api_.stream_get_capture_info(handle(), &capture.status, &capture.id, &capture.graph,
                                            nullptr, nullptr),
               "examine a stream");
  }
  return capture;
}

std::shared_ptr<device::Pool> Stream::pool_of(const Capture& capture) {
  const std::scoped_lock lock(capture_mutex_);
  if (std::shared_ptr<device::Pool> pool = capture_pool_.lock();
      pool && capture_id_ == capture.id) {
    return pool;
  }

  // The driver drops the graph's reference when the graph and all its launches are gone.
  using Reference = std::shared_ptr<device::Pool>;
  const Gpu::Current current(gpu_);
  Reference pool = workspace_ != nullptr ? workspace_->lock() : nullptr;
  if (!pool) {
    pool =
        std::make_shared<device::Pool>(device::Pool::Settings{.parent = pool_, .keeps_all = true});
  }
  if (workspace_ != nullptr) {
    *workspace_ = pool;
  }
  auto reference = std::make_unique<Reference>(pool);
  const auto drop = [](void* held) { delete static_cast<Reference*>(held); };
  UserObjectHandle object = nullptr;
  gpu_.check(api_.user_object_create(&object, reference.get(), drop, 1, user_object_no_sync),
             "reserve memory for a graph");
  std::ignore = reference.release();
  gpu_.check(api_.graph_retain_user_object(capture.graph, object, 1, user_object_move),
             "reserve memory for a graph");

  capture_id_ = capture.id;
  capture_pool_ = pool;
  return pool;
}

void Stream::capture_with(device::SharedWorkspace& workspace) {
  const std::scoped_lock lock(capture_mutex_);
  workspace_ = &workspace;
}

std::shared_ptr<device::Buffer> Stream::allocate(std::size_t bytes) {
  api_.check_not_forked();
  const Capture now = capture();
  return allocator_.allocate(now.status == capture_status_active ? pool_of(now) : pool_, bytes,
                             [&](std::size_t size) { return gpu_.allocate(size); });
}

void Stream::launch(const device::Function& function, const device::LaunchShape& shape,
                    std::span<const device::Argument> arguments) {
  const auto& kernel = static_cast<const Function&>(function);
  const Gpu::Current current(gpu_);
  kernel.allow_dynamic_shared(shape.shared_bytes);

  Parameters parameters(gpu_, arguments);
  const LaunchConfig config = {
      .grid = {narrow(shape.grid[0]), narrow(shape.grid[1]), narrow(shape.grid[2])},
      .block = {narrow(shape.block[0]), narrow(shape.block[1]), narrow(shape.block[2])},
      .shared_bytes = narrow(shape.shared_bytes),
      .stream = handle()};
  const Result result =
      shape.is_dependent_launch || shape.cluster[0] * shape.cluster[1] * shape.cluster[2] > 1
          ? launch_with_attributes(api_, kernel.handle(), config, shape, parameters.data())
          : api_.launch(kernel.handle(), config.grid[0], config.grid[1], config.grid[2],
                        config.block[0], config.block[1], config.block[2], config.shared_bytes,
                        handle(), parameters.data(), nullptr);
  if (result != success) {
    gpu_.check(result, braze::format("launch {} as {} blocks of {} threads with {} shared bytes",
                                     kernel.name(), join(shape.grid, "x"), join(shape.block, "x"),
                                     shape.shared_bytes));
  }
}

void Stream::upload(device::BufferRef destination, const void* source, std::size_t bytes) {
  upload_async(destination, source, bytes);
  synchronize();
}

void Stream::download(void* destination, device::BufferRef source, std::size_t bytes) {
  download_async(destination, source, bytes);
  synchronize();
}

void Stream::upload_async(device::BufferRef destination, const void* source, std::size_t bytes) {
  const Gpu::Current current(gpu_);
  gpu_.check(api_.upload(address_of(destination), source, bytes, handle()), "copy from the host");
}

void Stream::download_async(void* destination, device::BufferRef source, std::size_t bytes) {
  const Gpu::Current current(gpu_);
  gpu_.check(api_.download(destination, address_of(source), bytes, handle()), "copy to the host");
}

void Stream::copy(device::BufferRef destination, device::BufferRef source, std::size_t bytes) {
  const Gpu::Current current(gpu_);
  gpu_.check(api_.copy(address_of(destination), address_of(source), bytes, handle()),
             "copy memory");
}

void Stream::zero(device::BufferRef destination, std::size_t bytes) {
  const Gpu::Current current(gpu_);
  gpu_.check(api_.fill(address_of(destination), 0, bytes, handle()), "clear memory");
}

std::unique_ptr<device::Event> Stream::record() {
  const Gpu::Current current(gpu_);
  auto event = std::make_unique<Event>(gpu_);
  gpu_.check(api_.event_record(event->handle(), handle()), "record an event");
  return event;
}

void Stream::wait(device::Event& event) {
  const Gpu::Current current(gpu_);
  gpu_.check(api_.stream_wait_event(handle(), static_cast<Event&>(event).handle(), 0),
             "wait for an event");
}

void Stream::synchronize() {
  const Gpu::OutsideCapture current(gpu_);
  if (is_per_thread()) {
    // Only what is queued on one of the two default streams is sure to come after the other's work.
    record();
  }
  gpu_.check(api_.stream_synchronize(handle()), "finish a stream's work");
}

}  // namespace braze::gpu
