#include "api/graph/workloads.h"

#include <functional>
#include <map>

namespace braze::testing {
namespace {

using Values = std::vector<Value>;

struct Input {
  DType type;
  /// A letter for each axis, which names its size, or else a digit.
  std::string axes;
};

/// Inputs of bf16 are widened for `body`, and the results take the first input's type. Each call
/// gives the sizes of a, b, c and so on.
Workload make(const char* name, const std::vector<Input>& inputs,
              const std::vector<reference::Sizes>& calls,
              const std::function<Values(const Values&)>& body) {
  Workload workload{.name = name, .calls = {calls.size(), std::vector<reference::Sizes>()}};
  std::map<char, Dim> dims;
  Values values;
  for (const auto& [type, axes] : inputs) {
    std::vector<Dim> shape;
    for (auto& call : workload.calls) {
      call.emplace_back();
    }
    for (const char axis : axes) {
      if (!dims.contains(axis)) {
        dims.emplace(axis, axis < 'a' ? Dim(axis - '0') : workload.graph.dim({axis}));
      }
      shape.push_back(dims.at(axis));
      for (std::size_t call = 0; call < calls.size(); ++call) {
        workload.calls[call].back().push_back(axis < 'a' ? axis - '0' : calls[call][axis - 'a']);
      }
    }
    const Value input = workload.graph.input("x" + std::to_string(values.size()), type, shape);
    values.push_back(type == bf16 ? cast(input, f32) : input);
  }

  int count = 0;
  for (const Value& result : body(values)) {
    workload.graph.output("y" + std::to_string(count++), cast(result, inputs[0].type));
  }
  return workload;
}

Value half(const Value& x, int which) {
  return narrow(x, -1, x.size(-1) / 2 * which, x.size(-1) / 2);
}

Values adam(const Values& x) {
  const Value first = 0.9 * x[2] + 0.1 * x[1];
  const Value second = 0.999 * abs(x[3]) + 0.001 * x[1] * x[1];
  return {x[0] - 1e-3 * first / (sqrt(second) + 1e-8), first, second};
}

Values layernorm_backward(const Values& x) {
  const Value unit = (x[1] - x[3]) * x[4];
  const Value scaled = x[0] * x[2];
  const Value along = mean(scaled * unit, -1, keep_dims);
  return {(scaled - mean(scaled, -1, keep_dims) - unit * along) * x[4], sum(x[0] * unit, 0),
          sum(x[0], 0)};
}

Values cross_entropy(const Values& x) {
  const Value peak = max(x[0], -1, keep_dims);
  const Value total = sum(exp(x[0] - peak), -1, keep_dims);
  return {squeeze(log(total) + peak - take_along_axis(x[0], expand_dims(x[1], 1), 1), 1)};
}

}  // namespace

std::vector<Workload> workloads() {
  // Short rows of an odd width, rows that fill whole vectors, and rows longer than 16 KB.
  const std::vector<reference::Sizes> rows = {{37, 45}, {5, 768}, {2, 9002}};
  const Input matrix = {bf16, "ab"};
  const Input vector = {bf16, "b"};
  return {
      make("relu", {{f32, "abcd"}}, {{1, 4, 12, 12}, {3, 5, 7, 9}},
           [](const Values& x) { return Values{relu(x[0])}; }),
      make("bias_gelu", {matrix, vector}, rows,
           [](const Values& x) { return Values{gelu(x[0] + x[1])}; }),
      make("swiglu", {matrix}, rows,
           [](const Values& x) { return Values{silu(half(x[0], 0)) * half(x[0], 1)}; }),
      make("rope", {{bf16, "abc8"}, {bf16, "b18"}, {bf16, "b18"}}, {{2, 16, 4}, {3, 7, 5}},
           [](const Values& x) {
             return Values{x[0] * x[1] + concatenate({-half(x[0], 1), half(x[0], 0)}, -1) * x[2]};
           }),
      make("adam", std::vector<Input>(4, {f32, "a"}), {{4096}, {1003}}, adam),
      make("transpose_add", {matrix, {bf16, "ba"}}, {{64, 128}, {67, 45}},
           [](const Values& x) { return Values{x[0] + transpose(x[1], {1, 0})}; }),
      make("add_layernorm", {matrix, matrix, vector, vector}, rows,
           [](const Values& x) {
             return Values{x[0] + x[1], layer_norm(x[0] + x[1]) * x[2] + x[3]};
           }),
      make("rmsnorm", {matrix, vector}, rows,
           [](const Values& x) {
             return Values{x[0] * rsqrt(mean(x[0] * x[0], -1, keep_dims) + 1e-5) * x[1]};
           }),
      make("softmax", {matrix}, rows, [](const Values& x) { return Values{softmax(x[0])}; }),
      make("cross_entropy", {matrix, {i64, "a"}}, rows, cross_entropy),
      make("layernorm_bwd", {matrix, matrix, vector, {f32, "a1"}, {f32, "a1"}}, rows,
           layernorm_backward),
      make("column_sum", {matrix}, {{40, 256}, {3001, 5}},
           [](const Values& x) { return Values{sum(x[0], 0)}; }),
      make("groupnorm_silu", {{bf16, "a4bcd"}, {bf16, "4b11"}, {bf16, "4b11"}},
           {{2, 2, 8, 8}, {1, 3, 7, 5}},
           [](const Values& x) { return Values{silu(layer_norm(x[0], {2, 3, 4}) * x[1] + x[2])}; }),
      make("batchnorm_relu", {{bf16, "abcd"}, {bf16, "d"}, {bf16, "d"}},
           {{2, 8, 8, 32}, {3, 7, 5, 9}},
           [](const Values& x) { return Values{relu(layer_norm(x[0], {0, 1, 2}) * x[1] + x[2])}; }),
  };
}

}  // namespace braze::testing
