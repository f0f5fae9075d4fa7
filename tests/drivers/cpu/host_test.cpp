#include "drivers/cpu/host.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "base/file.h"
#include "braze/options.h"
#include "support/errors.h"

namespace braze::cpu {
namespace {

std::optional<int> quota_of(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root =
      ::testing::TempDir() + "braze-quota-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text);
  }

  const std::optional<int> quota = processor_quota(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(Host, ThreadsHaveTheLastCachesOfTheDiesThatTheyFill) {
  const std::filesystem::path root =
      ::testing::TempDir() + "braze-caches-" + std::to_string(getpid());
  EXPECT_EQ(last_cache_bytes(1, root), std::nullopt);

  for (const auto& [index, size, sharers] : {std::tuple("index0", "48K\n", "00000001,00000001\n"),
                                             {"index1", "32768K\n", "000000ff,000000ff\n"}}) {
    const std::filesystem::path folder = root / "sys/devices/system/cpu/cpu0/cache" / index;
    std::filesystem::create_directories(folder);
    write_file(folder / "size", size);
    write_file(folder / "shared_cpu_map", sharers);
  }
  EXPECT_EQ(last_cache_bytes(16, root), 32 << 20);
  EXPECT_EQ(last_cache_bytes(17, root), 64 << 20);
  std::filesystem::remove_all(root);
}

TEST(Host, TheQuotaIsTheLeastOfAllEnclosingGroupsRoundedUp) {
  EXPECT_EQ(quota_of({}), std::nullopt);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "50000 100000\n"}}),
            1);
  EXPECT_EQ(quota_of({{"proc/self/cgroup", "0::/pod/app:1/task\n"},
                      {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                      {"sys/fs/cgroup/pod/app:1/cpu.max", "800000 100000\n"},
                      {"sys/fs/cgroup/pod/app:1/task/cpu.max", "max 100000\n"}}),
            3);
}

TEST(Host, ReadsTheQuotaOfVersionOneGroupsInsideAContainer) {
  std::map<std::string, std::string> files = {
      {"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1234\n"},
      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n"},
      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}};
  EXPECT_EQ(quota_of(files), 4);

  files["sys/fs/cgroup/cpu/cpu.cfs_quota_us"] = "-1\n";
  EXPECT_EQ(quota_of(files), std::nullopt);
}

class HostThreads : public ::testing::Test {
 protected:
  HostThreads() { unsetenv("OMP_NUM_THREADS"); }
  ~HostThreads() override { set_options(saved_); }

  int threads_when_asked_for(int threads) const {
    Options changed = saved_;
    changed.threads = threads;
    set_options(changed);
    return host_target().compute_units;
  }

 private:
  Options saved_ = options();
};

TEST_F(HostThreads, FollowTheOption) {
  EXPECT_EQ(threads_when_asked_for(5), 5);
  EXPECT_TRUE(testing::fails_with(ErrorKind::invalid_argument, "BRAZE_THREADS",
                                  [&] { threads_when_asked_for(1000000); }));
}

TEST_F(HostThreads, FollowOpenmpsVariableUnlessTheOptionIsSet) {
  const int processors = threads_when_asked_for(0);
  const std::map<std::string, int> expected = {
      {"1", 1}, {"1,4", 1}, {"100000", processors}, {"0", processors}, {"many", processors}};
  for (const auto& [value, threads] : expected) {
    setenv("OMP_NUM_THREADS", value.c_str(), 1);
    EXPECT_EQ(threads_when_asked_for(0), threads) << value;
    EXPECT_EQ(threads_when_asked_for(5), 5);
  }
  unsetenv("OMP_NUM_THREADS");
}

TEST_F(HostThreads, FollowTheAffinityMask) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  EXPECT_EQ(threads_when_asked_for(0),
            std::min(CPU_COUNT(&all), processor_quota().value_or(INT_MAX)));

  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(threads_when_asked_for(0), 1);
  sched_setaffinity(0, sizeof all, &all);
}

}  // namespace
}  // namespace braze::cpu
