#include "graph/ops/registry.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/overloaded.h"
#include "graph/ops/define.h"
#include "graph/shape.h"

namespace braze::graph {
namespace {

using Kind = Parameter::Kind;

/// Null unless it is an Operand that holds a T.
template <typename T>
const T* operand_as(const Argument& argument) {
  const auto* operand = std::get_if<Operand>(&argument.value);
  return operand != nullptr ? std::get_if<T>(&operand->value) : nullptr;
}

std::optional<std::int64_t> integer_in(const Argument& argument) {
  if (const auto* size = operand_as<sym::Expr>(argument)) {
    return size->constant();
  }
  const auto* number = operand_as<Scalar>(argument);
  if (number == nullptr || is_float(number->type()) ||
      (number->type() == u64 && number->bits() > INT64_MAX)) {
    return std::nullopt;
  }
  return number->as_integer();
}

std::span<const Argument> items_of(const Argument& argument) {
  const auto* list = std::get_if<Argument::List>(&argument.value);
  return list != nullptr ? std::span(*list) : std::span(&argument, 1);
}

template <typename T>
std::vector<T> list_from(const Argument& argument) {
  std::vector<T> items;
  for (const Argument& item : items_of(argument)) {
    items.push_back(Passing<T>::from(item));
  }
  return items;
}

bool is_of_kind(const Argument& argument, Kind kind) {
  const auto all_are = [&](Kind item_kind) {
    return std::ranges::all_of(items_of(argument),
                               [&](const Argument& item) { return is_of_kind(item, item_kind); });
  };
  const std::optional<std::int64_t> integer = integer_in(argument);
  switch (kind) {
    case Kind::tensor:
      return operand_as<Value>(argument) != nullptr;
    case Kind::tensors:
      return all_are(Kind::tensor);
    case Kind::operand:
      return std::holds_alternative<Operand>(argument.value);
    case Kind::size:
      return integer || operand_as<sym::Expr>(argument) != nullptr;
    case Kind::sizes:
      return all_are(Kind::size);
    case Kind::axis:
      return integer && std::in_range<int>(*integer);
    case Kind::axes:
      return all_are(Kind::axis);
    case Kind::integer:
      return integer.has_value();
    case Kind::integers:
      return all_are(Kind::integer);
    case Kind::number:
      return integer || operand_as<Scalar>(argument) != nullptr;
    case Kind::numbers:
      return all_are(Kind::number);
    case Kind::flag:
      return integer == 0 || integer == 1;
    case Kind::type:
      return std::holds_alternative<DType>(argument.value);
    case Kind::word:
      return std::holds_alternative<std::string>(argument.value);
  }
  unreachable();
}

std::string_view describe(Kind kind) {
  switch (kind) {
    case Kind::tensor:
      return "a tensor";
    case Kind::tensors:
      return "a list of tensors";
    case Kind::operand:
      return "a tensor, a size or a number";
    case Kind::size:
      return "a size";
    case Kind::sizes:
      return "a list of sizes";
    case Kind::axis:
      return "an axis";
    case Kind::axes:
      return "an axis or a list of axes";
    case Kind::integer:
      return "an integer";
    case Kind::integers:
      return "a list of integers";
    case Kind::number:
      return "a number";
    case Kind::numbers:
      return "a list of numbers";
    case Kind::flag:
      return "true or false";
    case Kind::type:
      return "an element type";
    case Kind::word:
      return "a word";
  }
  unreachable();
}

std::string describe(const Argument& argument) {
  return match(
      argument.value, [](std::monostate) { return std::string("none"); },
      [](const Operand& operand) {
        return match(
            operand.value, [](Value x) { return to_string(x.type()) + shape_text(x.shape()); },
            [](const auto& number) { return to_string(number); });
      },
      [](DType type) { return "the type " + to_string(type); },
      [](const std::string& word) { return "'" + word + "'"; },
      [](const Argument::List& items) {
        return "[" + join(items, ", ", [](const Argument& item) { return describe(item); }) + "]";
      });
}

bool is_none(const Argument& argument) {
  return std::holds_alternative<std::monostate>(argument.value);
}

std::string parameter_names(const Op& op) {
  return join(op.parameters, ", ", [](const Parameter& each) { return std::string(each.name); });
}

/// Appends those that were not given by position.
void complete(const Op& op, std::vector<Argument>& arguments, const NamedArguments& named) {
  if (arguments.size() > op.parameters.size()) {
    fail_argument("{} takes ({}), but was given {} arguments", op.name, parameter_names(op),
                  arguments.size());
  }
  for (const auto& [name, value] : named) {
    const auto found = std::ranges::find(op.parameters, name, &Parameter::name);
    if (found == op.parameters.end()) {
      fail_argument("{} takes ({}), and has no parameter '{}'", op.name, parameter_names(op), name);
    }
    if (found - op.parameters.begin() < std::ssize(arguments)) {
      fail_argument("{}: '{}' is given twice", op.name, name);
    }
  }

  for (const Parameter& parameter : std::span(op.parameters).subspan(arguments.size())) {
    const auto given = named.find(std::string(parameter.name));
    if (given == named.end() && !parameter.otherwise) {
      fail_argument("{}: '{}' is missing", op.name, parameter.name);
    }
    arguments.push_back(given != named.end() ? given->second : *parameter.otherwise);
  }
}

Ops gather_ops() {
  Ops ops;
  for (const auto family : {activation_ops, arithmetic_ops, contraction_ops, fourier_ops,
                            gradient_ops, interpolation_ops, math_ops, movement_ops, ordering_ops,
                            random_ops, reduction_ops, window_ops}) {
    std::ranges::move(family(), std::back_inserter(ops));
  }
  return ops;
}

}  // namespace

Value Passing<Value>::from(const Argument& argument) {
  return std::get<Value>(Passing<Operand>::from(argument).value);
}

std::vector<Value> Passing<std::vector<Value>>::from(const Argument& argument) {
  return list_from<Value>(argument);
}

Operand Passing<Operand>::from(const Argument& argument) {
  return std::get<Operand>(argument.value);
}

sym::Expr Passing<sym::Expr>::from(const Argument& argument) {
  const auto* size = operand_as<sym::Expr>(argument);
  return size != nullptr ? *size : Passing<std::int64_t>::from(argument);
}

Shape Passing<Shape>::from(const Argument& argument) {
  return list_from<sym::Expr>(argument);
}

int Passing<int>::from(const Argument& argument) {
  return static_cast<int>(Passing<std::int64_t>::from(argument));
}

std::vector<int> Passing<std::vector<int>>::from(const Argument& argument) {
  return list_from<int>(argument);
}

std::int64_t Passing<std::int64_t>::from(const Argument& argument) {
  return integer_in(argument).value();
}

std::vector<std::int64_t> Passing<std::vector<std::int64_t>>::from(const Argument& argument) {
  return list_from<std::int64_t>(argument);
}

double Passing<double>::from(const Argument& argument) {
  const auto* number = operand_as<Scalar>(argument);
  return number != nullptr ? number->as_double()
                           : static_cast<double>(Passing<std::int64_t>::from(argument));
}

std::vector<double> Passing<std::vector<double>>::from(const Argument& argument) {
  return list_from<double>(argument);
}

bool Passing<bool>::from(const Argument& argument) {
  return integer_in(argument) == 1;
}

DType Passing<DType>::from(const Argument& argument) {
  return std::get<DType>(argument.value);
}

std::string_view Passing<std::string_view>::from(const Argument& argument) {
  return std::get<std::string>(argument.value);
}

std::vector<Parameter> with_kinds(std::vector<Parameter> parameters,
                                  std::initializer_list<Kind> kinds) {
  if (parameters.size() != kinds.size()) {
    fail_internal("{} names for {} parameters", parameters.size(), kinds.size());
  }
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    parameters[i].kind = kinds.begin()[i];
  }
  return parameters;
}

Value widen_float(std::string_view operation, Value x) {
  if (!is_float(x.type())) {
    fail_argument("{} is not defined on {}{}", operation, x.type(), shape_text(x.shape()));
  }
  return widen(x);
}

Op on_floats(Op op) {
  op.build = [name = op.name, build = std::move(op.build)](std::span<const Argument> arguments) {
    const Value first = Passing<Value>::from(arguments[0]);
    std::vector<Argument> wide = {widen_float(name, first)};
    for (const Argument& argument : arguments.subspan(1)) {
      const auto* tensor = operand_as<Value>(argument);
      wide.push_back(tensor != nullptr ? widen(*tensor) : argument);
    }

    try {
      return convert(build(wide), first.type());
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", name, error.what());
    }
  };
  return op;
}

const Ops& all_ops() {
  static const Ops ops = gather_ops();
  return ops;
}

const Op& find_op(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Op*> index;
    for (const Op& op : all_ops()) {
      index[op.name] = &op;
    }
    return index;
  }();

  const auto found = by_name.find(name);
  if (found == by_name.end()) {
    fail_argument("there is no function '{}'", name);
  }
  return *found->second;
}

Value call_op(const Op& op, std::vector<Argument> arguments, const NamedArguments& named) {
  complete(op, arguments, named);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto& [name, otherwise, kind] = op.parameters[i];
    const bool is_left_out = is_none(arguments[i]) && otherwise && is_none(*otherwise);
    if (!is_left_out && !is_of_kind(arguments[i], kind)) {
      fail_argument("{}: '{}' must be {}, not {}", op.name, name, describe(kind),
                    describe(arguments[i]));
    }
  }
  return op.build(arguments);
}

Value call_op(std::string_view name, std::vector<Argument> arguments, const NamedArguments& named) {
  return call_op(find_op(name), std::move(arguments), named);
}

}  // namespace braze::graph
