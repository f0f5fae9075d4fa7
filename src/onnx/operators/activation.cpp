#include "onnx/operators/activation.h"

#include <cmath>
#include <map>
#include <utility>

namespace braze::onnx {
namespace {

using Parameters = std::vector<double>;

struct Definition {
  Parameters defaults;
  Value (*function)(Value, const Parameters&);
};

const Definition& definition_of(const std::string& name) {
  using P = const Parameters&;
  static const std::map<std::string_view, Definition> definitions = {
      {"Affine", {{1, 0}, [](Value x, P p) { return x * p[0] + p[1]; }}},
      {"Clip", {{-HUGE_VAL, HUGE_VAL}, [](Value x, P p) { return clip(x, p[0], p[1]); }}},
      {"Elu", {{1}, [](Value x, P p) { return call_op("elu", {x, p[0]}); }}},
      {"HardSigmoid", {{0.2F, 0.5}, [](Value x, P p) { return clip(x * p[0] + p[1], 0, 1); }}},
      {"HardSwish", {{}, [](Value x, P) { return call_op("hard_swish", {x}); }}},
      {"LeakyRelu", {{0.01F}, [](Value x, P p) { return call_op("leaky_relu", {x, p[0]}); }}},
      {"Relu", {{}, [](Value x, P) { return relu(x); }}},
      {"ScaledTanh", {{1, 1}, [](Value x, P p) { return call_op("tanh", {x * p[1]}) * p[0]; }}},
      {"Selu",
       {{1.67326319F, 1.05070102F}, [](Value x, P p) { return call_op("elu", {x, p[0], p[1]}); }}},
      {"Sigmoid", {{}, [](Value x, P) { return call_op("sigmoid", {x}); }}},
      {"Softplus", {{}, [](Value x, P) { return call_op("softplus", {x}); }}},
      {"Softsign", {{}, [](Value x, P) { return call_op("softsign", {x}); }}},
      {"Tanh", {{}, [](Value x, P) { return call_op("tanh", {x}); }}},
      {"ThresholdedRelu", {{1}, [](Value x, P p) { return where(is_at_most(x, p[0]), 0, x); }}},
  };
  const auto found = definitions.find(name);
  if (found == definitions.end()) {
    fail(ErrorKind::unsupported, "the activation {} is not supported", name);
  }
  return found->second;
}

}  // namespace

Activation::Activation(std::string given)
    : name(std::move(given)), parameters(definition_of(name).defaults) {}

Value Activation::operator()(Value x) const {
  return definition_of(name).function(x, parameters);
}

}  // namespace braze::onnx
