// A model whose KV caches are state, to which each call appends (graph/passes/kv_cache.h).
#pragma once

#include <mutex>

#include "graph/passes/kv_cache.h"
#include "model/program.h"
#include "model/sampler.h"

namespace braze::model {

/// What a model's decodings are compiled from.
struct DecoderSources {
  /// Throws `unsupported` if the model has no KV cache.
  explicit DecoderSources(const std::shared_ptr<const Source>& whole);

  /// Its positions are among the whole model's ports, as are the next two.
  graph::DecoderPorts ports;
  /// Of a language model.
  std::optional<std::size_t> tokens;
  std::optional<std::size_t> logits;

  /// The first is a step. It takes the sizes of with_cache_state, and then the whole model's
  /// inputs, with each cache in the place of its past. A language model has all_samplers next.
  std::vector<std::shared_ptr<const Source>> sources;
  /// The position of a step that computes only the logits and the caches.
  std::size_t lean_step = 0;
};

/// Nothing if the model has no KV cache.
std::optional<DecoderSources> decoder_sources(const std::shared_ptr<const Source>& whole);

/// The sizes that a call of a step gives beyond the whole model's, for a cache of this length.
graph::Sample sizes_of_step(const plan::Signature& step, std::int64_t length,
                            std::int64_t capacity);

/// Any thread may use it.
class Decoder : public DecoderSources {
 public:
  explicit Decoder(Program& whole);

  /// The type and the shape in which a request keeps that input of the whole model. The sizes that
  /// the model leaves open are `batch`, but for the one that grows, and those of a constant cache
  /// that is still empty.
  std::pair<DType, Extents> tensor_for(std::size_t port, std::int64_t capacity,
                                       std::int64_t batch) const;
  /// Throws `unsupported` unless it is a language model.
  Program& sampler(Sampler sampler);
  /// A step whose outputs are empty, but for the logits and the caches.
  Program& step_for_logits() { return program_at(lean_step); }

  /// The whole model's inputs.
  const plan::Signature whole_inputs;
  /// The positions of the ports that are no cache's and no flag, and those inputs.
  std::vector<std::size_t> other_input_ports;
  std::vector<std::size_t> other_output_ports;
  plan::Signature other_inputs;
  Program step;

 private:
  Program& program_at(std::size_t position);

  /// A bundle's, for each of the sources.
  const std::vector<std::vector<plan::Compiled>> stored_plans_;
  std::mutex mutex_;
  /// For each of the sources but the first, once it has been asked for.
  std::vector<std::unique_ptr<Program>> programs_{sources.size()};
};

}  // namespace braze::model
