#include "onnx/custom.h"

namespace braze::onnx {

std::vector<graph::CustomPointer> overloads_of(const std::string& op,
                                               const graph::Settings& settings) {
  std::vector<graph::CustomPointer> overloads = settings.operations;
  std::erase_if(overloads, [&](const auto& operation) { return operation->name() != op; });
  return overloads;
}

Values import_custom(const Call& call, const std::vector<graph::CustomPointer>& overloads) {
  const Values inputs = call.inputs();
  const graph::CustomPointer operation = choose(overloads, inputs);

  std::map<std::string, graph::Operand> attributes;
  for (const auto& [name, type, otherwise] : operation->attributes) {
    if (call.has(name)) {
      attributes.emplace(name, is_float(type) ? Scalar::from_double(f64, call.real(name))
                                              : Scalar::from_integer(i64, call.integer(name)));
    }
  }
  return apply_custom(operation, inputs, attributes);
}

}  // namespace braze::onnx
