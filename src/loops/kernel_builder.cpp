#include "loops/kernel_builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "loops/walk.h"

namespace braze::loops {

KernelBuilder::KernelBuilder(Kernel kernel) : kernel_(std::move(kernel)) {
  for_each_statement(kernel_.body, [&](const Statement& statement) {
    for_each<Role::result>(statement,
                           [&](const Value& value) { values_ = std::max(values_, value.id + 1); });
    for_each<Role::symbol>(statement,
                           [&](const Expr& symbol) { taken_names_.insert(symbol.name()); });
  });
}

Value KernelBuilder::let(Type type, Definition definition) {
  const Value value{values_++, type};
  kernel_.body.push_back({Let{value, std::move(definition)}});
  return value;
}

Expr KernelBuilder::new_symbol(const char* stem, sym::Interval range, std::int64_t divisor) {
  std::string name;
  do {
    name = stem + std::to_string(symbols_++);
  } while (taken_names_.contains(name));
  return sym::symbol(std::move(name), range, divisor);
}

Block KernelBuilder::nested(const std::function<void()>& body) {
  Block outer = std::exchange(kernel_.body, {});
  body();
  return std::exchange(kernel_.body, std::move(outer));
}

Value KernelBuilder::literal(Scalar value, int lanes) {
  return let({value.type(), lanes}, Literal{value});
}

Value KernelBuilder::index(const Expr& index, DType type, int lanes, std::int64_t step) {
  return let({type, lanes}, FromIndex{index, step});
}

Value KernelBuilder::apply(ScalarOp op, std::vector<Value> operands, bool is_approximate) {
  int lanes = 1;
  for (const Value& operand : operands) {
    lanes = std::max(lanes, operand.type.lanes);
  }
  for (Value& operand : operands) {
    operand = widen(operand, lanes);
  }

  const bool compares = info(op).rule == TypeRule::comparison;
  const DType type = compares ? boolean : operands.back().type.element;
  const Value result = let({type, lanes}, Apply{op, operands, is_approximate});
  if (op == ScalarOp::mul && is_float(type)) {
    operands_[result.id] = std::move(operands);
  }
  return result;
}

Value KernelBuilder::accumulate(ScalarOp op, Value total, Value term) {
  const auto product = operands_.find(term.id);
  return op == ScalarOp::add && product != operands_.end()
             ? apply(ScalarOp::fma, {product->second[0], product->second[1], total})
             : apply(op, {total, term});
}

Value KernelBuilder::cast(Value value, DType type) {
  if (value.type.element == type) {
    return value;
  }
  return let({type, value.type.lanes}, Apply{ScalarOp::cast, {value}});
}

Value KernelBuilder::bitcast(Value value, DType type) {
  return let({type, value.type.lanes}, Apply{ScalarOp::bitcast, {value}});
}

Value KernelBuilder::pack(std::vector<Value> lanes) {
  if (lanes.size() == 1) {
    return lanes[0];
  }
  const Type type = {lanes[0].type.element, static_cast<int>(lanes.size())};
  return let(type, Pack{std::move(lanes)});
}

Value KernelBuilder::widen(Value value, int lanes) {
  return value.type.lanes == lanes ? value : let({value.type.element, lanes}, Pack{{value}});
}

Value KernelBuilder::lane(Value value, int lane) {
  return value.type.lanes == 1 ? value : let({value.type.element}, Lane{value, lane});
}

Value KernelBuilder::permute(Value first, Value second, std::vector<int> lanes) {
  const Type type = {first.type.element, static_cast<int>(lanes.size())};
  return let(type, Permute{first, second, std::move(lanes)});
}

Value KernelBuilder::slice(Value value, int first, int count) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return count == value.type.lanes ? value : permute(value, value, std::move(lanes));
}

Value KernelBuilder::fold(ScalarOp op, Value value) {
  if (const int half = value.type.lanes / 2;
      op == ScalarOp::add && half > 0 && operands_.contains(value.id)) {
    const std::vector<Value> factors = operands_[value.id];
    value = apply(ScalarOp::fma, {slice(factors[0], half, half), slice(factors[1], half, half),
                                  slice(value, 0, half)});
  }
  return value.type.lanes == 1 ? value : let({value.type.element}, Fold{op, value});
}

Value KernelBuilder::decode(Value codes, Value zero, Value scale, const Expr& byte) {
  return let({scale.type.element, 2 * codes.type.lanes / Decode::word_bytes},
             Decode{codes, zero, scale, byte});
}

Value KernelBuilder::vote(Value value) {
  return let(value.type, Vote{value});
}

Value KernelBuilder::shuffle(Value value, int mask) {
  std::vector<Value> lanes;
  lanes.reserve(value.type.lanes);
  for (int l = 0; l < value.type.lanes; ++l) {
    lanes.push_back(let({value.type.element}, Shuffle{lane(value, l), mask}));
  }
  return pack(std::move(lanes));
}

Value KernelBuilder::peer(Value value, const Expr& block, int threads) {
  return let(value.type, Peer{value, block, threads});
}

Value KernelBuilder::load(Access access, int lanes) {
  const DType type = kernel_.buffers[access.buffer].element;
  return let({type, lanes}, Load{std::move(access)});
}

void KernelBuilder::store(Access access, Value value) {
  kernel_.body.push_back({Store{std::move(access), value}});
}

void KernelBuilder::add_atomically(Access access, Value value) {
  kernel_.body.push_back({Store{std::move(access), value, true}});
}

void KernelBuilder::prefetch(BufferId buffer, const Expr& index) {
  kernel_.body.push_back({Prefetch{buffer, index}});
}

Expr KernelBuilder::name(const Expr& index, sym::Interval range) {
  if (index.constant()) {
    return index;
  }
  Expr symbol = new_symbol("$named", range);
  kernel_.body.push_back({LetIndex{symbol, index}});
  return symbol;
}

Expr KernelBuilder::checked(Value value, const Expr& limit) {
  Expr symbol = new_symbol("$checked", {-1, sym::no_upper_bound});
  kernel_.body.push_back({LetChecked{symbol, value, limit}});
  return symbol;
}

BufferId KernelBuilder::allocate(const std::string& name, Space space, DType type,
                                 const Expr& extent) {
  const auto id = static_cast<BufferId>(kernel_.buffers.size());
  kernel_.buffers.push_back({name + std::to_string(id), space, type, extent});
  kernel_.body.push_back({Allocate{id}});
  return id;
}

void KernelBuilder::barrier(int threads) {
  kernel_.body.push_back({Barrier{threads}});
}

BufferId KernelBuilder::allocate_tile(const std::string& name, DType type,
                                      const TileLayout& layout) {
  const BufferId id = allocate(name, Space::shared, type, layout.elements());
  kernel_.buffers[id].tile = layout;
  return id;
}

BufferId KernelBuilder::allocate_fragments(const std::string& name, DType type,
                                           const FragmentLayout& layout) {
  const BufferId id = allocate(name, Space::local, type, layout.slots());
  kernel_.buffers[id].fragments = layout;
  return id;
}

void KernelBuilder::copy_tile(BufferId tile, bool down, int lanes,
                              const std::function<Value(const Expr&, const Expr&)>& run) {
  const auto start = [&](int extent, int step) {
    return new_symbol("$start", {0, extent - step}, step);
  };
  const TileLayout layout = *kernel_.buffers[tile].tile;
  TileCopy copy{tile, start(layout.rows, down ? lanes : 1), start(layout.columns, down ? 1 : lanes),
                down};
  copy.body = nested([&] { copy.value = widen(run(copy.row, copy.column), lanes); });
  append({std::move(copy)});
}

void KernelBuilder::multiply(BufferId sums, BufferId a, BufferId b) {
  append({MatrixMultiply{sums, {a}, {b}}});
}

void KernelBuilder::pipeline(const Expr& steps, int stages,
                             const std::function<void(const Expr&)>& load,
                             const std::function<void(const Expr&)>& compute) {
  const Expr step = new_symbol("$step", sym::non_negative);
  append(
      {Pipeline{step, steps, stages, nested([&] { load(step); }), nested([&] { compute(step); })}});
}

void KernelBuilder::loop(const Expr& begin, const Expr& end, const Expr& step,
                         const std::function<void(const Expr&)>& body, int unroll) {
  const Expr variable = new_symbol("$k", sym::non_negative);
  Block block = nested([&] { body(variable); });
  kernel_.body.push_back({Loop{variable, begin, end, step, unroll, std::move(block)}});
}

void KernelBuilder::when(const Expr& condition, const std::function<void()>& body) {
  if (condition != 0) {
    branch(condition, body, [] {});
  }
}

void KernelBuilder::branch(const Expr& condition, const std::function<void()>& then,
                           const std::function<void()>& otherwise) {
  Branch branch{condition, nested(then), nested(otherwise)};
  kernel_.body.push_back({std::move(branch)});
}

}  // namespace braze::loops
