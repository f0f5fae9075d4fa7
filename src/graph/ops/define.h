// Turns a C++ function into a row of the registry. Each family of operations has a file with its
// functions and their rows.
#pragma once

#include <type_traits>
#include <utility>

#include "graph/ops/registry.h"

namespace braze::graph {

Ops activation_ops();
Ops arithmetic_ops();
Ops contraction_ops();
Ops fourier_ops();
Ops gradient_ops();
Ops interpolation_ops();
Ops math_ops();
Ops movement_ops();
Ops ordering_ops();
Ops random_ops();
Ops reduction_ops();
Ops window_ops();

/// How a C++ parameter of type T is given. `from` takes an argument of that kind.
template <typename T>
struct Passing;

#define BRAZE_PASSING(Type, its_kind)                                  \
  template <>                                                          \
  struct Passing<Type> {                                               \
    static constexpr Parameter::Kind kind = Parameter::Kind::its_kind; \
    static Type from(const Argument& argument);                        \
  }

BRAZE_PASSING(Value, tensor);
BRAZE_PASSING(std::vector<Value>, tensors);
BRAZE_PASSING(Operand, operand);
BRAZE_PASSING(sym::Expr, size);
BRAZE_PASSING(Shape, sizes);
BRAZE_PASSING(int, axis);
BRAZE_PASSING(std::vector<int>, axes);
BRAZE_PASSING(std::int64_t, integer);
BRAZE_PASSING(std::vector<std::int64_t>, integers);
BRAZE_PASSING(double, number);
BRAZE_PASSING(std::vector<double>, numbers);
BRAZE_PASSING(bool, flag);
BRAZE_PASSING(DType, type);
BRAZE_PASSING(std::string_view, word);

#undef BRAZE_PASSING

template <typename T>
struct Passing<std::optional<T>> {
  static constexpr Parameter::Kind kind = Passing<T>::kind;
  static std::optional<T> from(const Argument& argument) {
    return std::holds_alternative<std::monostate>(argument.value)
               ? std::nullopt
               : std::optional(Passing<T>::from(argument));
  }
};

/// Gives the parameters these kinds.
std::vector<Parameter> with_kinds(std::vector<Parameter> parameters,
                                  std::initializer_list<Parameter::Kind> kinds);

/// `parameters` has a name, and perhaps a default, for each of the function's.
template <typename... Types>
Op define(std::string_view name, std::vector<Parameter> parameters, Value (*function)(Types...)) {
  const auto build = [function](std::span<const Argument> arguments) {
    auto next = arguments.begin();
    // Braces evaluate from left to right.
    return std::apply(function, std::tuple<std::decay_t<Types>...>{
                                    Passing<std::decay_t<Types>>::from(*next++)...});
  };
  return {name, with_kinds(std::move(parameters), {Passing<std::decay_t<Types>>::kind...}), build};
}

/// For a lambda that captures nothing.
template <typename Lambda>
  requires std::is_class_v<Lambda>
Op define(std::string_view name, std::vector<Parameter> parameters, Lambda lambda) {
  return define(name, std::move(parameters), +lambda);
}

/// The same operation for a first argument that must be a tensor of floats. It is given 16-bit
/// floats as f32, its result gets their type back, and its errors get its name.
Op on_floats(Op op);

/// As `widen`, but it refuses any tensor that is not of floats.
Value widen_float(std::string_view operation, Value x);

}  // namespace braze::graph
