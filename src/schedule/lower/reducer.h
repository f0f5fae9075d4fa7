// The arithmetic of reducers: reducing some elements to a partial result, and merging two of those.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "loops/kernel_builder.h"
#include "schedule/formula/formula.h"

namespace braze::schedule {

using loops::KernelBuilder;
using loops::Value;

/// The parts of a partial result.
using State = std::vector<Value>;

/// Some elements, of which only those count where the mask, if there is one, holds.
struct Elements {
  Value value;
  std::optional<Value> mask;
  /// For a reducer that searches.
  std::optional<Value> column = std::nullopt;
};

/// Whether its result has a position.
bool searches(Reducer reducer);

/// The partial result of no elements.
std::vector<Scalar> reducer_identity(Reducer reducer, DType type);

/// The partial result of some elements. With `across_lanes` it is scalar, and the masks must be
/// too. Without, each lane has its own.
State reduce_elements(KernelBuilder& builder, Reducer reducer, std::span<const Elements> elements,
                      bool across_lanes);

/// Merges the states of some threads, given a way to combine one value from each of them.
using Combine = std::function<Value(ScalarOp, Value)>;
State merge_all(KernelBuilder& builder, Reducer reducer, const State& own, const Combine& combine);

State merge(KernelBuilder& builder, Reducer reducer, const State& a, const State& b);
/// One thread's merge of several states, in their order.
State merge(KernelBuilder& builder, Reducer reducer, std::span<const State> states);

}  // namespace braze::schedule
