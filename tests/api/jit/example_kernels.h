// The kernels of examples/kernels, with inputs for which every result is exact.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braze::testing {

/// Each takes `scale` if it has one, then the input, the output and the sizes.
struct ExampleKernel {
  std::string name;
  std::string entry;
  std::array<std::int64_t, 3> threads;
  /// All 0 for any.
  std::array<std::int64_t, 3> block;
  std::optional<float> scale;
  std::vector<int> sizes;
  std::vector<float> input;
  /// The output starts as ones.
  std::vector<float> expected;

  std::string file() const { return "examples/kernels/" + name + ".cu"; }
};

inline std::vector<float> small_integers(int count) {
  std::vector<float> values(count);
  for (int index = 0; index < count; ++index) {
    values[index] = static_cast<int>(index * 2654435761U >> 24) - 128;
  }
  return values;
}

inline std::vector<ExampleKernel> example_kernels() {
  std::vector<ExampleKernel> all;
  const auto add = [&](ExampleKernel kernel, int inputs, int outputs, auto element) {
    kernel.input = small_integers(inputs);
    for (int index = 0; index < outputs; ++index) {
      kernel.expected.push_back(element(kernel.input.data(), index));
    }
    all.push_back(std::move(kernel));
  };

  add({"saxpy", "saxpy", {10007, 1, 1}, {}, 2, {10007}}, 10007, 10007,
      [](const float* in, int i) { return 2 * in[i] + 1; });
  add({"transpose", "transpose<float>", {131, 18, 1}, {32, 8, 1}, {}, {70, 131}}, 70 * 131,
      70 * 131, [](const float* in, int i) { return in[i % 70 * 131 + i / 70]; });
  add({"stencil", "stencil", {45, 19, 7}, {}, {}, {45, 19, 7}}, 45 * 19 * 7, 45 * 19 * 7,
      [](const float* in, int i) {
        float sum = -6 * in[i];
        for (const auto& [stride, size] : {std::pair(1, 45), {45, 19}, {45 * 19, 7}}) {
          sum += i / stride % size > 0 ? in[i - stride] : 0;
          sum += i / stride % size + 1 < size ? in[i + stride] : 0;
        }
        return sum;
      });
  add({"row_sums", "row_sums<float, 128>", {9 * 128, 1, 1}, {128, 1, 1}, {}, {1001}}, 9 * 1001, 9,
      [](const float* in, int row) {
        float sum = 0;
        std::for_each_n(in + row * 1001, 1001, [&](float value) { sum += value; });
        return sum;
      });
  add({"relu", "relu", {56 * 224, 1, 1}, {224, 1, 1}}, 64 * 112 * 112, 64 * 112 * 112,
      [](const float* in, int i) { return std::max(in[i], 0.0F); });
  return all;
}

}  // namespace braze::testing
