#include "onnx/operators/attention.h"

#include <cmath>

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
      {"RotaryEmbedding", rotary_embedding},
      {"ai.onnx.preview.FlexAttention", flex_attention},
  };
}

}  // namespace braze::onnx
