#include "compiler/in_place.h"

#include <algorithm>

namespace braze::compiler {
namespace {

using Kind = plan::Buffer::Kind;

/// For each term, whether `last` is computed from it.
std::vector<bool> sources_of(const schedule::Formula& formula, schedule::TermId last) {
  std::vector<bool> sources(formula.terms.size());
  sources[last] = true;
  for (schedule::TermId id = last; id >= 0; --id) {
    for (const schedule::TermId operand : formula[id].operands) {
      sources[operand] = sources[operand] || sources[id];
    }
  }
  return sources;
}

/// A schedule may repeat a row's reads in other threads and kernels, after the row has been
/// written. That does no harm if all that is made of them is the write itself.
bool is_read_only_for(const schedule::Formula& formula, const schedule::Write& write, int buffer) {
  std::vector<bool> follows;
  for (const schedule::Term& term : formula.terms) {
    const auto* read = term.as<schedule::Read>();
    follows.push_back((read != nullptr && read->buffer == buffer) ||
                      std::ranges::any_of(term.operands, [&](auto id) { return follows[id]; }));
    if (follows.back() && term.as<schedule::Reduce>() != nullptr) {
      return false;
    }
  }
  return !write.per_element && std::ranges::none_of(formula.writes, [&](const auto& other) {
    return &other != &write && follows[other.value];
  });
}

bool has_read_of(const schedule::Formula& formula, int buffer) {
  return std::ranges::any_of(formula.terms, [&](const schedule::Term& term) {
    const auto* read = term.as<schedule::Read>();
    return read != nullptr && read->buffer == buffer;
  });
}

}  // namespace

std::vector<std::pair<int, int>> overwritable(const schedule::Formula& formula) {
  std::vector<std::pair<int, int>> pairs;
  if (formula.scatter || formula.sort || formula.suppress) {
    return pairs;
  }

  for (const schedule::Write& write : formula.writes) {
    const std::vector<bool> sources = sources_of(formula, write.value);
    std::vector<int> reads(formula.buffers.size());
    std::vector<bool> matches(formula.buffers.size());
    for (std::size_t id = 0; id < formula.terms.size(); ++id) {
      if (const auto* read = formula.terms[id].as<schedule::Read>()) {
        ++reads[read->buffer];
        matches[read->buffer] = sources[id] && read->offset == write.offset &&
                                formula.buffers[read->buffer] == formula.buffers[write.buffer];
      }
    }
    for (int buffer = 0; buffer < std::ssize(reads); ++buffer) {
      if (reads[buffer] == 1 && matches[buffer] &&
          (!formula.reduces() || is_read_only_for(formula, write, buffer))) {
        pairs.emplace_back(write.buffer, buffer);
      }
    }
  }
  return pairs;
}

std::vector<std::pair<int, int>> overwritable(std::span<const schedule::Formula> together) {
  std::vector<std::pair<int, int>> pairs;
  for (const schedule::Formula& formula : together) {
    for (const std::pair<int, int>& pair : overwritable(formula)) {
      const auto is_reader = [&](const auto& each) { return has_read_of(each, pair.second); };
      if (std::ranges::count_if(together, is_reader) == 1) {
        pairs.push_back(pair);
      }
    }
  }
  return pairs;
}

void find_replacements(plan::Plan& plan) {
  std::vector<int> first(plan.buffers.size(), std::ssize(plan.steps));
  std::vector<int> last(plan.buffers.size(), -1);
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const plan::BufferId id : plan.steps[step].buffers) {
      first[id] = std::min(first[id], step);
      last[id] = step;
    }
  }
  // A copy that is skipped leaves its readers reading the original.
  for (const plan::Step& step : plan.steps) {
    if (plan.may_share(step)) {
      last[step.buffers[1]] = std::max(last[step.buffers[1]], last[step.buffers[0]]);
    }
  }

  std::vector<plan::BufferId> inputs;
  for (plan::BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    if (plan.buffers[id].kind == Kind::input) {
      inputs.push_back(id);
    }
  }
  std::vector<plan::Output*> outputs;
  outputs.reserve(plan.outputs.size());
  for (plan::Output& output : plan.outputs) {
    outputs.push_back(&output);
  }
  std::ranges::sort(inputs, {}, [&](plan::BufferId id) { return last[id]; });
  std::ranges::sort(outputs, {}, [&](const plan::Output* output) { return first[output->buffer]; });

  // An optimiser has thousands of inputs and outputs, so this sweeps through the steps instead of
  // trying pairs.
  std::vector<bool> is_dead(plan.inputs.size());
  auto dying = inputs.begin();
  for (plan::Output* output : outputs) {
    const int step = first[output->buffer];
    for (; dying != inputs.end() && last[*dying] < step; ++dying) {
      is_dead[plan.buffers[*dying].port] = true;
    }
    output->may_replace = is_dead;

    const plan::Step& writer = plan.steps.at(step);
    for (const auto& [written, read] : writer.overwritable) {
      const plan::Buffer& input = plan.buffers[writer.buffers[read]];
      if (writer.buffers[written] == output->buffer && input.kind == Kind::input &&
          last[writer.buffers[read]] <= step + writer.replaces) {
        output->may_replace[input.port] = true;
      }
    }
  }
}

}  // namespace braze::compiler
