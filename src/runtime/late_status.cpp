#include "runtime/late_status.h"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "device/tensor_view.h"
#include "runtime/index_errors.h"

namespace braze::runtime {
namespace {

using Status = LaunchList::Status;

const device::Buffer& status_of(device::Device& device) {
  // Never destroyed, like the devices.
  static auto& statuses = *new std::map<const device::Device*, std::shared_ptr<device::Buffer>>;
  static std::mutex mutex;

  const std::scoped_lock lock(mutex);
  std::shared_ptr<device::Buffer>& status = statuses[&device];
  if (!status) {
    const std::shared_ptr<void> memory = allocate_host_memory(device, sizeof(Status));
    status = device.wrap(new (memory.get()) Status{}, sizeof(Status), memory);
  }
  return *status;
}

}  // namespace

device::BufferRef checked_late_status(device::Device& device, device::Stream& stream) {
  const device::Buffer& status = status_of(device);
  auto& written = *static_cast<Status*>(status.address());
  if (std::atomic_ref(written.failed).load() == 0 || stream.capturing()) {
    return {&status};
  }

  stream.synchronize();
  fail_argument("in an earlier call, {}", describe_failure(std::exchange(written, {})));
}

}  // namespace braze::runtime
