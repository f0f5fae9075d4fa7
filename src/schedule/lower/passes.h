// Runs a table's passes over one row. A schedule says which columns each thread visits, and how the
// threads merge their partial results; the rest is the same for all of them.
#pragma once

#include <functional>
#include <span>

#include "schedule/lower/site.h"
#include "schedule/lower/team.h"

namespace braze::schedule {

/// Does a pass's work at some columns. Their loads are issued together, so that they overlap.
using Visit = std::function<void(std::span<Site>)>;

struct Traversal {
  /// Calls `visit`, inside any loops that it needs, until the thread's columns are covered.
  std::function<void(const Pass&, const Visit& visit)> sweep;
  /// Merges the threads' partial results into the row's.
  std::function<void(std::vector<Partial>&)> merge = [](std::vector<Partial>&) {};

  /// While sweeping, keep this many partial results, one for each lane. With 1, each vector is
  /// first reduced across its lanes.
  int partial_lanes = 1;
  /// Sum f32 in f64.
  bool wide_sums = false;
};

/// What the reduction takes from a column.
Elements elements_at(KernelBuilder& builder, Site& site, const Reduction& reduction,
                     const std::optional<Value>& mask = std::nullopt);

/// Sweeps once, and gives the thread's own partial results.
std::vector<Partial> sweep(Scope& scope, Site& row, const Pass& pass, const Traversal& traversal);

/// Tells the row the results of a pass's reductions.
void define_results(Scope& scope, Site& row, const Pass& pass, const std::vector<Partial>& totals);

/// All the passes, and then the row's own writes, by the threads for which `leads` holds.
void compute_row(Scope& scope, Site& row, const Traversal& traversal, const Expr& leads = 1);

/// A partial result that a loop adds to.
class Accumulator {
 public:
  Accumulator(KernelBuilder& builder, Reducer reducer, DType type, int lanes);
  /// Goes on from a partial result.
  Accumulator(KernelBuilder& builder, const Partial& start);

  void add(State state);
  void add_if(Value condition, State state) { add(or_empty(condition, std::move(state))); }
  /// The state where the condition holds, and elsewhere that of no elements.
  State or_empty(Value condition, State state) const;
  Partial partial() const;
  /// The parts of its state.
  std::size_t size() const { return parts_.size(); }

 private:
  void set(const State& state);

  KernelBuilder& builder_;
  Reducer reducer_;
  DType type_;
  int lanes_;
  std::vector<loops::BufferId> parts_;
};

std::vector<Partial> partials_of(const std::vector<Accumulator>& totals);

}  // namespace braze::schedule
