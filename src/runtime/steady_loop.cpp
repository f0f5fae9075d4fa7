// A step writes what it collects straight into its row of the result, and its carried values into
// the tensors that the step before it read. So the loop allocates once and copies nothing.
#include "runtime/steady_loop.h"

#include <algorithm>
#include <bit>

#include "base/interrupt.h"
#include "runtime/unrolling.h"

namespace braze::runtime {
namespace {

using device::TensorView;
using Tensors = std::vector<TensorView>;

/// A list has as many steps as come to this, which is one recording.
constexpr std::size_t most_unrolled_commands = 256;

Extents without_first(const Extents& extents) {
  return std::span(extents.data(), extents.size()).subspan(1);
}

std::int64_t bytes_between_rows(const TensorView& tensor) {
  return tensor.element_count() > 0
             ? tensor.strides[0] * static_cast<std::int64_t>(size_of(tensor.dtype))
             : 0;
}

class SteadyLoop {
 public:
  SteadyLoop(Session& session, const plan::ControlStep::Loop& loop, Callee& body,
             std::span<const std::int64_t> sizes, std::span<const TensorView> operands)
      : session_(session),
        loop_(loop),
        body_(body),
        sizes_(sizes),
        operands_(operands),
        carried_(operands.begin(), operands.begin() + static_cast<std::ptrdiff_t>(loop.carried)) {}

  std::optional<Tensors> run(std::int64_t steps) && {
    const std::shared_ptr<const LaunchList> list =
        session_.list_of(body_, sizes_, inputs_of(0), loop_.carried + loop_.empty.size());
    if (!keeps_its_shapes(*list)) {
      return std::nullopt;
    }
    for (const LaunchList::Output& row : std::span(list->outputs).subspan(loop_.carried)) {
      std::vector<std::int64_t> shape = {steps};
      shape.insert(shape.end(), row.shape.begin(), row.shape.end());
      collected_.push_back(session_.allocate(row.type, shape));
    }
    describe_ports();

    // The first carried values are the caller's, and may have any strides.
    spare_ = like_carried();
    take(0, 1);
    spare_ = like_carried();

    // With powers of two, a few lists serve every trip count.
    const std::int64_t most = most_steps_in_a_list(*list);
    InterruptPoller interrupts;
    for (std::int64_t done = 1; done < steps; done += unrolling_.steps) {
      interrupts.poll();
      const auto left = static_cast<std::uint64_t>(std::min(steps - done, most));
      take(done, static_cast<std::int64_t>(std::bit_floor(left)));
    }

    for (TensorView& joined : std::span(collected_).last(loop_.joined)) {
      joined.shape = without_first(joined.shape);
      joined.strides = without_first(joined.strides);
      joined.shape[0] *= steps;
    }
    carried_.insert(carried_.end(), collected_.begin(), collected_.end());
    return std::move(carried_);
  }

 private:
  bool is_scanned(std::size_t operand) const {
    return operand >= loop_.carried && operand < loop_.carried + loop_.scanned;
  }

  Tensors inputs_of(std::int64_t step) const {
    Tensors inputs = carried_;
    inputs.reserve(operands_.size());
    for (std::size_t i = loop_.carried; i < operands_.size(); ++i) {
      inputs.push_back(is_scanned(i) ? row_of(operands_[i], step) : operands_[i]);
    }
    return inputs;
  }

  bool keeps_its_shapes(const LaunchList& list) const {
    const auto is_like = [](const TensorView& value, const LaunchList::Output& next) {
      return value.dtype == next.type && std::ranges::equal(value.shape, next.shape);
    };
    return list.owner->control_flow() == nullptr &&
           std::ranges::equal(carried_, std::span(list.outputs).first(loop_.carried), is_like);
  }

  Tensors like_carried() const {
    Tensors tensors;
    for (const TensorView& value : carried_) {
      tensors.push_back(session_.allocate(value.dtype, value.shape));
    }
    return tensors;
  }

  void describe_ports() {
    std::vector<Unrolling::Port>& ports = unrolling_.ports;
    const auto add = [&](std::int64_t advance) { ports.push_back({std::ssize(ports), advance}); };

    // The first input only binds sizes.
    add(0);
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      add(is_scanned(i) ? bytes_between_rows(operands_[i]) : 0);
    }
    for (std::size_t i = 0; i < loop_.carried; ++i) {
      add(0);
      std::swap(ports[1 + i].twin, ports.back().twin);
    }
    for (const TensorView& collection : collected_) {
      add(bytes_between_rows(collection));
    }
  }

  std::int64_t most_steps_in_a_list(const LaunchList& list) const {
    const auto keeps_alignment = [](Unrolling::Port port) {
      return port.advance % full_alignment == 0;
    };
    if (session_.mode().observe || !std::ranges::all_of(unrolling_.ports, keeps_alignment)) {
      return 1;
    }
    const std::size_t commands =
        std::clamp<std::size_t>(list.kernel_count(), 1, most_unrolled_commands);
    return static_cast<std::int64_t>(most_unrolled_commands / commands);
  }

  void take(std::int64_t first, std::int64_t count) {
    Tensors outputs = spare_;
    for (const TensorView& collection : collected_) {
      outputs.push_back(row_of(collection, first));
    }
    std::vector<const TensorView*> supplied;
    std::ranges::for_each(outputs, [&](const TensorView& each) { supplied.push_back(&each); });

    unrolling_.steps = count;
    session_.call(body_, sizes_, inputs_of(first), outputs.size(), supplied,
                  count > 1 ? &unrolling_ : nullptr);
    if (count % 2 == 1) {
      std::swap(carried_, spare_);
    }
  }

  Session& session_;
  const plan::ControlStep::Loop& loop_;
  Callee& body_;
  std::span<const std::int64_t> sizes_;
  std::span<const TensorView> operands_;

  Tensors carried_;
  /// Where the next step writes its carried values.
  Tensors spare_;
  Tensors collected_;
  Unrolling unrolling_;
};

}  // namespace

TensorView row_of(TensorView tensor, std::int64_t index) {
  tensor.offset += index * bytes_between_rows(tensor);
  tensor.shape = without_first(tensor.shape);
  tensor.strides = without_first(tensor.strides);
  return tensor;
}

std::optional<Tensors> run_if_steady(Session& session, const plan::ControlStep::Loop& loop,
                                     Callee& body, std::span<const std::int64_t> sizes,
                                     std::span<const TensorView> operands, std::int64_t steps) {
  return SteadyLoop(session, loop, body, sizes, operands).run(steps);
}

}  // namespace braze::runtime
