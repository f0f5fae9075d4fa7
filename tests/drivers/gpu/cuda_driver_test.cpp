// The CUDA driver's logic and error paths, with the real NVRTC and the mock for libcuda.
#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <latch>
#include <map>
#include <sstream>
#include <thread>

#include "api/jit/access.h"
#include "api/jit/c_boundary.h"
#include "api/jit/example_kernels.h"
#include "base/format.h"
#include "base/shared_library.h"
#include "braze/jit.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/cuda/toolkit.h"
#include "drivers/gpu/stream.h"
#include "mock/mock.h"
#include "support/child.h"
#include "support/errors.h"
#include "support/skip.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

using mock::controls;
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

  static Stream thread_stream() {
    return gpu().wrap_stream(reinterpret_cast<void*>(braze::gpu::per_thread_stream));
  }
  static const device::Target& target() { return Access::context(gpu()).device().target(); }

  /// Whether the capture that a caller makes around `work`, in the strictest mode, is still valid.
  static bool capture_survives(const Stream& stream, const std::function<void()>& work) {
    const cuda::CudaApi api;
    auto* const handle = static_cast<cuda::StreamHandle>(stream.native_handle());
    api.begin_capture(handle, 0);
    work();
    cuda::GraphHandle graph = nullptr;
    const cuda::Result result = api.end_capture(handle, &graph);
    api.graph_destroy(graph);
    return result == cuda::success;
  }

  void install(int version, const std::string& file) const {
    std::filesystem::create_directories(std::filesystem::path(cache.path(file)).parent_path());
    std::filesystem::copy_file(format("{}/liblibrary_{}.so", MOCK_LIBRARIES, version),
                               cache.path(file));
  }
  static std::string report_of(const std::string& library) {
    const std::vector<Backend> all = backends();
    const auto& libraries = std::ranges::find(all, "cuda", &Backend::name)->libraries;
    return std::ranges::find_if(libraries, [&](const auto& each) { return each.name == library; })
        ->detail;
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

  const mock::Launch seen = controls().last_launch;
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

mock::Map passed_map(std::size_t position) {
  mock::Map map{};
  std::memcpy(&map, controls().last_launch.arguments.at(position).data(), sizeof map);
  return map;
}

TEST_IN_CHILD(ATensorMapReachesTheDriverWithItsInnermostAxisFirst) {
  const Kernel transpose = gpu().compile_file("examples/kernels/transpose_tma.cu", "transpose");
  const Tensor whole = Tensor::empty(gpu(), f16, {2, 9, 7, 64});
  const Tensor part = Tensor::wrap(gpu(), f16, {100, 20}, whole.data(), {24, 1});
  const MappedTensor tiles(part, {.box = {16, 8}, .swizzle = 32});
  const MappedTensor windows(whole, {.box = {128, 64},
                                     .steps = {1, 2, 3, 1},
                                     .lower_corner = {-1, -2},
                                     .upper_corner = {-3, -4}});
  transpose.launch(elements(1), tiles, windows);

  EXPECT_EQ(passed_map(0).address, reinterpret_cast<std::uintptr_t>(whole.data()));
  EXPECT_EQ(passed_map(0).type, braze::gpu::map_of_f16);
  EXPECT_EQ(passed_map(0).swizzle, braze::gpu::map_swizzled_in_32);
  EXPECT_EQ(join(passed_map(0).extents), "20, 100, 0, 0, 0");
  EXPECT_EQ(join(passed_map(0).stride_bytes), "48, 0, 0, 0");
  EXPECT_EQ(join(passed_map(0).box), "8, 16, 0, 0, 0");
  EXPECT_EQ(join(passed_map(1).box), "64, 128, 0, 0, 0");
  EXPECT_EQ(join(passed_map(1).steps), "1, 3, 2, 1, 0");
  EXPECT_EQ(join(passed_map(1).lower), "-2, -1, 0");
  EXPECT_EQ(join(passed_map(1).upper), "-4, -3, 0");
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument,
                         "is a pointer of 8 bytes, but the parameter has 128",
                         [&] { transpose.launch(elements(1), tiles, whole); }));
}

TEST_IN_CHILD(CPassesTensorMapsToo) {
  const braze_kernel transpose{
      gpu().compile_file("examples/kernels/transpose_tma.cu", "transpose")};
  const braze_tensor tensor{Tensor::empty(gpu(), f32, {50, 40})};
  const std::array box = {16, 32};
  const braze_tensor_map_options options = {.box = box.data()};
  braze_tensor_map* map = nullptr;
  ASSERT_EQ(braze_tensor_map_create(&tensor, &options, &map), BRAZE_OK);

  const std::array arguments = {braze_tensor_map_argument(map), braze_tensor_map_argument(map)};
  const braze_launch launch = braze_elements(1, 1, 1);
  EXPECT_EQ(braze_kernel_launch(&transpose, &launch, arguments.data(), 2), BRAZE_OK);
  braze_tensor_map_release(map);
  EXPECT_EQ(join(passed_map(1).extents), "40, 50, 0, 0, 0");
  EXPECT_EQ(join(passed_map(1).box), "32, 16, 0, 0, 0");
}

TEST_IN_CHILD(ARefusedTensorMapNamesTheAlignmentOrExtent) {
  const Tensor memory = Tensor::empty(gpu(), f32, {4096});
  const auto refuses = [&](const char* message, const Extents& shape, const Extents& strides,
                           const TensorMapOptions& options, int offset = 0) {
    float* const first = static_cast<float*>(memory.data()) + offset;
    return fails_with(ErrorKind::invalid_argument, message, [&] {
      MappedTensor(Tensor::wrap(gpu(), f32, shape, first, strides), options);
    });
  };
  EXPECT_TRUE(refuses("aligned to 16 bytes, but lies 4 past", {8, 8}, {}, {{8, 8}}, 1));
  EXPECT_TRUE(refuses("stride along axis 0 is 28 bytes", {8, 7}, {}, {{8, 8}}));
  EXPECT_TRUE(refuses("last axis has a stride of 8", {8, 8}, {1, 8}, {{8, 8}}));
  EXPECT_TRUE(refuses("extent along axis 1 is 0", {8, 0}, {}, {{8, 8}}));
  EXPECT_TRUE(refuses("number of axes is 0", {}, {}, {}));
  EXPECT_TRUE(refuses("box must have 2 numbers, not 1", {8, 8}, {}, {{8}}));
  EXPECT_TRUE(refuses("box along axis 0 is 257", {8, 8}, {}, {{257, 8}}));
  EXPECT_TRUE(refuses("box has 12 bytes", {8, 8}, {}, {{8, 3}}));
  EXPECT_TRUE(refuses("more than its swizzle's 64", {8, 8}, {}, {{8, 32}, 64}));
  EXPECT_TRUE(refuses("step along axis 0 is 9", {8, 8}, {}, {{8, 8}, 0, {9, 1}}));
  EXPECT_TRUE(refuses("lower corner along axis 1 is -129", {1, 8, 8, 8}, {},
                      {{8, 8}, 0, {}, {-129, 0}, {0, 0}}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "sm_90 or later", [] {
    MappedTensor(Tensor::empty(Device::open("cpu"), f32, {8}), {{8}});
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
    return Access::context(gpu()).device().recorder()->capture(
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

TEST_IN_CHILD(MemoryAtEverGrowingSizesStaysNearWhatIsInUse) {
  for (std::int64_t mebibytes = 1; mebibytes <= 240; ++mebibytes) {
    Tensor::empty(gpu(), u8, {mebibytes << 20});
  }
  EXPECT_LE(controls().bytes_in_use >> 20, 256);
}

TEST_IN_CHILD(ACallersCaptureSurvivesAllThatFreesOrWaits) {
  const Stream captured = gpu().create_stream();
  const Stream other = gpu().create_stream();
  controls().memory_bytes = 100 << 20;
  const auto leave_idle = [&] { Tensor::zeros(other, u8, {60 << 20}); };
  const std::map<std::string, std::function<void()>> actions = {
      {"trim", [] { gpu().trim(); }},
      {"no room", [&] { Tensor::empty(captured, u8, {70 << 20}); }},
      {"outgrown", [&] { Tensor::empty(other, u8, {70 << 20}); }},
      {"module", [] { gpu().load_binary(".entry one()", "one"); }},
      {"pinned", [] { gpu().allocate_pinned(1); }},
      {"stream", [] { gpu().create_stream(); }},
      {"read", [&] { Tensor::zeros(other, f32, {1}).to_vector<float>(); }},
      {"event", [&] { other.record().wait(); }}};

  for (const auto& [name, action] : actions) {
    gpu().trim();
    leave_idle();
    EXPECT_TRUE(capture_survives(captured, action)) << name;
    EXPECT_TRUE(capture_survives(captured, [&action = action] { std::jthread{action}; })) << name;
  }
  EXPECT_TRUE(capture_survives(captured, [] { gpu().trim(); }));
  EXPECT_EQ(controls().bytes_in_use, 0);
}

TEST_IN_CHILD(OneBinaryIsLoadedOnce) {
  gpu().load_binary(".entry one()", "one");
  gpu().load_binary(".entry one()", "one");
  EXPECT_EQ(controls().loads, 1);
}

TEST_IN_CHILD(ATensorOfOneThreadsDefaultStreamIsWaitedForOnAnother) {
  const Tensor x = Tensor::from_host(thread_stream(), {1}, std::vector{0});
  const std::vector<std::function<int()>> ways = {
      [&] { return x.to_vector<int>()[0]; },
      [&] { return x.copy_to(thread_stream()).to_vector<int>()[0]; },
      [&] { return x.copy_to(gpu().create_stream()).to_vector<int>()[0]; },
      [&] {
        x.wait();
        return *static_cast<int*>(x.data());
      }};
  for (int value = 1; value <= std::ssize(ways); ++value) {
    x.write_async(&value);
    std::jthread([&] { EXPECT_EQ(ways[value - 1](), value); });
  }
}

TEST_IN_CHILD(AThreadWaitsForWhatAnotherQueuesOnItsDefaultStream) {
  const Tensor x = Tensor::from_host(thread_stream(), {1}, std::vector{0});
  const int value = 7;
  std::latch queued(1);
  std::latch seen(1);
  const std::jthread other([&] {
    x.write_async(&value);
    queued.count_down();
    seen.wait();
  });
  queued.wait();
  x.wait();
  EXPECT_EQ(*static_cast<int*>(x.data()), value);
  seen.count_down();
}

TEST_IN_CHILD(TheWorkOfAThreadThatHasEndedIsDone) {
  std::optional<Tensor> x;
  const int value = 7;
  std::thread([&] {
    x = Tensor::from_host(thread_stream(), {1}, std::vector{0});
    x->write_async(&value);
  }).join();
  EXPECT_EQ(x->to_vector<int>()[0], value);
}

TEST_IN_CHILD(TheDriverSaysHowLargeAClusterIsOnceTheDeviceIsUsed) {
  controls().units = 16;
  controls().cluster_blocks = 4;
  EXPECT_EQ(Device::best().architecture(), "sm_90");
  EXPECT_EQ(controls().contexts, 0);

  EXPECT_EQ(target().max_cluster_blocks, 4);
  idle().launch(grid(8, 1).cluster(4));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "allows 4",
                         [] { idle().launch(grid(8, 1).cluster(8)); }));
}

TEST_IN_CHILD(ADriverThatCannotCompilePtxStillRunsCubins) {
  controls().units = 16;
  controls().takes_ptx = false;
  idle().launch(grid(8, 1).cluster(8));
  EXPECT_EQ(controls().last_launch.cluster, (Triple{8, 1, 1}));
}

TEST_IN_CHILD(AV100GetsTheLibrariesThatSupportIt) {
  install(130000, "new/lib/libcublasLt.so.13");
  install(91200, "new/lib/libcudnn.so.9");
  cache.write("new/include/cudnn_version.h", "#define CUDNN_MINOR 12\n");
  install(120901, "old/lib/libcublasLt.so.12");
  install(91002, "old/lib/libcudnn.so.9");
  cache.write("old/include/cudnn_version.h", "#define CUDNN_MINOR 10\n");
  setenv("CUDA_HOME", cache.path("new").c_str(), 1);
  setenv("CUDA_PATH", cache.path("old").c_str(), 1);
  controls().capability = 70;

  EXPECT_NE(Access::context(gpu()).library("cuBLASLt"), nullptr);
  EXPECT_TRUE(report_of("cuBLASLt").starts_with("12.")) << report_of("cuBLASLt");
  EXPECT_TRUE(report_of("cuDNN").starts_with("9.10.2")) << report_of("cuDNN");
  EXPECT_FALSE(report_of("NVRTC").starts_with("13.")) << report_of("NVRTC");

  std::ostringstream loaded;
  loaded << std::ifstream("/proc/self/maps").rdbuf();
  EXPECT_EQ(loaded.str().find("libcublasLt.so.13"), std::string::npos);
}

TEST_IN_CHILD(ACudnnThatHasDroppedTheGpuIsNotUsed) {
  install(91200, "new/lib/libcudnn.so.9");
  setenv("CUDA_HOME", cache.path("new").c_str(), 1);
  const SharedLibrary held("the process's cuDNN", {cache.path("new/lib/libcudnn.so.9")});
  controls().capability = 70;

  EXPECT_NE(report_of("cuDNN").find("needs cuDNN 9.10 or older"), std::string::npos);
  EXPECT_EQ(Access::context(gpu()).library("cuDNN"), nullptr);
}

TEST_IN_CHILD(AKernelsFaultIsAnErrorOfTheDevice) {
  const Tensor x = Tensor::zeros(gpu().create_stream(), f32, {1});
  controls().fault = 700;
  EXPECT_TRUE(fails_with(ErrorKind::device, "ERROR_700", [&] { x.wait(); }));
  EXPECT_TRUE(fails_with(ErrorKind::device, "ERROR_700", [] { idle(); }));
}

}  // namespace
}  // namespace braze::testing
