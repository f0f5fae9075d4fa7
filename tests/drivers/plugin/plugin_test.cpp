// Loading and refusing plug-ins. The conformance suite checks what the example one does.
#include <gtest/gtest.h>

#include <algorithm>

#include "braze/jit.h"
#include "support/child.h"
#include "support/errors.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

/// Plug-ins stay loaded, so each case has a process of its own.
template <typename Body>
void with_fault(const char* fault, Body body) {
  const TemporaryCache cache;
  in_child([&] {
    setenv("FAULT", fault, 1);
    body();
  });
}

Kernel increment(const Device& device) {
  return device.compile(
      R"(
#include "folder/step.h"
void increment(const struct toy_thread* self, const void* const* arguments) {
  (*(int* const*)arguments[0])[self->thread[0]] += STEP;
})",
      "increment", {.defines = {{"TWO", "2"}}, .headers = {{"folder/step.h", "#define STEP TWO"}}});
}

void expect_toy_works() {
  const Tensor x = Tensor::from_host(Device::open("toy"), {2}, std::vector{1, 2});
  increment(x.device()).launch(grid(1, 2), x);
  EXPECT_EQ(x.to_vector<int>(), (std::vector{3, 4}));
}

TEST(Plugin, IsLoadedOnceByPath) {
  with_fault("", [] {
    EXPECT_TRUE(fails_with(ErrorKind::not_found, "'toy'", [] { Device::open("toy"); }));
    EXPECT_EQ(load_plugin(TOY_PLUGIN), "toy");
    const std::filesystem::path file = TOY_PLUGIN;
    std::filesystem::current_path(file.parent_path());
    EXPECT_EQ(load_plugin(file.filename()), "toy");
    expect_toy_works();
  });
}

TEST(Plugin, ItsLimitsGovernLaunches) {
  with_fault("shared", [] {
    const Device toy = Device::open(load_plugin(TOY_PLUGIN));
    const Tensor x = Tensor::zeros(toy, i32, {1});
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "0 to 16384",
                           [&] { increment(toy).launch(grid(1, 1).shared_bytes(16385), x); }));
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "allows 256",
                           [&] { increment(toy).launch(grid(1, 257), x); }));
    EXPECT_TRUE(fails_with(ErrorKind::compile, "16385 bytes of shared memory",
                           [] { increment(Device::open(load_plugin(FAULTY_PLUGIN))); }));
  });
  with_fault("", [] {
    const Kernel kernel = increment(Device::open(load_plugin(FAULTY_PLUGIN)));
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "takes 2 arguments",
                           [&] { kernel.launch(grid(1, 1)); }));
  });
}

TEST(Plugin, AFaultyOneIsRefusedByNameAndTheOthersKeepWorking) {
  for (const auto& [fault, cause] : std::vector<std::pair<const char*, std::string>>{
           {"version", "its table is of version 2, but Braze takes version 1"},
           {"table", "it has no table for version 1"},
           {"function", "its table lacks the function launch"},
           {"name", "its name 'my:chip'"},
           {"taken", "there is already a back end 'cpu'"},
           {"units", "its compute_units is 0"},
           {"dialect", "its dialect is 99"},
           {"warp", "its warp_size is 24"},
           {"shuffle", "its syntax lacks shuffle"},
           {"barrier", "its syntax lacks barrier"},
           {"pattern", "in its syntax, entry_point"}}) {
    with_fault(fault, [&] {
      const std::string message = std::string(FAULTY_PLUGIN) + " is refused: " + cause;
      EXPECT_TRUE(fails_with(ErrorKind::unavailable, message,
                             [] { Device::open(load_plugin(FAULTY_PLUGIN)); }));

      Options settings = options();
      settings.plugins = {FAULTY_PLUGIN, TOY_PLUGIN};
      set_options(settings);
      EXPECT_EQ(std::ranges::count_if(backends(),
                                      [&](const Backend& backend) {
                                        return backend.problem.find(message) != std::string::npos;
                                      }),
                1);
      EXPECT_EQ(Tensor::zeros(Device::open("cpu"), i32, {1}).to_vector<int>()[0], 0);
      expect_toy_works();
    });
  }
}

TEST(Plugin, AFileThatIsNoneIsNamed) {
  with_fault("", [] {
    for (const std::string file : {"absent.so", "LICENSE", "tests"}) {
      EXPECT_TRUE(fails_with(ErrorKind::unavailable, file, [&] { load_plugin(file); }));
    }
    EXPECT_TRUE(fails_with(ErrorKind::unavailable, "does not export braze_plugin_entry",
                           [] { load_plugin(NOT_A_PLUGIN); }));
    set_options({.plugins = {"absent.so"}});
    EXPECT_TRUE(fails_with(ErrorKind::not_found, "absent.so", [] { Device::open("chip"); }));
  });
}

}  // namespace
}  // namespace braze::testing
