// How an index changes across the lanes of a vector, and what the sizes must be for it to do so.
//
// This is where the conditions of vectorised variants come from. No schedule knows that a bias of
// n elements needs n % 8 == 0: that follows from its offset, column % n.
#pragma once

#include <optional>

#include "schedule/formula/table.h"
#include "symbolic/facts.h"

namespace braze::schedule {

struct Lanes {
  /// row_index() or column_index(): it rises by one from lane to lane.
  Expr along;
  int count = 1;
  /// In the first lane, along + shift is a multiple of the count.
  Expr shift = 0;
  /// Whether a vector can only be loaded or stored at a multiple of the count.
  bool aligned_access = true;
  /// Whether the buffers that are read start at such a multiple.
  bool aligned_inputs = true;
  /// Whether unbroken() is known to hold for this vector, whatever the sizes.
  bool is_unbroken = false;
  /// If not 0: the extent of some innermost axes, than which no vector is longer.
  Expr period = 0;

  struct Step {
    /// What each lane adds to the one before.
    Expr size;
    /// The condition on sizes under which that is so.
    Expr needs = 1;
    /// A condition on the first lane's indices that is enough instead: that the vector does not
    /// straddle the end of an axis, of a concatenation's part or of a clamped range.
    Expr unbroken = 1;
  };

  /// Nothing if the index does not change evenly. Checked indices are taken not to change.
  std::optional<Step> step_of(const Expr& index) const;

  /// The condition on sizes under which the index is the same in every lane.
  Expr uniform(const Expr& index) const;
  /// The condition on sizes under which it rises by one from lane to lane.
  Expr consecutive(const Expr& index) const;
  /// The condition on sizes under which one aligned access serves all lanes at this offset.
  Expr contiguous(const Expr& offset) const;

  /// The condition under which every index in the table that can be uniform or contiguous is.
  Expr best_case(const Table& table) const;

  /// For lanes with no shift: Step::unbroken, of every index whose needs the facts do not meet.
  Expr unbroken(const Table& table, const sym::Facts& facts) const;

  /// The index in each lane, where `along` stands for the first. They share what arithmetic they
  /// can.
  std::vector<Expr> in_each_lane(const Expr& index, const sym::Facts& facts) const;

  /// Whether the index changes only where a new period starts.
  bool changes_with_period(const Expr& index) const;
  /// With a period at which some read of the table changes, as a channel's weight does at the end
  /// of a plane, if there is one that can be long enough.
  Lanes with_period(const Table& table) const;

 private:
  Expr aligned(const Expr& index) const;
  std::optional<Step> analyse(const Expr& index) const;
  std::optional<Step> analyse_polynomial(const Expr& index) const;
  std::optional<Step> analyse_extreme(const Expr& index) const;
  Expr in_lane(const Expr& index, const Expr& lane, const sym::Facts& facts) const;
};

/// The step, if it is small enough for whole vectors to be moved and permuted. Otherwise 1.
int interleaving_of(const Expr& step);

/// The lanes that make the narrowest of the table's changing accesses `vector_bytes` wide.
int natural_lanes(const Table& table, const Expr& along, int vector_bytes);

}  // namespace braze::schedule
