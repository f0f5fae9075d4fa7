#include "onnx/operators.h"

#include <unordered_map>

#include "base/overloaded.h"

namespace braze::onnx {

Values Operator::import(const Call& call) const {
  return match(
      rule, [&](Value (*one)(const Call&)) { return Values{one(call)}; },
      [&](Values (*many)(const Call&)) { return many(call); });
}

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Operator> by_name;
    for (const auto family :
         {attention_operators, control_operators, convolution_operators, einsum_operators,
          elementwise_operators, indexing_operators, loss_operators, matrix_operators,
          microsoft_operators, normalization_operators, ordering_operators, quantization_operators,
          recurrent_operators, reduction_operators, resample_operators, scatter_operators,
          shape_operators, signal_operators}) {
      for (const Operator& op : family()) {
        by_name.emplace(op.name, op);
      }
    }
    return by_name;
  }();

  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace braze::onnx
