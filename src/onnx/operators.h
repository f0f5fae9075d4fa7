// The table of operators. Each family in operators/ builds its own from the graph's primitives.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "onnx/call.h"

namespace braze::onnx {

/// The newest version of the default domain whose operators are known.
inline constexpr std::int64_t max_opset = 29;

struct Operator {
  std::string_view name;
  std::variant<Value (*)(const Call&), Values (*)(const Call&)> rule;
  /// The inputs whose values it reads while importing.
  std::vector<std::size_t> size_inputs = {};

  Values import(const Call& call) const;
};

using Operators = std::vector<Operator>;

/// Null if it is not supported.
const Operator* find_operator(std::string_view name);

/// Sorted.
std::vector<std::string_view> operator_names();

/// Whether an input's values, and not only its type and shape, reach the operator's outputs.
bool passes_values(std::string_view op, std::size_t input);

Operators attention_operators();
Operators control_operators();
Operators convolution_operators();
Operators detection_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators fused_operators();
Operators grid_operators();
Operators indexing_operators();
Operators linear_attention_operators();
Operators loss_operators();
Operators matrix_operators();
Operators microsoft_operators();
Operators normalization_operators();
Operators ordering_operators();
Operators packed_operators();
Operators qlinear_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators scatter_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

}  // namespace braze::onnx
