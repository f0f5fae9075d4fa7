// The end of a transformer's layer, built in code, compiled once and run at several shapes.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>

#include "braze/program.h"
#include "braze/stats.h"

namespace {

using Clock = std::chrono::steady_clock;

/// h = x + residual, and the layer norm of h, written out in plain operations.
braze::Graph add_and_normalise() {
  braze::Graph g;
  const auto rows = g.dim("rows");
  const auto width = g.dim("width");
  const auto x = g.input("x", braze::f32, {rows, width});
  const auto residual = g.input("residual", braze::f32, {rows, width});
  const auto weight = g.input("weight", braze::f32, {width});

  const auto h = x + residual;
  const auto centred = h - mean(h, -1, braze::keep_dims);
  const auto variance = mean(centred * centred, -1, braze::keep_dims);
  g.output("h", h);
  g.output("y", centred * rsqrt(variance + 1e-5) * weight);
  return g;
}

braze::Tensor random_tensor(const braze::Device& device, std::int64_t rows, std::int64_t width) {
  static std::minstd_rand generator;
  std::uniform_real_distribution<float> distribution(-1, 1);
  std::vector<float> elements(rows * width);
  for (float& element : elements) {
    element = distribution(generator);
  }
  return braze::Tensor::from_host(device, {rows, width}, elements);
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Calls in batches, so that waiting for the device is a small part of the time.
double seconds_per_call(const braze::Program& program, const braze::Tensors& inputs,
                        const braze::Tensors& outputs) {
  constexpr double duration = 0.3;
  constexpr int batch = 10;

  int calls = 0;
  const auto start = Clock::now();
  while (seconds_since(start) < duration) {
    for (int call = 0; call < batch; ++call, ++calls) {
      program.run(inputs, outputs);
    }
    outputs.at("y").wait();
  }
  return seconds_since(start) / calls;
}

/// Every row of a layer norm has a mean square of 1, so this is 0 but for rounding and epsilon.
double worst_row_error(const braze::Tensor& y) {
  const std::vector<float> elements = y.to_vector<float>();
  const std::int64_t width = y.shape()[1];
  double worst = 0;
  for (std::size_t row = 0; row < elements.size(); row += width) {
    double squares = 0;
    for (std::int64_t column = 0; column < width; ++column) {
      squares += elements[row + column] * elements[row + column];
    }
    const double error = std::abs(squares / width - 1);
    worst = std::isnan(error) || error > worst ? error : worst;
  }
  return worst;
}

void run_shape(const braze::Program& program, std::int64_t rows, std::int64_t width) {
  const braze::Device device = program.device();
  const braze::Tensors inputs = {
      {"x", random_tensor(device, rows, width)},
      {"residual", random_tensor(device, rows, width)},
      {"weight", braze::Tensor::from_host(device, {width}, std::vector<float>(width, 1))}};

  const braze::Stats before = braze::stats();
  const auto start = Clock::now();
  const braze::Tensors outputs = program.run(inputs);
  outputs.at("y").wait();
  const double first_call = seconds_since(start);

  if (!(worst_row_error(outputs.at("y")) < 1e-3)) {
    throw std::runtime_error("the result is not normalised");
  }

  const double seconds = seconds_per_call(program, inputs, outputs);
  const double bytes = 4.0 * inputs.at("x").byte_count() + inputs.at("weight").byte_count();
  const braze::Stats after = braze::stats();
  std::printf("%7ld x %-6ld %8zu %9lu %7lu %6lu %12.2f %11.1f %8.1f\n", rows, width,
              program.kernel_count(), after.compiles - before.compiles,
              after.cache_hits - before.cache_hits, after.compile_waits - before.compile_waits,
              first_call * 1e3, seconds * 1e6, bytes / seconds * 1e-9);
}

}  // namespace

int main() try {
  const braze::Device device = braze::Device::best();
  const braze::Graph graph = add_and_normalise();
  const braze::Program program = braze::compile(graph, device);

  std::printf("%s\n", graph.to_text().c_str());
  std::printf("%zu operations on %s (%s)\n\n", program.operation_count(), device.name().c_str(),
              device.description().c_str());
  std::printf("%7s x %-6s %8s %9s %7s %6s %12s %11s %8s\n", "rows", "width", "kernels", "compiles",
              "cached", "waits", "first (ms)", "then (us)", "GB/s");

  for (const auto& [rows, width] :
       {std::pair(8192, 1024), {4099, 1001}, {65536, 128}, {512, 16384}, {7, 768}}) {
    run_shape(program, rows, width);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "demo: %s\n", error.what());
  return 1;
}
