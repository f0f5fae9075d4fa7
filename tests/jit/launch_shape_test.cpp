#include "jit/launch_shape.h"

#include <gtest/gtest.h>

#include <random>

#include "support/errors.h"

namespace braze::jit {
namespace {

using testing::fails_with;

const device::Target hopper = device::named_target("sm_90");

TEST(LaunchShape, EveryBlockThatIsTriedIsLaunchableAndCoversTheWork) {
  std::mt19937 random(1);
  const auto size = [&](int bits) -> std::int64_t {
    return 1 + random() % (std::int64_t{1} << random() % bits);
  };
  for (const char* name : {"sm_75", "sm_90", "gfx90a", "opencl"}) {
    const device::Target target = device::named_target(name);
    for (int round = 0; round < 200; ++round) {
      const device::FunctionFacts kernel{.max_block_threads = 32 << random() % 6};
      Work work{.extents = {size(24), size(18), size(10)}, .per_thread = {size(4), size(3), 1}};

      for (const Triple& candidate : candidate_blocks(target, kernel, work)) {
        work.block = candidate;
        const auto [grid, block, cluster, shared, early] = launch_shape(target, kernel, work);
        ASSERT_LE(block[0] * block[1] * block[2],
                  std::min(kernel.max_block_threads, target.max_block_threads));
        for (int axis = 0; axis < 3; ++axis) {
          const std::int64_t each = block[axis] * work.per_thread[axis];
          ASSERT_GE(grid[axis] * each, work.extents[axis]);
          ASSERT_LT((grid[axis] - 1) * each, work.extents[axis]);
          ASSERT_LE(grid[axis], target.max_grid[axis]);
          ASSERT_LE(block[axis], target.max_block[axis]);
        }
      }
    }
  }
}

TEST(LaunchShape, AStridingGridIsWhatTheDeviceHoldsAtOnce) {
  const Work work{.coverage = Coverage::grid_stride, .extents = {std::int64_t{1} << 33, 1, 1}};
  EXPECT_EQ(launch_shape(hopper, {.registers = 32}, work).grid[0], 132 * 8);
  EXPECT_EQ(launch_shape(hopper, {.registers = 128}, work).grid[0], 132 * 2);
  EXPECT_EQ(launch_shape(hopper, {.shared_bytes = 100 << 10}, work).grid[0], 132 * 2);
  EXPECT_EQ(launch_shape(hopper, {}, {Coverage::grid_stride, {300, 1, 1}}).grid[0], 2);
}

TEST(LaunchShape, AChosenGridIsRoundedUpToWholeClusters) {
  EXPECT_EQ(launch_shape(hopper, {}, {.extents = {5 * 256, 1, 1}, .cluster = {4, 1, 1}}).grid[0],
            8);
}

TEST(LaunchShape, NamesTheNumberAtFault) {
  const auto refused = [](const char* cause, const Work& work,
                          const device::FunctionFacts& kernel = {}) {
    return fails_with(ErrorKind::invalid_argument, cause,
                      [&] { launch_shape(hopper, kernel, work); });
  };
  EXPECT_TRUE(refused("extent 0 along y", {.extents = {1, 0, 1}}));
  EXPECT_TRUE(refused("extent -3 along z", {.per_thread = {1, 1, -3}}));
  EXPECT_TRUE(refused("65 threads along z", {.block = {{1, 1, 65}}}));
  EXPECT_TRUE(refused("allows 128", {.block = {{256, 1, 1}}}, {.max_block_threads = 128}));
  EXPECT_TRUE(refused("use grid_stride", {.extents = {INT64_MAX, 1, 1}}));
  EXPECT_TRUE(refused("65536 blocks along y", {Coverage::grid, {1, 65536, 1}, {{1, 1, 1}}}));
  EXPECT_TRUE(refused("allows 8 in all", {.cluster = {4, 4, 1}}));
  EXPECT_TRUE(refused("whole number of clusters",
                      {Coverage::grid, {3, 1, 1}, {{1, 1, 1}}, {1, 1, 1}, {2, 1, 1}}));
  EXPECT_TRUE(refused("0 to 231424", {.shared_bytes = 231425}, {.shared_bytes = 1024}));
}

}  // namespace
}  // namespace braze::jit
