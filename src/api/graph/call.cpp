// Running a program on tensors: their devices, streams and deferred errors. runtime does the rest.
#include <algorithm>
#include <memory_resource>

#include "api/graph/port_names.h"
#include "api/graph/program_state.h"
#include "api/jit/access.h"
#include "base/dtype.h"
#include "base/error.h"
#include "drivers/cpu/team.h"
#include "runtime/late_status.h"
#include "runtime/overlaps.h"

namespace braze {
namespace {

/// A chain of runs that nobody waits for is waited for after this many, to bound its memory.
constexpr std::size_t most_deferred_errors = 64;

/// The outputs fail if this run does, or one that an input came from.
void pass_deferred_errors_on(std::span<const Tensor> inputs, const std::optional<Tensor>& status,
                             std::span<const Tensor> outputs, device::Stream& stream) {
  std::vector<DeferredErrors::DeferredError> all;
  for (const Tensor& input : inputs) {
    if (const DeferredErrors::List inherited = Access::state(input).deferred_errors.pending()) {
      std::ranges::copy_if(*inherited, std::back_inserter(all),
                           [&](const auto& each) { return std::ranges::count(all, each) == 0; });
    }
  }
  // Asking costs a call of the driver, which most runs can do without.
  if ((status || !all.empty()) && stream.capturing()) {
    return;
  }
  if (all.size() >= most_deferred_errors) {
    std::ranges::for_each(inputs, &Tensor::wait);
    all.clear();
  }
  if (status) {
    all.push_back(std::make_shared<const std::function<void()>>([status = *status] {
      runtime::check_status(Access::stream(status.stream()), Access::state(status).place());
    }));
  }

  const DeferredErrors::List list =
      all.empty() ? nullptr : std::make_shared<const decltype(all)>(std::move(all));
  for (const Tensor& output : outputs) {
    Access::state(output).deferred_errors.replace(list);
  }
}

/// One call, from its arguments to its results.
class Call final : runtime::Memory {
 public:
  Call(runtime::Program& program, std::span<const Tensor> inputs, const CallOptions& options,
       const InnerOptions& inner)
      : program_(program),
        options_(options),
        inner_(inner),
        device_(Access::device(program.context())),
        stream_(stream_for(device_, inputs, options)) {
    const std::span sizes = inner.sizes;
    const std::size_t input_count = program.inputs().size() - (sizes.empty() ? 0 : 1);
    if (inputs.size() != input_count) {
      fail_argument("the program takes {} inputs, not {}", input_count, inputs.size());
    }
    if (!options.outputs.empty() && options.outputs.size() != program.outputs().size()) {
      fail_argument("the program has {} outputs, not {}", program.outputs().size(),
                    options.outputs.size());
    }

    for (std::size_t port = 0; port < options.outputs.size(); ++port) {
      if (options.outputs[port]) {
        supply(port, *options.outputs[port], "output");
      }
    }
    inputs_.reserve(inputs.size());
    arguments_.reserve(program.inputs().size());
    if (!sizes.empty()) {
      arguments_.push_back({nullptr, sizes});
    }
    std::ranges::for_each(inputs, [&](const Tensor& input) { take_input(input); });
  }

  Called run() && {
    device::Device& device = program_.context().device();
    device::Stream& stream = Access::stream(stream_);
    const bool is_cpu = device.target().is_cpu();
    if (options_.fails_late && !is_cpu) {
      late_status_ = runtime::checked_late_status(device, stream);
    }

    outputs_.reserve(program_.outputs().size());
    auto list = program_.call(
        {stream, arguments_, views_, options_.allows_overlap, inner_.is_dry_run}, *this);
    if (inner_.is_dry_run) {
      return {};
    }
    add_supplied_outputs(program_.outputs().size());
    for (const Tensor* output : supplied_) {
      if (output != nullptr) {
        order_after(output->stream(), stream_);
      }
    }
    // An input may be dropped as soon as its own stream is done with it.
    for (const Tensor& input : inputs_) {
      order_after(Access::state(input).stream, stream_);
    }

    if (is_cpu && status_) {
      runtime::check_status(stream, Access::state(*status_).place());
    } else if (!is_cpu && !options_.fails_late) {
      pass_deferred_errors_on(inputs_, status_, outputs_, stream);
    }
    return {std::move(outputs_), std::move(list)};
  }

 private:
  void take_input(const Tensor& given) {
    const plan::Input& port = program_.inputs()[arguments_.size()];
    std::span<const std::int64_t> values;
    if (!port.values.empty()) {
      values = values_.emplace_back(sizes_in(given));
    }
    if (port.updated_by) {
      supply(*port.updated_by, given, "state");
    }

    const Tensor::State& input = Access::state(
        inputs_.emplace_back(given.device() == device_ ? given : given.copy_to(stream_)));
    order_after(stream_, input.stream);
    arguments_.push_back({&input, values});
  }

  void supply(std::size_t port, const Tensor& output, std::string_view what) {
    const std::string& name = program_.outputs()[port].name;
    if (output.device() != device_) {
      fail_argument("{} '{}' is on {}, but the program is on {}", what, name,
                    output.device().name(), device_.name());
    }
    if (!output.is_dense()) {
      fail_argument("{} '{}' is not dense", what, name);
    }
    supplied_.resize(program_.outputs().size());
    views_.resize(supplied_.size());
    if (supplied_[port] != nullptr) {
      fail_argument("output '{}' is state, and is written to its input", name);
    }
    order_after(stream_, output.stream());
    supplied_[port] = &output;
    views_[port] = &Access::state(output);
  }

  /// The others come in order.
  void add_supplied_outputs(std::size_t end) {
    while (outputs_.size() < end) {
      outputs_.push_back(*supplied_[outputs_.size()]);
    }
  }

  Tensor allocate(DType type, const Extents& shape) const {
    if (!options_.allocate) {
      return Tensor::empty(stream_, type, shape);
    }
    Tensor tensor = options_.allocate(type, shape);
    if (tensor.device() != device_ || tensor.dtype() != type || tensor.shape() != shape ||
        !tensor.is_dense() ||
        runtime::alignment_of(Access::state(tensor)) != runtime::full_alignment) {
      fail_argument("the allocator did not give a dense, aligned {} {} on {}", type,
                    to_string(shape), device_.name());
    }
    return tensor;
  }

  device::BufferRef new_output(std::size_t port, DType type, const Extents& shape) override {
    add_supplied_outputs(port);
    return Access::state(outputs_.emplace_back(allocate(type, shape))).place();
  }

  void keep_output(std::size_t port, device::TensorView tensor) override {
    if (!options_.allocate) {
      add_supplied_outputs(port);
      outputs_.push_back(Access::tensor({std::move(tensor), stream_}));
    } else if (const auto place = new_output(port, tensor.dtype, tensor.shape);
               tensor.element_count() > 0) {
      Access::stream(stream_).copy(place, tensor.place(), tensor.byte_count());
    }
  }

  device::BufferRef scratch(std::size_t bytes) override {
    return Access::state(scratch_.emplace_back(allocate(u8, {static_cast<std::int64_t>(bytes)})))
        .place();
  }

  device::BufferRef status() override {
    if (late_status_.buffer != nullptr) {
      return late_status_;
    }
    if (inner_.status != nullptr) {
      return Access::state(status_.emplace(*inner_.status)).place();
    }
    constexpr std::size_t bytes = sizeof(runtime::LaunchList::Status);
    const device::BufferRef place = scratch(bytes);
    status_ = scratch_.back();
    // Nobody reads the status of a captured call.
    if (!Access::stream(stream_).capturing()) {
      Access::stream(stream_).zero(place, bytes);
    }
    return place;
  }

  runtime::Program& program_;
  const CallOptions& options_;
  const InnerOptions& inner_;
  const Device device_;
  const Stream stream_;

  // Most calls find room for their lists here.
  std::array<std::byte, 512> room_;
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::pmr::vector<Tensor> inputs_{&memory_};
  std::pmr::vector<runtime::Argument> arguments_{&memory_};
  /// Empty, or for each output, null unless the caller has supplied it.
  std::pmr::vector<const Tensor*> supplied_{&memory_};
  std::pmr::vector<const device::TensorView*> views_{&memory_};
  std::pmr::vector<Tensor> scratch_{&memory_};
  std::vector<std::vector<std::int64_t>> values_;

  std::vector<Tensor> outputs_;
  std::optional<Tensor> status_;
  device::BufferRef late_status_;
};

}  // namespace

std::vector<std::int64_t> sizes_in(const Tensor& tensor) {
  tensor.wait();
  const Tensor::State& state = Access::state(tensor);
  return runtime::sizes_in(Access::context(state.stream).device(), Access::stream(state.stream),
                           state);
}

Called call_program(runtime::Program& program, std::span<const Tensor> inputs,
                    const CallOptions& options, const InnerOptions& inner) {
  const cpu::ThreadLimit limit(program.threads());
  return Call(program, inputs, options, inner).run();
}

Stream stream_for(const Device& device, std::span<const Tensor> inputs,
                  const CallOptions& options) {
  if (options.stream) {
    if (options.stream->device() != device) {
      fail_argument("the stream is on {}, but the program is on {}",
                    options.stream->device().name(), device.name());
    }
    return *options.stream;
  }
  const auto local = std::ranges::find(inputs, device, &Tensor::device);
  return local != inputs.end() ? local->stream() : device.default_stream();
}

std::vector<Tensor> in_order(const Tensors& inputs, const plan::Signature& signature) {
  for (const auto& [name, tensor] : inputs) {
    check_port_name(name, signature, "input");
  }
  std::vector<Tensor> arguments;
  arguments.reserve(signature.size());
  for (const plan::Input& input : signature) {
    const auto found = inputs.find(input.name);
    if (found == inputs.end()) {
      fail_argument("input '{}' is missing: the program takes it as {} [{}]", input.name,
                    input.type, join(input.shape));
    }
    arguments.push_back(found->second);
  }
  return arguments;
}

std::vector<Tensor> Program::call(std::span<const Tensor> inputs,
                                  const CallOptions& options) const {
  return call_program(*state_, inputs, options).outputs;
}

Tensors Program::run(const Tensors& inputs, const Tensors& outputs) const {
  const auto is_given = [&](const plan::Input& input) { return inputs.contains(input.name); };
  if (const Metadata* own = state_->source->metadata();
      own != nullptr && inputs.size() > std::ranges::count_if(state_->inputs(), is_given)) {
    Selection selection;
    for (const Port& port : own->overridable) {
      if (inputs.contains(port.name)) {
        selection.overrides.push_back(port.name);
      }
    }
    if (!selection.overrides.empty()) {
      return select(selection).run(inputs, outputs);
    }
  }

  const std::vector<Tensor> arguments = in_order(inputs, state_->inputs());
  for (const auto& [name, tensor] : outputs) {
    check_port_name(name, state_->outputs(), "output");
  }

  std::vector<std::optional<Tensor>> supplied;
  for (std::size_t port = 0; !outputs.empty() && port < state_->outputs().size(); ++port) {
    const auto found = outputs.find(state_->outputs()[port].name);
    supplied.push_back(found != outputs.end() ? std::optional(found->second) : std::nullopt);
  }

  std::vector<Tensor> results = call(arguments, {.outputs = supplied});
  Tensors named;
  for (std::size_t port = 0; port < results.size(); ++port) {
    named.emplace(state_->outputs()[port].name, std::move(results[port]));
  }
  return named;
}

}  // namespace braze
