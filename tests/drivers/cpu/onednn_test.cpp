#include "drivers/cpu/convolution/onednn.h"

#include <algorithm>
#include <random>

#include "base/format.h"
#include "device/driver.h"
#include "device/try_library.h"
#include "drivers/cpu/driver.h"
#include "support/skip.h"

namespace braze::cpu {
namespace {

using device::Convolution;
using Axis = Convolution::Axis;

struct Declining final : device::Convolver {
  std::shared_ptr<const Plan> plan(const Convolution& /*sizes*/) override { return nullptr; }
};

std::string describe(const Convolution& sizes) {
  std::string text =
      format("{} images, {} channels to {} in {} groups{}", sizes.batch, sizes.channels,
             sizes.filters, sizes.groups, sizes.transposed ? ", transposed" : "");
  for (const auto& [input, output, kernel, stride, dilation, before] : sizes.axes) {
    text += format("; {} to {}, kernel {}, stride {}, dilation {}, {} before", input, output,
                   kernel, stride, dilation, before);
  }
  return text;
}

class Onednn : public ::testing::Test {
 protected:
  void SetUp() override {
    const device::LibraryReport report = device::try_library("oneDNN", describe_onednn);
    if (!report.found) {
      BRAZE_SKIP_FOR_PACKAGE(report.detail);
    }
  }

  /// Compares the library with Braze's own convolution. The elements are small integers, so the
  /// sums are exact. False if the library declines the sizes.
  bool agrees_if_taken(const Convolution& sizes) {
    const auto x = integers(sizes.batch * sizes.product(&Axis::input) * sizes.channels);
    const auto weights =
        integers(sizes.filters * sizes.product(&Axis::kernel) * sizes.channels / sizes.groups);
    const auto theirs = with_onednn(std::make_unique<Declining>(), *weights, 2, allocator_);
    const auto plan = theirs->plan(sizes);
    if (!plan) {
      return false;
    }

    const std::int64_t count = sizes.batch * sizes.product(&Axis::output) * sizes.filters;
    const auto result_of = [&](const device::Convolver::Plan& way) {
      const auto y = integers(count);
      way.run(device_->default_stream(), {y.get()}, {x.get()}, {weights.get()});
      const auto* first = static_cast<const float*>(y->address());
      return std::vector(first, first + count);
    };
    EXPECT_EQ(result_of(*plan), result_of(*device_->convolver(f32, nullptr)->plan(sizes)));
    return true;
  }

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  Convolution random_sizes() {
    const std::int64_t groups = between(0, 2) == 0 ? between(2, 4) : 1;
    Convolution sizes{.batch = between(1, 3),
                      .channels = groups * between(1, 20),
                      .filters = groups * between(1, 20),
                      .groups = groups,
                      .axes = std::vector<Axis>(between(1, 3)),
                      .transposed = between(0, 2) == 0};
    for (Axis& axis : sizes.axes) {
      axis = {.input = between(1, 9),
              .output = 0,
              .kernel = between(1, 4),
              .stride = between(1, 3),
              .dilation = between(1, 2),
              .before = 0};
      const std::int64_t window = (axis.kernel - 1) * axis.dilation + 1;
      axis.before = between(0, window - 1);
      const std::int64_t padding = axis.before + between(0, window - 1);
      axis.output = std::max<std::int64_t>(
          1, sizes.transposed ? (axis.input - 1) * axis.stride + window - padding
                              : (axis.input + padding - window) / axis.stride + 1);
    }
    return sizes;
  }

 private:
  std::shared_ptr<device::Buffer> integers(std::int64_t count) {
    auto buffer = allocator_->allocate(count * sizeof(float));
    std::generate_n(static_cast<float*>(buffer->address()), count,
                    [&] { return static_cast<float>(between(-4, 4)); });
    return buffer;
  }

  std::unique_ptr<device::Driver> driver_ = make_driver();
  std::unique_ptr<device::Device> device_ = driver_->open(0);
  std::shared_ptr<Allocator> allocator_ = std::make_shared<Allocator>();
  std::minstd_rand random_;
};

TEST_F(Onednn, TakesALayerOfAnImageModel) {
  EXPECT_TRUE(agrees_if_taken({2, 32, 48, 1, {{14, 14, 3, 1, 1, 1}, {11, 11, 3, 1, 1, 1}}}));
}

TEST_F(Onednn, AgreesWithOurOwnConvolutionAtRandomSizes) {
  int taken = 0;
  for (int round = 0; round < 40; ++round) {
    const Convolution sizes = random_sizes();
    SCOPED_TRACE(describe(sizes));
    taken += agrees_if_taken(sizes) ? 1 : 0;
  }
  EXPECT_GT(taken, 20);
}

}  // namespace
}  // namespace braze::cpu
