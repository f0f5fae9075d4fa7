// Generating tokens. The inputs of all steps but the tokens are known from the start, and the
// tokens stay on the device, so a step can be queued before the one ahead of it has run.
#include <algorithm>
#include <deque>
#include <numeric>

#include "api/graph/decoding_state.h"
#include "base/error.h"
#include "base/rounding.h"
#include "base/scalar.h"

namespace braze {
namespace {

using Integers = std::vector<std::int64_t>;

Tensor tensor_of(const Stream& stream, DType type, const Extents& shape, const Integers& values) {
  std::string bytes(values.size() * size_of(type), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    Scalar::from_integer(type, values[i]).store(&bytes[i * size_of(type)]);
  }
  return Tensor::from_host(stream, type, shape, bytes.data());
}

/// The inputs of a prompt, and of each step after it.
class StepInputs {
 public:
  /// The prompt finds a cache of `start`, and so many steps may follow it.
  StepInputs(const model::Decoder& decoder, Tensors inputs, const Stream& stream,
             std::int64_t batch, std::int64_t start, std::int64_t steps)
      : ports_(decoder.other_inputs), stream_(stream), batch_(batch), start_(start) {
    const std::string& name = decoder.whole_inputs[*decoder.tokens].name;
    tokens_ = *position_of(name);
    const auto tokens = inputs.find(name);
    if (tokens == inputs.end() || tokens->second.shape().size() != 2 ||
        tokens->second.shape()[0] != batch || tokens->second.shape()[1] == 0) {
      fail_argument("the prompt '{}' must be given as [{}, positions], and not be empty", name,
                    batch);
    }
    count_ = tokens->second.shape()[1];

    // Beside `decoder_input_ids`, a plain `attention_mask` is the encoder's.
    const std::string prefix = name.starts_with("decoder_") ? "decoder_" : "";
    const Integers mask = continue_mask(inputs, prefix + "attention_mask", steps);
    Integers positions;
    for (std::int64_t row = 0; row < batch; ++row) {
      const std::span own = std::span(mask).subspan(row * (start + count_), start + count_);
      std::int64_t seen = std::ranges::count(own.first(start), 1);
      lasts_.push_back(count_ - 1);
      for (std::int64_t column = 0; column < count_; ++column) {
        seen += own[start + column];
        positions.push_back(std::max<std::int64_t>(seen - 1, 0));
        lasts_.back() = own[start + column] != 0 ? column : lasts_.back();
      }
    }
    continue_positions(inputs, prefix + "position_ids", positions, steps);
    continue_cache_positions(inputs, steps);

    if (decoder.ports.flag) {
      inputs.erase(decoder.whole_inputs[*decoder.ports.flag].name);
    }
    for (const Tensor& given : in_order(inputs, ports_)) {
      // Sizes are read on the host.
      const bool stays = !ports_[prompt_.size()].values.empty() || given.stream() == stream;
      prompt_.push_back(stays ? given : given.copy_to(stream));
    }
  }

  const std::vector<Tensor>& prompt() const { return prompt_; }
  /// For each row, the place in the prompt of its last token that is no padding.
  const Integers& lasts() const { return lasts_; }
  std::int64_t count() const { return count_; }
  DType token_type() const { return ports_[tokens_].type; }

  /// Steps count from 0.
  std::vector<Tensor> at_step(std::int64_t step, const Tensor& tokens) const {
    std::vector<Tensor> inputs = prompt_;
    inputs[tokens_] = tokens;
    if (mask_) {
      const auto& [port, table] = *mask_;
      inputs[port] = view_of(table, 0, {batch_, start_ + count_ + step + 1}, table.strides());
    }
    for (const auto& [port, table] : positions_) {
      const std::int64_t first = step * table.strides()[0];
      inputs[port] = ports_[port].shape.size() == 1 ? view_of(table, first, {1}, {1})
                                                    : view_of(table, first, {batch_, 1}, {1, 1});
    }
    return inputs;
  }

 private:
  /// An input's values at all steps.
  struct Table {
    std::size_t port;
    Tensor values;
  };

  std::optional<std::size_t> position_of(const std::string& name) const {
    const auto found = std::ranges::find(ports_, name, &plan::Input::name);
    return found != ports_.end() ? std::optional<std::size_t>(found - ports_.begin())
                                 : std::nullopt;
  }

  /// The caller's values of an input. Any that is left out is added, with the usual ones.
  Integers values_of(Tensors& inputs, std::size_t port, const Extents& shape,
                     Integers usual) const {
    const plan::Input& input = ports_[port];
    const auto given = inputs.find(input.name);
    if (given == inputs.end()) {
      inputs.emplace(input.name, tensor_of(stream_, input.type, shape, usual));
      return usual;
    }
    if (given->second.shape() != shape) {
      fail_argument("input '{}' has the shape {}, but the prompt and the KV cache need {}",
                    input.name, given->second.shape(), shape);
    }
    return sizes_in(given->second);
  }

  /// Gives the prompt's mask as 0 and 1.
  Integers continue_mask(Tensors& inputs, const std::string& name, std::int64_t steps) {
    const std::int64_t total = start_ + count_;
    Integers mask(batch_ * total, 1);
    const std::optional<std::size_t> port = position_of(name);
    if (!port) {
      return mask;
    }

    mask = values_of(inputs, *port, {batch_, total}, mask);
    Integers table(batch_ * (total + steps), 1);
    for (std::int64_t i = 0; i < std::ssize(mask); ++i) {
      table[i / total * (total + steps) + i % total] = mask[i] = mask[i] != 0 ? 1 : 0;
    }
    mask_ = {*port, tensor_of(stream_, ports_[*port].type, {batch_, total + steps}, table)};
    return mask;
  }

  void count_on_from(std::size_t port, const Integers& lasts, std::int64_t steps) {
    // Each step's row is as aligned as the first, so all take the same kernels.
    const auto width = round_up<std::int64_t>(std::ssize(lasts), 4);
    Integers table(steps * width);
    for (std::int64_t i = 0; i < std::ssize(table); ++i) {
      table[i] = i % width < std::ssize(lasts) ? lasts[i % width] + 1 + i / width : 0;
    }
    positions_.push_back({port, tensor_of(stream_, ports_[port].type, {steps, width}, table)});
  }

  void continue_positions(Tensors& inputs, const std::string& name, const Integers& usual,
                          std::int64_t steps) {
    if (const std::optional<std::size_t> port = position_of(name)) {
      const Integers positions = values_of(inputs, *port, {batch_, count_}, usual);
      Integers lasts;
      for (std::int64_t row = 0; row < batch_; ++row) {
        lasts.push_back(positions[row * count_ + lasts_[row]]);
      }
      count_on_from(*port, lasts, steps);
    }
  }

  void continue_cache_positions(Tensors& inputs, std::int64_t steps) {
    if (const std::optional<std::size_t> port = position_of("cache_position")) {
      Integers usual(count_);
      std::iota(usual.begin(), usual.end(), start_);
      count_on_from(*port, {values_of(inputs, *port, {count_}, usual).back()}, steps);
    }
  }

  const plan::Signature& ports_;
  const Stream stream_;
  const std::int64_t batch_;
  const std::int64_t start_;
  std::int64_t count_ = 0;
  std::size_t tokens_ = 0;
  Integers lasts_;

  std::vector<Tensor> prompt_;
  std::optional<Table> mask_;
  std::vector<Table> positions_;
};

}  // namespace

struct Generation::State {
  State(const std::shared_ptr<Decoding::State>& request, const Tensors& given,
        const GenerationOptions& options, const Stream& stream)
      : request(request),
        options(options),
        inputs(
            *request->decoder, given, stream, request->batch, request->length,
            std::clamp<std::int64_t>(options.max_tokens, 0, request->capacity - request->length)),
        stream(stream),
        reader(stream.device().create_stream()),
        changes(++request->changes),
        stops(request->batch) {}

  /// A step with the choice of its tokens.
  struct Queued {
    std::int64_t length;
    Tensor record;
    Tensor tokens;
    Event done;
  };

  /// Each row's last position that counts, as [batch, vocabulary].
  Tensor rows_of(const Tensor& logits, bool is_prompt) const {
    const Extents& shape = logits.shape();
    const std::int64_t vocabulary = shape[shape.size() - 1];
    const std::int64_t kept = shape.size() == 3 ? shape[1] : 1;
    if (kept == 1 || !is_prompt) {
      return view_of(logits, (kept - 1) * vocabulary, {shape[0], vocabulary},
                     {kept * vocabulary, 1});
    }

    Tensor rows = Tensor::empty(stream, logits.dtype(), {shape[0], vocabulary});
    for (std::int64_t row = 0; row < shape[0]; ++row) {
      const std::int64_t position = (row + 1) * kept - inputs.count() + inputs.lasts()[row];
      const Tensor from = view_of(logits, position * vocabulary, {vocabulary}, {1});
      const Tensor to = view_of(rows, row * vocabulary, {vocabulary}, {1});
      Access::stream(stream).copy(Access::state(to).place(), Access::state(from).place(),
                                  to.byte_count());
    }
    return rows;
  }

  void queue_step() {
    const bool is_prompt = !latest;
    model::Program& program = request->decoder->step_for_logits();
    const Decoding::State::Step step =
        is_prompt ? request->queue(program, inputs.prompt(), request->length,
                                   inputs.count() - std::ranges::min(inputs.lasts()))
                  : request->queue(program, inputs.at_step(queued_count - 1, latest->tokens),
                                   latest->length, 1);

    // The record has the step's status, which is read with the tokens.
    const Tensor& logits = step.outputs[*request->decoder->logits];
    Access::state(logits).deferred_errors.replace(nullptr);
    Tensor::State room = Access::state(
        view_of(step.record, Decoding::State::first_token, {request->batch, 1}, {1, 1}));
    room.dtype = inputs.token_type();
    const Tensor tokens = request->choose(rows_of(logits, is_prompt), options.sampling, step.length,
                                          Access::tensor(std::move(room)));
    latest = queued.emplace_back(Queued{step.length, step.record, tokens, stream.record()});
    ++queued_count;
  }

  /// On a stream of its own, since the other has the next step.
  Integers read(const Queued& step) const {
    step.done.wait();
    Integers record(step.record.element_count());
    Access::stream(reader).download(record.data(), Access::state(step.record).place(),
                                    step.record.byte_count());
    runtime::check_status({record[0], record[1], record[2]});

    const DType type = step.tokens.dtype();
    const auto* bytes = reinterpret_cast<const char*>(&record[Decoding::State::first_token]);
    Integers tokens;
    for (std::int64_t row = 0; row < request->batch; ++row) {
      tokens.push_back(Scalar::load(type, bytes + row * size_of(type)).as_integer());
    }
    return tokens;
  }

  Integers advance() {
    if (queued.empty()) {
      queue_step();
    }
    // A CPU would only make the caller wait for a token that may not be wanted.
    const bool works_ahead = !Access::context(stream).device().target().is_cpu();
    if (works_ahead && queued_count < options.max_tokens && latest->length < request->capacity) {
      queue_step();
    }

    Integers tokens = read(queued.front());
    request->length = queued.front().length;
    queued.pop_front();
    for (std::size_t row = 0; row < tokens.size(); ++row) {
      tokens[row] = stops[row].value_or(tokens[row]);
      if (std::ranges::count(options.stop_tokens, tokens[row]) != 0) {
        stops[row] = tokens[row];
      }
    }
    return tokens;
  }

  bool has_ended() const {
    return has_failed || queued_count - std::ssize(queued) >= options.max_tokens ||
           std::ranges::count(stops, std::optional<std::int64_t>()) == 0;
  }

  const std::shared_ptr<Decoding::State> request;
  const GenerationOptions options;
  const StepInputs inputs;
  const Stream stream;
  const Stream reader;
  const std::uint64_t changes;

  std::int64_t queued_count = 0;
  /// Those whose tokens have not been given out.
  std::deque<Queued> queued;
  std::optional<Queued> latest;
  /// For each row that has ended, its last token.
  std::vector<std::optional<std::int64_t>> stops;
  bool has_failed = false;
};

Generation Decoding::generate(const Tensors& inputs, const GenerationOptions& options) {
  check_sampling(options.sampling);
  if (options.max_tokens < 0) {
    fail_argument("max_tokens is {}, but must be at least 0", options.max_tokens);
  }
  const model::Decoder& decoder = *state_->decoder;
  if (!decoder.tokens || !decoder.logits) {
    fail(ErrorKind::unsupported,
         "to generate, a model needs an input 'input_ids' or "
         "'decoder_input_ids' and an output 'logits'");
  }
  state_->take_back_failed_steps();
  state_->pending.settle();

  std::vector<Tensor> given;
  std::ranges::transform(inputs, std::back_inserter(given), &Tensors::value_type::second);
  return Generation(std::make_shared<Generation::State>(state_, inputs, options,
                                                        stream_for(state_->device(), given, {})));
}

std::optional<std::vector<std::int64_t>> Generation::next() {
  if (state_->has_ended()) {
    return std::nullopt;
  }
  if (state_->changes != state_->request->changes) {
    fail_argument("a generation cannot go on after its decoding has been used otherwise");
  }
  state_->has_failed = true;
  Integers tokens = state_->advance();
  state_->has_failed = false;
  return tokens;
}

}  // namespace braze
