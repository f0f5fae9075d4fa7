// The CUDA driver's logic and error paths, with the real NVRTC and the stand-in for libcuda.
#include <gtest/gtest.h>

#include <cstring>
#include <thread>

#include "api/jit/access.h"
#include "api/jit/example_kernels.h"
#include "braze/jit.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/cuda/toolkit.h"
#include "drivers/gpu/stream.h"
#include "stand_in/stand_in.h"
#include "support/child.h"
#include "support/errors.h"
#include "support/skip.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

using stand_in::controls;
using Triple = std::array<unsigned, 3>;

/// A process opens a driver once, so each test is in a process of its own.
class CudaDriver : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      cuda::NvrtcApi{cuda::newest_major};
    } catch (const Error& error) {
      BRAZE_SKIP_FOR_PACKAGE(error.what());
    }
  }

  static Device gpu(int index = 0) { return Device::open("cuda:" + std::to_string(index)); }
  static Kernel idle(const Device& device = gpu()) {
    return device.compile("__global__ void idle() {}", "idle");
  }

  TemporaryCache cache;
};

#define TEST_IN_CHILD(name)     \
  struct name : CudaDriver {    \
    void body();                \
  };                            \
  TEST_F(name, InANewProcess) { \
    in_child([&] { body(); });  \
  }                             \
  void name::body()

TEST_IN_CHILD(TheCpuStartsNoGpuDriver) {
  Tensor::zeros(Device::open("cpu"), f32, {1});
  EXPECT_EQ(controls().inits, 0);
  EXPECT_EQ(Device::best(), gpu());
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "cuda:0, cuda:1", [] { gpu(2); }));
}

TEST_IN_CHILD(TheReportSaysWhyTheDriverCannotBeUsed) {
  const auto report = [] {
    const std::vector<Backend> all = backends();
    return *std::ranges::find(all, "cuda", &Backend::name);
  };
  controls().driver_version = 11080;
  EXPECT_EQ(report().problem,
            "the NVIDIA driver supports CUDA 11.8, but Braze needs 12.0 or newer");
  controls().driver_version = 13000;
  controls().init_result = 803;
  EXPECT_TRUE(fails_with(ErrorKind::unavailable, "ERROR_803", [] { gpu(); }));
  EXPECT_EQ(Device::best().name(), "cpu");

  controls().init_result = 0;
  EXPECT_EQ(report().devices.size(), 2);
  EXPECT_TRUE(report().libraries[0].detail.starts_with("for CUDA 13.0"));
}

TEST_IN_CHILD(TheExampleKernelsCompileAndTheirParametersAreKnown) {
  const Tensor x = Tensor::empty(gpu(), f32, {1});
  for (const ExampleKernel& example : example_kernels()) {
    const Kernel kernel = gpu().compile_file(example.file(), example.entry);
    const std::size_t count = 2 + example.sizes.size() + (example.scale ? 1 : 0);
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "takes " + std::to_string(count),
                           [&] { kernel.launch(elements(1), x); }));
  }
}

TEST_IN_CHILD(ALaunchReachesTheDriverAsItWasDescribed) {
  const Kernel saxpy = gpu().compile_file("examples/kernels/saxpy.cu", "saxpy");
  const Stream stream = gpu().create_stream();
  const Tensor x = Tensor::empty(stream, f32, {1000});
  saxpy.launch(elements(1000).block(64).cluster(2).shared_bytes(100 << 10), 2.0F, x, x, 1000);

  const stand_in::Launch seen = controls().last_launch;
  EXPECT_EQ(seen.grid, (Triple{16, 1, 1}));
  EXPECT_EQ(seen.block, (Triple{64, 1, 1}));
  EXPECT_EQ(seen.cluster, (Triple{2, 1, 1}));
  EXPECT_EQ(seen.shared_bytes, 100 << 10);
  EXPECT_EQ(seen.stream, stream.native_handle());
  const void* const address = x.data();
  EXPECT_EQ(std::memcmp(seen.arguments[1].data(), &address, sizeof address), 0);
  EXPECT_EQ(gpu().wrap_stream(stream.native_handle()), stream);

  saxpy.launch(elements(0), 2.0F, x, x, 0);
  EXPECT_EQ(stats().launches, 1);
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "argument 4 of saxpy is a value of 8 bytes",
                         [&] { saxpy.launch(elements(1), 2.0F, x, x, std::int64_t{1}); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "argument 3 of saxpy is on cuda:1", [&] {
    saxpy.launch(elements(1), 2.0F, x, Tensor::empty(gpu(1), f32, {1}), 1);
  }));
}

TEST_IN_CHILD(NewThreadsLaunchOnTwoDevicesAtOnce) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([first = idle(gpu(thread % 2)), thread] {
      first.launch(elements(1));
      for (int round = 0; round < 50; ++round) {
        const Device device = gpu((thread + round) % 2);
        const Tensor x = Tensor::from_host(device.create_stream(), {1}, std::vector{round});
        device.kernels().add("idle", idle(device));
        device.kernels().get("idle").launch(elements(1).on(x.stream()));
        EXPECT_EQ(x.copy_to(device).to_vector<int>()[0], round);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(stats().compiles, 1);
  EXPECT_EQ(controls().loads, 2);
}

TEST_IN_CHILD(AChildOfAProcessThatUsedTheGpuGetsAClearError) {
  const Kernel kernel = idle();
  std::optional<Tensor> x = Tensor::zeros(gpu().create_stream(), f32, {1});
  in_child([&] {
    for (const std::function<void()>& use : std::vector<std::function<void()>>{
             [&] { kernel.launch(elements(1)); }, [&] { x->wait(); }, [] { gpu(); },
             [&] { Tensor::empty(x->stream(), f32, {1}); }}) {
      EXPECT_TRUE(fails_with(ErrorKind::unavailable, "forked", use));
    }
    x.reset();
    EXPECT_EQ(Device::best().name(), "cpu");
  });
  EXPECT_EQ(x->to_vector<float>()[0], 0);
}

TEST_F(CudaDriver, AnotherArchitectureOrDriverIsAMiss) {
  const auto expect_compiles = [](int count, int capability, int version) {
    in_child([&] {
      controls().capability = capability;
      controls().driver_version = version;
      idle();
      EXPECT_EQ(stats().compiles, count) << capability << " " << version;
    });
  };
  expect_compiles(1, 90, 13000);
  expect_compiles(0, 90, 13000);
  expect_compiles(1, 80, 13000);
  expect_compiles(1, 90, 13010);
}

TEST_F(CudaDriver, ACachedCubinThatTheDriverRejectsIsCompiledAgain) {
  in_child([] { idle(); });
  in_child([] {
    controls().loads_to_reject = 1;
    idle();
    EXPECT_EQ(stats().compiles, 1);
  });
}

// A driver loads the cubins of an NVRTC that is newer within its major version, but not its PTX.
TEST_IN_CHILD(AKnownGpuIsGivenACubin) {
  idle();
  EXPECT_TRUE(controls().last_image.starts_with("\177ELF"));
}

TEST_IN_CHILD(AGpuNewerThanNvrtcIsGivenPtxForTheNewestKnown) {
  controls().capability = 990;
  idle();
  const int newest = cuda::NvrtcApi(cuda::newest_major).architectures.back();
  EXPECT_NE(controls().last_image.find(".target sm_" + std::to_string(newest)), std::string::npos);
}

TEST_IN_CHILD(TheToolkitsHeadersAndThePreludeAreFound) {
  gpu().compile(R"(
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <braze/prelude.cuh>
#include "mine.h"
__global__ void k(__half* x, braze::bfloat16* y) {
  cooperative_groups::this_thread_block().sync();
  *y = braze::block_reduce(__half2float(*x)) + braze::warp_reduce(MINE, braze::Max());
})",
                "k", {.defines = {{"TWO", "2"}}, .headers = {{"mine.h", "#define MINE TWO"}}});
}

TEST_IN_CHILD(AFailureQuotesTheLineOrListsTheKernels) {
  const std::string broken = "__global__ void k() {\n  int x = oops + 1;\n}";
  EXPECT_TRUE(
      fails_with(ErrorKind::compile, "int x = oops + 1;", [&] { gpu().compile(broken, "k"); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "no kernel 'other'",
                         [] { gpu().compile("__global__ void k() {}", "other"); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "it has one, two",
                         [] { gpu().load_binary(".entry one() .entry two()", "three"); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::compile, "cut short", [] { gpu().load_binary("\177ELF", "k"); }));
}

TEST_IN_CHILD(MemoryIsReusedOnItsOwnStreamAlone) {
  const Stream stream = gpu().create_stream();
  const void* const first = Tensor::empty(stream, u8, {100'000}).data();
  EXPECT_EQ(Tensor::empty(stream, u8, {99'000}).data(), first);
  EXPECT_NE(Tensor::empty(gpu(), u8, {100'000}).data(), first);
  EXPECT_EQ(controls().allocations, 2);
  gpu().trim();
  EXPECT_EQ(controls().bytes_in_use, 0);
}

TEST_IN_CHILD(ASharedWorkspaceGoesWithTheLastOfItsRecordings) {
  const auto record = [](device::SharedWorkspace& workspace) {
    return Access::context(gpu()).device().record(
        workspace, 1, [](std::size_t, device::Stream& recorder) {
          static_cast<braze::gpu::Stream&>(recorder).allocate(1 << 20);
        });
  };
  std::array<device::SharedWorkspace, 2> workspaces;
  std::array recordings = {record(workspaces[0]), record(workspaces[0]), record(workspaces[1])};

  std::vector<std::size_t> mebibytes;
  for (std::unique_ptr<device::Recording>& recording : recordings) {
    recording = nullptr;
    gpu().trim();
    mebibytes.push_back(controls().bytes_in_use >> 20);
  }
  EXPECT_EQ(mebibytes, (std::vector<std::size_t>{2, 1, 0}));
}

TEST_IN_CHILD(KeptMemoryIsFreedBeforeAnAllocationFails) {
  controls().memory_bytes = 1'000'000;
  Tensor::zeros(gpu().create_stream(), u8, {400'000});
  const Tensor all = Tensor::empty(gpu(), u8, {999'000});
  EXPECT_TRUE(fails_with(ErrorKind::out_of_memory, "2000 bytes: 1000 of 1000000 are free",
                         [] { Tensor::empty(gpu(), u8, {2000}); }));
}

TEST_IN_CHILD(AKernelsFaultIsAnErrorOfTheDevice) {
  const Tensor x = Tensor::zeros(gpu().create_stream(), f32, {1});
  controls().fault = 700;
  EXPECT_TRUE(fails_with(ErrorKind::device, "ERROR_700", [&] { x.wait(); }));
  EXPECT_TRUE(fails_with(ErrorKind::device, "ERROR_700", [] { idle(); }));
}

}  // namespace
}  // namespace braze::testing
