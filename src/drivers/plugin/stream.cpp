#include "drivers/plugin/stream.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace braze::plugin {
namespace {

void* address_of(device::BufferRef place) {
  return static_cast<char*>(place.buffer->address()) + place.offset;
}

class Event final : public device::Event {
 public:
  Event(const Table& table, void* stream) : table_(table) {
    table.check(table.record(stream, &handle_), "record an event");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() override { table_.destroy_event(handle_); }

  void* handle() const { return handle_; }

  void wait() override {
    table_.check(table_.wait_for_event(handle_), "finish the work before an event");
  }

  double seconds_since(const device::Event& start) override {
    double seconds = 0;
    table_.check(
        table_.seconds_between(static_cast<const Event&>(start).handle_, handle_, &seconds),
        "time two events");
    return seconds;
  }

 private:
  const Table& table_;
  void* handle_ = nullptr;
};

}  // namespace

Stream::Stream(const Table& table, void* device, std::shared_ptr<device::Pool> pool)
    : table_(table), pool_(std::move(pool)) {
  table.check(table.create_stream(device, &handle_), "create a stream");
}

Stream::~Stream() {
  // The stream's pool is about to pass to other streams.
  table_.synchronize(handle_);
  table_.destroy_stream(handle_);
}

void Stream::launch(const device::Function& function, const device::LaunchShape& shape,
                    std::span<const device::Argument> arguments) {
  std::vector<void*> addresses(arguments.size());
  std::vector<const void*> values(arguments.size());
  std::vector<std::size_t> sizes(arguments.size());
  std::vector<std::uint8_t> is_buffer(arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const auto& [place, value, size, map] = arguments[index];
    is_buffer[index] = place.buffer != nullptr;
    addresses[index] = is_buffer[index] ? address_of(place) : nullptr;
    values[index] = is_buffer[index] ? &addresses[index] : value;
    sizes[index] = is_buffer[index] ? sizeof(void*) : size;
  }

  braze_launch_info info{.shared_bytes = shape.shared_bytes,
                         .values = values.data(),
                         .sizes = sizes.data(),
                         .is_buffer = is_buffer.data(),
                         .count = arguments.size()};
  std::ranges::copy(shape.grid, info.grid);
  std::ranges::copy(shape.block, info.block);
  const auto& kernel = static_cast<const Function&>(function);
  if (const braze_status status = table_.launch(handle_, kernel.handle, &info);
      status != BRAZE_OK) {
    table_.check(status, "launch " + kernel.name);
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
  if (bytes > 0) {
    table_.check(table_.upload(handle_, address_of(destination), source, bytes),
                 "copy from the host");
  }
}

void Stream::download_async(void* destination, device::BufferRef source, std::size_t bytes) {
  if (bytes > 0) {
    table_.check(table_.download(handle_, destination, address_of(source), bytes),
                 "copy to the host");
  }
}

void Stream::copy(device::BufferRef destination, device::BufferRef source, std::size_t bytes) {
  if (bytes > 0) {
    table_.check(table_.copy(handle_, address_of(destination), address_of(source), bytes),
                 "copy memory");
  }
}

void Stream::zero(device::BufferRef destination, std::size_t bytes) {
  if (bytes > 0) {
    table_.check(table_.zero(handle_, address_of(destination), bytes), "clear memory");
  }
}

std::unique_ptr<device::Event> Stream::record() {
  return std::make_unique<Event>(table_, handle_);
}

void Stream::wait(device::Event& event) {
  if (table_.wait_in_stream == nullptr) {
    event.wait();
    return;
  }
  table_.check(table_.wait_in_stream(handle_, static_cast<Event&>(event).handle()),
               "wait for an event");
}

void Stream::synchronize() {
  table_.check(table_.synchronize(handle_), "finish a stream's work");
}

}  // namespace braze::plugin
