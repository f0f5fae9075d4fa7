// Computes a formula's terms at one position in its table, as kernel IR.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "loops/kernel_builder.h"
#include "schedule/lower/lanes.h"
#include "symbolic/facts.h"

namespace braze::schedule {

using loops::KernelBuilder;
using loops::Value;

/// What all the sites of one table in one kernel share.
class Scope {
  std::unique_ptr<KernelBuilder> own_builder_;

 public:
  /// Starts the kernel.
  Scope(const Table& table, loops::Kernel kernel)
      : own_builder_(std::make_unique<KernelBuilder>(std::move(kernel))),
        table(table),
        builder(*own_builder_) {}
  /// Writes into a kernel that has other tables too.
  Scope(const Table& table, KernelBuilder& builder) : table(table), builder(builder) {}

  const Table& table;
  KernelBuilder& builder;
  sym::Facts facts{builder.kernel().condition};
};

/// One element, or a vector of neighbours.
struct Position {
  /// The row or the column, in the first lane.
  Expr index;
  /// Where it does not hold, the position is outside the table, and memory is left alone.
  Expr exists = 1;
  Lanes lanes;
  /// Only the lanes below this are inside the table.
  std::optional<Expr> count;
  /// Which vector of its team's piece of the row this is. The ragged ends have no slot.
  std::optional<Expr> slot;
};

/// Each term is computed once, where it is first asked for, so a site must not outlive the block in
/// which it is used. A value that is the same in every lane is a scalar.
class Site {
 public:
  /// A row, for the terms that do not vary along it.
  Site(Scope& scope, Position row);
  /// A column of that row. If the row has lanes, so does the column.
  Site(Site& row, Position column);

  /// Gives a value to an index other than the row's and the column's, here and in later columns.
  void bind(const Expr& symbol, const Expr& index) { indices_[symbol] = index; }

  Value operator[](TermId id);
  /// Gives a term its value: a reduction's result, or what an earlier pass kept.
  void define(TermId id, Value value) { values_[id] = value; }
  void write(const Write& write) { store(write.buffer, write.offset, (*this)[write.value]); }
  /// Those that interleave in memory are stored together.
  void write(std::span<const Write> writes);
  void store(int buffer, const Expr& offset, Value value);

  int lanes() const { return place_.lanes.count; }
  const Position& place() const { return place_; }
  /// Which lanes are inside the table, if some may not be.
  std::optional<Value> mask();
  /// The index in one lane, with the checks among `operands` put in.
  Expr at(const Expr& index, int lane, const std::vector<TermId>& operands = {}) const;

 private:
  /// The lanes from `first` to before `end`, if the condition holds. Either may lie outside them.
  struct Range {
    Expr condition;
    Expr first;
    Expr end;
  };

  /// How a term differs from lane to lane.
  enum class Change : std::uint8_t { none, with_period, any };

  Value compute(TermId id);
  Change change_of(TermId id);
  /// A vector meets at most two periods, so such a term is computed only for its two ends.
  Value compute_by_period(TermId id);
  Value number(const Expr& index, const Term& term);
  Value load(const Read& read, const Term& term);
  Value check(TermId id);

  /// The lanes in which the condition holds, if they are neighbours, and a CPU can mask the others.
  std::optional<Range> range_where(const Expr& condition, const Term& term) const;
  /// Less the lanes that are outside the table.
  Range inside(const Range& range) const;
  static Expr has_lanes(const Range& range);
  Value is_within(const Range& range);
  /// For an offset that changes by 1, 0 or -1 from lane to lane.
  Value load_range(loops::BufferId buffer, const Expr& offset, std::int64_t step,
                   const Range& range);

  /// What the offset rises by from lane to lane, if that is a constant for all that the site
  /// serves.
  std::optional<std::int64_t> step_of(const Expr& offset) const;
  /// With the first lane's indices put in, and this lane's checks.
  Expr bound(const Expr& index, int lane, const std::vector<TermId>& operands) const;
  /// The same as `at` gives for each lane.
  std::vector<Expr> in_each_lane(const Expr& index, const std::vector<TermId>& operands) const;

  /// The accesses that move `ways` interleaved vectors whole, or none if they cannot.
  /// They leave out the last `spare` elements.
  std::vector<loops::Access> runs(const loops::Access& first, int ways, int spare) const;
  std::optional<Value> load_interleaved(const Read& read, int ways);

  /// Whether the checked indices that the term uses are the same in every lane.
  bool has_uniform_checks(const Term& term);
  bool is_uniform(const Expr& index) const;
  Expr exists(int lane) const;

  Scope& scope_;
  Site* row_ = nullptr;
  Position place_;
  sym::Substitution indices_;

  std::vector<std::optional<Value>> values_;
  /// For each term, once one has been asked for.
  std::vector<Change> changes_;
  /// For each Check, its index in each lane, or one for all.
  std::unordered_map<TermId, std::vector<Expr>> checked_;
  /// The runs that have been loaded, joined, by their buffer, first offset and condition.
  std::map<std::tuple<int, sym::Fingerprint, sym::Fingerprint>, Value> interleaved_;
};

}  // namespace braze::schedule
