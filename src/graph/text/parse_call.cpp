// The functions of graph text: the sources, which have a syntax of their own, and the registry's.

#include <algorithm>

#include "base/error.h"
#include "graph/ops/registry.h"
#include "graph/shape.h"
#include "graph/text/parser.h"

namespace braze::graph {
namespace {

TensorType read_type(Parser& parser) {
  return {parser.lexer().dtype(), parser.shape()};
}

Value read_constant(Parser& parser) {
  const TensorType tensor = read_type(parser);
  std::string bytes;
  parser.next().list([&] {
    const std::size_t end = bytes.size();
    bytes.resize(end + size_of(tensor.type));
    parser.lexer().scalar(tensor.type).store(&bytes[end]);
  });

  if (constant_count(tensor.shape) != bytes.size() / size_of(tensor.type)) {
    fail_argument("constant: {} values do not make the shape {}",
                  bytes.size() / size_of(tensor.type), shape_text(tensor.shape));
  }
  return parser.builder().constant(tensor.type, tensor.shape, SharedBytes::own(std::move(bytes)));
}

Value read_stored(Parser& parser) {
  const TensorType tensor = read_type(parser);
  const auto index = static_cast<std::size_t>(parser.next().lexer().integer());
  if (index >= parser.weights().size()) {
    fail_argument("stored: there are no weights numbered {}", index);
  }
  return parser.builder().constant(tensor.type, tensor.shape, parser.weights()[index]);
}

/// label, [inputs] [, output [, attribute = value]...]
Value read_custom(Parser& parser) {
  const std::vector<CustomPointer>& overloads = parser.operations();
  std::vector<Value> inputs;
  parser.next().list([&] { inputs.push_back(parser.tensor()); });
  const auto output = static_cast<std::size_t>(parser.more() ? parser.lexer().integer() : 0);

  const std::vector<CustomOperation::Attribute>& declared = choose(overloads, inputs)->attributes;
  std::map<std::string, Operand> attributes;
  while (parser.more()) {
    const std::string name = parser.lexer().name();
    parser.lexer().expect("=");
    const auto known = std::ranges::find(declared, name, &CustomOperation::Attribute::name);
    const DType type = known != declared.end() ? known->type : f64;
    attributes.emplace(
        name, is_float(type) ? Operand(parser.lexer().scalar(type)) : Operand(parser.size()));
  }

  const std::vector<Value> outputs = apply_custom(choose(overloads, inputs), inputs, attributes);
  if (output >= outputs.size()) {
    fail_argument("custom: the operation has no output {}", output);
  }
  return outputs[output];
}

Value read_fill(Parser& parser) {
  const TensorType tensor = read_type(parser);
  return parser.builder().fill(parser.next().lexer().scalar(tensor.type), tensor.shape);
}

Value read_size(Parser& parser) {
  const TensorType tensor = read_type(parser);
  return parser.builder().size(parser.next().size(), tensor.type, tensor.shape);
}

Value read_iota(Parser& parser) {
  const TensorType tensor = read_type(parser);
  return parser.builder().iota(tensor.type, tensor.shape, parser.next().axis());
}

const std::unordered_map<std::string_view, Value (*)(Parser&)> sources = {
    {"constant", read_constant}, {"stored", read_stored}, {"custom", read_custom},
    {"fill", read_fill},         {"size", read_size},     {"iota", read_iota},
};

Argument read_argument(Parser& parser, const Parameter& parameter) {
  using enum Parameter::Kind;
  Lexer& lexer = parser.lexer();
  const auto list_of = [&](const auto& read_item) {
    Argument::List items;
    parser.list([&] { items.emplace_back(read_item()); });
    return items;
  };

  switch (parameter.kind) {
    case tensor:
      return parser.tensor();
    case tensors:
      return list_of([&] { return parser.tensor(); });
    case operand:
      return parser.operand();
    case size:
      return parser.size();
    case sizes:
      return parser.shape();
    case axis:
      return parser.axis();
    case axes:
      return parser.axes();
    case integer:
      return lexer.integer();
    case integers:
      return list_of([&] { return lexer.integer(); });
    case number:
      return lexer.scalar(f64);
    case numbers:
      return list_of([&] { return lexer.scalar(f64); });
    case flag:
      if (lexer.accept("false")) {
        return false;
      }
      lexer.fail_expected(format("'{}'", parameter.name));
    case type:
      return lexer.dtype();
    case word:
      return lexer.name();
  }
  unreachable();
}

/// Arguments go by position. The name of a flag sets it, and may skip those that have defaults.
Value read_op(Parser& parser, const Op& op) {
  std::vector<Argument> arguments;
  const auto end = op.parameters.end();
  for (auto next = op.parameters.begin(); next != end; ++next) {
    if (!next->otherwise) {
      Parser& after_comma = arguments.empty() ? parser : parser.next();
      arguments.push_back(read_argument(after_comma, *next));
      continue;
    }
    if (!parser.more()) {
      break;
    }

    const auto flag = std::find_if(next, end, [&](const Parameter& parameter) {
      return parameter.kind == Parameter::Kind::flag && parser.lexer().accept(parameter.name);
    });
    if (flag != end) {
      for (; next != flag; ++next) {
        arguments.push_back(next->otherwise.value());
      }
      arguments.emplace_back(true);
    } else {
      arguments.push_back(read_argument(parser, *next));
    }
  }
  return call_op(op, std::move(arguments));
}

}  // namespace

Value parse_call(Parser& parser, const std::string& name) {
  const auto source = sources.find(name);
  return source != sources.end() ? source->second(parser) : read_op(parser, find_op(name));
}

}  // namespace braze::graph
