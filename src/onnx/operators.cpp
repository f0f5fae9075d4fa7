#include "onnx/operators.h"

#include <algorithm>
#include <unordered_map>

#include "base/overloaded.h"

namespace braze::onnx {
namespace {

const std::unordered_map<std::string_view, Operator>& table() {
  static const auto operators = [] {
    std::unordered_map<std::string_view, Operator> by_name;
    for (const auto family : {attention_operators,   control_operators,
                              convolution_operators, detection_operators,
                              einsum_operators,      elementwise_operators,
                              fused_operators,       grid_operators,
                              indexing_operators,    linear_attention_operators,
                              loss_operators,        matrix_operators,
                              microsoft_operators,   normalization_operators,
                              ordering_operators,    packed_operators,
                              qlinear_operators,     quantization_operators,
                              random_operators,      recurrent_operators,
                              reduction_operators,   resize_operators,
                              scatter_operators,     selection_operators,
                              sequence_operators,    shape_operators,
                              signal_operators}) {
      for (const Operator& op : family()) {
        by_name.emplace(op.name, op);
      }
    }
    return by_name;
  }();
  return operators;
}

}  // namespace

Values Operator::import(const Call& call) const {
  return match(
      rule, [&](Value (*one)(const Call&)) { return Values{one(call)}; },
      [&](Values (*many)(const Call&)) { return many(call); });
}

bool passes_values(std::string_view op, std::size_t input) {
  return op != "Shape" && op != "Size" && op != "EyeLike" && op != "OptionalHasElement" &&
         !op.starts_with("Random") && (op != "SequenceLength" || input == 1) &&
         (op != "CastLike" || input == 0);
}

const Operator* find_operator(std::string_view name) {
  const auto found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

std::vector<std::string_view> operator_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, op] : table()) {
    names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace braze::onnx
