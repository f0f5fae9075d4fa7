// What the kernel runtime itself costs on an NVIDIA GPU: a launch beside a bare cuLaunchKernel, a
// disk hit beside a compile, and fast tuning beside exhaustive. Run it from the project's root.
#include <braze/jit.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using namespace braze;

template <typename Action>
double seconds_of(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// A new process has nothing in memory. Its context exists and its compiler is warm before
/// `measure` is called, since those are paid once and not for each kernel.
template <typename Measure>
auto in_new_process(Measure measure) {
  using Result = decltype(measure(Device::best()));
  void* shared =
      mmap(nullptr, sizeof(Result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  std::fflush(stdout);
  if (fork() == 0) {
    try {
      const Device device = Device::open("cuda:0");
      device.compile("__global__ void warm() {} // " + std::to_string(getpid()), "warm")
          .launch(elements(1));
      device.default_stream().synchronize();
      new (shared) Result(measure(device));
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(1);
    }
    std::fflush(stdout);
    _exit(0);
  }

  int status = 0;
  if (wait(&status) < 0 || status != 0) {
    throw std::runtime_error("a measurement failed");
  }
  return *static_cast<Result*>(shared);
}

template <typename... Parameters>
auto driver_function(const char* name) {
  return reinterpret_cast<int (*)(Parameters...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

int compare_launches(const Device& device) {
  // Both sides load this, which has the parameters of saxpy and does nothing.
  const char* const ptx = R"(.version 7.0
.target sm_50
.address_size 64
.visible .entry idle(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 count) { ret; }
)";
  const Kernel kernel = device.load_binary(ptx, "idle");
  void* module = nullptr;
  void* function = nullptr;
  if (driver_function<void**, const char*>("cuModuleLoadData")(&module, ptx) != 0 ||
      driver_function<void**, void*, const char*>("cuModuleGetFunction")(&function, module,
                                                                         "idle") != 0) {
    throw std::runtime_error("the driver did not load the kernel");
  }
  const auto bare =
      driver_function<void*, int, int, int, int, int, int, int, void*, void**, void**>(
          "cuLaunchKernel");

  float a = 2;
  int count = 1024;
  const Tensor x = Tensor::zeros(device, f32, {count});
  const Tensor y = Tensor::zeros(device, f32, {count});
  std::array addresses = {x.data(), y.data()};
  std::array<void*, 4> parameters = {&a, &addresses[0], &addresses[1], &count};

  // Fewer than the driver queues, so that no launch waits for the GPU.
  constexpr int launches = 500;
  std::array<std::vector<double>, 2> times;
  const auto round = [&](std::vector<double>& record, auto launch) {
    device.default_stream().synchronize();
    record.push_back(seconds_of([&] {
      for (int done = 0; done < launches; ++done) {
        launch();
      }
    }));
  };
  for (int rounds = 0; rounds < 301; ++rounds) {
    round(times[0],
          [&] { bare(function, 4, 1, 1, 256, 1, 1, 0, nullptr, parameters.data(), nullptr); });
    round(times[1], [&] { kernel.launch(elements(count), a, x, y, count); });
  }

  std::printf("%s\nlaunch: cuLaunchKernel %.3f us, Kernel::launch %.3f us, ratio %.3f\n",
              device.description().c_str(), median(times[0]) / launches * 1e6,
              median(times[1]) / launches * 1e6, median(times[1]) / median(times[0]));
  return 0;
}

void compare_cache() {
  constexpr std::array<std::array<const char*, 2>, 5> kernels = {
      {{"saxpy", "saxpy"},
       {"transpose", "transpose<float>"},
       {"stencil", "stencil"},
       {"row_sums", "row_sums<float, 256>"},
       {"relu", "relu"}}};
  const auto get_each = [&](const Device& device) {
    std::array<double, kernels.size()> medians{};
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      const std::string file = std::string("examples/kernels/") + kernels[index][0] + ".cu";
      std::vector<double> times;
      for (const char* copy : {"1", "2", "3", "4", "5"}) {
        times.push_back(seconds_of(
            [&] { device.compile_file(file, kernels[index][1], {.defines = {{"COPY", copy}}}); }));
      }
      medians[index] = median(times);
    }
    return medians;
  };

  const auto compiles = in_new_process(get_each);
  const auto hits = in_new_process(get_each);
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    std::printf("%-9s compile %6.1f ms, disk hit %.3f ms, ratio %.0f\n", kernels[index][0],
                compiles[index] * 1e3, hits[index] * 1e3, compiles[index] / hits[index]);
  }
}

struct Search {
  double seconds;
  int trials;
  std::int64_t rows;
  std::int64_t planes;
  Dim3 block;
};

struct Stencil {
  static constexpr int size = 256;

  explicit Stencil(const Device& device)
      : in(Tensor::zeros(device, f32, {size, size, size})), out(in.copy_to(device)) {}

  Kernel compile(std::int64_t rows, std::int64_t planes) const {
    return in.device().compile_file(
        "examples/kernels/stencil.cu", "stencil",
        {.defines = {{"ROWS", std::to_string(rows)}, {"PLANES", std::to_string(planes)}}});
  }

  static Launch launch(std::int64_t rows, std::int64_t planes) {
    return elements(size, size, size).per_thread({1, rows, planes});
  }

  Search search(Tune mode) const {
    const Kernel kernel = compile(1, 1);
    std::optional<Tuned> tuned;
    const double seconds = seconds_of([&] {
      tuned =
          tune(kernel, [](const Parameters& p) { return launch(p.at("ROWS"), p.at("PLANES")); },
               {in, out, size, size, size},
               {.parameters = {{"ROWS", {1, 2, 4, 8}}, {"PLANES", {1, 2, 4, 8}}}, .mode = mode});
    });
    return {seconds, tuned->trials, tuned->parameters.at("ROWS"), tuned->parameters.at("PLANES"),
            tuned->kernel.configuration(tuned->launch).block};
  }

  double time(const Search& winner) const {
    constexpr int launches = 20;
    const Kernel kernel = compile(winner.rows, winner.planes);
    const Event start = in.stream().record();
    for (int done = 0; done < launches; ++done) {
      kernel.launch(launch(winner.rows, winner.planes).block(winner.block), in, out, size, size,
                    size);
    }
    return in.stream().record().seconds_since(start) / launches;
  }

  Tensor in;
  Tensor out;
};

void compare_tuning() {
  const auto search = [](Tune mode) {
    clear_cache();
    return in_new_process([&](const Device& device) { return Stencil(device).search(mode); });
  };
  const std::array<Search, 3> searches = {Search{.rows = 1, .planes = 1, .block = {32, 8}},
                                          search(Tune::fast), search(Tune::exhaustive)};

  // The winners are timed afresh, by turns, so that neither keeps a lucky sample.
  const auto times = in_new_process([&](const Device& device) {
    const Stencil stencil(device);
    std::array<std::vector<double>, 3> samples;
    for (std::size_t turn = 0; turn < 21 * searches.size(); ++turn) {
      samples[turn % 3].push_back(stencil.time(searches[turn % 3]));
    }
    return std::array{median(samples[0]), median(samples[1]), median(samples[2])};
  });

  for (std::size_t index = 0; index < searches.size(); ++index) {
    const auto& [seconds, trials, rows, planes, block] = searches[index];
    std::printf(
        "%-10s %4d trials in %.2f s: ROWS=%ld PLANES=%ld block %ld,%ld,%ld runs in %.1f us\n",
        std::array{"untuned", "fast", "exhaustive"}[index], trials, seconds, rows, planes, block.x,
        block.y, block.z, times[index] * 1e6);
  }
  std::printf("fast over exhaustive: kernel %.3f, search %.3f\n", times[1] / times[2],
              searches[1].seconds / searches[2].seconds);
}

}  // namespace

int main() try {
  // NVRTC and the driver keep a cache of their own, which would hide what a compile costs.
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  Options settings;
  settings.cache_dir =
      std::filesystem::temp_directory_path() / ("braze-benchmark-" + std::to_string(getpid()));
  set_options(settings);

  in_new_process(compare_launches);
  compare_cache();
  compare_tuning();
  std::filesystem::remove_all(settings.cache_dir);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
