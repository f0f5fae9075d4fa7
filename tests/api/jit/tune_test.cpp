#include <gtest/gtest.h>

#include "braze/braze.h"
#include "braze/jit.h"
#include "support/errors.h"
#include "support/skip.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

/// MODE 0 is slow, 1 is quick, 2 is as quick but wrong, 3 does not compile, and 4 is right only for
/// an even count. The time goes into a xorshift, which never gives 0, though no compiler knows it.
constexpr const char* source = R"(
#ifndef MODE
#define MODE 0
#endif
#if MODE == 3
#error no such mode
#endif
__kernel void double_each(__global float* x, int count) {
  const int i = get_global_id(0);
  uint state = i + 1;
  for (int spin = 0; spin < (MODE == 0 ? 200000 : MODE == 1 ? 2000 : 0); ++spin) {
    state ^= state << 13;
    state ^= state >> 17;
  }
  if (state != 0 && i < (MODE == 4 ? count / 2 * 2 : count)) x[i] *= MODE == 2 ? 3 : 2;
})";

class Tuning : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      kernel = Device::open("opencl").compile(source, "double_each");
    } catch (const Error& error) {
      ASSERT_NE(error.kind(), ErrorKind::compile) << error.what();
      BRAZE_SKIP_FOR_PACKAGE(error.what());
    }
  }

  Tuned tune_for(int count, const TuneOptions& options) {
    x = Tensor::from_host(kernel->device(), {count}, std::vector<float>(count, 1));
    return tune(*kernel, elements(count).block(8), {*x, count}, options);
  }

  TemporaryCache cache;
  std::optional<Kernel> kernel;
  std::optional<Tensor> x;
};

TEST_F(Tuning, DropsWhatFailsOrDisagreesAndLeavesTheDataAlone) {
  std::map<std::int64_t, std::string> problems;
  const Tuned tuned = tune_for(100, {.parameters = {{"MODE", {0, 1, 2, 3}}},
                                     .mode = Tune::exhaustive,
                                     .progress = [&](const Trial& trial) {
                                       problems[trial.parameters.at("MODE")] = trial.problem;
                                     }});
  EXPECT_EQ(tuned.parameters.at("MODE"), 1);
  EXPECT_NE(problems.at(3).find("no such mode"), std::string::npos);
  EXPECT_EQ(x->to_vector<float>(), std::vector<float>(100, 1));
  tuned.kernel.launch(tuned.launch, *x, 100);
  EXPECT_EQ(x->to_vector<float>(), std::vector<float>(100, 2));

  problems.clear();
  const auto note = [&](const Trial& trial) { problems[0] += trial.problem; };
  tune_for(100, {.parameters = {{"MODE", {0, 2}}}, .mode = Tune::fast, .progress = note});
  EXPECT_EQ(problems[0], "in argument 1, element 0 is 3 instead of 2");
}

TEST_F(Tuning, AWinnerServesItsClassOfSizesAndLessThoroughModes) {
  const auto tuned = [&](int count, Tune mode) {
    return tune_for(count, {.parameters = {{"MODE", {0, 1}}}, .mode = mode});
  };
  EXPECT_EQ(tuned(100, Tune::off).parameters.at("MODE"), 0);
  EXPECT_EQ(tuned(100, Tune::fast).trials, 2);
  EXPECT_EQ(tuned(120, Tune::fast).trials, 0);
  EXPECT_EQ(tuned(120, Tune::off).parameters.at("MODE"), 1);
  EXPECT_EQ(tuned(130, Tune::fast).trials, 2);
  EXPECT_EQ(tuned(100, Tune::exhaustive).trials, 2);
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "MODE has no values",
                         [&] { tune_for(1, {.parameters = {{"MODE", {}}}}); }));
}

TEST_F(Tuning, AWinnerDoesNotServeSizesAtWhichItIsWrong) {
  const auto chosen = [&](int count, Tune mode) {
    return tune_for(count, {.parameters = {{"MODE", {0, 4}}}, .mode = mode}).parameters.at("MODE");
  };
  EXPECT_EQ(chosen(100, Tune::fast), 4);
  EXPECT_EQ(chosen(102, Tune::off), 4);
  EXPECT_EQ(chosen(101, Tune::off), 0);
  EXPECT_EQ(chosen(101, Tune::fast), 0);
}

TEST_F(Tuning, OneFlagMayHoldSeveralOptions) {
  const auto doubled = [&] {
    const std::string flags = "-DUNUSED=1 -cl-mad-enable -I " + cache.path(".");
    const Kernel made = kernel->device().compile("#include <mode.h>\n" + std::string(source),
                                                 "double_each", {.flags = {flags}});
    const Tensor one = Tensor::from_host(made.device(), {1}, std::vector<float>{1});
    made.launch(elements(1), one, 1);
    return one.to_vector<float>()[0];
  };
  cache.write("mode.h", "#define MODE 1");
  EXPECT_EQ(doubled(), 2);
  cache.write("mode.h", "#define MODE 2");
  EXPECT_EQ(doubled(), 3);
}

TEST_F(Tuning, WorksThroughTheCApi) {
  const auto check = [](braze_status status) { ASSERT_EQ(status, BRAZE_OK) << braze_last_error(); };
  braze_device* device = nullptr;
  braze_stream* stream = nullptr;
  braze_kernel* plain = nullptr;
  braze_tensor* tensor = nullptr;
  std::array<float, 3> values = {1, 2, 3};
  const int count = values.size();
  const std::int64_t size = count;
  check(braze_device_open("opencl", &device));
  check(braze_stream_create(device, &stream));
  check(braze_kernel_compile(device, source, "double_each", nullptr, &plain));
  check(braze_tensor_create(device, stream, BRAZE_F32, 1, &size, values.data(), &tensor));
  braze_stream_release(stream);

  const std::array<std::int64_t, 2> modes = {0, 1};
  const braze_parameter parameter = {"MODE", modes.data(), modes.size()};
  const auto adjust = [](braze_launch* how, const std::int64_t* chosen, void* /*user*/) {
    std::ranges::copy(std::array<std::int64_t, 3>{4 << chosen[0], 1, 1}, how->block);
  };
  std::string trials;
  const auto progress = [](const std::int64_t* chosen, const std::int64_t* block,
                           double /*seconds*/, const char* problem, void* user) {
    *static_cast<std::string*>(user) +=
        std::to_string(chosen[0]) + ":" + std::to_string(block[0]) + problem + " ";
  };
  const braze_tune_options options = {BRAZE_TUNE_FAST, &parameter, 1, adjust, &trials, progress};
  const std::array<braze_argument, 2> arguments = {{{tensor}, {nullptr, &count, sizeof count}}};
  braze_launch launch = braze_elements(count, 1, 1);
  braze_kernel* winner = nullptr;
  check(braze_kernel_tune(plain, &launch, arguments.data(), 2, &options, &winner));
  EXPECT_EQ(launch.block[0], 8);
  EXPECT_EQ(trials, "0:4 1:8 ");
  EXPECT_NE(braze_kernel_log(winner), nullptr);

  braze_configuration configuration;
  check(braze_kernel_get_configuration(winner, &launch, &configuration));
  EXPECT_EQ(configuration.grid[0] * configuration.block[0], 8);
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  check(braze_cache_get_usage(&entries, &bytes));
  EXPECT_TRUE(entries > 0 && bytes > entries);

  check(braze_pool_add(device, "winner", winner));
  braze_kernel_release(winner);
  check(braze_pool_get(device, "winner", &winner));
  check(braze_pool_remove(device, "winner"));
  check(braze_kernel_launch(winner, &launch, arguments.data(), 2));
  check(braze_tensor_read(tensor, values.data(), sizeof values));
  EXPECT_EQ(values, (std::array<float, 3>{2, 4, 6}));

  braze_tensor_release(tensor);
  braze_kernel_release(winner);
  braze_kernel_release(plain);
}

}  // namespace
}  // namespace braze::testing
