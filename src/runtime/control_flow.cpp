#include "runtime/control_flow.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/error_context.h"
#include "base/interrupt.h"
#include "base/small_buffer.h"
#include "runtime/program.h"
#include "runtime/steady_loop.h"

namespace braze::runtime {
namespace {

using device::TensorView;
using plan::ControlStep;
using Tensors = std::vector<TensorView>;
using States = std::span<const TensorView* const>;
using Integers = std::vector<std::int64_t>;
/// A step takes about a microsecond, so its allocations would show.
using FewIntegers = SmallBuffer<std::int64_t, 8>;

/// The second step is the first that takes what a step gives.
constexpr std::int64_t warm_up_steps = 2;

void append_sizes(std::vector<sym::Expr>& sizes, const std::vector<plan::TensorType>& types) {
  for (const plan::TensorType& type : types) {
    sizes.insert(sizes.end(), type.shape.begin(), type.shape.end());
  }
}

}  // namespace

/// One call's way through the steps.
class ControlFlow::Run {
 public:
  Run(const ControlFlow& flow, Session& session, Integers values, Tensors inputs, States states)
      : flow_(flow),
        session_(session),
        states_(states),
        values_(std::move(values)),
        slots_(std::move(inputs)) {
    values_.resize(flow.symbols_.size());
    slots_.resize(flow.control_.slot_count);
  }

  Tensors run() && {
    for (std::size_t position = 0; position < flow_.steps_.size(); ++position) {
      const ControlStep& planned = flow_.control_.steps[position];
      const Step& step = flow_.steps_[position];
      Tensors results = with_context(planned.context, [&] { return act(planned, step); });
      check(planned, step, results);
      for (std::size_t i = 0; i < results.size(); ++i) {
        slots_[planned.results[i]] = std::move(results[i]);
      }
    }
    return outputs();
  }

 private:
  Tensors outputs() {
    const std::vector<plan::Slot>& slots = flow_.control_.outputs;
    Tensors outputs;
    outputs.reserve(slots.size());
    for (const plan::Slot slot : slots) {
      // A slot that has been given is empty.
      outputs.push_back(slots_[slot].buffer ? std::move(slots_[slot])
                                            : session_.copy_of(outputs[first_place(slots, slot)]));
    }
    return outputs;
  }

  static std::size_t first_place(const std::vector<plan::Slot>& slots, plan::Slot slot) {
    return std::ranges::find(slots, slot) - slots.begin();
  }

  FewIntegers values_of(const std::vector<std::size_t>& symbols) const {
    FewIntegers values(symbols.size());
    std::ranges::transform(symbols, values.span().begin(),
                           [&](std::size_t symbol) { return values_[symbol]; });
    return values;
  }

  FewIntegers evaluate(const Numbers& numbers) const {
    FewIntegers results(numbers.tape.result_count());
    if (!results.span().empty()) {
      numbers.tape.evaluate(values_of(numbers.symbols).span(), results.span());
    }
    return results;
  }

  void define(std::size_t position, std::int64_t value) {
    const sym::Expr& symbol = flow_.symbols_[position];
    if (!symbol.bounds().contains(value) || value % symbol.divisor() != 0) {
      fail_argument("the size '{}' is {}, which its declaration does not allow", symbol.name(),
                    value);
    }
    values_[position] = value;
  }

  TensorView take_operand(const ControlStep& planned, const Step& step, std::size_t position) {
    TensorView& slot = slots_[planned.operands[position]];
    return step.is_last_use[position] ? std::move(slot) : TensorView(slot);
  }

  Tensors act(const ControlStep& planned, const Step& step) {
    if (std::holds_alternative<ControlStep::ReadSizes>(planned.action)) {
      const Integers sizes = session_.read(take_operand(planned, step, 0));
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        define(step.defines[i], sizes[i]);
      }
      return {};
    }
    if (const auto* seed = std::get_if<ControlStep::NewSeed>(&planned.action)) {
      return {session_.new_seed(seed->origin)};
    }

    Tensors operands;
    operands.reserve(planned.operands.size() + 1);
    for (std::size_t i = 0; i < planned.operands.size(); ++i) {
      operands.push_back(take_operand(planned, step, i));
    }
    if (const auto* loop = std::get_if<ControlStep::Loop>(&planned.action)) {
      return repeat(*loop, planned.routines[0], step, operands);
    }
    const bool takes_second = std::holds_alternative<ControlStep::If>(planned.action) &&
                              evaluate(step.before).span()[0] == 0;
    return call(planned.routines[takes_second ? 1 : 0], std::move(operands), planned.results.size(),
                states_written_by(planned));
  }

  /// For each result, the caller's state if that is where it will end up, and if no later step
  /// wants what is there now. Empty if there is none.
  std::vector<const TensorView*> states_written_by(const ControlStep& planned) const {
    std::vector<const TensorView*> written;
    for (std::size_t port = 0; port < states_.size(); ++port) {
      const auto result = std::ranges::find(planned.results, flow_.control_.outputs[port]);
      if (states_[port] == nullptr || result == planned.results.end()) {
        continue;
      }
      // A slot is emptied at its last use.
      const auto holds_state = [&](const TensorView& slot) {
        return slot.buffer == states_[port]->buffer;
      };
      if (std::ranges::none_of(slots_, holds_state)) {
        written.resize(planned.results.size());
        written[result - planned.results.begin()] = states_[port];
      }
    }
    return written;
  }

  Tensors call(int routine, Tensors operands, std::size_t output_count, States states = {}) {
    return session_.call(flow_.callee(routine, session_.program()),
                         values_of(flow_.callees_[routine].symbols).span(), std::move(operands),
                         output_count, states);
  }

  Tensors repeat(const ControlStep::Loop& loop, int body, const Step& step,
                 const Tensors& operands) {
    FewIntegers before = evaluate(step.before);
    const std::span numbers = before.span();
    const bool is_cut_short = session_.mode().warms_up && loop.is_conditional;
    const std::int64_t steps = is_cut_short ? std::min(numbers[0], warm_up_steps) : numbers[0];
    Tensors carried(operands.begin(), operands.begin() + static_cast<std::ptrdiff_t>(loop.carried));
    if (steps <= 0) {
      return after_no_steps(loop, std::move(carried), numbers.subspan(1));
    }
    if (!loop.is_conditional && !loop.counter) {
      if (std::optional<Tensors> results =
              run_if_steady(session_, loop, flow_.callee(body, session_.program()),
                            values_of(flow_.callees_[body].symbols).span(), operands, steps)) {
        return std::move(*results);
      }
    }

    std::vector<Tensors> lists(loop.empty.size());
    const std::size_t output_count = (loop.is_conditional ? 1 : 0) + loop.carried + lists.size();
    bool goes_on = true;
    InterruptPoller interrupts;
    for (std::int64_t number = 0; number < steps && goes_on; ++number) {
      interrupts.poll();
      if (loop.counter) {
        values_[step.counter] = number;
      }
      carried.reserve(operands.size());
      for (std::size_t i = loop.carried; i < operands.size(); ++i) {
        carried.push_back(i < loop.carried + loop.scanned ? row_of(operands[i], number)
                                                          : operands[i]);
      }

      carried = call(body, std::move(carried), output_count);
      if (loop.is_conditional) {
        goes_on = holds(carried[0]);
        carried.erase(carried.begin());
      }
      for (std::size_t list = lists.size(); list-- > 0; carried.pop_back()) {
        lists[list].push_back(std::move(carried.back()));
      }
    }

    for (std::size_t list = 0; list < lists.size(); ++list) {
      carried.push_back(collected(lists[list], list + loop.joined >= lists.size()));
    }
    return carried;
  }

  bool holds(const TensorView& condition) const {
    if (condition.element_count() != 1 || is_float(condition.dtype)) {
      fail_argument("its condition is {} {}, and must be one integer or boolean", condition.dtype,
                    to_string(condition.shape));
    }
    return session_.read(condition)[0] != 0;
  }

  Tensors after_no_steps(const ControlStep::Loop& loop, Tensors carried,
                         std::span<const std::int64_t> sizes) const {
    std::ranges::for_each(carried, [&](TensorView& each) { each = session_.copy_of(each); });
    for (const auto& [type, shape] : loop.empty) {
      carried.push_back(session_.allocate(type, sizes.first(shape.size())));
      sizes = sizes.subspan(shape.size());
    }
    return carried;
  }

  TensorView collected(const Tensors& list, bool is_joined) const {
    const auto row_shape = [&](const TensorView& part) {
      return std::span(part.shape.data(), part.shape.size()).subspan(is_joined ? 1 : 0);
    };
    const TensorView& first = list[0];
    Integers shape = {0};
    std::ranges::copy(row_shape(first), std::back_inserter(shape));
    for (const TensorView& part : list) {
      if (part.dtype != first.dtype || !std::ranges::equal(row_shape(part), row_shape(first))) {
        fail_argument("one step gives {} {} to collect, and a later one {} {}", first.dtype,
                      to_string(first.shape), part.dtype, to_string(part.shape));
      }
      shape[0] += is_joined ? part.shape[0] : 1;
    }

    TensorView result = session_.allocate(first.dtype, shape);
    device::BufferRef place = result.place();
    for (const TensorView& part : list) {
      if (part.byte_count() > 0) {
        session_.stream().copy(place, part.place(), part.byte_count());
      }
      place.offset += part.byte_count();
    }
    return result;
  }

  /// Gives the step's symbols their values, since all that follows rests on the declared shapes.
  void check(const ControlStep& planned, const Step& step, const Tensors& results) {
    for (std::size_t i = planned.types.size(); i-- > 0;) {
      const std::vector<sym::Expr>& shape = planned.types[i].shape;
      for (std::size_t axis = shape.size(); axis-- > 0;) {
        if (const auto found = std::ranges::find(planned.defines, shape[axis]);
            found != planned.defines.end()) {
          define(step.defines[found - planned.defines.begin()], results[i].shape[axis]);
        }
      }
    }

    FewIntegers numbers = evaluate(step.after);
    std::span<const std::int64_t> rest = numbers.span();
    for (std::size_t i = 0; i < planned.types.size(); ++i) {
      const std::span declared = rest.first(planned.types[i].shape.size());
      if (!std::ranges::equal(declared, results[i].shape)) {
        fail_argument("{}result {} has the shape {}, and is declared as [{}]", planned.context, i,
                      to_string(results[i].shape), join(declared));
      }
      rest = rest.subspan(declared.size());
    }

    if (const auto broken = std::ranges::find(rest, 0); broken != rest.end()) {
      sym::Substitution sizes;
      for (std::size_t symbol = 0; symbol < values_.size(); ++symbol) {
        sizes[flow_.symbols_[symbol]] = values_[symbol];
      }
      fail_argument("{}", explain(planned.requirements[broken - rest.begin()], sizes));
    }
  }

  const ControlFlow& flow_;
  Session& session_;
  const States states_;
  Integers values_;
  Tensors slots_;
};

ControlFlow::ControlFlow(const plan::Control& control, std::vector<plan::RoutinePointer> routines,
                         std::vector<sym::Expr> symbols)
    : control_(control), routines_(std::move(routines)), callees_(routines_.size()) {
  std::ranges::for_each(symbols, [&](const sym::Expr& symbol) { position_of(symbol); });
  for (const ControlStep& step : control.steps) {
    steps_.push_back(prepare(step));
  }
  for (std::size_t routine = 0; routine < routines_.size(); ++routine) {
    for (const sym::Expr& symbol : routines_[routine]->inputs[0].values) {
      callees_[routine].symbols.push_back(position_of(symbol));
    }
  }
  find_last_uses();
}

std::size_t ControlFlow::position_of(const sym::Expr& symbol) {
  const auto [entry, is_new] = positions_.try_emplace(symbol, symbols_.size());
  if (is_new) {
    symbols_.push_back(symbol);
  }
  return entry->second;
}

ControlFlow::Numbers ControlFlow::numbers_for(const std::vector<sym::Expr>& exprs) {
  Numbers numbers;
  std::vector<sym::Expr> symbols;
  for (const sym::Expr& expr : exprs) {
    for (const sym::Expr& symbol : symbols_of(expr)) {
      if (std::ranges::count(symbols, symbol) == 0) {
        symbols.push_back(symbol);
        numbers.symbols.push_back(position_of(symbol));
      }
    }
  }
  numbers.tape = sym::Tape(symbols, exprs);
  return numbers;
}

ControlFlow::Step ControlFlow::prepare(const ControlStep& planned) {
  Step step;
  for (const sym::Expr& symbol : planned.defines) {
    step.defines.push_back(position_of(symbol));
  }

  std::vector<sym::Expr> before;
  if (const auto* branch = std::get_if<ControlStep::If>(&planned.action)) {
    before.push_back(branch->condition);
  } else if (const auto* loop = std::get_if<ControlStep::Loop>(&planned.action)) {
    before.push_back(loop->steps);
    append_sizes(before, loop->empty);
    step.counter = loop->counter ? position_of(*loop->counter) : 0;
  }
  step.before = numbers_for(before);

  std::vector<sym::Expr> after;
  append_sizes(after, planned.types);
  std::ranges::transform(planned.requirements, std::back_inserter(after),
                         &sym::Requirement::condition);
  step.after = numbers_for(after);
  return step;
}

void ControlFlow::find_last_uses() {
  std::vector<bool> is_read_later(control_.slot_count);
  std::ranges::for_each(control_.outputs, [&](plan::Slot slot) { is_read_later[slot] = true; });
  for (std::size_t position = steps_.size(); position-- > 0;) {
    const std::vector<plan::Slot>& operands = control_.steps[position].operands;
    steps_[position].is_last_use.resize(operands.size());
    for (std::size_t i = operands.size(); i-- > 0;) {
      steps_[position].is_last_use[i] = !is_read_later[operands[i]];
      is_read_later[operands[i]] = true;
    }
  }
}

Callee& ControlFlow::callee(std::size_t routine, Program& program) const {
  Routine& known = callees_[routine];
  if (known.callee.load(std::memory_order_acquire) == nullptr) {
    const std::scoped_lock lock(starting_);
    known.owner = known.owner ? known.owner : program.callee_for(routines_[routine]);
    known.callee.store(known.owner.get(), std::memory_order_release);
  }
  return *known.callee.load(std::memory_order_relaxed);
}

Tensors ControlFlow::run(Session& session, Integers values, Tensors inputs, States states) const {
  return Run(*this, session, std::move(values), std::move(inputs), states).run();
}

}  // namespace braze::runtime
