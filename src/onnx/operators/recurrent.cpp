// RNN, GRU and LSTM, unrolled over the length of the sequence.

#include <algorithm>

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

/// One direction of a layer.
struct Direction {
  const Call& call;
  int index;
  Expr hidden;
  std::vector<std::string> activations;

  Value input(std::size_t position) const { return widen(pick(call[position], 0, index)); }

  /// Some gates' part of the last axis.
  Value gate(Value x, int first, int count = 1) const {
    return narrow(x, -1, hidden * first, hidden * count);
  }

  /// Some gates' product of the state with the recurrent weights, plus their bias.
  Value recur(Value state, int first, int count) const {
    const Value weights = narrow(input(2), 0, hidden * first, hidden * count);
    const Value product = call.builder().matmul(state, weights, {false, true});
    return call.has_input(3) ? product + gate(pick(halves(), 0, 1), first, count) : product;
  }

  /// The bias, as that of the input and that of the state.
  Value halves() const { return unflatten(input(3), 0, {2, input(2).size(0)}); }

  Value activate(int which, Value x, bool clips = true) const {
    if (clips && call.has("clip")) {
      x = clip(x, -call.real("clip"), call.real("clip"));
    }
    const std::string& name = activations[which];
    if (name != "Sigmoid" && name != "Tanh" && name != "Relu") {
      fail(ErrorKind::unsupported, "the activation {} is not supported", name);
    }
    return name == "Relu" ? relu(x)
                          : apply(name == "Tanh" ? ScalarOp::tanh : ScalarOp::sigmoid, {x});
  }
};

/// The next state, from one step of the input times its weights. The first is also the output.
using Cell = Values (*)(const Direction&, Value, const Values&);

Values rnn_cell(const Direction& layer, Value x, const Values& state) {
  return {layer.activate(0, x + layer.recur(state[0], 0, 1))};
}

Values gru_cell(const Direction& layer, Value x, const Values& state) {
  const Value gates = layer.activate(0, layer.gate(x, 0, 2) + layer.recur(state[0], 0, 2));
  const Value keep = layer.gate(gates, 0);
  const Value reset = layer.gate(gates, 1);
  const Value recalled = layer.call.flag("linear_before_reset")
                             ? reset * layer.recur(state[0], 2, 1)
                             : layer.recur(reset * state[0], 2, 1);
  return {(1 - keep) * layer.activate(1, layer.gate(x, 2) + recalled) + keep * state[0]};
}

Values lstm_cell(const Direction& layer, Value x, const Values& state) {
  const Value sums = x + layer.recur(state[0], 0, 4);
  const auto gate = [&](int index, Value cell) {
    const Value own = layer.gate(sums, index);
    return layer.activate(
        0, layer.call.has_input(7) ? own + layer.gate(layer.input(7), index) * cell : own);
  };

  const Value write = gate(0, state[1]);
  const Value keep = layer.call.flag("input_forget") ? 1 - write : gate(2, state[1]);
  const Value cell = keep * state[1] + write * layer.activate(1, layer.gate(sums, 3));
  return {gate(1, cell) * layer.activate(2, cell, false), cell};
}

/// Inputs and states are handled with the batch second, whatever the layout.
Value batch_second(const Call& call, Value x) {
  return call.flag("layout") ? transpose(x, {1, 0, 2}) : x;
}

/// Every step's output, and then the last state.
Values run_direction(const Direction& layer, Cell cell, int state_count, bool backwards) {
  const Call& call = layer.call;
  Value x = matmul(batch_second(call, widen(call.input(0, 3))), transpose(layer.input(1), {1, 0}));
  x = call.has_input(3) ? x + pick(layer.halves(), 0, 0) : x;

  Values state;
  for (int i = 0; i < state_count; ++i) {
    state.push_back(call.has_input(5 + i)
                        ? widen(pick(batch_second(call, call.input(5 + i, 3)), 0, layer.index))
                        : filled(call.builder(), 0, x.type(), {x.size(1), layer.hidden}));
  }

  Values outputs;
  const std::int64_t length = call.unrolled(x.size(0));
  for (std::int64_t count = 0; count < length; ++count) {
    const std::int64_t step = backwards ? length - 1 - count : count;
    Values next = cell(layer, pick(x, 0, step), state);
    outputs.push_back(next[0]);
    if (call.has_input(4)) {
      const Value is_live = is_less(step, with_trailing(call[4], 1));
      outputs.back() = where(is_live, next[0], 0);
      for (int i = 0; i < state_count; ++i) {
        next[i] = where(is_live, next[i], state[i]);
      }
    }
    state = std::move(next);
  }

  if (backwards) {
    std::ranges::reverse(outputs);
  }
  state.insert(state.begin(), stack(outputs, 0));
  return state;
}

Values recurrent(const Call& call, Cell cell, int state_count,
                 const std::vector<std::string>& usual) {
  const std::string_view direction =
      call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const std::vector<std::string>& given = call.texts("activations");
  if (!given.empty() && given.size() < usual.size() * directions) {
    fail_argument("it has {} activations, and needs {}", given.size(), usual.size() * directions);
  }

  std::vector<Values> parts(1 + state_count);
  for (int index = 0; index < directions; ++index) {
    Direction layer = {call, index, call.input(2, 3).size(2), usual};
    if (!given.empty()) {
      std::copy_n(given.begin() + index * std::ssize(usual), usual.size(),
                  layer.activations.begin());
    }
    const Values own =
        run_direction(layer, cell, state_count, index == 1 || direction == "reverse");
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].push_back(convert(own[i], call[0].type()));
    }
  }

  const Value outputs = stack(parts[0], 1);
  Values results = {call.flag("layout") ? move_axis(outputs, 2, 0) : outputs};
  for (int i = 1; i <= state_count; ++i) {
    results.push_back(batch_second(call, stack(parts[i], 0)));
  }
  return results;
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", [](const Call& call) { return recurrent(call, gru_cell, 1, {"Sigmoid", "Tanh"}); }},
      {"LSTM",
       [](const Call& call) { return recurrent(call, lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"}); }},
      {"RNN", [](const Call& call) { return recurrent(call, rnn_cell, 1, {"Tanh"}); }},
  };
}

}  // namespace braze::onnx
