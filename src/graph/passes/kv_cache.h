// KV caches. A decoder takes its keys and values so far (the past) and gives them back with more
// appended (the present). These passes find such pairs, and make the graph append in place.
//
// A present is `Concat(past, new)`. Where each row of a batch has a length of its own, it is
// `Scatter(Concat(past, new), places, new)`: the Concat then only makes room, and what lies beyond
// a row's length must not matter.
#pragma once

#include "graph/graph.h"

namespace braze::graph {

/// The positions of the past among a graph's inputs, and of the present among its outputs.
struct KvCache {
  std::size_t past;
  std::size_t present;
  int axis = 0;
  bool is_scattered = false;
  /// The present's. It has the sizes that the model implies, where the past leaves them open.
  Shape shape = {};
};

/// The ports of a decoder that its caller does not see.
struct DecoderPorts {
  std::vector<KvCache> caches;
  /// The type in which caches of f32 are kept.
  DType cache_type = f32;
  /// Of a merged decoder: the input that says whether there is a past.
  std::optional<std::size_t> flag = std::nullopt;
  /// The caches that it makes while there is none, and only reads afterwards: those of an
  /// encoder-decoder's cross attention.
  std::vector<KvCache> constant_caches = {};
  /// Outputs that are left empty, so that nothing computes them.
  std::vector<std::size_t> unwanted = {};

  bool is_past(std::size_t input) const;
  bool is_present(std::size_t output) const;
};

/// Each input with an open size that one output extends along that axis, and that nothing else
/// reads, is a cache. The flag and the constant caches are known by the names that Optimum gives.
DecoderPorts find_decoder_ports(const Graph& graph);

/// Changes only the inputs. Each past becomes state, with room to spare along the axis. A new first
/// input takes as sizes the length of each, the kept_positions(), and the value of any flag.
Graph with_cache_state(Graph graph, const DecoderPorts& ports);

/// The same, and each present becomes that state with the new elements written in, and its length.
/// Other outputs of [batch, new positions, width] have no more than the last kept_positions().
Graph update_caches_in_place(const Graph& graph, const DecoderPorts& ports);

inline sym::Expr cache_capacity() {
  return sym::symbol("$capacity");
}

inline sym::Expr kept_positions() {
  return sym::symbol("$kept", {1, sym::no_upper_bound});
}

}  // namespace braze::graph
