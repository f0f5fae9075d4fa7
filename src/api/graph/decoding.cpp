#include <algorithm>
#include <cmath>
#include <utility>

#include "api/graph/decoding_state.h"
#include "base/error.h"
#include "base/rounding.h"

namespace braze {
namespace {

constexpr std::int64_t records_at_once = 64;

/// As it will be if it grows with a cache of this length, as a mask does. It is never read.
Tensor as_at_next_step(const Tensor& given, const plan::Input& port, std::int64_t length,
                       const Stream& stream) {
  Extents shape = given.shape();
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    shape[axis] += shape[axis] == length && !port.shape[axis].constant() ? 1 : 0;
  }
  if (given.device() != stream.device()) {
    return Tensor::empty(stream, given.dtype(), shape);
  }
  const bool is_packed = given.strides() == dense_strides(given.shape());
  return view_of(given, 0, shape, is_packed ? dense_strides(shape) : given.strides());
}

}  // namespace

Tensor view_of(const Tensor& tensor, std::int64_t first, const Extents& shape,
               const Extents& strides) {
  Tensor::State view = Access::state(tensor);
  view.offset += first * static_cast<std::int64_t>(size_of(view.dtype));
  view.shape = shape;
  view.strides = strides;
  return Access::tensor(std::move(view));
}

void check_sampling(const Sampling& sampling) {
  if (!(sampling.temperature >= 0) || std::isinf(sampling.temperature)) {
    fail_argument("the temperature is {}, but must be finite and at least 0", sampling.temperature);
  }
  if (sampling.top_k < 0) {
    fail_argument("top_k is {}, but must be at least 0", sampling.top_k);
  }
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) {
    fail_argument("top_p is {}, but must be above 0 and at most 1", sampling.top_p);
  }
}

void Decoding::State::make_caches(const Stream& stream) {
  const graph::DecoderPorts& ports = decoder->ports;
  const auto make = [&](std::size_t port, bool is_cleared) {
    const auto [type, shape] = decoder->tensor_for(port, capacity, batch);
    return is_cleared ? Tensor::zeros(stream, type, shape) : Tensor::empty(stream, type, shape);
  };

  std::vector<Tensor> made(decoder->whole_inputs.size(), Tensor::empty(stream, u8, {0}));
  for (const graph::KvCache& cache : ports.caches) {
    // A short row leaves gaps, which may be multiplied by zero.
    made[cache.past] = make(cache.past, cache.is_scattered);
  }
  if (ports.flag) {
    merged_inputs_ = {{{make(*ports.flag, true)}, {make(*ports.flag, false)}}};
    const std::int64_t yes = 1;
    merged_inputs_[1][0].write(&yes);
    for (const graph::KvCache& cache : ports.constant_caches) {
      merged_inputs_[0].push_back(make(cache.past, true));
    }
  }
  arguments_ = std::move(made);
}

Tensor Decoding::State::next_record(const Stream& stream) {
  // Each is aligned as the kernels like it.
  const std::int64_t size = first_token + round_up<std::int64_t>(batch, 2);
  if (!records_ || next_record_ == records_at_once || records_->stream() != stream) {
    records_ = Tensor::zeros(stream, i64, {records_at_once, size});
    next_record_ = 0;
  }
  return view_of(*records_, next_record_ * size, {size}, {1});
}

Called Decoding::State::call(model::Program& program, std::span<const Tensor> given,
                             std::int64_t start, std::int64_t kept, const Tensor& record,
                             bool is_dry_run) {
  const graph::DecoderPorts& ports = decoder->ports;
  std::vector<Tensor> arguments = arguments_;
  for (std::size_t i = 0; i < given.size(); ++i) {
    arguments[decoder->other_input_ports[i]] = given[i];
  }
  std::vector<std::int64_t> sizes(ports.caches.size(), start);
  sizes.push_back(kept);
  if (ports.flag) {
    const std::vector<Tensor>& merged = merged_inputs_[sizes.emplace_back(start > 0 ? 1 : 0)];
    arguments[*ports.flag] = merged[0];
    for (std::size_t i = 0; i < ports.constant_caches.size(); ++i) {
      arguments[ports.constant_caches[i].past] = merged[1 + i];
    }
  }

  return call_program(program, arguments, {.stream = record.stream()},
                      {sizes, &record, is_dry_run});
}

Decoding::State::Step Decoding::State::queue(model::Program& program, std::span<const Tensor> given,
                                             std::int64_t start, std::int64_t kept) {
  const graph::DecoderPorts& ports = decoder->ports;
  const Stream stream = stream_for(device(), given, {});
  if (arguments_.empty()) {
    make_caches(stream);
  }
  // The pending steps pass a failure on, and only for as long as its elements are in the cache.
  for (const graph::KvCache& cache : ports.caches) {
    Access::state(arguments_[cache.past]).deferred_errors.replace(nullptr);
  }

  Tensor record = next_record(stream);
  ++next_record_;
  auto [outputs, list] = call(program, given, start, kept, record, /*is_dry_run=*/false);

  if (ports.flag && start == 0) {
    merged_inputs_[1].resize(1, record);
    for (const graph::KvCache& cache : ports.constant_caches) {
      merged_inputs_[1].push_back(outputs[cache.present]);
      Access::state(outputs[cache.present]).deferred_errors.replace(nullptr);
    }
  }
  return {std::move(outputs), list->outputs[ports.caches[0].present].length, !list->pieces.empty(),
          std::move(record)};
}

void Decoding::State::prepare_next(std::span<const Tensor> given, std::int64_t kept) {
  const Stream stream = stream_for(device(), given, {});
  std::vector<Tensor> next;
  for (const plan::Input& port : decoder->other_inputs) {
    // Reading its values would wait for the stream.
    if (!port.values.empty()) {
      return;
    }
    next.push_back(as_at_next_step(given[next.size()], port, length, stream));
  }
  try {
    call(decoder->step, next, length, kept, next_record(stream), /*is_dry_run=*/true);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // It was only a guess. A real step gets its own error.
  }
}

Tensor Decoding::State::choose(const Tensor& logits, const Sampling& sampling,
                               std::int64_t position, const std::optional<Tensor>& tokens) {
  using enum model::Sampler;
  const std::int64_t vocabulary = logits.shape()[1];
  const std::int64_t k = sampling.top_k == 0 ? vocabulary : std::min(sampling.top_k, vocabulary);
  const model::Sampler sampler = sampling.temperature == 0 || k == 1      ? greedy
                                 : k == vocabulary && sampling.top_p == 1 ? from_all
                                                                          : from_top;
  const Stream stream = stream_for(device(), {&logits, 1}, {});
  if (std::vector settings = {sampling.temperature, sampling.top_p};
      settings != settings_ || device_settings_->stream() != stream) {
    device_settings_ = Tensor::from_host(stream, {2}, settings);
    settings_ = std::move(settings);
  }

  // The greedy choice then needs one launch list for all steps.
  const std::array sizes = {static_cast<std::int64_t>(sampling.seed),
                            sampler == greedy ? 0 : position, std::max<std::int64_t>(k, 1)};
  return call_program(decoder->sampler(sampler), std::array{logits, *device_settings_},
                      {.stream = stream, .outputs = {&tokens, 1}}, {sizes})
      .outputs[0];
}

Decoding Program::decoding(std::int64_t capacity, std::int64_t batch) const {
  if (capacity < 1 || batch < 1) {
    fail_argument("a decoding needs a positive capacity and batch, not {} and {}", capacity, batch);
  }
  return Decoding(std::make_shared<Decoding::State>(state_->decoder(), capacity, batch));
}

Tensors Decoding::run(const Tensors& inputs, std::optional<std::int64_t> last) {
  if (last && *last < 1) {
    fail_argument("the last {} positions cannot be asked for: it takes at least 1", *last);
  }
  State& state = *state_;
  model::Decoder& decoder = *state.decoder;
  Tensors unflagged;
  const std::optional<std::size_t> flag = decoder.ports.flag;
  if (flag) {
    (unflagged = inputs).erase(decoder.whole_inputs[*flag].name);
  }
  const std::vector<Tensor> given = in_order(flag ? unflagged : inputs, decoder.other_inputs);
  state.take_back_failed_steps();
  state.pending.limit();
  ++state.changes;

  const std::int64_t kept = std::min(last.value_or(State::all_positions), State::all_positions);
  const State::Step step = state.queue(decoder.step, given, state.length, kept);
  const Tensor& cache = step.outputs[decoder.ports.caches[0].present];
  const DeferredErrors::List errors =
      state.pending.add(state.length, Access::state(cache).deferred_errors.pending());
  const std::int64_t count = step.length - std::exchange(state.length, step.length);

  Tensors outputs;
  for (const std::size_t port : decoder.other_output_ports) {
    Access::state(step.outputs[port]).deferred_errors.replace(errors);
    outputs.emplace(decoder.step.outputs()[port].name, step.outputs[port]);
  }
  // The device is busy now, and the caller is about to wait for it.
  if (count == 1 && step.is_recorded && state.length < state.capacity) {
    state.prepare_next(given, kept);
  }
  return outputs;
}

Tensor Decoding::sample(const Tensor& logits, const Sampling& sampling) {
  check_sampling(sampling);
  const Extents& shape = logits.shape();
  const Extents& strides = logits.strides();
  if ((shape.size() != 2 && shape.size() != 3) || logits.element_count() == 0) {
    fail_argument(
        "the logits have the shape {}, but must be [batch, positions, vocabulary] or "
        "[batch, vocabulary], and not empty",
        shape);
  }
  const std::size_t last = shape.size() - 1;
  const Tensor rows = view_of(logits, last == 2 ? (shape[1] - 1) * strides[1] : 0,
                              {shape[0], shape[last]}, {strides[0], strides[last]});
  return state_->choose(rows, sampling, state_->length, std::nullopt);
}

std::int64_t Decoding::length() const {
  state_->take_back_failed_steps();
  return state_->length;
}

void Decoding::truncate(std::int64_t length) {
  state_->take_back_failed_steps();
  if (length < 0 || length > state_->length) {
    fail_argument("a KV cache of {} cannot be cut to {}", state_->length, length);
  }
  ++state_->changes;
  state_->length = length;
  state_->pending.truncate(length);
}

}  // namespace braze
