// Calls: from tensors to a launch list, to memory for it, and to the stream.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "runtime/overlaps.h"
#include "runtime/program.h"

namespace braze::runtime {

using device::TensorView;

/// One call of the program or of a routine, as far as a single list goes.
class Session::Invocation {
 public:
  Invocation(Session& session, Dispatcher& dispatcher, const Call& call, std::size_t output_count)
      : session_(session), dispatcher_(dispatcher), call_(call) {
    const std::size_t ports = call.inputs.size() + output_count;
    layouts_.reserve(call.inputs.size());
    alignments_.reserve(ports);
    bases_.reserve(ports + 2);
    std::ranges::for_each(call.inputs, [&](const Argument& input) { add_input(input); });
    for (std::size_t port = 0; port < output_count; ++port) {
      alignments_.push_back(supplied(port) != nullptr ? alignment_of(*supplied(port))
                                                      : full_alignment);
    }
    if (!call.outputs.empty()) {
      replacements_ = find_replacements(call, dispatcher.signature(), outputs(), memory_);
    }
  }

  std::shared_ptr<const LaunchList> list(bool is_settled,
                                         const Unrolling* unrolling = nullptr) const {
    return dispatcher_.launches_for(layouts_, alignments_, is_settled, unrolling);
  }

  void launch(const std::shared_ptr<const LaunchList>& shared, Memory& memory) {
    const LaunchList& list = *shared;
    Program& program = session_.program_;
    if (program.workspace_limit_ != 0 && list.workspace_bytes > program.workspace_limit_) {
      fail(ErrorKind::out_of_memory, "the call needs a workspace of {} bytes, and the limit is {}",
           list.workspace_bytes, program.workspace_limit_);
    }

    std::pmr::vector<char> spoils_input(replacements_.empty() ? 0 : list.outputs.size(), &memory_);
    for (const auto [port, input, is_exact] : replacements_) {
      const std::vector<bool>& may_replace = *list.outputs[port].may_replace;
      if (!is_exact || input >= may_replace.size() || !may_replace[input]) {
        spoils_input[port] = 1;
      }
    }
    for (std::size_t port = 0; port < list.outputs.size(); ++port) {
      const DType type = list.outputs[port].type;
      const Extents shape = list.outputs[port].shape;
      if (supplied(port) == nullptr) {
        bases_.push_back(memory.new_output(port, type, shape));
      } else {
        check_supplied(port, type, shape);
        // The kernels write elsewhere if they would spoil an input that is still needed.
        const bool spoils = !spoils_input.empty() && spoils_input[port] != 0;
        bases_.push_back(spoils ? memory.scratch(supplied(port)->byte_count())
                                : supplied(port)->place());
      }
    }
    bases_.push_back(list.workspace_bytes > 0 ? memory.scratch(list.workspace_bytes)
                                              : device::BufferRef());
    bases_.push_back(list.needs_status ? memory.status() : device::BufferRef());

    if (call_.is_dry_run) {
      return program.replays_.prepare(shared, call_.stream, bases_);
    }
    if (!list.pieces.empty() && !session_.is_captured_) {
      program.replays_.run(shared, call_.stream, bases_);
    } else {
      list.run(session_.device(), call_.stream, bases_);
    }
    session_.kernel_count_ += list.kernel_count();

    for (std::size_t port = 0; port < spoils_input.size(); ++port) {
      if (spoils_input[port] != 0) {
        call_.stream.copy(supplied(port)->place(), bases_[call_.inputs.size() + port],
                          supplied(port)->byte_count());
      }
    }
  }

  /// For the results of a plan with control, which are made before anyone knows their shapes.
  void deliver(std::vector<TensorView> results, Memory& memory) const {
    for (std::size_t port = 0; port < results.size(); ++port) {
      if (supplied(port) != nullptr) {
        check_supplied(port, results[port].dtype, results[port].shape);
      }
    }
    for (std::size_t port = 0; port < results.size(); ++port) {
      TensorView& result = results[port];
      if (supplied(port) == nullptr) {
        memory.keep_output(port, std::move(result));
      } else if (result.element_count() > 0 && result.buffer != supplied(port)->buffer) {
        call_.stream.copy(supplied(port)->place(), result.place(), result.byte_count());
      }
    }
  }

 private:
  void add_input(const Argument& input) {
    if (input.tensor == nullptr) {
      size_count_ = std::ssize(input.values);
      layouts_.push_back({i64, {&size_count_, 1}, {&unit_stride, 1}, input.values});
      alignments_.push_back(full_alignment);
      bases_.emplace_back();
      return;
    }
    const TensorView& tensor = *input.tensor;
    layouts_.push_back({tensor.dtype, tensor.shape, tensor.strides, input.values});
    alignments_.push_back(alignment_of(tensor));
    bases_.push_back(tensor.place());
  }

  /// For errors, which only the program's own caller can cause.
  std::span<const plan::Port> outputs() const { return session_.program_.outputs_; }

  const TensorView* supplied(std::size_t port) const {
    return call_.outputs.empty() ? nullptr : call_.outputs[port];
  }

  void check_supplied(std::size_t port, DType type, const Extents& shape) const {
    const TensorView& output = *supplied(port);
    if (output.dtype != type || output.shape != shape) {
      fail_argument("output '{}' is {} {}, but the result is {} {}", outputs()[port].name,
                    output.dtype, to_string(output.shape), type, to_string(shape));
    }
  }

  static constexpr std::int64_t unit_stride = 1;

  Session& session_;
  Dispatcher& dispatcher_;
  const Call& call_;
  std::int64_t size_count_ = 0;

  // Most calls find room for their lists here.
  std::array<std::byte, 1024> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<Layout> layouts_{&memory_};
  std::pmr::vector<int> alignments_{&memory_};
  std::pmr::vector<device::BufferRef> bases_{&memory_};
  std::pmr::vector<Replacement> replacements_{&memory_};
};

class Session::OwnMemory final : public Memory {
 public:
  OwnMemory(const Session& session, std::vector<TensorView>& outputs)
      : session_(session), outputs_(outputs) {}

  device::BufferRef new_output(std::size_t port, DType type, const Extents& shape) override {
    return (outputs_[port] = session_.allocate(type, shape)).place();
  }

  void keep_output(std::size_t port, TensorView tensor) override {
    outputs_[port] = std::move(tensor);
  }

  device::BufferRef scratch(std::size_t bytes) override {
    return {scratch_.emplace_back(session_.device().allocate(bytes, session_.stream_)).get()};
  }

  device::BufferRef status() override {
    status_ = session_.device().allocate(sizeof(LaunchList::Status), session_.stream_);
    session_.stream_.zero({status_.get()}, sizeof(LaunchList::Status));
    return {status_.get()};
  }

  /// Nobody reads the status of a captured call.
  void check() const {
    if (status_ && !session_.is_captured_) {
      check_status(session_.stream_, {status_.get()});
    }
  }

 private:
  const Session& session_;
  std::vector<TensorView>& outputs_;
  std::vector<std::shared_ptr<device::Buffer>> scratch_;
  std::shared_ptr<device::Buffer> status_;
};

namespace {

std::vector<TensorView> tensors_of(std::span<const Argument> inputs) {
  std::vector<TensorView> tensors;
  tensors.reserve(inputs.size());
  for (const Argument& input : inputs) {
    tensors.push_back(input.tensor != nullptr ? *input.tensor : TensorView());
  }
  return tensors;
}

/// For a routine.
std::vector<Argument> arguments_of(std::span<const std::int64_t> sizes,
                                   std::span<const TensorView> tensors) {
  std::vector<Argument> inputs;
  inputs.reserve(1 + tensors.size());
  inputs.push_back({nullptr, sizes});
  std::ranges::for_each(tensors, [&](const TensorView& tensor) { inputs.push_back({&tensor}); });
  return inputs;
}

}  // namespace

std::shared_ptr<const LaunchList> Program::call(const Call& call, Memory& memory) {
  static const CallMode usual;
  Session session(*this, call.stream, usual);
  Session::Invocation invocation(session, dispatcher_, call, outputs_.size());
  std::shared_ptr<const LaunchList> list = invocation.list(session.is_captured_);

  if (list->owner->control_flow() == nullptr) {
    invocation.launch(list, memory);
  } else if (!call.is_dry_run) {
    std::vector<const TensorView*> states(outputs_.size());
    for (std::size_t port = 0; port < call.inputs.size(); ++port) {
      if (const std::optional<std::size_t> output = inputs()[port].updated_by) {
        states[*output] = call.inputs[port].tensor;
      }
    }
    invocation.deliver(session.follow(*list, tensors_of(call.inputs), states), memory);
  }
  if (call.is_dry_run) {
    return list;
  }
  kernel_count_.store(session.kernel_count_, std::memory_order_relaxed);
  return list;
}

std::vector<TensorView> Program::run(device::Stream& stream, std::span<const Argument> inputs,
                                     const CallMode& mode) {
  Session session(*this, stream, mode);
  std::vector<TensorView> outputs(outputs_.size());
  const std::shared_ptr<const LaunchList> list = session.start(dispatcher_, inputs, outputs);
  if (list->owner->control_flow() != nullptr) {
    outputs = session.follow(*list, tensors_of(inputs));
  }
  kernel_count_.store(session.kernel_count_, std::memory_order_relaxed);
  return outputs;
}

std::shared_ptr<const LaunchList> Program::settled_list(std::span<const Argument> inputs) {
  const CallMode mode;
  const Call call{context_.device().default_stream(), inputs};
  Session session(*this, call.stream, mode);
  return Session::Invocation(session, dispatcher_, call, outputs_.size()).list(true);
}

std::vector<TensorView> Session::call(Callee& callee, std::span<const std::int64_t> sizes,
                                      std::vector<TensorView> tensors, std::size_t output_count,
                                      std::span<const TensorView* const> states,
                                      const Unrolling* unrolling) {
  const std::vector<Argument> inputs = arguments_of(sizes, tensors);
  std::vector<TensorView> outputs(output_count);
  const std::shared_ptr<const LaunchList> list =
      start(callee.overload_for(tensors).dispatcher(), inputs, outputs, states, unrolling);
  if (list->owner->control_flow() == nullptr) {
    for (std::size_t port = 0; port < states.size(); ++port) {
      if (states[port] != nullptr) {
        outputs[port] = *states[port];
      }
    }
    return outputs;
  }
  tensors.emplace(tensors.begin());
  return follow(*list, std::move(tensors));
}

[[gnu::noinline]] std::shared_ptr<const LaunchList> Session::list_of(
    Callee& callee, std::span<const std::int64_t> sizes, std::span<const TensorView> tensors,
    std::size_t output_count) {
  const std::vector<Argument> inputs = arguments_of(sizes, tensors);
  const Call call{stream_, inputs};
  return Invocation(*this, callee.overload_for(tensors).dispatcher(), call, output_count)
      .list(mode_.is_settled || is_captured_);
}

// Routines nest deeply, so an invocation's room must be off the stack before the next is called.
[[gnu::noinline]] std::shared_ptr<const LaunchList> Session::start(
    Dispatcher& dispatcher, std::span<const Argument> inputs, std::vector<TensorView>& outputs,
    std::span<const TensorView* const> supplied, const Unrolling* unrolling) {
  const Call call{stream_, inputs, supplied, /*allows_overlap=*/true};
  Invocation invocation(*this, dispatcher, call, outputs.size());
  std::shared_ptr<const LaunchList> list =
      invocation.list(mode_.is_settled || is_captured_, unrolling);
  if (list->owner->control_flow() != nullptr) {
    return list;
  }

  OwnMemory memory(*this, outputs);
  invocation.launch(list, memory);
  if (mode_.warms_up) {
    invocation.list(/*is_settled=*/true);
  }
  // What comes next may read these results on the host, and must not trust a failed kernel's.
  // Nothing comes after a warm-up of the whole program, whose zeros need be no valid indices.
  if (!mode_.warms_up || &dispatcher != &program_.dispatcher_) {
    memory.check();
  }
  if (mode_.observe) {
    mode_.observe(*list, inputs);
  }
  return list;
}

std::vector<TensorView> Session::follow(const LaunchList& list, std::vector<TensorView> inputs,
                                        std::span<const TensorView* const> states) {
  return list.owner->control_flow()->run(*this, list.values, std::move(inputs), states);
}

void Session::refuse_if_captured() const {
  if (is_captured_) {
    fail(ErrorKind::unsupported,
         "a stream cannot capture a model whose sizes, branches or loops depend on data, or that "
         "draws random numbers");
  }
}

std::vector<std::int64_t> Session::read(const TensorView& tensor) const {
  refuse_if_captured();
  return sizes_in(device(), stream_, tensor);
}

TensorView Session::new_seed(std::optional<std::int64_t> origin) {
  refuse_if_captured();

  // 2^64 over the golden ratio, which sets the series of close origins far apart.
  constexpr std::uint64_t spread = 0x9e3779b97f4a7c15;
  const std::uint64_t first = origin ? static_cast<std::uint64_t>(*origin) : program_.seed_;
  const std::uint64_t seed =
      mode_.has_own_seeds ? seeds_given_++ : first * spread + program_.seeds_given_++;

  TensorView result = allocate(u64, {});
  stream_.upload(result.place(), &seed, sizeof(seed));
  return result;
}

TensorView Session::copy_of(const TensorView& tensor) const {
  TensorView copy = allocate(tensor.dtype, tensor.shape);
  if (tensor.element_count() == 0) {
    return copy;
  }
  if (tensor.is_dense()) {
    stream_.copy(copy.place(), tensor.place(), tensor.byte_count());
  } else {
    refuse_if_captured();
    std::vector<char> staged(tensor.byte_count());
    download(device(), stream_, tensor, staged.data());
    stream_.upload(copy.place(), staged.data(), staged.size());
  }
  return copy;
}

}  // namespace braze::runtime
