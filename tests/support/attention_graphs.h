// Attention as graph text, in the forms that exporters give it.
#pragma once

#include <string>
#include <vector>

#include "base/format.h"
#include "reference/array.h"

namespace braze::support {

struct AttentionCase {
  std::string type = "f16";
  int size = 16;
  /// There are two heads of keys.
  int group = 1;
  /// From `scores`, over the inputs `mask` (bool[b, t]) and `bias` ([s, t]), and `head`, `row` and
  /// `column`.
  std::string masked = "scores";
  /// From `p`.
  std::string weights = "p";

  std::string text() const {
    return format(R"(braze graph 1
dim b, s, t
input q: {0}[b, s, {2}]
input kv: {0}[b, t, {3}]
input mask: bool[b, t]
input bias: {0}[s, t]
head = iota(i64[{5}, 1, 1], 0)
row = iota(i64[s, 1], 0)
column = iota(i64[t], 0)
keep = reshape(mask, [b, 1, 1, t])
pairs = transpose(reshape(kv, [b, t, 4, 1, {1}]), [0, 2, 3, 1, 4])
k = reshape(broadcast_to(slice(pairs, 1, 0, 2, 1), [b, 2, {4}, t, {1}]), [b, {5}, t, {1}])
v = reshape(broadcast_to(slice(pairs, 1, 2, 4, 1), [b, 2, {4}, t, {1}]), [b, {5}, t, {1}])
scores = matmul(transpose(reshape(q, [b, s, {5}, {1}]), [0, 2, 1, 3]) * 0.5, transpose(k, [0, 1, 3, 2])) / 4
p = softmax({6}, -1)
output y = reshape(transpose(matmul({7}, v), [0, 2, 1, 3]), [b, s, {2}]))",
                  type, size, 2 * group * size, 4 * size, group, 2 * group, masked, weights);
  }

  std::vector<reference::Sizes> shapes(std::int64_t b, std::int64_t s, std::int64_t t) const {
    const std::int64_t head = size;
    return {{b, s, head * 2 * group}, {b, t, head * 4}, {b, t}, {s, t}};
  }
};

inline std::vector<AttentionCase> attention_cases() {
  const std::string guarded = "where(p != p, 0, p)";
  return {{},
          {.size = 64, .masked = "scores + where(keep, fill(f16[], 0), -65504)"},
          {.size = 24, .masked = "scores + where(column <= row, fill(f16[], 0), -65504)"},
          {.type = "bf16", .masked = "scores + where(keep & (4 <= row), fill(bf16[], 0), -3e38)"},
          {.type = "bf16", .size = 40, .group = 3, .masked = "scores + bias"},
          {.size = 128, .masked = "where(column <= row, scores, -inf)"},
          {.size = 32,
           .group = 2,
           .masked = "where(column <= row + size(i64[], t - s), scores, -inf)",
           .weights = guarded},
          {.size = 8,
           .masked = "where(keep, cast(scores, f32) + cast(bias, f32), -inf)",
           .weights = "cast(" + guarded + ", f16)"}};
}

/// Other formulas on the scores and the probabilities, and other sizes of heads.
inline std::vector<AttentionCase> attention_variations() {
  const std::string guarded = "where(p != p, 0, p)";
  const std::string length = "reshape(sum(cast(mask, i32), 1), [b, 1, 1, 1])";
  return {{.masked = "where((column <= row) & (row - column < 40), tanh(scores / 2) * 2, -inf)",
           .weights = guarded},
          {.size = 12,
           .masked = "scores + cast(exp2(-cast(head, f32)) * cast(column - row, f32) / 64, f16)"},
          {.type = "f32",
           .size = 5,
           .masked = "where(floor_div(column, 24) == floor_div(row, 24), scores, -inf)",
           .weights = guarded},
          {.type = "bf16",
           .size = 256,
           .masked = "where((column <= row) | (column < 9), scores, -inf)"},
          {.type = "f32",
           .group = 2,
           .masked = "where(column < cast(" + length + ", i64), scores, -inf)",
           .weights = guarded},
          {.masked = "where(abs(column - row) < 20, scores, -inf)", .weights = guarded},
          {.masked = "scores + cast(log(cast(abs(column - row) + 1, f32)), f16)"},
          // As in DeBERTa, each query has a bias of its own for each distance.
          {.masked = "scores + take_along_axis(transpose(reshape(q, [b, s, 2, 16]), [0, 2, 1, 3]), "
                     "broadcast_to(minimum(abs(column - row), 15), [b, 2, s, t]), 3) / 4"},
          {.type = "f32", .masked = "scores * bias", .weights = "where(keep, p * 2, 0)"}};
}

}  // namespace braze::support
