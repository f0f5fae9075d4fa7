// A fixture that runs each test once for each back end, on the driver's own interfaces.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <string>

#include "api/jit/access.h"
#include "braze/options.h"
#include "support/skip.h"

namespace braze::testing {

/// The device is the back end's first, unless BRAZE_DEVICE names another of its devices.
class OnDevice : public ::testing::TestWithParam<std::string> {
 public:
  static auto backends() {
    std::vector<std::string> names;
    for (const Backend& backend : all()) {
      names.push_back(backend.name);
    }
    return ::testing::ValuesIn(names);
  }

  static std::string name(const ::testing::TestParamInfo<std::string>& info) {
    std::string name = info.param;
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    return name;
  }

 protected:
  void SetUp() override {
    const Backend& backend = *std::ranges::find(all(), GetParam(), &Backend::name);
    if (backend.devices.empty()) {
      ASSERT_NE(backend.name, "cpu") << backend.problem;
      if (backend.name == "opencl") {
        BRAZE_SKIP_FOR_PACKAGE(backend.problem);
      }
      GTEST_SKIP() << "no " << backend.name << " hardware: " << backend.problem;
    }

    const auto named = std::ranges::find(backend.devices, options().device, &Device::name);
    device_ =
        &Access::context(named != backend.devices.end() ? *named : backend.devices[0]).device();
  }

  const device::Target& target() const { return device_->target(); }
  /// One warp, where there are threads.
  int threads() const { return target().is_cpu() ? 1 : 32; }

  device::Device* device_ = nullptr;

 private:
  static const std::vector<Backend>& all() {
    static const std::vector<Backend> found = braze::backends();
    return found;
  }
};

}  // namespace braze::testing
