// The program is planned again, with a trace for each block. Each block that a call reaches is then
// explained as a model of its own, which people know as a stage.
#include "inspect/inspect.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "fusion/partition.h"
#include "inspect/outline.h"
#include "inspect/profile.h"
#include "model/lowered.h"
#include "reference/reference.h"

namespace braze::inspect {
namespace {

compiler::BlockCompiler tracing_compiler(const device::Target& target) {
  return [&target](graph::Graph graph, const graph::Sample* sample) {
    const auto trace = std::make_shared<compiler::Trace>();
    plan::Compiled compiled = compiler::compile(
        std::move(graph), sample, target, reference::evaluate, model::lower_once, trace.get());
    compiled.note = TracePointer(trace);
    return compiled;
  };
}

Explanation explain_trial(const Trial& trial, const Options& options) {
  Explanation explanation = describe(trial, options.sources);
  if (options.check) {
    check_steps(trial, explanation);
  }
  if (options.profile) {
    profile(trial, explanation);
  }
  return explanation;
}

void append(Explanation& whole, Explanation part) {
  const auto shift = [before = whole.operations.size()](std::vector<std::size_t>& operations) {
    std::ranges::for_each(operations, [&](std::size_t& position) { position += before; });
  };
  for (Explanation::Step& step : part.steps) {
    shift(step.operations);
    shift(step.results);
    shift(step.reads);
    if (step.kernel) {
      *step.kernel += whole.kernels.size();
    }
    whole.steps.push_back(std::move(step));
  }
  for (Explanation::Operation& operation : part.operations) {
    shift(operation.operands);
    whole.operations.push_back(std::move(operation));
  }
  std::ranges::move(part.kernels, std::back_inserter(whole.kernels));
  std::ranges::move(part.guards, std::back_inserter(whole.guards));
  std::ranges::move(part.control_flow, std::back_inserter(whole.control_flow));
  whole.errors.merge(part.errors);
}

/// The stages of a model with control flow, as they are met.
class Stages {
 public:
  explicit Stages(const Options& options) : options_(options) {}

  /// Of a plan without control. It is explained for a typical call.
  std::size_t add_typical(const plan::Compiled& compiled) {
    const std::size_t stage = number_of(trace_of(compiled.note));
    parts_.push_back({stage, explain_trial(Trial(compiled), options_), 1});
    return stage;
  }

  /// A loop's body may go several ways, with other variants, and each is a part of its own.
  void add_run(const runtime::LaunchList& list, std::span<const runtime::Argument> inputs,
               device::Device& device) {
    Way way = {number_of(trace_of(list.owner->note())), {}};
    for (const runtime::LaunchList::Step& step : list.steps) {
      way.second.emplace_back(step.position, step.variant);
    }
    const auto [known, is_new] = ways_.try_emplace(way, parts_.size());
    if (is_new) {
      parts_.push_back({way.first, explain_trial(Trial(list, inputs, device), options_), 0});
    }
    ++parts_[known->second].runs;
  }

  std::optional<std::size_t> find(const plan::Compiled& compiled) const {
    const auto found = numbers_.find(trace_of(compiled.note));
    return found != numbers_.end() ? std::optional(found->second) : std::nullopt;
  }

  Explanation joined() && {
    Explanation whole;
    for (auto& [stage, explanation, runs] : parts_) {
      for (Explanation::Step& step : explanation.steps) {
        step.stage = stage;
        step.runs = runs;
      }
      for (std::string& guard : explanation.guards) {
        guard += format(" in stage {}", stage);
      }
      append(whole, std::move(explanation));
    }
    return whole;
  }

 private:
  /// A stage, and the variant of each step that runs.
  using Way =
      std::pair<std::size_t, std::vector<std::pair<std::size_t, std::optional<std::size_t>>>>;

  struct Part {
    std::size_t stage;
    Explanation explanation;
    std::size_t runs;
  };

  std::size_t number_of(const TracePointer& trace) {
    return numbers_.try_emplace(trace, numbers_.size()).first->second;
  }

  const Options& options_;
  std::map<TracePointer, std::size_t> numbers_;
  std::map<Way, std::size_t> ways_;
  std::vector<Part> parts_;
};

Explanation explain_straight(const Trial& trial, const Options& options) {
  Explanation explanation = explain_trial(trial, options);
  for (const graph::OutputPort& port : trial.trace->graph.outputs) {
    explanation.operations[fusion::source_of(trial.trace->graph, port.node)].boundary =
        format("it is the output '{}'", port.name);
  }
  return explanation;
}

Explanation explain_typical(const plan::Compiled& likely, const Options& options) {
  if (!likely.plan.control) {
    return explain_straight(Trial(likely), options);
  }
  Stages stages(options);
  std::vector<std::string> lines = outline(
      likely,
      [](const plan::Routine& routine) {
        std::optional<plan::Compiled> plan = routine.plan(nullptr);
        return plan ? std::vector{std::move(*plan)} : std::vector<plan::Compiled>();
      },
      [&](const plan::Compiled& block) { return std::optional(stages.add_typical(block)); });

  Explanation explanation = std::move(stages).joined();
  explanation.control_flow = std::move(lines);
  return explanation;
}

std::vector<plan::Compiled> plans_so_far(runtime::Program& program, const plan::Routine& routine) {
  const std::shared_ptr<runtime::Callee> callee = program.find_callee(routine);
  if (!callee) {
    return {};
  }
  plan::Routine known = callee->snapshot();
  for (const plan::RoutinePointer& overload : known.overloads) {
    std::ranges::copy(overload->plans, std::back_inserter(known.plans));
  }
  return std::move(known.plans);
}

Explanation explain_call(runtime::Program& traced, const model::Source& source,
                         const Options& options) {
  device::Device& device = traced.context().device();
  const std::span<const runtime::Argument> inputs = *options.inputs;
  const auto list = traced.settled_list(inputs);
  const bool is_straight = list->owner->control_flow() == nullptr;

  // An index out of range fails here, with the usual message.
  Stages stages(options);
  runtime::CallMode mode{.is_settled = true, .has_own_seeds = true};
  if (!is_straight) {
    mode.observe = [&](const auto& launches, auto given) {
      stages.add_run(launches, given, device);
    };
  }
  const std::vector<device::TensorView> outputs =
      options.check || !is_straight ? traced.run(device.default_stream(), inputs, mode)
                                    : std::vector<device::TensorView>();

  Explanation explanation;
  if (is_straight) {
    explanation = explain_straight(Trial(*list, inputs, device), options);
  } else {
    std::vector<std::string> lines = outline(
        list->owner->compiled(),
        [&](const plan::Routine& routine) { return plans_so_far(traced, routine); },
        [&](const plan::Compiled& block) { return stages.find(block); });
    explanation = std::move(stages).joined();
    explanation.control_flow = std::move(lines);
  }
  if (options.check) {
    explanation.errors = output_errors(source, traced.inputs(), inputs, outputs, device);
  }
  return explanation;
}

Explanation explain_alone(const model::Program& program, Options options) {
  jit::Context& context = program.context();
  plan::Routine whole = routine_of(program.source, tracing_compiler(context.device().target()));
  if (std::optional<plan::Compiled> likely = whole.plan(nullptr)) {
    whole.plans.push_back(std::move(*likely));
  }

  if (!options.inputs) {
    if (whole.plans.empty()) {
      fail_argument(
          "the model's shapes depend on the values of its inputs, so explaining it takes some");
    }
    // With no inputs there is only one call, which also shows how often each step runs.
    if (!whole.inputs.empty() || !whole.plans[0].plan.control) {
      return explain_typical(whole.plans[0], options);
    }
    options.inputs.emplace();
  }

  // As in the program itself, the likely plan serves the call if it can.
  runtime::Program traced(std::move(whole), program.outputs(), context, &program);
  return explain_call(traced, *program.source, options);
}

}  // namespace

Explanation explain(const model::Program& program, Options options) {
  if (!options.inputs && (options.profile || options.check)) {
    fail_argument("a profile or a check needs the inputs of a call");
  }
  Explanation explanation = std::exchange(options.earlier, {});
  append(explanation, explain_alone(program, options));
  if (options.profile) {
    find_bounds(program.context(), explanation);
  }
  return explanation;
}

}  // namespace braze::inspect
