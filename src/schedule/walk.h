// The loops of a tiled kernel: which rows a block takes, and which columns a thread.
#pragma once

#include "schedule/tiling.h"

namespace braze::schedule {

/// The `number`th run of `length` vectors along a row. The first also has the row's ragged ends.
struct Piece {
  Expr number = 0;
  /// None for the whole row.
  std::optional<Expr> length;
};

class Walk {
 public:
  /// Starts a kernel with `pieces` teams for each row.
  Walk(const Table& table, const Tiling& tiling, const device::Target& target,
       const std::string& name, const Expr& pieces = 1);

  Scope& scope() { return scope_; }

  /// Calls `body` with the thread's row and its team's piece of it. Going `backwards`, the kernel
  /// starts where the one before ended, and so finds some of its data in the cache.
  void for_each_row(const std::function<void(Site& row, const Expr& piece)>& body,
                    bool backwards = false);

  /// Goes along the piece in a loop, in each pass.
  Traversal streaming(Site& row, const Piece& piece);
  /// The thread's columns of a row that fits in one step.
  std::vector<Site> whole_row(Site& row);

  loops::Kernel finish() && { return std::move(scope_.builder).finish(); }

 private:
  /// A row is `head` elements, then whole aligned vectors, and then what is left.
  struct Cut {
    Expr head;
    Expr vectors;
  };

  Cut cut(const Site& row) const;
  std::vector<Site> step(Site& row, const Expr& first, const Expr& end, bool first_exists);
  std::vector<Site> ragged_ends(Site& row);
  void for_each_item(const std::function<void(const Expr&)>& body);

  const Table& table_;
  const Tiling& tiling_;
  const device::Target& target_;
  Expr pieces_;
  Expr items_;
  Scope scope_;
};

}  // namespace braze::schedule
