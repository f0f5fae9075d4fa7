// If, Loop and Scan. A plan is a straight line, so branches are chosen under guards and loops are
// unrolled. Where a condition hangs on data, every step is computed and its results are selected.

#include <algorithm>

#include "onnx/operators/common.h"

namespace braze::onnx {
namespace {

Value selected(const Call& call, Value condition, Value then, Value otherwise) {
  bool agree = then.rank() == otherwise.rank();
  for (int axis = 0; agree && axis < then.rank(); ++axis) {
    agree = call.decide(sym::equal(then.size(axis), otherwise.size(axis)));
  }
  if (!agree) {
    fail(ErrorKind::unsupported,
         "a condition on the data of a tensor cannot choose between the shapes {} and {}",
         graph::shape_text(then.shape()), graph::shape_text(otherwise.shape()));
  }
  return where(as_scalar(condition), then, otherwise);
}

/// Whether a condition holds, if that follows from the call's sizes.
std::optional<bool> outcome(const Call& call, Value condition) {
  condition = as_scalar(condition);
  if (!call.known().is_determined(condition)) {
    return std::nullopt;
  }
  return call.known().evaluate(condition).elements[0].integer() != 0;
}

Values branch(const Call& call) {
  const auto known = call.known().expressions(as_scalar(call[0]));
  const std::optional<bool> holds =
      known ? call.decide(sym::not_equal(known->front(), 0)) : outcome(call, call[0]);
  if (holds) {
    return call.run_graph(*holds ? "then_branch" : "else_branch", {});
  }

  Values results = call.run_graph("then_branch", {});
  const Values others = call.run_graph("else_branch", {});
  if (results.size() != others.size()) {
    fail_argument("its branches have {} and {} outputs", results.size(), others.size());
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = selected(call, call[0], results[i], others[i]);
  }
  return results;
}

/// Runs the body, whose outputs are `carried` values and then one for each list.
Values run_step(const Call& call, const Values& arguments, std::size_t carried,
                std::vector<Values>& lists) {
  Values results = call.run_graph("body", arguments);
  if (results.size() < carried) {
    fail_argument("its body has {} outputs, and must carry {}", results.size(), carried);
  }

  lists.resize(results.size() - carried);
  for (std::size_t i = 0; i < lists.size(); ++i) {
    lists[i].push_back(results[carried + i]);
  }
  results.erase(results.begin() + static_cast<std::ptrdiff_t>(carried), results.end());
  return results;
}

Values loop(const Call& call) {
  // The condition, and then the carried values.
  Values state = call.inputs(2);
  state.insert(state.begin(), call.has_input(1) ? call[1] : filled(call.builder(), 1, boolean));
  std::vector<Values> lists;
  const auto run = [&](std::int64_t step) {
    Values arguments = state;
    arguments.insert(arguments.begin(), call.builder().size(step, i64));
    return run_step(call, arguments, state.size(), lists);
  };

  const std::int64_t limit = call.has_input(0) ? call.pin(call.input_size(0)) : INT64_MAX;
  std::int64_t step = 0;
  for (; step < limit; ++step) {
    const std::optional<bool> goes_on = call.has_input(1) ? outcome(call, state[0]) : true;
    if (goes_on == false) {
      break;
    }
    call.unrolled(step + 1);

    Values next = run(step);
    if (!goes_on && (!lists.empty() || limit > max_unrolled_steps)) {
      fail(ErrorKind::unsupported,
           "a loop that stops on the data of a tensor needs a trip count of at most {}, and no "
           "scan outputs",
           max_unrolled_steps);
    }
    for (std::size_t i = 0; !goes_on && i < next.size(); ++i) {
      next[i] = selected(call, state[0], next[i], state[i]);
    }
    state = std::move(next);
  }

  // With no steps, one is still needed for the shapes of the empty lists.
  if (step == 0 && call.output_count() >= state.size()) {
    run(0);
  }
  Values results(state.begin() + 1, state.end());
  for (const Values& list : lists) {
    results.push_back(narrow(stack(list, 0), 0, 0, step));
  }
  return results;
}

Values scan(const Call& call) {
  if (call.version() < 9) {
    fail(ErrorKind::unsupported, "its form before opset 9 is not supported");
  }
  Values state = call.inputs();
  const auto scanned = static_cast<std::size_t>(call.count("num_scan_inputs"));
  if (scanned > state.size()) {
    fail_argument("it scans {} inputs of {}", scanned, state.size());
  }

  const std::size_t carried = state.size() - scanned;
  const Integers axes = call.integers("scan_input_axes", scanned, 0);
  const Integers backwards = call.integers("scan_input_directions", scanned, 0);
  Values sequences;
  for (std::size_t i = 0; i < scanned; ++i) {
    const Value x = state[carried + i];
    const Value steps = move_axis(x, graph::checked_axis("scan_input_axes", axes[i], x.rank()), 0);
    sequences.push_back(backwards[i] != 0 ? reversed(steps, 0) : steps);
    call.require(sym::equal(steps.size(0), sequences[0].size(0)),
                 "the sequences {} and {} differ in length", {sequences[0].shape(), steps.shape()});
  }
  state.erase(state.begin() + static_cast<std::ptrdiff_t>(carried), state.end());

  std::vector<Values> lists(std::max(call.output_count(), carried) - carried);
  for (std::int64_t step = 0; step < call.unrolled(sequences[0].size(0)); ++step) {
    for (const Value sequence : sequences) {
      state.push_back(pick(sequence, 0, step));
    }
    state = run_step(call, state, carried, lists);
  }

  const Integers result_axes = call.integers("scan_output_axes", lists.size(), 0);
  const Integers prepends = call.integers("scan_output_directions", lists.size(), 0);
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const Value steps = stack(lists[i], 0);
    state.push_back(
        move_axis(prepends[i] != 0 ? reversed(steps, 0) : steps, 0,
                  graph::checked_axis("scan_output_axes", result_axes[i], steps.rank())));
  }
  return state;
}

/// With no optional types, an input is either a tensor or left out.
Value optional_has_element(const Call& call) {
  return filled(call.builder(), call.has_input(0) ? 1 : 0, boolean);
}

}  // namespace

Operators control_operators() {
  return {
      {"If", branch},
      {"Loop", loop, {0, 1}},
      {"OptionalGetElement", [](const Call& call) { return call[0]; }},
      {"OptionalHasElement", optional_has_element},
      {"Scan", scan},
  };
}

}  // namespace braze::onnx
