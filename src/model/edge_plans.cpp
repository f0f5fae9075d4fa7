#include "model/edge_plans.h"

#include <algorithm>
#include <map>

#include "braze/error.h"
#include "graph/symbols.h"
#include "model/decoder.h"
#include "symbolic/facts.h"
#include "symbolic/tape.h"

namespace braze::model {
namespace {

using sym::Expr;

/// Neither 0 nor 1, which broadcasts and reshapes treat apart.
constexpr std::int64_t ordinary_size = 8;

/// A value that the symbol can have.
std::int64_t nearest(const Expr& size, std::int64_t wanted) {
  const auto [least, most] = size.bounds();
  const std::int64_t step = size.divisor();
  const std::int64_t within = std::clamp(wanted, least, most);
  const std::int64_t below = within - within % step;
  return below < within && most - below >= step ? below + step : below;
}

/// Sizes that share a name are equal.
std::vector<graph::Sample> edge_calls(const Source& source) {
  // The ordinary call, and those with every size as small as can be, not empty, and largest.
  std::vector<graph::Sample> calls(4);
  std::map<std::string, std::vector<Expr>> by_name;
  for (const auto& [name, size] : source.sizes()) {
    const std::int64_t most = size.bounds().upper;
    const bool is_bounded = most != sym::no_upper_bound;
    calls[0][size] = nearest(size, ordinary_size);
    calls[1][size] = nearest(size, is_bounded ? 0 : 1);
    calls[2][size] = nearest(size, 1);
    calls[3][size] = nearest(size, is_bounded ? most : ordinary_size);
    by_name[name].push_back(size);
  }

  for (const auto& [name, sizes] : by_name) {
    for (std::size_t edge = 1; edge < 4; ++edge) {
      graph::Sample call = calls[0];
      std::ranges::for_each(sizes, [&](const Expr& size) { call[size] = calls[edge][size]; });
      if (std::ranges::count(calls, call) == 0) {
        calls.push_back(std::move(call));
      }
    }
  }
  return calls;
}

/// Data may well make a size 0 or 1, or larger than the others. One that a tensor holds may also be
/// negative, to count from the end or to stand for the rest of a shape. So each size that the first
/// plan has a guard on takes those values, while the others stay as that plan likes them.
std::vector<graph::Sample> calls_around(const plan::Plan& first) {
  graph::Symbols symbols;
  for (const plan::Input& input : first.inputs) {
    symbols.add(input.values);
    symbols.add(input.shape);
  }
  const sym::Facts likely(all_of(first.guards));
  const auto call_with = [&](std::int64_t usual, const graph::Sample& odd) {
    graph::Sample free = odd;
    for (const Expr& symbol : symbols.in_order()) {
      free.emplace(symbol, nearest(symbol, usual));
    }
    graph::Sample call = odd;
    for (const Expr& symbol : symbols.in_order()) {
      call.emplace(symbol, nearest(symbol, evaluate(likely.simplify(symbol), free)));
    }
    return call;
  };

  std::vector<graph::Sample> calls = {call_with(1, {}), call_with(0, {})};
  graph::Symbols guarded;
  guarded.add(first.guards);
  for (const Expr& symbol : guarded.in_order()) {
    for (const std::int64_t edge :
         {2 * ordinary_size, std::int64_t{1}, std::int64_t{0}, std::int64_t{-1}}) {
      calls.push_back(call_with(ordinary_size, {{symbol, nearest(symbol, edge)}}));
    }
  }
  return calls;
}

/// Gives each symbol in turn the value that the conditions force on it, or else the usual one.
void solve_for_the_rest(graph::Sample& call, const std::vector<Expr>& symbols,
                        const std::vector<Expr>& conditions, std::int64_t usual) {
  for (const Expr& symbol : symbols) {
    if (call.contains(symbol)) {
      continue;
    }
    std::vector<Expr> open;
    for (const Expr& condition : conditions) {
      // One that is broken already is what this call needs another plan for.
      if (const Expr rest = substitute(condition, call); mentions(rest, symbol)) {
        open.push_back(rest);
      }
    }
    const Expr forced = sym::Facts(all_of(open)).simplify(symbol);
    call.emplace(symbol, nearest(symbol, forced.constant().value_or(usual)));
  }
}

/// Prompts and single tokens, with a past and with none, for one row and for several. A size that
/// the first plan ties to others follows them, as a mask's length does.
std::vector<graph::Sample> step_calls(const plan::Plan& first) {
  std::vector<Expr> conditions = first.guards;
  std::ranges::transform(first.requirements, std::back_inserter(conditions),
                         &sym::Requirement::condition);
  graph::Symbols symbols;
  for (const plan::Input& input : first.inputs) {
    symbols.add(input.shape);
  }

  std::vector<graph::Sample> calls;
  for (const std::int64_t length : {ordinary_size, std::int64_t{0}}) {
    for (const std::int64_t batch : {std::int64_t{2}, std::int64_t{1}}) {
      for (const std::int64_t count : {ordinary_size, std::int64_t{1}}) {
        graph::Sample call = sizes_of_step(first.inputs, length, ordinary_size * ordinary_size);
        for (const plan::Input& input : first.inputs) {
          if (input.shape.size() > 1 && input.shape[0].kind() == sym::Kind::symbol) {
            call.emplace(input.shape[0], nearest(input.shape[0], batch));
          }
        }
        solve_for_the_rest(call, symbols.in_order(), conditions, count);
        calls.push_back(std::move(call));
      }
    }
  }
  return calls;
}

std::size_t add_plans_for(const std::vector<graph::Sample>& calls, plan::Routine& routine) {
  std::size_t attempts = 0;
  for (const graph::Sample& call : calls) {
    const auto holds = [&](const Expr& condition) { return evaluate(condition, call) != 0; };
    const auto serves = [&](const plan::Compiled& compiled) {
      return std::ranges::all_of(compiled.plan.guards, holds);
    };
    try {
      if (std::ranges::none_of(routine.plans, serves)) {
        ++attempts;
        plan::Compiled compiled = routine.plan(&call).value();
        if (serves(compiled) &&
            std::ranges::all_of(compiled.plan.requirements, holds, &sym::Requirement::condition)) {
          routine.plans.push_back(std::move(compiled));
        }
      }
    } catch (const Error& error) {
      // The model need not allow a call that was only a guess.
      if (error.kind() != ErrorKind::invalid_argument && error.kind() != ErrorKind::unsupported) {
        throw;
      }
    }
  }
  return attempts;
}

}  // namespace

void add_plans_for_edges(plan::Routine& whole, const Source& source) {
  if (std::ranges::all_of(whole.inputs, [](const auto& input) { return input.values.empty(); })) {
    add_plans_for(edge_calls(source), whole);
  } else if (!whole.plans.empty() && whole.plans[0].plan.control) {
    add_plans_for_edges(whole);
  }
}

void add_plans_for_steps(plan::Routine& step) {
  const auto holds_sizes = [](const plan::Input& input) { return !input.values.empty(); };
  if (!step.plans.empty() && std::ranges::count_if(step.inputs, holds_sizes) == 1) {
    add_plans_for(step_calls(step.plans[0].plan), step);
  }
}

std::size_t add_plans_for_edges(plan::Routine& routine) {
  return routine.plans.empty() ? 0 : add_plans_for(calls_around(routine.plans[0].plan), routine);
}

}  // namespace braze::model
