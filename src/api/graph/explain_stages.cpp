// Explaining a model that runs in stages, by making the call and explaining the stages it reaches.
#include <algorithm>
#include <iterator>
#include <tuple>

#include "api/graph/stages.h"
#include "api/graph/trial.h"
#include "base/error.h"

namespace braze {
namespace {

/// A stage, its plan, and the variant of each step that runs. A loop's body may go several ways.
using Way = std::tuple<std::size_t, std::shared_ptr<const void>,
                       std::vector<std::pair<std::size_t, std::optional<std::size_t>>>>;

Way way_of(std::size_t index, const Program& stage, std::span<const Tensor> inputs) {
  Program::State& state = ProgramAccess::state(stage);
  const auto list = list_call(state.dispatcher, inputs, state.outputs.size()).launches;
  std::tuple_element_t<2, Way> steps;
  for (const runtime::LaunchList::Step& step : list->steps) {
    steps.emplace_back(step.position, step.variant);
  }
  return {index, list->owner, std::move(steps)};
}

struct Part {
  std::size_t stage;
  Explanation explanation;
  std::size_t runs = 0;
};

void append(Explanation& whole, Part part) {
  auto& [stage, explanation, runs] = part;
  const auto shift = [before = whole.operations.size()](std::vector<std::size_t>& operations) {
    for (std::size_t& position : operations) {
      position += before;
    }
  };
  for (Explanation::Step& step : explanation.steps) {
    shift(step.operations);
    shift(step.results);
    shift(step.reads);
    if (step.kernel) {
      *step.kernel += whole.kernels.size();
    }
    step.stage = stage;
    step.runs = runs;
    whole.steps.push_back(std::move(step));
  }
  for (Explanation::Operation& operation : explanation.operations) {
    shift(operation.operands);
    whole.operations.push_back(std::move(operation));
  }
  std::ranges::move(explanation.kernels, std::back_inserter(whole.kernels));

  for (const std::string& guard : explanation.guards) {
    whole.guards.push_back(format("{} in stage {}", guard, stage));
  }
  // Most of a stage's outputs have names that the user never gave.
  for (const auto& [name, error] : explanation.errors) {
    double& worst = whole.errors[format("stage {}", stage)];
    worst = std::max(worst, error);
  }
}

}  // namespace

Explanation explain_stages(Program::State& program, ExplainOptions options) {
  const plan::Signature& signature = program.stages->binder().signature();
  if (!options.inputs && !signature.empty()) {
    fail_argument(
        "the model runs in stages that depend on its inputs, so explaining it takes some");
  }
  const std::vector<Tensor> arguments = in_order(options.inputs.value_or(Tensors()), signature);

  std::vector<Part> parts;
  std::map<Way, std::size_t> positions;
  const auto count = [&](std::size_t index, const Program& stage, std::span<const Tensor> inputs) {
    const auto [known, is_new] = positions.try_emplace(way_of(index, stage, inputs), parts.size());
    if (is_new) {
      Tensors& named = options.inputs.emplace();
      for (const Port& port : stage.inputs()) {
        named.emplace(port.name, inputs[named.size()]);
      }
      parts.push_back({index, explain_straight(stage, options, /*names_outputs=*/false)});
    }
    ++parts[known->second].runs;
  };
  call_in_stages(program, arguments, {}, count);

  Explanation whole;
  for (Part& part : parts) {
    append(whole, std::move(part));
  }
  return whole;
}

}  // namespace braze
