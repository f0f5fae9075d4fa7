#include "drivers/cpu/driver.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>

#include "base/fork_guard.h"
#include "device/allocator.h"
#include "device/try_library.h"
#include "drivers/cpu/host.h"
#include "drivers/cpu/llvm_compiler.h"
#include "drivers/cpu/memory.h"
#include "drivers/cpu/module.h"

namespace braze::cpu {
namespace {

using device::BufferRef;

class Event final : public device::Event {
 public:
  void wait() override {}

  double seconds_since(const device::Event& start) override {
    return std::chrono::duration<double>(time_ - static_cast<const Event&>(start).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

/// Does its work before it returns, so it needs no queue.
class Stream final : public device::Stream {
 public:
  explicit Stream(const Team& team) : team_(team) {}

  void launch(const device::Function& function, const device::LaunchShape& shape,
              std::span<const device::Argument> arguments) override {
    run(function, shape, arguments, team_);
  }

  void upload(BufferRef destination, const void* source, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes, address_of(destination));
  }

  void download(void* destination, BufferRef source, std::size_t bytes) override {
    std::copy_n(address_of(source), bytes, static_cast<std::byte*>(destination));
  }

  void copy(BufferRef destination, BufferRef source, std::size_t bytes) override {
    upload(destination, address_of(source), bytes);
  }

  void zero(BufferRef destination, std::size_t bytes) override {
    std::fill_n(reinterpret_cast<char*>(address_of(destination)), bytes, '\0');
  }

  std::unique_ptr<device::Event> record() override { return std::make_unique<Event>(); }
  void synchronize() override {}

 private:
  const Team& team_;
};

class Device final : public device::Device {
 public:
  const std::string& name() const override { return name_; }
  std::string description() const override { return processor_name(); }
  const device::Target& target() const override { return target_; }

  device::Compiler& compiler() override {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    return compiler_ ? *compiler_ : compiler_.emplace(target_);
  }

  std::shared_ptr<device::Module> load(const device::Binary& binary) override {
    return load_module(binary);
  }

  device::Stream& default_stream() override { return stream_; }

  std::shared_ptr<device::Stream> create_stream() override {
    return std::make_shared<Stream>(team_);
  }

  std::shared_ptr<device::Buffer> allocate(std::size_t bytes, device::Stream& /*stream*/) override {
    return allocator_.allocate(bytes);
  }

  std::shared_ptr<device::Buffer> allocate_constant(std::size_t bytes) override {
    return allocator_.allocate_constant(bytes);
  }

  std::shared_ptr<device::Buffer> wrap(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) override {
    return device::foreign_buffer(address, bytes, std::move(owner));
  }

  void trim() override { allocator_.trim(); }

 private:
  std::string name_ = "cpu";
  device::Target target_ = host_target();
  Allocator allocator_;
  Team team_ = host_team();
  Stream stream_{team_};

  std::mutex mutex_;
  std::optional<LlvmCompiler> compiler_;
};

class Driver final : public device::Driver {
 public:
  std::string name() const override { return "cpu"; }

  std::vector<device::LibraryReport> report() override {
    return {device::try_library("LLVM", describe_llvm)};
  }

  int device_count() override { return 1; }

  std::unique_ptr<device::Device> open(int /*index*/) override {
    return std::make_unique<Device>();
  }
};

}  // namespace

std::unique_ptr<device::Driver> make_driver() {
  return std::make_unique<Driver>();
}

}  // namespace braze::cpu
