// What lies behind a Decoding: a request's KV caches, which are the state of its model's decoder.
#pragma once

#include "api/graph/program_state.h"
#include "api/jit/access.h"
#include "model/decoder.h"
#include "runtime/pending_steps.h"

namespace braze {

/// A view of a tensor's memory, from that many elements on.
Tensor view_of(const Tensor& tensor, std::int64_t first, const Extents& shape,
               const Extents& strides);

void check_sampling(const Sampling& sampling);

struct Decoding::State {
  /// A step that is queued, and does not count as appended yet.
  struct Step {
    /// All of the model's.
    std::vector<Tensor> outputs;
    std::int64_t length;
    bool is_recorded;
    /// Of i64 that were 0: the step's status, and from `first_token` on, room for a token a row.
    Tensor record;
  };

  static constexpr std::int64_t first_token = 4;
  static constexpr std::int64_t all_positions = std::numeric_limits<std::int32_t>::max();

  State(std::shared_ptr<model::Decoder> decoder, std::int64_t capacity, std::int64_t batch)
      : decoder(std::move(decoder)), capacity(capacity), batch(batch) {}

  Device device() const { return Access::device(decoder->step.context()); }
  void take_back_failed_steps() { length = pending.take_back_failed().value_or(length); }

  /// The program is one of the decoder's steps, `given` are its other inputs, and `start` is the
  /// length that it finds.
  Step queue(model::Program& program, std::span<const Tensor> given, std::int64_t start,
             std::int64_t kept);
  /// Does the host's work for the step that is likely to follow one of a single token.
  void prepare_next(std::span<const Tensor> given, std::int64_t kept);
  /// From logits [batch, vocabulary], into `tokens` if there are any.
  Tensor choose(const Tensor& logits, const Sampling& sampling, std::int64_t position,
                const std::optional<Tensor>& tokens);

  const std::shared_ptr<model::Decoder> decoder;
  const std::int64_t capacity;
  const std::int64_t batch;
  std::int64_t length = 0;
  runtime::PendingSteps pending;
  /// Counts whatever would make a generation's steps stale.
  std::uint64_t changes = 0;

 private:
  void make_caches(const Stream& stream);
  Called call(model::Program& program, std::span<const Tensor> given, std::int64_t start,
              std::int64_t kept, const Tensor& record, bool is_dry_run);
  Tensor next_record(const Stream& stream);

  /// For each of the whole model's inputs. The first run makes the caches, on its stream.
  std::vector<Tensor> arguments_;
  /// What a merged decoder takes with no past, and with one: its flag, and then its constant
  /// caches.
  std::array<std::vector<Tensor>, 2> merged_inputs_;

  /// Records are cleared many at a time, so that nothing lies between two steps on the stream.
  std::optional<Tensor> records_;
  std::int64_t next_record_ = 0;

  /// The temperature and p, as the device has them.
  std::vector<float> settings_;
  std::optional<Tensor> device_settings_;
};

}  // namespace braze
