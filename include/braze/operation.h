// Custom operations, which put hand-written kernels into graphs and ONNX models.
//
//   const braze::Operation swish = {
//       .name = "com.example.Swish",
//       .inputs = "x: f32[m, n]",
//       .outputs = "y: f32[m, n]",
//       .attributes = "beta: f32 = 1",
//       .kernels = {{"cuda", source, "swish", "elements(m * n)", "beta, i64(m * n)"}},
//       .graph = "y = x * sigmoid(beta * x)"};
#pragma once

#include <map>
#include <string>
#include <vector>

#include "braze/device.h"
#include "braze/graph.h"

namespace braze {

struct OperationKernel {
  /// "cuda", "hip", "opencl", "sycl", "llvm", or for a described dialect "plugin:ARCHITECTURE".
  std::string dialect;
  std::string source;
  std::string entry;
  /// As a Launch is written, over the sizes: "grid(m).block(256).shared_bytes(4 * n)".
  std::string launch;
  /// The values that follow the pointers to the inputs, outputs and scratch: "beta, i32(n)".
  std::string arguments = {};
  CompileOptions options = {};
};

/// Its outputs must depend on nothing but its inputs and attributes.
struct Operation {
  /// In an ONNX model, it serves the nodes whose domain and type, with a dot between, are this.
  std::string name;
  /// "x: f32[m, n], w: f32[n]". The inputs' shapes name the sizes that all else may use.
  std::string inputs;
  std::string outputs;
  std::string scratch = {};
  /// "beta: f32 = 1, k: i64". An integer is also a size.
  std::string attributes = {};
  /// Those in the device's dialect run in this order.
  std::vector<OperationKernel> kernels = {};
  /// For devices that have no kernel: statements of graph text that define the outputs.
  std::string graph = {};
};

/// Adds the operation to the inputs' graph, and returns its outputs.
std::vector<Value> custom(const Operation& operation, const std::vector<Value>& inputs,
                          const std::map<std::string, Operand>& attributes = {});

}  // namespace braze
