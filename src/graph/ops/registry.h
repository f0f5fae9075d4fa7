// Every function on tensors, by name. Graph text, the public builder, Python and the importers all
// call these, so each is defined once. graph/ops/define.h is for those who add one.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/ops/composites.h"

namespace braze::graph {

/// A tensor, a size, a number, a flag, an element type, a word, a list of those, or none.
struct Argument {
  using List = std::vector<Argument>;

  Argument(std::nullopt_t /*none*/) {}
  template <std::convertible_to<Operand> T>
    requires(!std::same_as<T, bool>)
  Argument(const T& operand) : value(std::in_place_type<Operand>, operand) {}
  template <std::same_as<bool> Flag>
  Argument(Flag flag) : value(std::in_place_type<Operand>, Scalar::from_integer(boolean, flag)) {}
  Argument(DType type) : value(type) {}
  Argument(std::string word) : value(std::move(word)) {}
  Argument(const char* word) : value(std::string(word)) {}
  template <typename T>
  Argument(const std::vector<T>& items)
      : value(std::in_place_type<List>, items.begin(), items.end()) {}

  std::variant<std::monostate, Operand, DType, std::string, List> value;
};

struct Parameter {
  /// A single item stands for a list of one.
  enum class Kind : std::uint8_t {
    tensor,
    tensors,
    operand,  ///< A tensor, a size or a number.
    size,
    sizes,
    axis,
    axes,
    integer,
    integers,
    number,
    numbers,
    flag,
    type,
    word,
  };

  Parameter(const char* name) : name(name) {}
  Parameter(const char* name, Argument otherwise) : name(name), otherwise(std::move(otherwise)) {}

  std::string_view name;
  /// The default. Only a parameter whose default is none can be given none.
  std::optional<Argument> otherwise;
  Kind kind = Kind::operand;
};

struct Op {
  std::string_view name;
  /// Those with defaults come last.
  std::vector<Parameter> parameters;
  /// Takes an argument of the right kind for each parameter.
  std::function<Value(std::span<const Argument>)> build;
};

using Ops = std::vector<Op>;
using NamedArguments = std::map<std::string, Argument>;

const Ops& all_ops();
/// Throws if there is none of that name.
const Op& find_op(std::string_view name);

/// As in Python, the first arguments go by position and any others by name.
Value call_op(const Op& op, std::vector<Argument> arguments, const NamedArguments& named = {});
Value call_op(std::string_view name, std::vector<Argument> arguments,
              const NamedArguments& named = {});

}  // namespace braze::graph
