// The fused operators that onnxruntime's optimiser and model builder write for transformers.

#include <cmath>

#include "graph/ops/norm_parts.h"
#include "onnx/importer.h"
#include "onnx/operators/attention.h"

namespace braze::onnx {
namespace {

/// These operators gain inputs and attributes without a change of version.
void refuse_others(const Call& call, std::size_t input_count,
                   std::initializer_list<std::string_view> flags) {
  for (std::size_t index = input_count; index < call.input_count(); ++index) {
    if (call.has_input(index)) {
      fail(ErrorKind::unsupported, "input {} is not supported", index);
    }
  }
  for (const std::string_view name : flags) {
    if (call.integer(name, 0) > 0) {
      fail(ErrorKind::unsupported, "the attribute '{}' is not supported", name);
    }
  }
}

Value plus(const Call& call, Value x, std::size_t index) {
  return call.has_input(index) ? x + convert(call[index], x.type()) : x;
}

double epsilon(const Call& call) {
  return call.real("epsilon", 1e-12F);
}

Value bias_gelu(const Call& call) {
  return convert(gelu(plus(call, widen(call[0]), 1)), call[0].type());
}

Value fast_gelu(const Call& call) {
  return convert(gelu_tanh(plus(call, widen(call[0]), 1)), call[0].type());
}

Value quick_gelu(const Call& call) {
  return call_op("swish", {call[0], call.real("alpha", 1.702F)});
}

template <bool centres>
Values skip_normalization(const Call& call) {
  const Value x = plus(call, plus(call, widen(call[0]), 1), centres ? 4 : 3);
  const auto [normal, centre, scale] =
      (centres ? graph::layer_norm_parts : graph::rms_norm_parts)(x, {-1}, epsilon(call));
  const Value y = normal * convert(call[2], x.type());
  return {convert(centres ? plus(call, y, 3) : y, call[0].type()), centre, scale,
          convert(x, call[0].type())};
}

Values embed_layer_normalization(const Call& call) {
  graph::Builder& builder = call.builder();
  const Value ids = call.input(0, 2);
  const auto embed = [&](std::size_t table, Value rows) {
    return widen(builder.gather(call[table], rows, 0));
  };

  Value x = embed(2, ids) + embed(3, call.has_input(8) ? call[8] : positions(builder, ids.size(1)));
  if (call.has_input(1)) {
    x = x + embed(4, call[1]);
  }
  const Value y = scaled_and_shifted(call, layer_norm(x, {2}, epsilon(call)), 5, 6);
  const Value lengths = call.has_input(7) ? sum(convert(is_equal(call[7], 1), i32), {1}, false)
                                          : filled(builder, 0, i32, {ids.size(0)});
  return {convert(y, call[2].type()), lengths, convert(x, call[2].type())};
}

/// Which keys a mask allows. It has a flag for each key, or lengths, or ends and then starts, or
/// lengths and then two lists of offsets that say no more.
Value allowed_keys(const Call& call, Value mask, Value scores) {
  if (mask.rank() == 2 || mask.rank() == 3) {
    return is_less(0, mask.rank() == 2 ? expand_dims(mask, {1, 2}) : expand_dims(mask, {1}));
  }

  const Expr& batch = scores.size(0);
  const Value key = positions(call.builder(), scores.size(3));
  const auto limits = [&](const Expr& first) {
    return along(convert(narrow(mask, 0, first, batch), i64), 0, 4);
  };
  if (mask.rank() == 1 && (call.decide(sym::equal(mask.size(0), batch)) ||
                           call.decide(sym::equal(mask.size(0), batch * 3 + 2)))) {
    return is_less(key, limits(0));
  }
  if (mask.rank() != 1 || !call.decide(sym::equal(mask.size(0), batch * 2))) {
    fail(ErrorKind::unsupported, "a mask of the shape {} is not supported",
         graph::shape_text(mask.shape()));
  }
  return is_less(key, limits(0)) & is_at_most(limits(batch), key);
}

/// `mask` and `bias` are the positions of those inputs.
Value masked_attention(const Call& call, Value query, Value key, Value value, std::size_t mask,
                       std::size_t bias, const Expr& past) {
  Value scores = plus(call, attention_scores(call, query, key), bias);
  if (call.has_input(mask)) {
    scores = where(allowed_keys(call, call[mask], scores), scores,
                   scores + call.real("mask_filter_value", -10000));
  }
  if (call.flag("unidirectional")) {
    Value allowed = is_at_most(distance_ahead(scores, past), 0);
    // In onnxruntime the last query sees every key, even where there are more than queries.
    if (!call.decide(sym::less_equal(scores.size(3), past + scores.size(2)))) {
      allowed =
          allowed | is_equal(positions(call.builder(), scores.size(2), 1), scores.size(2) - 1);
    }
    scores = where(allowed, scores, -HUGE_VAL);
  }
  return merge_heads(attend(softmax(scores, {3}), value));
}

Values attention(const Call& call) {
  refuse_others(call, 6, {"do_rotary", "past_present_share_buffer"});
  const Expr heads = call.count("num_heads");
  const Value all = plus(call, matmul(call.input(0, 3), call.input(1, 2)), 2);
  const Integers given = call.integers("qkv_hidden_sizes", 3, 0);

  Values parts;
  Expr start = 0;
  for (int i = 0; i < 3; ++i) {
    const Expr width = given[i] != 0 ? given[i] : all.size(2) / 3;
    const Value part = split_heads(narrow(all, 2, start, width), heads);
    parts.push_back(i > 0 && call.has_input(4)
                        ? call.builder().concat({pick(call[4], 0, i - 1), part}, 2)
                        : part);
    start = start + width;
  }

  const Expr past = parts[1].size(2) - parts[0].size(2);
  Values results = {masked_attention(call, parts[0], parts[1], parts[2], 3, 5, past)};
  if (call.wants_output(1)) {
    results.push_back(stack({parts[1], parts[2]}, 0));
  }
  return results;
}

Values multi_head_attention(const Call& call) {
  refuse_others(call, 8, {});
  if (call[0].rank() != 3 || !call.has_input(2)) {
    fail(ErrorKind::unsupported, "packed queries, keys and values are not supported");
  }

  // Keys and values that come as heads have had their bias added.
  Values parts;
  Expr start = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    Value part = call[i];
    if (part.rank() == 3 && call.has_input(3)) {
      part = part + narrow(call[3], 0, start, part.size(2));
      start = start + part.size(2);
    }
    parts.push_back(part.rank() == 3 ? split_heads(part, call.count("num_heads"))
                                     : call.input(i, 4));
  }

  const Value key = after_past(call, 6, parts[1]);
  const Value value = after_past(call, 7, parts[2]);
  return {masked_attention(call, parts[0], key, value, 4, 5, key.size(2) - parts[1].size(2)), key,
          value};
}

/// The tables are the inputs `cosines` and the next. The positions are [batch, length].
Value rotated_at(const Call& call, Value heads, std::size_t cosines, Value places,
                 bool interleaved) {
  const std::int64_t turned = call.integer("rotary_embedding_dim", 0);
  const auto rows = [&](std::size_t index) {
    const Value table = call.input(index, 2);
    return call.builder().gather(turned != 0 ? narrow(table, 1, 0, Expr(turned) / 2) : table,
                                 places, 0);
  };
  return rotated(heads, rows(cosines), rows(cosines + 1), interleaved);
}

Value rotary_embedding(const Call& call) {
  refuse_others(call, 4, {"is_packed_batching"});
  const Value x = call[0];
  const std::int64_t given = call.integer("num_heads", 0);
  const Value heads = x.rank() == 3
                          ? split_heads(x, given != 0 ? given : x.size(2) / (call[2].size(1) * 2))
                          : call.input(0, 4);

  // A single position is that of the first token.
  const Value places =
      call[1].rank() == 2 ? call[1] : as_scalar(call[1]) + positions(call.builder(), heads.size(2));
  const Value result = rotated_at(call, heads, 2, places, call.flag("interleaved"));
  return x.rank() == 3 ? merge_heads(result) : result;
}

/// A KV cache of `capacity` positions, with `x` written at `start` and zeros after it.
Value updated_cache(const Call& call, std::size_t past, Value x, Value start,
                    const Expr& capacity) {
  const Value whole = after_past(call, past, x);
  if (call.importer().is_decoding() && call.has_input(past)) {
    call.require(sym::equal(capacity, whole.size(2)),
                 "the total length is {}, but the KV cache and the new tokens make {}",
                 {{capacity}, {whole.size(2)}});
    return call.builder().conditions().simplify(x.size(2)) == 0
               ? call[past]
               : call.builder().scatter(std::nullopt, whole,
                                        start + positions(call.builder(), x.size(2), 1), x, 2);
  }
  const Value place = expand_dims(positions(call.builder(), capacity), {0, 1, 3});
  const Value is_used = is_less(place, start + x.size(2));
  const Value source =
      where(is_less(place, start), place, place - start + (whole.size(2) - x.size(2)));
  return where(is_used, take_along_axis(whole, where(is_used, source, 0), 2), 0);
}

/// GroupQueryAttention's positions for its rotations, as [batch, length].
Value rotary_positions(const Call& call, Value start, const Expr& length, const Expr& total) {
  const Value steps = positions(call.builder(), length);
  if (!call.has_input(9)) {
    return flatten(start, 1, 4) + steps;
  }

  // Of a first prompt's positions, only the very first counts.
  const Value given = narrow(call.input(9, 2), 1, 0, length);
  const Value is_first_prompt = call.builder().size(sym::equal(length, total), boolean);
  return where(is_first_prompt, narrow(narrow(given, 0, 0, 1), 1, 0, 1) + steps, given);
}

/// The probabilities of GroupQueryAttention's keys, for queries that begin at `start`.
Value grouped_weights(const Call& call, Value scores, Value start, Value lengths) {
  const Value ahead = distance_ahead(scores, start);
  Value allowed = is_less(positions(call.builder(), scores.size(3)), lengths);
  if (call.flag("causal", true)) {
    allowed = allowed & is_at_most(ahead, 0);
  }
  const std::int64_t window = call.integer("local_window_size", -1);
  if (window < 0) {
    return softmax(where(allowed, scores, -HUGE_VAL), {3});
  }

  // The window of a query in the padding may hold no key.
  scores = where(allowed & is_less(-window, ahead), scores, -HUGE_VAL);
  const Value is_blind = is_equal(reduce(ScalarOp::max, scores, {3}, true), -HUGE_VAL);
  return where(is_blind, 0, softmax(scores, {3}));
}

Values group_query_attention(const Call& call) {
  refuse_others(call, 11,
                {"smooth_softmax", "sliding_window_cache", "kv_cache_bit_width", "qk_output"});
  const Expr heads = call.count("num_heads");
  const Expr shared = call.count("kv_num_heads");
  const auto part = [&](std::size_t index, const Expr& first, const Expr& count) {
    return call.has_input(1)
               ? split_heads(call.input(index, 3), count)
               : narrow(split_heads(call.input(0, 3), heads + shared * 2), 1, first, count);
  };
  Value query = part(0, 0, heads);
  Value key = part(1, heads, shared);

  const Expr total = call.input_size(6);
  const Expr past = call.has_input(3) ? call.input(3, 4).size(2) : 0;

  // A layer that shares another's cache has no keys of its own.
  const bool appends = call.decide(sym::equal(key.size(2), query.size(2)));
  call.require(appends ? 1 : sym::equal(key.size(2), 0),
               "the keys {} are neither one for each of the queries {} nor empty",
               {key.shape(), query.shape()});

  // A first prompt is padded at its end, and so starts at 0 whatever its length.
  const Value last = checked(convert(call[5], i64), sym::min(total, past + key.size(2)));
  const Value lengths = along(last, 0, 4) + 1;
  const Value start = relu(lengths - query.size(2));
  if (call.flag("do_rotary")) {
    const Value places = rotary_positions(call, start, query.size(2), total);
    query = rotated_at(call, query, 7, places, call.flag("rotary_interleaved"));
    key = appends ? rotated_at(call, key, 7, places, call.flag("rotary_interleaved")) : key;
  }

  const Expr capacity = call.decide(sym::less_equal(past, total)) ? total : past;
  const Value write_at = appends ? start : lengths;
  key = updated_cache(call, 3, key, write_at, capacity);
  const Value value = updated_cache(call, 4, part(2, heads + shared, shared), write_at, capacity);

  const Value scores = capped(call, attention_scores(call, query, narrow(key, 2, 0, total)));
  const Value weights = grouped_weights(call, plus(call, scores, 10), start, lengths);
  return {merge_heads(attend(weights, narrow(value, 2, 0, total))), key, value};
}

}  // namespace

Operators microsoft_operators() {
  return {
      {"com.microsoft.Attention", attention},
      {"com.microsoft.BiasGelu", bias_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization},
      {"com.microsoft.FastGelu", fast_gelu},
      {"com.microsoft.Gelu", bias_gelu},
      {"com.microsoft.GroupQueryAttention", group_query_attention, {6}},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QuickGelu", quick_gelu},
      {"com.microsoft.RotaryEmbedding", rotary_embedding},
      {"com.microsoft.SkipLayerNormalization", skip_normalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization<false>},
  };
}

}  // namespace braze::onnx
