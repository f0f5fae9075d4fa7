// The loops of a tiled kernel: which rows a block takes, and which columns a thread.
#pragma once

#include "schedule/gpu/tiling.h"

namespace braze::schedule {

/// The `number`th run of `length` vectors along a row. The first also has the row's ragged ends.
struct Piece {
  Expr number = 0;
  /// None for the whole row.
  std::optional<Expr> length;
  /// If set, the length is one step, and the piece also has every run that is this many further on.
  std::optional<Expr> period;
  /// If set, another sweep covers the ragged ends, and this many vectors before the first run.
  std::optional<Expr> after;
};

/// A kernel with the tiling's settings and no body, which takes the table's buffers and sizes.
loops::Kernel start_kernel(const Table& table, const Tiling& tiling, const std::string& name,
                           const Expr& blocks);

/// What all of a block's threads can reach. A CPU has no shared memory, and needs none.
inline loops::Space block_memory(const KernelBuilder& builder) {
  return builder.kernel().threads > 1 ? loops::Space::shared : loops::Space::local;
}

class Walk {
 public:
  /// Starts a kernel with `pieces` teams for each row.
  Walk(const Table& table, const Tiling& tiling, const device::Target& target,
       const std::string& name, const Expr& pieces = 1);

  /// Goes on with a kernel whose blocks find their rows for themselves.
  Walk(const Table& table, const Tiling& tiling, const device::Target& target, loops::Kernel kernel)
      : table_(table), tiling_(tiling), target_(target), scope_(table, std::move(kernel)) {}

  Scope& scope() { return scope_; }

  /// The order in which blocks take their work: a row at a time, or the first piece of every row,
  /// then the second. Going backwards, a kernel starts where the one before ended, with that in the
  /// cache.
  enum class Order : std::uint8_t { by_row, by_piece, backwards };

  /// Calls `body` with the thread's row and its team's piece of it.
  void for_each_row(const std::function<void(Site& row, const Expr& piece)>& body,
                    Order order = Order::by_row);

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
  /// The vectors from `first` on, of a piece that runs from `start` to `end`.
  std::vector<Site> step(Site& row, const Expr& start, const Expr& first, const Expr& end,
                         int spacing, bool first_exists);
  std::vector<Site> ragged_ends(Site& row, const Expr& has_them);
  void for_each_item(const std::function<void(const Expr&)>& body);

  const Table& table_;
  const Tiling& tiling_;
  const device::Target& target_;
  Expr pieces_;
  Expr items_;
  Scope scope_;
};

}  // namespace braze::schedule
