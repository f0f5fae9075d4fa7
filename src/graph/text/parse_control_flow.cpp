// The statements `read`, `new_seed`, `call`, `if` and `loop`.
#include "base/error.h"
#include "graph/control_flow.h"
#include "graph/text/parser.h"

namespace braze::graph {

bool Parser::control_flow(const std::string& word) {
  if (word != "read" && word != "new_seed" && word != "call" && word != "if" && word != "loop") {
    return false;
  }
  lexer_.expect("(");

  std::vector<std::string> names;
  if (word == "read") {
    const Value x = tensor();
    lexer_.expect(")");
    lexer_.expect("->");
    builder_.read_sizes(x, shape());
  } else if (word == "new_seed") {
    const Value seed = builder_.new_seed(
        lexer_.peek().text == ")" ? std::nullopt : std::optional(lexer_.integer()));
    const std::vector<TensorType> results = declared_results(names);
    if (results.size() != 1 || results[0].type != u64 || !results[0].shape.empty()) {
      lexer_.fail("new_seed gives one u64[]");
    }
    define(names[0], seed);
  } else if (word == "call") {
    const std::vector<Value> operands = tensors();
    const std::vector<TensorType> results = declared_results(names);
    define(names, builder_.call(region(), operands, results));
  } else if (word == "if") {
    const sym::Expr condition = size();
    const std::vector<Value> operands = next().tensors();
    const std::vector<TensorType> results = declared_results(names);
    const RegionPointer then = region();
    lexer_.expect("else");
    define(names, builder_.branch(condition, then, region(), operands, results));
  } else {
    read_loop();
  }
  return true;
}

void Parser::read_loop() {
  Loop loop;
  loop.steps = size();
  std::vector<Value> operands;
  const auto add_operands = [&] {
    const std::vector<Value> more = next().tensors();
    operands.insert(operands.end(), more.begin(), more.end());
    return more.size();
  };
  loop.carried = add_operands();
  loop.scanned = add_operands();
  add_operands();

  while (more()) {
    if (lexer_.accept("conditional")) {
      loop.is_conditional = true;
    } else if (lexer_.accept("joined")) {
      lexer_.expect("=");
      loop.joined = static_cast<std::size_t>(lexer_.integer());
    } else {
      lexer_.expect("counter");
      lexer_.expect("=");
      loop.counter = sym::symbol(lexer_.name());
    }
  }

  std::vector<std::string> names;
  const std::vector<TensorType> results = declared_results(names);
  define(names, builder_.loop(loop, region(loop.counter), operands, results));
}

std::vector<Value> Parser::tensors() {
  std::vector<Value> values;
  list([&] { values.push_back(tensor()); });
  return values;
}

std::vector<TensorType> Parser::declared_results(std::vector<std::string>& names) {
  lexer_.expect(")");
  lexer_.expect("->");
  std::vector<TensorType> results;
  do {
    names.push_back(lexer_.name());
    lexer_.expect(":");
    results.push_back({lexer_.dtype(), shape()});
  } while (more());
  return results;
}

void Parser::define(const std::vector<std::string>& names, const std::vector<Value>& values) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    define(names[i], values[i]);
  }
}

RegionPointer Parser::region(const std::optional<sym::Expr>& counter) {
  if (depth_ >= max_text_nesting) {
    lexer_.fail(format("a region is nested more than {} deep", max_text_nesting));
  }
  Builder builder;
  Parser inner(builder, lexer_, settings_, origin_);
  inner.operations_ = operations_;
  inner.depth_ = depth_ + 1;
  inner.is_region_ = true;

  // The sizes that it declares first may hide some of those around it.
  for (lexer_.expect("{"); lexer_.peek().text == "dim";) {
    inner.statement();
  }
  std::map<std::string, sym::Expr> around(sizes_.begin(), sizes_.end());
  if (counter &&
      (counter->name().starts_with('$') || !around.emplace(counter->name(), *counter).second)) {
    lexer_.fail(format("the counter '{}' needs a name of its own", counter->name()));
  }
  std::vector<sym::Expr> seen;
  for (const auto& [name, size] : around) {
    if (inner.sizes_.emplace(name, size).second && size.kind() == sym::Kind::symbol) {
      seen.push_back(size);
    }
  }
  builder.take_sizes(seen);

  while (!lexer_.accept("}")) {
    inner.statement();
  }
  return region_of(std::move(builder).finish());
}

}  // namespace braze::graph
