#include "onnx/operators/attention.h"

#include <cmath>
#include <functional>

#include "graph/ops/loop_builder.h"

namespace braze::onnx {
namespace {

Value as_heads(const Call& call, std::size_t index, std::string_view count) {
  return call[index].rank() == 3 ? split_heads(call[index], call.count(count))
                                 : call.input(index, 4);
}

Value inverse_root(const Call& call, const Expr& size, DType type) {
  return apply(ScalarOp::rsqrt, {call.builder().size(size, type)});
}

/// Attention's mask, over all the keys. Those that it leaves out at its end are hidden.
Value padded_mask(const Call& call, Value scores) {
  const bool is_flags = call[3].type() == boolean;
  const Value mask = is_flags ? call[3] : convert(call[3], scores.type());
  return call.decide(sym::equal(mask.size(-1), scores.size(3)))
             ? mask
             : pad(mask, -1, 0, scores.size(3) - mask.size(-1), is_flags ? 0 : -HUGE_VAL);
}

/// Which keys each of Attention's queries may attend to. Absent if all.
std::optional<Value> allowed_keys(const Call& call, Value scores, std::optional<Value> mask) {
  std::optional<Value> allowed;
  const auto allow = [&](Value keys) { allowed = allowed ? *allowed & keys : keys; };
  if (mask) {
    allow(mask->type() == boolean ? *mask : !is_equal(*mask, -HUGE_VAL));
  }

  Operand offset = call.has_input(4) ? call[4].size(2) : 0;
  if (call.has_input(6)) {
    const Value lengths = along(call[6], 0, 4);
    allow(is_less(positions(call.builder(), scores.size(3)), lengths));
    offset = lengths - scores.size(2);
  }

  const Value ahead = distance_ahead(scores, offset);
  if (call.flag("is_causal")) {
    allow(is_at_most(ahead, 0));
  }
  if (const std::int64_t window = call.integer("left_window_size", -1); window >= 0) {
    allow(is_at_most(-window, ahead));
  }
  if (const std::int64_t window = call.integer("right_window_size", -1); window >= 0) {
    allow(is_at_most(ahead, window));
  }
  return allowed;
}

/// A KV cache may hold anything beyond its lengths, and a probability of 0 would not hide a NaN.
Value without_padding(const Call& call, Value value) {
  if (!call.has_input(6)) {
    return value;
  }
  return where(is_less(positions(call.builder(), value.size(2), 1), along(call[6], 0, 4)), value,
               0);
}

Value softmax_input(const Call& call, Value scores) {
  const bool doubles = element_type(call.integer("softmax_precision", 1)) == f64;
  return doubles ? convert(scores, f64) : scores;
}

Values attention(const Call& call) {
  const Value query = as_heads(call, 0, "q_num_heads");
  const Value key = after_past(call, 4, as_heads(call, 1, "kv_num_heads"));
  const Value value = after_past(call, 5, as_heads(call, 2, "kv_num_heads"));

  const Value raw = attention_scores(call, query, key);
  const Value limited = capped(call, raw);
  const auto stretched = [&](Value x) { return call.builder().broadcast(x, raw.shape()); };
  const auto mask = call.has_input(3) ? std::optional(padded_mask(call, raw)) : std::nullopt;
  const std::optional<Value> allowed = allowed_keys(call, raw, mask);
  Value biased = mask && mask->type() != boolean ? limited + stretched(*mask) : limited;
  biased = allowed ? where(stretched(*allowed), biased, -HUGE_VAL) : biased;

  Value weights = softmax(softmax_input(call, biased), {3});
  Value result = attend(weights, without_padding(call, value));

  // A query that may attend to nothing gives zeros. Causality alone always leaves it one key.
  if (allowed && (mask || call.has_input(6) || call.integer("left_window_size", -1) >= 0)) {
    const Value is_blind = !reduce(ScalarOp::max, *allowed, {-1}, true);
    weights = where(is_blind, 0, weights);
    result = where(is_blind, 0, result);
  }

  const Value stages[] = {raw, limited, biased, weights};
  const Value stage = stages[call.axis(0, 4, "qk_matmul_output_mode")];
  return {convert(call[0].rank() == 3 ? merge_heads(result) : result, query.type()), key, value,
          convert(stage, query.type())};
}

Value flex_attention(const Call& call) {
  const auto modified = [&](std::string_view name, Value x) {
    const Values results = call.has(name) ? call.run_graph(name, {x}) : Values{x};
    if (results.size() != 1) {
      fail_argument("its graph '{}' has {} outputs, not one", name, results.size());
    }
    return results[0];
  };

  Value scores = attention_scores(call, call.input(0, 4), call.input(1, 4));
  if (call.has("softmax_precision")) {
    scores = call.builder().cast(scores, element_type(call.integer("softmax_precision")));
  }
  const Value weights = modified("prob_mod", softmax(modified("score_mod", scores), {3}));
  return convert(attend(weights, convert(call.input(2, 4), weights.type())), call[2].type());
}

Value rotary_embedding(const Call& call) {
  const Value heads = as_heads(call, 0, "num_heads");
  const std::int64_t turned = call.integer("rotary_embedding_dim", 0);
  const auto table = [&](std::size_t index) {
    const Value rows =
        call.has_input(3) ? call.builder().gather(call[index], call[3], 0) : call[index];
    return narrow(rows, -1, 0, (turned != 0 ? turned : heads.size(3)) / 2);
  };
  const Value result = rotated(heads, table(1), table(2), call.flag("interleaved"));
  return call[0].rank() == 3 ? merge_heads(result) : result;
}

/// Of one position, or of all, along a first axis. Each is [batch, heads, features].
struct LinearInputs {
  Value query;
  Value key;
  Value value;
  /// The logarithm of what is left of each row of the state.
  std::optional<Value> decay;
  /// How far the value that the state has for the key moves towards the new one.
  std::optional<Value> rate;

  LinearInputs map(const std::function<Value(Value)>& f) const {
    const auto if_any = [&](std::optional<Value> x) { return x ? std::optional(f(*x)) : x; };
    return {f(query), f(key), f(value), if_any(decay), if_any(rate)};
  }
};

struct LinearStep {
  Value result;
  Value state;
};

/// A key is a column of the state, and a value is a row.
LinearStep linear_step(const LinearInputs& inputs, Value state) {
  const auto row = [](Value x) { return expand_dims(x, {2}); };
  const auto column = [](Value x) { return expand_dims(x, {3}); };
  if (inputs.decay) {
    state = state * apply(ScalarOp::exp, {column(*inputs.decay)});
  }
  Value update = row(inputs.value);
  if (inputs.rate) {
    update = update - sum(state * column(inputs.key), {2});
    update = update * row(*inputs.rate);
  }
  state = state + column(inputs.key) * update;

  const Value copies = repeated(state, 1, inputs.query.size(1));
  return {sum(copies * column(inputs.query), {2}, false), state};
}

Values linear_attention(const Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const Expr query_heads = call.count("q_num_heads");
  const Expr key_heads = call.count("kv_num_heads");
  const bool counts_values = call.integer("v_num_heads", 0) != 0;
  const Expr heads = counts_values ? call.count("v_num_heads") : key_heads;

  const auto input = [&](std::size_t index, const Expr& count) {
    return move_axis(split_heads(widen(call.input(index, 3)), count), 2, 0);
  };
  const LinearInputs inputs{
      repeated(input(0, query_heads), 2, counts_values ? heads : query_heads),
      repeated(input(1, key_heads), 2, heads), input(2, heads),
      rule.starts_with("gated") ? std::optional(input(4, heads)) : std::nullopt,
      rule.ends_with("delta") ? std::optional(input(5, call[5].size(2))) : std::nullopt};

  const Expr length = inputs.query.size(0);
  const Expr features = inputs.key.size(3);
  const DType type = inputs.key.type();
  const Shape shape = {inputs.query.size(1), heads, features, inputs.value.size(3)};
  const Value first = call.has_input(3) ? call.builder().broadcast(widen(call[3]), shape)
                                        : filled(call.builder(), 0, type, shape);

  // The last state, each position's result, and if they are wanted, each position's state.
  Values outputs;
  const Expr needs_loop = sym::not_equal(length, 1);
  if (call.builder().conditions().is_late(length) || call.decide(needs_loop)) {
    graph::LoopBuilder loop(call.builder(), length);
    const Value before = loop.carry(first);
    const auto [result, state] =
        linear_step(inputs.map([&](Value x) { return loop.scan(x); }), before);
    outputs = std::move(loop).finish({state},
                                     call.wants_output(2) ? Values{result, state} : Values{result});
  } else {
    // A decoder's step, which thus has no control flow.
    const auto [result, state] =
        linear_step(inputs.map([](Value x) { return pick(x, 0, 0); }), first);
    outputs = {state, expand_dims(result, {0}), expand_dims(state, {0})};
  }

  const double given = call.real("scale", 0);
  const Operand scale = given != 0 ? Operand(given) : inverse_root(call, features, type);
  const DType state_type = call[call.has_input(3) ? 3 : 0].type();
  Values results = {convert(merge_heads(move_axis(outputs[1], 0, 2) * scale), call[0].type()),
                    convert(outputs[0], state_type)};
  if (call.wants_output(2)) {
    results.push_back(convert(move_axis(outputs[2], 0, 1), state_type));
  }
  return results;
}

}  // namespace

Value split_heads(Value x, const Expr& heads) {
  return transpose(unflatten(x, 2, {heads, x.size(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Value x) {
  return flatten(transpose(x, {0, 2, 1, 3}), 2, 4);
}

Value repeated(Value x, int axis, const Expr& count) {
  graph::Builder& builder = x.builder();
  if (builder.conditions().decide(sym::equal(x.size(axis), count))) {
    return x;
  }
  Shape copies = x.shape();
  copies.insert(copies.begin() + axis + 1, count / x.size(axis));
  Shape shape = x.shape();
  shape[axis] = count;
  return builder.reshape(builder.broadcast(expand_dims(x, {axis + 1}), copies), shape);
}

Value after_past(const Call& call, std::size_t past, Value x) {
  return call.has_input(past) ? call.builder().concat({call[past], x}, 2) : x;
}

Value attention_scores(const Call& call, Value query, Value key) {
  const double given = call.real("scale", 0);
  const DType wide = compute_type(query.type());
  const Value scale =
      given != 0 ? filled(call.builder(), given, wide) : inverse_root(call, query.size(3), wide);
  key = repeated(key, 1, query.size(1));

  // An unscaled product could overflow f16.
  if (query.type() == f16) {
    return widen(call.builder().matmul(convert(widen(query) * scale, f16), key, {false, true}));
  }
  return widen(call.builder().matmul(query, key, {false, true})) * scale;
}

Value capped(const Call& call, Value scores) {
  const double cap = call.real("softcap", 0);
  return cap > 0 ? apply(ScalarOp::tanh, {scores / cap}) * cap : scores;
}

Value distance_ahead(Value scores, const Operand& offset) {
  graph::Builder& builder = scores.builder();
  return positions(builder, scores.size(3)) - (positions(builder, scores.size(2), 1) + offset);
}

Value attend(Value weights, Value value) {
  return weights.builder().matmul(convert(weights, value.type()),
                                  repeated(value, 1, weights.size(1)));
}

Value rotated(Value heads, Value cosines, Value sines, bool interleaved) {
  graph::Builder& builder = heads.builder();
  const Expr pairs = cosines.size(-1);
  const Value x = widen(heads);
  const Value first = narrow(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = narrow(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  cosines = expand_dims(convert(cosines, x.type()), {-3});
  sines = expand_dims(convert(sines, x.type()), {-3});

  const Values halves = {first * cosines - second * sines, first * sines + second * cosines};
  Values parts = interleaved ? Values{flatten(stack(halves, 4), 3, 5)} : halves;
  if (const Expr rest = x.size(3) - pairs * 2; rest != 0) {
    parts.push_back(narrow(x, 3, pairs * 2, rest));
  }
  return convert(builder.concat(parts, 3), heads.type());
}

Operators attention_operators() {
  return {
      {"Attention", attention},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
      {"ai.onnx.preview.FlexAttention", flex_attention},
  };
}

}  // namespace braze::onnx
