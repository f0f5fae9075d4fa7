// Choosing the next token from a decoder's logits, as graphs.
#pragma once

#include <array>

#include "graph/graph.h"

namespace braze::model {

/// Each is a program of its own, since each needs less work than the next.
enum class Sampler : std::uint8_t { greedy, from_all, from_top };

inline constexpr std::array all_samplers = {Sampler::greedy, Sampler::from_all, Sampler::from_top};

/// It takes as sizes a seed, a step and k, and then logits [batch, vocabulary], and the temperature
/// and p as f32[2]. It gives tokens [batch, 1].
graph::Graph sampler_graph(Sampler sampler, DType logits, const sym::Expr& vocabulary,
                           DType tokens);

}  // namespace braze::model
