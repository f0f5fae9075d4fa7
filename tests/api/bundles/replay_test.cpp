// Replays, on the mock for the CUDA driver.
#include <gtest/gtest.h>

#include "base/format.h"
#include "braze/program.h"
#include "drivers/cuda/cuda_api.h"
#include "mock/mock.h"
#include "support/child.h"
#include "support/nvrtc.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

using mock::controls;

/// Each layer is a kernel of its own, since it sums along the other axis than the one before.
std::string layers(int count) {
  std::string text = "braze graph 1\n dim m\n dim n\n input v0: f32[m, n]\n";
  for (int i = 0; i < count; ++i) {
    text += format("v{} = v{} - sum(v{}, {}, keep_dims)\n", i + 1, i, i, i % 2);
  }
  return text + format("output y = v{}\n", count);
}

class Replays : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvrtc()) {
      BRAZE_SKIP_FOR_PACKAGE("NVRTC");
    }
  }

  Program program(int count, std::optional<bool> replay, Variants variants = Variants::wait) const {
    Options changed = options();
    changed.replay = replay;
    // With a limit, a program that replays lays its temporaries out as any other does.
    changed.workspace_limit = 1 << 30;
    changed.variants = variants;
    set_options(changed);
    return load(folder.write("layers.braze", layers(count)), Device::open("cuda"));
  }

  static std::vector<mock::Launch> launches_of(const Program& program, const Tensor& x,
                                               const Tensor& y) {
    std::vector<mock::Launch> launches;
    controls().on_launch = [&](const mock::Launch& launch) { launches.push_back(launch); };
    program.run({{"v0", x}}, {{"y", y}});
    controls().on_launch = nullptr;
    return launches;
  }

  TemporaryCache folder;
};

TEST_F(Replays, LaunchWhatAPlainRunDoesAtOtherSizesAndAddresses) {
  in_child([&] {
    const Program plain = program(60, false);
    const Program replayed = program(60, std::nullopt);
    std::vector<Tensor> kept;
    for (const std::int64_t rows : {40, 40, 40, 40, 41, 48, 40, 3000, 41}) {
      const Tensor x = kept.emplace_back(Tensor::empty(plain.device(), f32, {rows, 64}));
      const Tensor y = kept.emplace_back(Tensor::empty(plain.device(), f32, {rows, 64}));
      const auto expected = launches_of(plain, x, y);
      EXPECT_GE(expected.size(), 60);
      EXPECT_TRUE(launches_of(replayed, x, y) == expected) << rows;
    }
    // From the fourth call on, but for the one that takes other variants.
    EXPECT_EQ(controls().replays, 5);
    EXPECT_GE(controls().programmatic_edges, 59);
    EXPECT_EQ(controls().captures, 0);
  });
}

TEST_F(Replays, UpdateOnlyTheLaunchesThatChange) {
  in_child([&] {
    const Program replayed = program(8, std::nullopt);
    const auto tensor = [&] { return Tensor::empty(replayed.device(), f32, {40, 64}); };
    const Tensor x = tensor();
    const Tensor y = tensor();
    for (int call = 0; call < 5; ++call) {
      launches_of(replayed, x, y);
    }
    EXPECT_EQ(controls().updates, 0);

    launches_of(replayed, x, tensor());
    EXPECT_EQ(controls().updates, 1);
  });
}

TEST_F(Replays, OfAPieceThatHasNotComeForLongAreForgotten) {
  in_child([&] {
    const Program replayed = program(8, std::nullopt);
    const Device device = replayed.device();
    const std::vector inputs = {Tensor::empty(device, f32, {40, 64})};
    const auto is_replayed = [&](const Stream& stream) {
      const int before = controls().replays;
      replayed.call(inputs, {.stream = stream});
      return controls().replays > before;
    };
    for (int call = 0; call < 3; ++call) {
      EXPECT_FALSE(is_replayed(device.default_stream()));
    }
    EXPECT_TRUE(is_replayed(device.default_stream()));

    // Each stream has pieces of its own.
    std::vector<Stream> others;
    while (others.size() < 512) {
      EXPECT_FALSE(is_replayed(others.emplace_back(device.create_stream())));
    }
    EXPECT_EQ(controls().graphs, 0);
  });
}

TEST_F(Replays, AreLeftToACallerWhoCapturesTheStream) {
  in_child([&] {
    const Program replayed = program(8, std::nullopt);
    const Stream stream = replayed.device().create_stream();
    const std::vector inputs = {Tensor::empty(stream, f32, {40, 64})};
    for (int call = 0; call < 4; ++call) {
      replayed.call(inputs);
    }

    const cuda::CudaApi api;
    auto* const handle = static_cast<gpu::StreamHandle>(stream.native_handle());
    api.begin_capture(handle, 0);
    replayed.call(inputs);
    gpu::GraphHandle graph = nullptr;
    EXPECT_EQ(api.end_capture(handle, &graph), gpu::success);
    EXPECT_EQ(reinterpret_cast<mock::Graph*>(graph)->launches.size(), replayed.kernel_count());
    EXPECT_EQ(controls().replays, 1);
    api.graph_destroy(graph);
  });
}

TEST_F(Replays, WaitForTheBestVariants) {
  in_child([&] {
    const Program best = program(8, false);
    const Tensor x = Tensor::empty(best.device(), f32, {40, 64});
    const Tensor y = Tensor::empty(best.device(), f32, {40, 64});
    const Program replayed = program(8, std::nullopt, Variants::background);
    // The mock variants serve calls of another shape from the start.
    const Tensor other = Tensor::empty(best.device(), f32, {3000, 7});
    launches_of(replayed, other, other);

    std::vector<mock::Launch> launches;
    while (controls().replays == 0) {
      launches = launches_of(replayed, x, y);
    }
    EXPECT_TRUE(launches == launches_of(best, x, y));
  });
}

}  // namespace
}  // namespace braze::testing
