// RNN, GRU and LSTM. Each direction multiplies its whole input, and then scans a cell over that.
// Matmuls take their operands in the file's type, and a cell computes 16-bit floats in f32.

#include <algorithm>
#include <array>
#include <functional>
#include <span>

#include "graph/ops/loop_builder.h"
#include "onnx/operators/activation.h"
#include "onnx/operators/quantization.h"

namespace braze::onnx {
namespace {

/// Those of all directions. Each that has parameters takes the next from the lists, if any is left.
std::vector<Activation> given_activations(const Call& call) {
  std::span<const double> lists[] = {call.reals("activation_alpha"), call.reals("activation_beta")};

  std::vector<Activation> activations;
  for (const std::string& name : call.texts("activations")) {
    std::vector<double>& values = activations.emplace_back(name).parameters;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!lists[i].empty()) {
        values[i] = lists[i].front();
        lists[i] = lists[i].subspan(1);
      }
    }
  }
  return activations;
}

/// One direction of a layer, as a step has it.
struct Direction {
  const Call& call;
  Expr hidden;
  std::vector<Activation> activations;
  /// The recurrent weights of the gates of a step's first matmul, and then those of any others.
  Values weights = {};
  std::optional<Value> bias = std::nullopt;
  std::optional<Value> peepholes = std::nullopt;
  bool is_quantized = false;

  /// Some gates' part of the last axis.
  Value gate(Value x, int first, int count = 1) const {
    return narrow(x, -1, hidden * first, hidden * count);
  }

  /// Some gates' matmul of the state with the recurrent weights, plus their bias.
  Value recur(Value state, int first, int count) const {
    const Value own = weights[first == 0 ? 0 : 1];
    state = is_quantized ? rounded_by_range(state) : convert(state, own.type());
    const Value sums = widen(state.builder().matmul(state, own, {false, true}));
    return bias ? sums + gate(*bias, first, count) : sums;
  }

  Value activate(int which, Value x, bool clips = true) const {
    if (clips && call.has("clip")) {
      x = clip(x, -call.real("clip"), call.real("clip"));
    }
    return activations[which](x);
  }
};

/// The next state, from one step of the input times its weights. The first is also the output.
using Cell = Values (*)(const Direction&, Value, const Values&);

Values rnn_cell(const Direction& layer, Value x, const Values& state) {
  return {layer.activate(0, x + layer.recur(state[0], 0, 1))};
}

Values gru_cell(const Direction& layer, Value x, const Values& state) {
  const bool is_one_matmul = layer.weights.size() == 1;
  const Value sums = layer.recur(state[0], 0, is_one_matmul ? 3 : 2);
  const Value gates = layer.activate(0, layer.gate(x, 0, 2) + layer.gate(sums, 0, 2));
  const Value keep = layer.gate(gates, 0);
  const Value reset = layer.gate(gates, 1);
  const Value recalled =
      is_one_matmul ? reset * layer.gate(sums, 2) : layer.recur(reset * state[0], 2, 1);
  return {(1 - keep) * layer.activate(1, layer.gate(x, 2) + recalled) + keep * state[0]};
}

Values lstm_cell(const Direction& layer, Value x, const Values& state) {
  const Value sums = x + layer.recur(state[0], 0, 4);
  const auto gate = [&](int index, Value cell) {
    const Value own = layer.gate(sums, index);
    return layer.activate(0,
                          layer.peepholes ? own + layer.gate(*layer.peepholes, index) * cell : own);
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

struct Kind {
  Cell cell;
  int state_count;
  int gates;
  /// How many of those the first of a step's matmuls serves, unless `linear_before_reset` lets it
  /// serve all. A second one serves the rest.
  int first_gates;
  std::array<std::string_view, 3> activations;
  /// Its weights are bytes, stored transposed, and it quantises what they multiply.
  bool is_quantized = false;
};

constexpr Kind rnn = {rnn_cell, 1, 1, 1, {"Tanh"}};
constexpr Kind gru = {gru_cell, 1, 3, 2, {"Sigmoid", "Tanh"}};
constexpr Kind lstm = {lstm_cell, 2, 4, 4, {"Sigmoid", "Tanh", "Tanh"}};
constexpr Kind quantized_lstm = {lstm_cell, 2, 4, 4, lstm.activations, true};

/// One direction's weights of the input (1) or of the state (2), with a row for each gate's unit.
/// `take` is applied to the stored tensors.
template <typename Take>
Value quantized_weights(const Call& call, std::size_t input, std::int64_t direction, Take take) {
  const auto own = [&](Value x) { return take(pick(x, 0, direction)); };
  const std::size_t scale = 6 + 2 * input;
  return transpose(dequantized(own(call.input(input, 3)), own(call[scale]), own(call[scale + 1])),
                   {1, 0});
}

std::vector<Activation> activations_of(const Call& call, const Kind& kind, std::int64_t index) {
  std::vector<Activation> activations;
  for (const std::string_view name : kind.activations) {
    if (!name.empty()) {
      activations.emplace_back(std::string(name));
    }
  }
  if (const std::vector<Activation> given = given_activations(call); !given.empty()) {
    const std::int64_t count = std::ssize(activations);
    if (std::ssize(given) < (index + 1) * count) {
      fail_argument("it has {} activations, and needs {} for each direction", given.size(), count);
    }
    std::copy_n(given.begin() + index * count, count, activations.begin());
  }
  return activations;
}

/// One direction's last state, and then its outputs.
Values run_direction(const Call& call, const Kind& kind, std::int64_t index, bool is_backwards) {
  graph::Builder& builder = call.builder();
  const DType type = call[0].type();
  const auto own = [&](std::size_t input) { return convert(pick(call[input], 0, index), type); };
  // The bias is that of the input and then that of the state.
  const auto bias = [&](int half) {
    return pick(unflatten(own(3), 0, {2, own(3).size(0) / 2}), 0, half);
  };
  // Into the order of the steps, and back.
  const auto in_order = [&](Value x) { return is_backwards ? call_op("flip", {x, 0}) : x; };

  Direction layer = {call, call.input(2, 3).size(kind.is_quantized ? 1 : 2),
                     activations_of(call, kind, index)};
  layer.is_quantized = kind.is_quantized;
  Value x = batch_second(call, call.input(0, 3));
  x = kind.is_quantized
          ? matmul(rounded_by_range(x),
                   transpose(quantized_weights(call, 1, index, std::identity()), {1, 0}))
          : matmul(x, transpose(own(1), {1, 0}));
  x = call.has_input(3) ? x + bias(0) : x;
  const Shape state_shape = {x.size(1), layer.hidden};

  graph::LoopBuilder loop(builder, x.size(0));
  Values state;
  for (int i = 0; i < kind.state_count; ++i) {
    const Value first = call.has_input(5 + i)
                            ? pick(batch_second(call, call.input(5 + i, 3)), 0, index)
                            : filled(builder, 0, type);
    // The first state is a matmul's operand. An LSTM's second is a long sum, and keeps its digits.
    const Value stored = convert(first, i == 0 ? type : compute_type(type));
    state.push_back(widen(loop.carry(builder.broadcast(stored, state_shape))));
  }
  const Value step = widen(loop.scan(in_order(x)));
  std::optional<Value> is_live;
  if (call.has_input(4)) {
    const Value lengths = builder.broadcast(convert(call[4], i64), {x.size(1)});
    is_live =
        loop.scan(in_order(is_less(positions(builder, x.size(0), 2), with_trailing(lengths, 1))));
  }

  const int first_gates = call.flag("linear_before_reset") ? kind.gates : kind.first_gates;
  const Expr first = layer.hidden * first_gates;
  const auto shared = [&](Value each) { return loop.share(each); };
  layer.weights = {kind.is_quantized ? quantized_weights(call, 2, index, shared)
                                     : shared(narrow(own(2), 0, 0, first))};
  if (first_gates < kind.gates) {
    layer.weights.push_back(loop.share(narrow(own(2), 0, first, own(2).size(0) - first)));
  }
  layer.bias = call.has_input(3) ? std::optional(widen(loop.share(bias(1)))) : std::nullopt;
  layer.peepholes = call.has_input(7) ? std::optional(widen(loop.share(own(7)))) : std::nullopt;

  Values next = kind.cell(layer, step, state);
  const Value output = is_live ? where(*is_live, next[0], 0) : next[0];
  for (int i = 0; is_live && i < kind.state_count; ++i) {
    next[i] = where(*is_live, next[i], state[i]);
  }
  next[0] = convert(next[0], type);
  const Value collected = loop.builder().broadcast(convert(output, type), state_shape);
  Values results = std::move(loop).finish(next, {collected});
  results.back() = in_order(results.back());
  return results;
}

template <const Kind& kind>
Values recurrent_layer(const Call& call) {
  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  std::vector<Values> parts(kind.state_count + 1);
  for (int index = 0; index < (way == "bidirectional" ? 2 : 1); ++index) {
    const Values results = run_direction(call, kind, index, way == "reverse" || index == 1);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].push_back(results[i]);
    }
  }

  const Value all = stack(parts.back(), 1);
  Values results = {call.flag("layout") ? move_axis(all, 2, 0) : all};
  for (int i = 0; i < kind.state_count; ++i) {
    results.push_back(convert(batch_second(call, stack(parts[i], 0)), call[0].type()));
  }
  return results;
}

}  // namespace

Operators recurrent_operators() {
  return {{"GRU", recurrent_layer<gru>},
          {"LSTM", recurrent_layer<lstm>},
          {"RNN", recurrent_layer<rnn>},
          {"com.microsoft.DynamicQuantizeLSTM", recurrent_layer<quantized_lstm>}};
}

}  // namespace braze::onnx
