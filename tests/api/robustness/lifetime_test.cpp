// A process that serves for long, and one that ends at any moment.
#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <thread>

#include "braze/options.h"
#include "braze/program.h"
#include "braze/stats.h"
#include "jit/compile_queue.h"

namespace braze::testing {
namespace {

using Floats = std::vector<float>;

std::int64_t bytes_in_use() {
  jit::CompileQueue::shared().wait_until_idle();
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// There are a quarter of a million shapes, so most runs have a new one.
void serve(const Program& program, int runs, unsigned seed) {
  const Device cpu = program.device();
  std::mt19937 random(seed);
  const auto size = [&] { return static_cast<std::int64_t>(random() % 64); };
  Floats ones(std::size_t{64} * 64, 1);
  for (int run = 0; run < runs; ++run) {
    const std::int64_t m = size();
    const std::int64_t k = size();
    const std::int64_t n = size();
    const Tensors outputs = program.run({{"a", Tensor::wrap(cpu, f32, {m, k}, ones.data())},
                                         {"b", Tensor::wrap(cpu, f32, {k, n}, ones.data())}});
    ASSERT_EQ(outputs.at("y").to_vector<float>(), Floats(m, n * (k + 1)));
  }
}

TEST(Soak, MemoryStaysFlatOver100000RunsAtRandomShapesFrom8Threads) {
  const Program program = compile(Graph::from_text(R"(braze graph 1
    dim m, k, n
    input a: f32[m, k]
    input b: f32[k, n]
    output y = sum(matmul(a, b) + 1, 1))"),
                                  Device::open("cpu"));
  constexpr int thread_count = 8;
  unsigned seed = 0;
  const auto bytes_after = [&](int runs) {
    std::vector<std::jthread> threads;
    while (threads.size() < thread_count) {
      threads.emplace_back(serve, program, runs / thread_count, ++seed);
    }
    threads.clear();
    return bytes_in_use();
  };

  // The caches of launch lists and of idle memory are bounded, but their contents come and go. One
  // leak of malloc's smallest block in each run would be three times this allowance.
  const std::int64_t settled = bytes_after(10'000);
  const std::int64_t growth = bytes_after(100'000) - settled;
  RecordProperty("growth", static_cast<int>(growth));
  EXPECT_LT(growth, 1 << 20);
}

TEST(Soak, SizesThatDoNotRecurLeaveNoLaunchListsBehind) {
  Graph g;
  const Value x = g.input("x", f32, {g.dim("m"), 4});
  Value y = x;
  for (int layer = 0; layer < 50; ++layer) {
    y = matmul(x, matmul(transpose(y, {1, 0}), x));
  }
  g.output("y", y);
  const Program program = compile(g, Device::open("cpu"));

  Floats zeros(std::size_t{4} * 1024);
  const auto bytes_after = [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t m = end; m-- > first;) {
      program.run({{"x", Tensor::wrap(program.device(), f32, {m, 4}, zeros.data())}});
    }
    return bytes_in_use();
  };
  bytes_after(1000, 1024);
  const std::int64_t settled = bytes_after(980, 1000);
  // Each list takes over 20 KB.
  EXPECT_LT(bytes_after(780, 980) - settled, 1 << 20);
}

/// Returns when one kernel has been compiled in the background, and more are under way.
void start_compiling() {
  Options changed = options();
  changed.variants = Variants::background;
  changed.cache_size = 0;
  set_options(changed);

  // The matmuls keep the kernels apart.
  Graph g;
  const Value x = g.input("x", f32, {g.dim("m"), g.dim("n")});
  Value y = x;
  for (const auto function : {exp, tanh, erf}) {
    y = matmul(x * sum(function(y), 1, keep_dims), transpose(x, {1, 0}));
  }
  g.output("y", y);

  // As in a server, exit finds the program alive. Only the general variants take strided inputs.
  static const Program program = compile(g, Device::open("cpu"));
  float one = 1;
  program.run({{"x", Tensor::wrap(program.device(), f32, {64, 64}, &one, {0, 0})}});

  const Stats before = stats();
  program.run({{"x", Tensor::zeros(program.device(), f32, {64, 64})}});
  if (stats().compile_waits != before.compile_waits) {
    std::fputs("a call waited for a compile", stderr);
  }
  while (stats().compiles == before.compiles) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST(ExitDeathTest, IsCleanDuringABackgroundCompile) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto serve_and_exit = [] {
    alarm(120);
    start_compiling();
    std::exit(0);
  };
  EXPECT_EXIT(serve_and_exit(), ::testing::ExitedWithCode(0), "^$");
  EXPECT_EXIT(std::thread(serve_and_exit).join(), ::testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace braze::testing
