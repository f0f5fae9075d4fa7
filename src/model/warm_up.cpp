#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/interrupt.h"
#include "model/decoder.h"
#include "symbolic/facts.h"
#include "symbolic/tape.h"

namespace braze::model {
namespace {

/// About so many calls, whatever the ranges.
constexpr double most_calls = 400;

/// Up to `count` sizes, spread evenly on a log scale, and in turn odd and multiples of 8.
std::set<std::int64_t> spread_over(const sym::Expr& size, int count) {
  const std::int64_t step = size.divisor();
  const std::int64_t first = (size.bounds().lower + step - 1) / step;
  const std::int64_t last = size.bounds().upper / step;
  const auto least = static_cast<double>(std::clamp<std::int64_t>(1, first, last));

  std::set<std::int64_t> sizes = {last * step};
  for (int i = 0; i < count && last > 0; ++i) {
    const std::int64_t each =
        std::llround(least * std::pow(static_cast<double>(last) / least, 1.0 * i / count));
    const std::int64_t whole = each < 16 ? each : i % 2 == 0 ? each / 8 * 8 : each | 1;
    sizes.insert(std::clamp(whole, first, last) * step);
  }
  return sizes;
}

/// The largest first, so that the memory of each serves those after it.
std::vector<graph::Sample> calls_within(const Source& source, const sym::Facts& likely,
                                        const Ranges& dims) {
  check_size_names(source, dims, "the program");
  std::map<std::string, std::vector<sym::Expr>> by_name;
  sym::Substitution derived;
  for (const auto& [name, size] : source.sizes()) {
    if (const sym::Expr same = likely.simplify(size);
        !dims.contains(name) && !mentions(same, size)) {
      derived[size] = same;
    } else {
      by_name[name].push_back(size);
    }
  }

  std::vector<graph::Sample> calls(1);
  for (const graph::InputPort& port : source.signature().inputs) {
    for (const sym::Expr& value : port.values) {
      calls[0][value] = 0;
      by_name.erase(value.name());
    }
  }
  for (const auto& [name, symbols] : by_name) {
    const auto given = dims.find(name);
    const sym::Expr range = given == dims.end() ? symbols[0] : given->second;
    if (range.bounds().lower < 0 || range.bounds().upper == sym::no_upper_bound) {
      fail_argument("to warm up, the size '{}' needs a range with two ends, from 0 on", name);
    }

    const int count =
        static_cast<int>(std::pow(most_calls, 1.0 / static_cast<double>(by_name.size()))) - 1;
    std::vector<graph::Sample> longer;
    for (const std::int64_t size : spread_over(range, std::min(count, 64))) {
      for (graph::Sample call : calls) {
        std::ranges::for_each(symbols, [&](const sym::Expr& symbol) { call[symbol] = size; });
        longer.push_back(std::move(call));
      }
    }
    calls = std::move(longer);
  }
  for (graph::Sample& call : calls) {
    for (const auto& [size, same] : derived) {
      call[size] = evaluate(same, call);
    }
  }
  std::ranges::reverse(calls);
  return calls;
}

void run_on_zeros(Program& program, const graph::Sample& sizes, const runtime::CallMode& mode) {
  device::Device& device = program.context().device();
  device::Stream& stream = device.default_stream();
  std::deque<device::TensorView> tensors;
  std::deque<std::vector<std::int64_t>> values;
  std::vector<runtime::Argument> inputs;
  for (const plan::Input& input : program.inputs()) {
    std::vector<std::int64_t> shape;
    std::ranges::transform(input.shape, std::back_inserter(shape),
                           [&](const sym::Expr& size) { return evaluate(size, sizes); });
    std::ranges::transform(input.values, std::back_inserter(values.emplace_back()),
                           [&](const sym::Expr& size) { return evaluate(size, sizes); });
    tensors.push_back(runtime::zeros(device, stream, input.type, shape));
    inputs.push_back({&tensors.back(), values.back()});
  }
  program.run(stream, inputs, mode);
}

/// No zeros show which branches and sizes real data will lead to. So past the block that a plan
/// starts with, every variant is compiled.
void build_what_data_decides(Program& program) {
  std::set<std::shared_ptr<const runtime::Executable>> warm;
  for (const auto& whole : program.dispatcher().executables()) {
    warm.insert(whole);
    const runtime::ControlFlow* flow = whole->control_flow();
    if (flow == nullptr || whole->plan().control->steps.empty()) {
      continue;
    }
    const plan::ControlStep& first = whole->plan().control->steps[0];
    if (std::holds_alternative<plan::ControlStep::Call>(first.action)) {
      const auto blocks = flow->callee(first.routines[0], program).dispatcher().executables();
      warm.insert(blocks.begin(), blocks.end());
    }
  }
  for (const auto& executable : program.executables()) {
    if (!warm.contains(executable)) {
      executable->build_ahead();
    }
  }
}

void run_all(Program& program, const std::vector<graph::Sample>& calls) {
  // Sizes with different names may have to agree, so some of the calls can be illegal.
  std::optional<Error> refusal;
  bool has_run = false;
  // A call that fails after its first launches is illegal only for its data.
  const runtime::CallMode mode{.warms_up = true,
                               .has_own_seeds = true,
                               .observe = [&](const auto&, auto) { has_run = true; }};
  InterruptPoller interrupts;
  for (const graph::Sample& sizes : calls) {
    interrupts.poll();
    try {
      run_on_zeros(program, sizes, mode);
      has_run = true;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) {
        throw;
      }
      refusal = error;
    }
  }
  program.context().device().default_stream().synchronize();
  if (!has_run && refusal) {
    fail_argument(
        "none of the calls that were tried is legal; leave out a size that follows from the "
        "others: {}",
        refusal->what());
  }
  build_what_data_decides(program);
}

bool holds_sizes(const plan::Input& input) {
  return !input.values.empty();
}

/// The first plan's guards, and the values of sizes that are declared open but can have only one.
sym::Facts likely_facts(Program& program) {
  const auto plans = program.dispatcher().executables();
  if (plans.empty()) {
    return {};
  }
  sym::Facts likely(all_of(plans[0]->plan().guards));
  sym::Facts legal = likely;
  for (const sym::Requirement& requirement : plans[0]->plan().requirements) {
    legal.assume(requirement.condition);
  }
  for (const auto& [name, size] : program.source->sizes()) {
    if (const sym::Expr value = legal.simplify(size); value.constant()) {
      likely.assume(equal(size, value));
    }
  }
  return likely;
}

/// Each of the whole model's calls as a step, whose cache has just enough room, and the greedy
/// choice of a token. A step may tie sizes that the model leaves free, as it does a mask's length.
void warm_up_decoder(Decoder& decoder, std::vector<graph::Sample> calls) {
  const graph::KvCache& cache = decoder.ports.caches[0];
  const sym::Facts likely = likely_facts(decoder.step);
  std::set<std::int64_t> batches;
  for (graph::Sample& call : calls) {
    const graph::Sample given = call;
    for (auto& [size, value] : call) {
      value = substitute(likely.simplify(size), given);
    }
    const std::vector<sym::Expr>& past = decoder.whole_inputs[cache.past].shape;
    const std::int64_t length = evaluate(past[cache.axis], call);
    std::int64_t most_new = 1;
    for (const plan::Input& input : decoder.other_inputs) {
      for (const sym::Expr& size : input.shape) {
        most_new = size.constant() ? most_new : std::max(most_new, evaluate(size, call));
      }
    }
    for (const auto& [symbol, value] :
         sizes_of_step(decoder.step.inputs(), length, length + most_new)) {
      call[symbol] = value;
    }
    batches.insert(evaluate(past[0], call));
  }
  run_all(decoder.step, calls);
  if (decoder.lean_step != 0) {
    run_all(decoder.step_for_logits(), calls);
  }

  if (decoder.logits) {
    Program& greedy = decoder.sampler(Sampler::greedy);
    calls.clear();
    for (const std::int64_t batch : batches) {
      graph::Sample& call = calls.emplace_back();
      for (const auto& [name, size] : greedy.source->sizes()) {
        call[size] = batch;
      }
    }
    run_all(greedy, calls);
  }
}

}  // namespace

void warm_up(Program& program, const Ranges& ranges) {
  const std::shared_ptr<Decoder> decoder =
      decoder_sources(program.source) ? program.decoder() : nullptr;
  const auto plans = program.dispatcher().executables();
  const bool has_control = !plans.empty() && plans[0]->control_flow() != nullptr;
  if (has_control || std::ranges::none_of(program.inputs(), holds_sizes)) {
    run_all(program, calls_within(*program.source, likely_facts(program), ranges));
  } else if (!decoder || std::ranges::any_of(decoder->other_inputs, holds_sizes)) {
    fail(ErrorKind::unsupported,
         "a model whose shapes depend on values is warmed up by real calls");
  }
  if (decoder) {
    warm_up_decoder(*decoder, calls_within(*program.source, likely_facts(program), ranges));
  }
}

}  // namespace braze::model
