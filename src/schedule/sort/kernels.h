// The kernels of a sort, for GPUs and CPUs alike. A team sorts up to `capacity` items in a network.
#pragma once

#include "schedule/gpu/walk.h"
#include "schedule/sort/items.h"

namespace braze::schedule::sort {

/// The type of what is sorted.
DType element_type(const Table& table);

/// The elements of one row of the table, and its results.
class Row {
 public:
  /// It computes what does not vary along the row, so it must be made outside all loops.
  Row(Scope& scope, Site& site);

  const Expr& index() const { return site_.place().index; }
  const Expr& exists() const { return site_.place().exists; }

  /// Lanes that are outside the table have the greatest key.
  Value keys(Position column) const;
  Item item(const Expr& column, const Expr& exists) const;
  /// Makes the item's column the result at that place.
  void write(const Expr& place, const Item& item) const;

 private:
  Scope& scope_;
  Site& site_;
};

/// Each row fits in a network.
Kernels sort_short_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                        int capacity);

/// Rows of any length: networks sort runs, and then each launch merges them in pairs.
Kernels merge_sort(Table table, const Tiling& tiling, const device::Target& target, int capacity);

/// How select_first cuts a row into groups of neighbours.
struct Groups {
  /// For a table's sizes. `least` is a power of two.
  Groups(const Table& table, int least, int capacity);

  /// 2^bits, which is about as many as keeps the two networks equally long.
  Expr bits;
  Expr length;
  Expr count;
  /// The elements in the groups that a row's results may come from.
  Expr candidates;
};

/// The first k of a long row lie in the k groups whose own first elements come first. One kernel
/// finds that element of each group, at the speed of memory, and the next sorts what is left.
/// `sweep` is the first one's tiling, whose step is the least length of a group.
Kernels select_first(Table table, const Tiling& sweep, const Tiling& tiling,
                     const device::Target& target, int capacity);

}  // namespace braze::schedule::sort
