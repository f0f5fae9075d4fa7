// Attention whose past is one matrix for each head, and the other operators of such layers.

#include <functional>

#include "graph/ops/loop_builder.h"
#include "graph/ops/norm_parts.h"
#include "onnx/operators/attention.h"

namespace braze::onnx {
namespace {

/// The positions that one step of the loop takes with matmuls. Short prompts are padded to it.
constexpr std::int64_t chunk_length = 16;

/// Each is [batch, heads, positions, features], perhaps behind an axis of steps.
struct Inputs {
  Value query;
  Value key;
  Value value;
  /// The logarithm of what is left of the state, or of each of its rows.
  std::optional<Value> decay;
  /// How far the value that the state has for the key moves towards the new one.
  std::optional<Value> rate;

  Inputs map(const std::function<Value(Value)>& f) const {
    const auto if_any = [&](std::optional<Value> x) { return x ? std::optional(f(*x)) : x; };
    return {f(query), f(key), f(value), if_any(decay), if_any(rate)};
  }
};

struct Outputs {
  /// Shaped as Inputs are.
  Value results;
  /// [batch, heads, key's features, value's features].
  Value state;
  /// After each position, along a first axis.
  std::optional<Value> states = std::nullopt;
};

Value exponential(Value x) {
  return apply(ScalarOp::exp, {x});
}

Value transposed(Value matrices) {
  return move_axis(matrices, -1, matrices.rank() - 2);
}

/// With positions that change no state, up to whole steps.
Value cut_into_steps(Value x, std::int64_t length) {
  const Expr steps = sym::ceil_div(x.size(2), length);
  const Value padded = pad(x, 2, 0, steps * length - x.size(2), 0);
  return move_axis(unflatten(padded, 2, {steps, length}), 2, 0);
}

Value join_steps(Value steps, const Expr& length) {
  return narrow(flatten(move_axis(steps, 0, 2), 2, 4), 2, 0, length);
}

Outputs one_position(const Inputs& inputs, Value state) {
  const Value key = transposed(inputs.key);
  state = inputs.decay ? state * exponential(transposed(*inputs.decay)) : state;
  Value update = inputs.value;
  if (inputs.rate) {
    update = update - sum(state * key, {2});
    update = update * *inputs.rate;
  }
  state = state + key * update;

  const Value copies = repeated(state, 1, inputs.query.size(1));
  return {sum(copies * transposed(inputs.query), {2}), state, expand_dims(state, {0})};
}

Outputs by_positions(const Inputs& inputs, Value first, bool wants_states) {
  const Expr length = inputs.query.size(2);
  graph::LoopBuilder loop(first.builder(), length);
  const Value before = loop.carry(first);
  const Outputs step =
      one_position(inputs.map([&](Value x) { return loop.scan(cut_into_steps(x, 1)); }), before);

  const Values all = std::move(loop).finish(
      {step.state}, wants_states ? Values{step.results, step.state} : Values{step.results});
  return {join_steps(all[1], length), all[0], wants_states ? std::optional(all[2]) : std::nullopt};
}

/// The inverse of the identity plus what these matrices have below their diagonals. Blocks on the
/// diagonal double in size, as [[P, 0], [-Q A P, Q]].
Value unit_lower_inverse(Value matrices) {
  graph::Builder& builder = matrices.builder();
  const Value row = positions(builder, chunk_length, 1);
  const Value column = positions(builder, chunk_length);
  const auto corners = [&](std::int64_t size) {
    const Value block = floor_div(row, size);
    const Value is_left = is_equal(floor_div(column, size), block - 1);
    return where(is_left & is_equal(remainder(block, 2), 1), matrices, 0);
  };

  Value inverse = convert(is_equal(row, column), matrices.type()) - corners(1);
  for (std::int64_t size = 2; size < chunk_length; size *= 2) {
    inverse = inverse - matmul(matmul(inverse, corners(size)), inverse);
  }
  return inverse;
}

/// For a decay that is the same for all rows of the state. What does not depend on the state is
/// computed for all chunks at once, before the loop.
Outputs by_chunks(const Inputs& given, Value first) {
  graph::Builder& builder = first.builder();
  const Inputs all = given.map([](Value x) { return cut_into_steps(x, chunk_length); });
  const Expr& query_heads = given.query.size(1);
  const Value row = positions(builder, chunk_length, 1);
  const Value column = positions(builder, chunk_length);

  // What is left at each position of the chunk's first state, and of each earlier update. Sums of
  // just the terms between two positions lose no digits, as differences would.
  const Value decay =
      all.decay ? *all.decay : filled(builder, 0, first.type(), {1, 1, 1, chunk_length, 1});
  const auto accumulated = [&](Value x) {
    return all.decay ? exponential(builder.scan(ScalarOp::add, x, 3)) : x + 1;
  };
  const auto per_head = [&](Value x) {
    return builder.broadcast(x, joined(sizes_of(all.key, 0, 4), {x.size(4)}));
  };
  const Value kept = per_head(accumulated(decay));
  const Value between = accumulated(where(is_less(column, row), decay, 0));
  const Value shares = per_head(where(is_at_most(column, row), between, 0));
  const auto scores = [&](Value x) {
    const Value products = matmul(x, transposed(repeated(all.key, 2, x.size(2))));
    return where(is_at_most(column, row), products * repeated(shares, 2, x.size(2)), 0);
  };

  graph::LoopBuilder loop(builder, all.query.size(0));
  const Value state = loop.carry(first);
  Value updates = loop.scan(all.value);
  if (all.rate) {
    const Value recalled = matmul(loop.scan(all.key * kept), state);
    const Value mixing = unit_lower_inverse(scores(all.key) * *all.rate);
    updates = matmul(loop.scan(mixing * transposed(*all.rate)), updates - recalled);
  }

  const Value queries = loop.scan(all.query * repeated(kept, 2, query_heads));
  const Value earlier = matmul(queries, repeated(state, 1, query_heads));
  const Value weights = loop.scan(scores(all.query));
  const Value results = earlier + matmul(weights, repeated(updates, 1, query_heads));

  const auto at_end = [](Value x) { return narrow(x, 3, chunk_length - 1, 1); };
  const Value added = matmul(loop.scan(transposed(all.key) * at_end(shares)), updates);
  const Value next = all.decay ? state * loop.scan(at_end(kept)) + added : state + added;
  const Values ends = std::move(loop).finish({next}, {results});
  return {join_steps(ends[1], given.query.size(2)), ends[0]};
}

Inputs inputs_of(const Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Expr query_heads = call.count("q_num_heads");
  const Expr heads =
      call.count(call.integer("v_num_heads", 0) != 0 ? "v_num_heads" : "kv_num_heads");
  const auto input = [&](std::size_t index, const Expr& count) {
    return split_heads(widen(call.input(index, 3)), count);
  };

  const Value query = input(0, query_heads);
  const Expr key_heads = call.pin(call.input(1, 3).size(2) / query.size(3));
  return {
      repeated(query, 1, sym::max(query_heads, heads)), repeated(input(1, key_heads), 1, heads),
      input(2, heads), rule.starts_with("gated") ? std::optional(input(4, heads)) : std::nullopt,
      rule.ends_with("delta") ? std::optional(input(5, call.input(5, 3).size(2))) : std::nullopt};
}

Values linear_attention(const Call& call) {
  if (call.integer("state_window", 0) != 0) {
    fail(ErrorKind::unsupported, "a state_window is not supported");
  }
  const Inputs inputs = inputs_of(call);
  const DType type = inputs.key.type();
  const Shape shape =
      joined(sizes_of(inputs.value, 0, 2), {inputs.key.size(3), inputs.value.size(3)});
  const Value first = call.has_input(3) ? call.builder().broadcast(widen(call[3]), shape)
                                        : filled(call.builder(), 0, type, shape);

  // A decoder's step has a plan of its own, with no loop.
  const Expr length = inputs.query.size(2);
  const bool is_step =
      !call.builder().conditions().is_late(length) && !call.decide(sym::not_equal(length, 1));
  const bool has_chunks = !call.wants_output(2) && (!inputs.decay || inputs.decay->size(3) == 1);
  const Outputs outputs = is_step      ? one_position(inputs, first)
                          : has_chunks ? by_chunks(inputs, first)
                                       : by_positions(inputs, first, call.wants_output(2));

  const double given = call.real("scale", 0);
  const Operand scale =
      given != 0 ? Operand(given) : apply(ScalarOp::rsqrt, {call.builder().size(shape[2], type)});
  const DType state_type = call[call.has_input(3) ? 3 : 0].type();
  Values results = {convert(merge_heads(outputs.results * scale), call[0].type()),
                    convert(outputs.state, state_type)};
  if (call.wants_output(2)) {
    results.push_back(convert(move_axis(outputs.states.value(), 0, 1), state_type));
  }
  return results;
}

Values causal_conv_with_state(const Call& call) {
  for (const char* name : {"state_window", "state_length", "state_update_capacity",
                           "input_channels", "input_channel_offset"}) {
    if (call.integer(name, 0) != 0) {
      fail(ErrorKind::unsupported, "the attribute '{}' is not supported", name);
    }
  }
  const int axis = call.flag("channels_last") ? 1 : 2;
  const std::int64_t state_is_last = call.integer("state_channels_last", -1);
  const int state_axis = state_is_last < 0 ? axis : state_is_last != 0 ? 1 : 2;

  graph::Builder& builder = call.builder();
  const Value x = move_axis(call.input(0, 3), axis, 2);
  const Value weights = call.input(1, 3);
  const std::int64_t dilation = call.count("dilation", 1);
  const Expr history = (weights.size(2) - 1) * dilation;
  const bool has_state = call.has_input(3);
  const Value whole = has_state ? builder.concat({move_axis(call.input(3, 3), state_axis, 2), x}, 2)
                                : pad(x, 2, history, 0, 0);
  call.require(sym::equal(whole.size(2), history + x.size(2)),
               "the state does not suit the weights {}", {weights.shape()});

  const graph::Convolution window{{1}, {dilation}, {has_state ? 0 : history}, call.pin(x.size(1))};
  const Value steps = move_axis(has_state ? whole : x, 1, -1);
  Value y = widen(
      move_axis(builder.convolution(steps, move_axis(weights, 1, -1), window, {x.size(2)}), -1, 1));
  y = call.has_input(2) ? y + along(widen(call[2]), 1, 3) : y;
  y = call.choice("activation", {"none", "silu", "swish"}) == "none" ? y : silu(y);
  return {convert(move_axis(y, 2, axis), x.type()),
          move_axis(narrow(whole, 2, x.size(2), history), 2, state_axis)};
}

Values linear_attention_gate(const Call& call) {
  const Value steps = call_op("softplus", {widen(call[0]) + widen(call[1])});
  Values results = {convert(steps * widen(call[2]), call[0].type())};
  if (call.wants_output(1)) {
    results.push_back(apply(ScalarOp::sigmoid, {call[3]}));
  }
  return results;
}

Value gated_rms_norm(const Call& call) {
  const Value scale = widen(call.input(1, 1));
  const Value x = widen(call[0]);
  const Value heads = unflatten(x, -1, {x.size(-1) / scale.size(0), scale.size(0)});
  const Value normal = graph::rms_norm_parts(heads, {-1}, call.real("epsilon", 1e-5F)).normalized;
  const Value y = call.builder().reshape(normal * scale, x.shape());

  const bool is_sigmoid = call.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  const Value gate = widen(call[2]);
  return convert(y * (is_sigmoid ? apply(ScalarOp::sigmoid, {gate}) : silu(gate)), call[0].type());
}

Value gated_add(const Call& call) {
  const Value gate =
      call.has_input(3) ? apply(ScalarOp::sigmoid, {matmul(call[2], call[3])}) : call[2];
  return call[0] + call[1] * gate;
}

}  // namespace

Operators linear_attention_operators() {
  return {
      {"CausalConvWithState", causal_conv_with_state},
      {"LinearAttention", linear_attention},
      {"com.microsoft.CausalConvWithState", causal_conv_with_state},
      {"com.microsoft.GatedAdd", gated_add},
      {"com.microsoft.GatedRMSNorm", gated_rms_norm},
      {"com.microsoft.LinearAttention", linear_attention},
      {"com.microsoft.LinearAttentionGate", linear_attention_gate},
  };
}

}  // namespace braze::onnx
