#include "model/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "symbolic/tape.h"

namespace braze::model {
namespace {

using graph::KvCache;

class StepSource final : public RewrittenSource {
 public:
  StepSource(const std::shared_ptr<const Source>& inner, const graph::DecoderPorts& ports)
      : RewrittenSource(
            inner,
            [ports](const graph::Graph& graph) { return update_caches_in_place(graph, ports); }),
        signature_(with_cache_state(inner->signature(), ports)) {}

  const graph::Graph& signature() const override { return signature_; }

  std::optional<graph::Graph> graph_for(const graph::Sample* sample) const override {
    return decoder_graph_for(sample);
  }

 private:
  graph::Graph signature_;
};

template <typename Ports>
std::optional<std::size_t> position_of(const Ports& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Ports::value_type::name);
  return found != ports.end() ? std::optional<std::size_t>(found - ports.begin()) : std::nullopt;
}

/// With the bundle's plans for it, if there are any.
Program companion_of(const Program& sibling, const DecoderSources& decoder,
                     const std::vector<std::vector<plan::Compiled>>& stored, std::size_t position) {
  const std::shared_ptr<const Source>& source = decoder.sources[position];
  jit::Context& context = sibling.context();
  if (position >= stored.size()) {
    return {source, context,
            likely_plans(*source, context.device().target(), sibling.before_compiling), &sibling};
  }
  const bool is_step = position == 0 || position == decoder.lean_step;
  const std::vector<plan::Port> outputs =
      is_step ? sibling.outputs() : std::vector<plan::Port>{{"tokens", i64, {}}};
  return {source, context, {outputs, stored[position], sibling.before_compiling}, &sibling};
}

}  // namespace

DecoderSources::DecoderSources(const std::shared_ptr<const Source>& whole) {
  const std::optional<graph::Graph> likely = whole->decoder_graph_for(nullptr);
  if (!likely) {
    fail(
        ErrorKind::unsupported,
        "the model's KV cache cannot be found, since its graph depends on a call's values or fails "
        "at usual sizes; a plain run shows which");
  }
  ports = find_decoder_ports(*likely);
  ports.cache_type = whole->precision().value_or(f32);
  if (ports.caches.empty()) {
    fail(
        ErrorKind::unsupported,
        "the model has no KV cache: no output that is Concat(an input, new elements) along an open "
        "size, and no GroupQueryAttention with a past");
  }
  sources.push_back(std::make_shared<const StepSource>(whole, ports));

  tokens = position_of(likely->inputs, "decoder_input_ids");
  tokens = tokens ? tokens : position_of(likely->inputs, "input_ids");
  logits = position_of(likely->outputs, "logits");
  const graph::Node* scores = logits ? &(*likely)[likely->outputs[*logits].node] : nullptr;
  if (scores == nullptr || !is_float(scores->type) || scores->shape.size() < 2) {
    logits.reset();
    return;
  }
  const sym::Expr& width = scores->shape.back();
  const sym::Expr vocabulary = width.constant() ? width : sym::symbol("vocabulary");
  const DType type = tokens ? (*likely)[likely->inputs[*tokens].node].type : i64;
  for (const Sampler sampler : all_samplers) {
    sources.push_back(source_of(sampler_graph(sampler, scores->type, vocabulary, type)));
  }

  graph::DecoderPorts lean = ports;
  for (std::size_t port = 0; port < likely->outputs.size(); ++port) {
    if (port != logits && !ports.is_present(port)) {
      lean.unwanted.push_back(port);
    }
  }
  if (!lean.unwanted.empty()) {
    lean_step = sources.size();
    sources.push_back(std::make_shared<const StepSource>(whole, lean));
  }
}

std::optional<DecoderSources> decoder_sources(const std::shared_ptr<const Source>& whole) {
  // That spares most other models a second import.
  if (whole->signature().inputs.size() < 2 || whole->declared_outputs().size() == 1) {
    return std::nullopt;
  }
  try {
    return DecoderSources(whole);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::invalid_argument) {
      throw;
    }
    return std::nullopt;
  }
}

graph::Sample sizes_of_step(const plan::Signature& step, std::int64_t length,
                            std::int64_t capacity) {
  graph::Sample sizes = {{graph::cache_capacity(), capacity}, {graph::kept_positions(), 1}};
  const std::vector<sym::Expr>& values = step[0].values;
  for (const sym::Expr& value : values) {
    sizes.emplace(value, length);
  }
  if (values.back() != graph::kept_positions()) {
    sizes[values.back()] = length > 0 ? 1 : 0;
  }
  return sizes;
}

Decoder::Decoder(Program& whole)
    : DecoderSources(whole.source),
      whole_inputs(whole.inputs()),
      step(companion_of(whole, *this, whole.decoder_plans, 0)),
      stored_plans_(whole.decoder_plans) {
  for (std::size_t port = 0; port < whole_inputs.size(); ++port) {
    if (port != ports.flag && !ports.is_past(port)) {
      other_input_ports.push_back(port);
      other_inputs.push_back(whole_inputs[port]);
    }
  }
  for (std::size_t port = 0; port < whole.outputs().size(); ++port) {
    if (!ports.is_present(port)) {
      other_output_ports.push_back(port);
    }
  }

  for (const KvCache& cache : ports.caches) {
    const sym::Expr& length = whole_inputs[cache.past].shape[cache.axis];
    if (!length.bounds().contains(0) || length.divisor() > 1) {
      fail_argument("a past starts empty and takes every length, which the range of '{}' forbids",
                    length);
    }
  }
}

std::pair<DType, Extents> Decoder::tensor_for(std::size_t port, std::int64_t capacity,
                                              std::int64_t batch) const {
  const plan::Input& input = step.inputs()[1 + port];
  const auto cache = std::ranges::find(ports.caches, port, &KvCache::past);
  const bool grows = cache != ports.caches.end();
  std::vector<std::int64_t> shape;
  for (const sym::Expr& size : grows ? cache->shape : input.shape) {
    graph::Sample open;
    for (const sym::Expr& symbol : symbols_of(size)) {
      open[symbol] = grows || shape.empty() ? batch : 0;
    }
    shape.push_back(grows && std::ssize(shape) == cache->axis ? capacity : evaluate(size, open));
  }
  return {input.type, shape};
}

Program& Decoder::sampler(Sampler sampler) {
  if (!logits) {
    fail(ErrorKind::unsupported,
         "the model has no output 'logits' of floats to choose tokens from");
  }
  return program_at(1 + static_cast<std::size_t>(sampler));
}

Program& Decoder::program_at(std::size_t position) {
  if (position == 0) {
    return step;
  }
  const std::scoped_lock lock(mutex_);
  if (!programs_[position]) {
    programs_[position].reset(  // NOLINT(modernize-make-unique): a program cannot be moved.
        new Program(companion_of(step, *this, stored_plans_, position)));
  }
  return *programs_[position];
}

std::shared_ptr<Decoder> Program::decoder() {
  const std::scoped_lock lock(making_decoder_);
  decoder_ = decoder_ ? decoder_ : std::make_shared<Decoder>(*this);
  return decoder_;
}

}  // namespace braze::model
