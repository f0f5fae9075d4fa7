// A device whose compiler copies its source, for testing all that surrounds a compiler.
#pragma once

#include <atomic>
#include <functional>

#include "base/error.h"
#include "jit/context.h"

namespace braze::testing {

struct FakeToolchain {
  std::string identity = "fake 1.0";
  std::function<void(const device::Source&)> while_compiling = [](const device::Source&) {};
  std::atomic<int> compiles = 0;
  std::atomic<int> loads_to_reject = 0;
};

struct FakeFunction : device::Function, device::Module {
  explicit FakeFunction(std::string code) : code(std::move(code)) {}

  std::shared_ptr<device::Function> function(const std::string& /*name*/) override {
    return std::make_shared<FakeFunction>(code);
  }

  std::string code;
};

class FakeDevice final : public device::Device, device::Compiler {
 public:
  explicit FakeDevice(FakeToolchain& toolchain) : toolchain_(toolchain) {}

  const std::string& name() const override { return target_.name; }
  std::string description() const override { return name(); }
  const device::Target& target() const override { return target_; }

  device::Compiler& compiler() override { return *this; }
  std::string identity() override { return toolchain_.identity; }

  device::Binary compile(const device::Source& source) override {
    ++toolchain_.compiles;
    toolchain_.while_compiling(source);
    return {.bytes = "code of " + source.text, .log = "a warning"};
  }

  std::shared_ptr<device::Module> load(const device::Binary& binary) override {
    if (toolchain_.loads_to_reject-- > 0) {
      fail(ErrorKind::compile, "rejected");
    }
    return std::make_shared<FakeFunction>(binary.bytes);
  }

  device::Stream& default_stream() override { unreachable(); }
  std::shared_ptr<device::Stream> create_stream() override { unreachable(); }
  std::shared_ptr<device::Buffer> allocate(std::size_t, device::Stream&) override { unreachable(); }
  std::shared_ptr<device::Buffer> wrap(void*, std::size_t, std::shared_ptr<const void>) override {
    unreachable();
  }

 private:
  FakeToolchain& toolchain_;
  device::Target target_ = device::named_target("sm_90");
};

}  // namespace braze::testing
