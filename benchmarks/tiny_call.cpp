// The time of a whole call to a tiny program on the CPU, from C++.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "braze/graph.h"
#include "braze/options.h"
#include "braze/program.h"

namespace {

/// In the quickest of many short runs, which is the one that nothing interrupted.
template <typename Call>
double nanoseconds(Call call) {
  constexpr int runs = 200;
  constexpr int calls = 1000;
  std::chrono::duration<double, std::nano> best = std::chrono::hours(1);
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) {
      call();
    }
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count() / calls;
}

}  // namespace

int main() {
  braze::Options options = braze::options();
  options.variants = braze::Variants::wait;
  braze::set_options(options);

  braze::Graph graph;
  const braze::Dim n = graph.dim("n");
  graph.output("z", graph.input("x", braze::f32, {n}) * 2 + graph.input("y", braze::f32, {n}));
  const braze::Device cpu = braze::Device::open("cpu");
  const braze::Program program = braze::compile(graph, cpu);

  const std::vector inputs(2, braze::Tensor::zeros(cpu, braze::f32, {16}));
  std::printf("2x + y on 16 elements, with a new result each call\n");
  std::printf("call, by position: %.0f ns\n", nanoseconds([&] { program.call(inputs); }));
  std::printf("run, by name: %.0f ns\n",
              nanoseconds([&] { program.run({{"x", inputs[0]}, {"y", inputs[1]}}); }));
}
