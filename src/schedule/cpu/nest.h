// A formula as a CPU's loops see it. Vectors run along one innermost stretch with a masked tail,
// and every other axis gets an index of its own, so that no size has to be a multiple of anything.
#pragma once

#include <functional>
#include <vector>

#include "schedule/formula/table.h"

namespace braze::schedule::cpu {

/// The axes that are neither rows nor columns: those outside the rows, and those that cut a row
/// into segments, each as long as the table's columns.
inline Expr outer_index() {
  return sym::symbol("$outer");
}

inline Expr segment_index() {
  return sym::symbol("$segment");
}

/// The first column of the stretch between two breaks.
inline Expr stretch_start() {
  return sym::symbol("$stretch");
}

inline Expr stretch_number() {
  return sym::symbol("$part");
}

enum class Role : std::uint8_t { outer, row, segment, column };

struct Nest {
  Table table;
  Expr outers;
  Expr segments;
  /// The columns at which some condition changes, as between the parts of a concatenation. The
  /// table asks those conditions at stretch_start(), so they are the same in every lane.
  std::vector<Expr> breaks;
  bool has_ordered_breaks = false;

  /// Whether there are too many to search through. They are then in order, and the table asks its
  /// conditions of stretch_number() instead.
  bool has_many_breaks() const;
  Expr elements() const { return outers * table.rows * segments * table.columns; }
};

Nest make_nest(const Formula& formula, const std::function<Role(std::size_t axis)>& role_of);

/// For a formula whose last axis is reduced, or that has no reduction: the longest columns that
/// need no division.
Nest along_rows(const Formula& formula);
/// For a formula that reduces and keeps its last axis: the longest rows that need no division.
Nest across_rows(const Formula& formula);

/// The same with one stretch, in which the conditions differ from lane to lane.
Nest without_breaks(Nest nest);

/// Whether a vector along this index may start anywhere and be of any length.
bool is_regular(const Table& table, const Expr& along);

/// Whether the term is a gather: one access for each lane, which is slow to compile.
bool is_gathered(const Table& table, TermId id);

/// Whether the term is a contiguous read along the index that never reads an element twice.
bool is_stream(const Nest& nest, TermId id, const Expr& along);

}  // namespace braze::schedule::cpu
