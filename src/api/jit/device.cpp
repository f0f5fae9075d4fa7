// The list of drivers, and the devices that have been opened through them.
#include "braze/device.h"

#include <algorithm>
#include <charconv>
#include <mutex>

#include "api/jit/access.h"
#include "base/error.h"
#include "base/fork_guard.h"
#include "braze/options.h"
#include "braze/stats.h"
#include "drivers/cpu/driver.h"
#include "drivers/cuda/driver.h"
#include "drivers/opencl/driver.h"
#include "jit/counters.h"

namespace braze {
namespace {

class OpenDriver {
 public:
  explicit OpenDriver(std::unique_ptr<device::Driver> driver)
      : name_(driver->name()), driver_(std::move(driver)) {}

  const std::string& name() const { return name_; }

  std::vector<device::LibraryReport> report() {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    return driver_->report();
  }

  int device_count() {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    return driver_->device_count();
  }

  Device open(int index) {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<jit::Context>& context = contexts_[index];
    if (!context) {
      context = std::make_unique<jit::Context>(driver_->open(index));
    }
    return Access::device(*context);
  }

 private:
  std::string name_;
  std::mutex mutex_;
  std::unique_ptr<device::Driver> driver_;
  std::map<int, std::unique_ptr<jit::Context>> contexts_;
};

/// Never destroyed: a user's static tensors, and the vendors' own exit handlers, may come later.
std::span<OpenDriver> drivers() {
  static auto* const list = new std::array{
      OpenDriver(cpu::make_driver()),
      OpenDriver(cuda::make_driver()),
      OpenDriver(opencl::make_driver()),
  };
  return *list;
}

Backend open_all(OpenDriver& driver) {
  Backend backend{.name = driver.name()};
  const auto noting_failure = [&](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      backend.problem += (backend.problem.empty() ? "" : "; ") + std::string(error.what());
    }
  };

  int count = 0;
  noting_failure([&] { count = driver.device_count(); });
  for (int index = 0; index < count; ++index) {
    noting_failure([&] { backend.devices.push_back(driver.open(index)); });
  }
  if (count == 0 && backend.problem.empty()) {
    backend.problem = "its driver finds no device";
  }
  return backend;
}

/// The number after the colon: 0 if there is no colon, and -1 if it is no number.
int index_in(std::string_view name) {
  const std::size_t colon = name.find(':');
  if (colon == std::string_view::npos) {
    return 0;
  }
  int index = -1;
  const char* last = name.data() + name.size();
  return std::from_chars(name.data() + colon + 1, last, index).ptr == last ? index : -1;
}

/// The first GPU, if there is one and a compiler for it.
std::optional<Device> usable_gpu() {
  try {
    const auto driver = std::ranges::find(drivers(), "cuda", &OpenDriver::name);
    if (driver->device_count() == 0) {
      return std::nullopt;
    }
    const Device gpu = driver->open(0);
    Access::context(gpu).device().compiler();
    return gpu;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Device Device::open(const std::string& name) {
  const auto driver =
      std::ranges::find(drivers(), name.substr(0, name.find(':')), &OpenDriver::name);
  const int index = index_in(name);
  if (driver != drivers().end() && index >= 0 && index < driver->device_count()) {
    return driver->open(index);
  }
  fail(ErrorKind::not_found, "there is no device '{}'; there are: {}", name,
       join(devices(), ", ", [](const Device& device) { return device.name(); }));
}

Device Device::best() {
  if (const std::string name = options().device; !name.empty()) {
    return open(name);
  }
  const std::optional<Device> gpu = usable_gpu();
  return gpu ? *gpu : open("cpu");
}

const std::string& Device::name() const {
  return Access::context(*this).device().name();
}

std::string Device::description() const {
  return Access::context(*this).device().description();
}

const std::string& Device::architecture() const {
  return Access::context(*this).device().target().name;
}

std::shared_ptr<void> Device::allocate_pinned(std::size_t bytes) const {
  if (std::shared_ptr<void> pinned = Access::context(*this).device().allocate_pinned(bytes)) {
    return pinned;
  }
  // Where all host memory is alike, the CPU's allocator serves.
  const Tensor tensor = Tensor::empty(open("cpu"), u8, {static_cast<std::int64_t>(bytes)});
  return {Access::state(tensor).buffer, tensor.data()};
}

void Device::trim() const {
  Access::context(*this).device().trim();
}

std::vector<Device> devices() {
  std::vector<Device> all;
  for (OpenDriver& driver : drivers()) {
    std::ranges::copy(open_all(driver).devices, std::back_inserter(all));
  }
  return all;
}

std::vector<Backend> backends() {
  std::vector<Backend> all;
  for (OpenDriver& driver : drivers()) {
    Backend& backend = all.emplace_back(open_all(driver));
    for (const device::LibraryReport& library : driver.report()) {
      backend.libraries.push_back({library.name, library.found, library.detail});
    }
  }
  return all;
}

Stats stats() {
  const jit::Counters& counters = jit::counters();
  return {.compiles = counters.compiles.value(),
          .cache_hits = counters.cache_hits.value(),
          .launches = counters.launches.value(),
          .compile_waits = counters.compile_waits.value()};
}

}  // namespace braze
