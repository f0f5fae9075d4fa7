// The fused operators that onnxruntime's optimiser and model builder write for transformers.

#include <cmath>

#include "graph/ops/norm_parts.h"
#include "onnx/importer.h"
#include "onnx/narrow_types.h"
#include "onnx/operators/attention.h"
#include "onnx/operators/quantization.h"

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

/// GroupQueryAttention. A row's *length* counts all of its tokens, the new ones too, and its
/// *start* is the position of the first new one. Both are [batch, 1, 1, 1].
class GroupedAttention {
 public:
  explicit GroupedAttention(const Call& call) : call_(call), total_(call.input_size(total_length)) {
    refuse_others(call, input_count, {});
  }

  Values run() const {
    Value query = normed(part(0), query_norm, "q_norm_epsilon");
    Value key = normed(part(1), key_norm, "k_norm_epsilon");
    const Expr count = query.size(2);

    // A layer that shares another's cache has no keys of its own.
    const bool appends = call_.decide(sym::equal(key.size(2), count));
    call_.require(appends ? 1 : sym::equal(key.size(2), 0),
                  "the keys {} are neither one for each of the queries {} nor empty",
                  {key.shape(), query.shape()});

    // A first prompt is padded at its end, and so starts at 0 whatever its length.
    const Expr most = evicts_ ? total_ : sym::min(total_, past_ + key.size(2));
    const Value lengths = per_row(last_positions, most) + 1;
    const Value start =
        relu(call_.has_input(query_counts) ? lengths - per_row(query_counts, count + 1)
                                           : lengths - count);
    if (call_.flag("do_rotary")) {
      const Value places = rotary_positions(start, lengths, count);
      const bool interleaved = call_.flag("rotary_interleaved");
      query = rotated_at(call_, query, cosines, places, interleaved);
      key = appends ? rotated_at(call_, key, cosines, places, interleaved) : key;
    }

    const Value write_at = appends ? start : lengths;
    if (evicts_) {
      return with_window_cache(query, key, start, lengths, write_at);
    }
    const Expr capacity = call_.decide(sym::less_equal(past_, total_)) ? total_ : past_;
    key = updated_cache(past_key, key, write_at, capacity);
    const Value value = updated_cache(past_value, part(2), write_at, capacity);
    const Value scores =
        plus(call_, scores_of(query, decoded(narrow(key, 2, 0, total_), past_key)), bias);
    const auto [result, stage] =
        attention(scores, decoded(narrow(value, 2, 0, total_), past_value), start, lengths);
    return {result, key, value, stage};
  }

 private:
  /// The inputs after the query, the key and the value.
  enum : std::uint8_t {
    past_key = 3,
    past_value,
    last_positions,
    total_length,
    cosines,
    sines,
    position_ids,
    bias,
    sinks,
    key_scale,
    value_scale,
    query_norm,
    key_norm,
    query_counts,
    input_count
  };

  /// The query, the key or the value, as heads. They may be packed in one input.
  Value part(int index) const {
    const Expr heads = call_.count("num_heads");
    const Expr shared = call_.count("kv_num_heads");
    const Expr count = index == 0 ? heads : shared;
    return call_.has_input(1) ? split_heads(call_.input(index, 3), count)
                              : narrow(split_heads(call_.input(0, 3), heads + shared * 2), 1,
                                       index == 0 ? 0 : heads + shared * (index - 1), count);
  }

  Value normed(Value heads, std::size_t weights, std::string_view epsilon) const {
    if (!call_.has_input(weights)) {
      return heads;
    }
    const double given = call_.real(epsilon, call_.real("qk_norm_epsilon", 1e-6F));
    const Value normal = graph::rms_norm_parts(widen(heads), {3}, given).normalized;
    return convert(normal * convert(call_.input(weights, 1), normal.type()), heads.type());
  }

  Value per_row(std::size_t input, const Expr& limit) const {
    return along(checked(convert(call_[input], i64), limit), 0, 4);
  }

  /// As [batch, count].
  Value rotary_positions(Value start, Value lengths, const Expr& count) const {
    const Value steps = positions(builder_, count);
    if (!call_.has_input(position_ids)) {
      // A chunk's padding may reach beyond the tables.
      const Value places = flatten(start, 1, 4) + steps;
      return call_.has_input(query_counts) ? minimum(places, flatten(lengths, 1, 4) - 1) : places;
    }

    // Of a first prompt's positions, only the very first counts.
    const Value given = narrow(call_.input(position_ids, 2), 1, 0, count);
    const Expr is_first_prompt = call_.has_input(query_counts) ? 0 : sym::equal(count, total_);
    return where(builder_.size(is_first_prompt, boolean),
                 narrow(narrow(given, 0, 0, 1), 1, 0, 1) + steps, given);
  }

  /// Of the cache that the input `past` has, if that is quantised: one number, or one for each
  /// channel of each head.
  std::optional<Value> scale_of(std::size_t past) const {
    const std::size_t input = past == past_key ? key_scale : value_scale;
    if (call_.choice(past == past_key ? "k_quant_type" : "v_quant_type",
                     {"NONE", "PER_TENSOR", "PER_CHANNEL"}) == "NONE") {
      return std::nullopt;
    }
    const Value scale = convert(call_[input], f32);
    const Expr count = product(scale.shape());
    const Expr heads = call_.decide(sym::not_equal(count, 1)) ? call_.count("kv_num_heads") : 1;
    return builder_.reshape(scale, {1, heads, 1, count / heads});
  }

  /// Keys or values as that cache keeps them. Codes of 4 bits count from -8, two to a byte.
  Value encoded(Value x, std::size_t past) const {
    const std::optional<Value> scale = scale_of(past);
    if (!scale) {
      return x;
    }
    const Value scaled = where(is_equal(*scale, 0), 0, convert(x, f32) / *scale);
    if (has_nibbles_) {
      const Value codes = minimum(quantized(scaled, filled(builder_, 8, u8)), 15);
      const Expr pairs = x.size(3) / 2;
      return narrow(codes, 3, 0, pairs, 2) + narrow(codes, 3, 1, pairs, 2) * 16;
    }
    constexpr double largest_f8e4m3 = 448;
    return call_.has_input(past) && call_[past].type() == f8e4m3
               ? convert(minimum(maximum(scaled, -largest_f8e4m3), largest_f8e4m3), f8e4m3)
               : quantized(scaled, filled(builder_, 0, i8));
  }

  Value decoded(Value cache, std::size_t past) const {
    const std::optional<Value> scale = scale_of(past);
    if (!scale) {
      return cache;
    }
    const Value codes = has_nibbles_ ? convert(unpacked(cache, 4), f32) - 8 : convert(cache, f32);
    return convert(codes * *scale, call_[0].type());
  }

  /// A KV cache of `capacity` positions, with `x` written at `start` and zeros after it.
  Value updated_cache(std::size_t past, Value x, Value start, const Expr& capacity) const {
    x = encoded(x, past);
    const Value whole = after_past(call_, past, x);
    if (grows_in_place_) {
      call_.require(sym::equal(capacity, whole.size(2)),
                    "the total length is {}, but the KV cache and the new tokens make {}",
                    {{capacity}, {whole.size(2)}});
      return builder_.conditions().simplify(x.size(2)) == 0
                 ? call_[past]
                 : builder_.scatter(std::nullopt, whole, start + places_up_to(x.size(2)), x, 2);
    }
    const Value place = places_up_to(capacity);
    const Value source =
        where(is_less(place, start), place, place - start + (whole.size(2) - x.size(2)));
    return taken_where(is_less(place, start + x.size(2)), whole, source);
  }

  Value places_up_to(const Expr& count) const {
    return expand_dims(positions(builder_, count), {0, 1, 3});
  }

  static Value taken_where(Value is_used, Value cache, Value places) {
    return where(is_used, take_along_axis(cache, where(is_used, places, 0), 2), 0);
  }

  /// The cache has only a row's latest positions. The new ones are staged behind those, and
  /// attention counts from the first that is left.
  Values with_window_cache(Value query, Value key, Value start, Value lengths,
                           Value write_at) const {
    call_.require(sym::both(window_ > 0 ? 1 : 0, sym::less_equal(window_, past_)),
                  "a cache of {} cannot hold a window of {}", {{past_}, {window_}});
    const Expr at_once = past_ - window_ + 1;
    const auto evicted = [&](Value length) {
      return floor_div(relu(length - past_) + (at_once - 1), at_once) * at_once;
    };

    const Value first = evicted(write_at);
    const Expr room = past_ + key.size(2);
    key = updated_cache(past_key, key, write_at - first, room);
    const Value value = updated_cache(past_value, part(2), write_at - first, room);
    Value scores = scores_of(query, decoded(key, past_key));
    if (call_.has_input(bias)) {
      const Value columns = minimum(first + positions(builder_, room), total_ - 1);
      scores = scores + convert(take_along_axis(call_.input(bias, 4), columns, 3), scores.type());
    }

    const Value kept = evicted(lengths) + places_up_to(past_);
    const auto present = [&](Value staged) {
      return taken_where(is_less(kept, lengths), staged, kept - first);
    };
    const Value result =
        attention(scores, decoded(value, past_value), start - first, lengths - first).first;
    return {result, present(key), present(value)};
  }

  Value scores_of(Value query, Value key) const {
    return capped(call_, attention_scores(call_, query, key));
  }

  /// The result, and the scores or the probabilities, as "qk_output" says.
  std::pair<Value, Value> attention(Value scores, Value value, Value start, Value lengths) const {
    const Value ahead = distance_ahead(scores, start);
    Value allowed = is_less(positions(builder_, scores.size(3)), lengths);
    if (call_.flag("causal", true)) {
      allowed = allowed & is_at_most(ahead, 0);
    }
    if (window_ >= 0) {
      allowed = allowed & is_less(-window_, ahead);
    }
    const Value weights = probabilities(where(allowed, scores, -HUGE_VAL));
    const Value stage = call_.integer("qk_output", 0) == 2 ? weights : where(allowed, scores, 0);
    return {merge_heads(attend(weights, value)), convert(stage, value.type())};
  }

  Value probabilities(Value scores) const {
    if (call_.has_input(sinks) || call_.integer("smooth_softmax", 0) == 1) {
      const Value sink = call_.has_input(sinks)
                             ? along(convert(call_.input(sinks, 1), scores.type()), 1, 4)
                             : filled(builder_, 0, scores.type());
      const Shape column = {scores.size(0), scores.size(1), scores.size(2), 1};
      const Value joined = builder_.concat({scores, builder_.broadcast(sink, column)}, 3);
      return narrow(softmax(joined, {3}), 3, 0, scores.size(3));
    }
    if (window_ < 0) {
      return softmax(scores, {3});
    }

    // The window of a query in the padding may hold no key.
    const Value is_blind = is_equal(reduce(ScalarOp::max, scores, {3}, true), -HUGE_VAL);
    return where(is_blind, 0, softmax(scores, {3}));
  }

  const Call& call_;
  graph::Builder& builder_ = call_.builder();
  const Expr total_;
  const Expr past_ = call_.has_input(past_key) ? call_.input(past_key, 4).size(2) : 0;
  const std::int64_t window_ = call_.integer("local_window_size", -1);
  const bool has_nibbles_ = call_.integer("kv_cache_bit_width", 0) == 4;
  /// A decoding then keeps every position, whatever the window.
  const bool grows_in_place_ = call_.importer().is_decoding() && !past_.constant();
  const bool evicts_ = call_.flag("sliding_window_cache") && !grows_in_place_;
};

Values group_query_attention(const Call& call) {
  return GroupedAttention(call).run();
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
