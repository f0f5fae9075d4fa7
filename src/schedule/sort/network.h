// A bitonic sorting network, over items in shared memory. Its loops serve any length, so its code
// is small: a thread takes eight items at a time through three of the network's stages.
//
// On a CPU, each lane of a vector sorts its own share of the items, and those are then merged.
#pragma once

#include <functional>

#include "schedule/gpu/walk.h"
#include "schedule/sort/items.h"

namespace braze::schedule::sort {

/// The items that a thread has in its registers.
inline constexpr int radix_bits = 3;
inline constexpr int radix = 1 << radix_bits;

/// The shared memory that a network takes for each team.
std::int64_t network_bytes(int capacity, int words);

/// The least power of two that is `size` or more, as its exponent, but from `least` to `most`.
Expr ceil_log2(const Expr& size, int least, int most);

/// x * 2^bits and x / 2^bits, which indices cannot express.
Expr shifted_left(KernelBuilder& builder, const Expr& x, const Expr& bits);
Expr shifted_right(KernelBuilder& builder, const Expr& x, const Expr& bits);

class Network {
 public:
  /// Each team gets room for `capacity` items, which is a power of two.
  Network(KernelBuilder& builder, const Team& team, int capacity, int words,
          const device::Target& target);

  /// Gives the item at a position, or padding where that does not exist.
  using Source = std::function<Item(const Expr& position, const Expr& exists)>;

  /// Leaves the first `wanted` of `length` items in order. Both are the same throughout the block,
  /// and all its threads take part. Before it is called again, they must pass a barrier.
  void sort(const Expr& length, const Expr& wanted, const Source& source) const;

  Item operator[](const Expr& position) const;

 private:
  /// A level doubles the sorted runs, until they are as long as what is wanted. From then on, it
  /// halves their number.
  struct Levels {
    Expr growing;
    Expr all;
  };

  /// The same as `sort` for each lane, where a position is that of a vector.
  void sort_lanes(const Expr& length, const Expr& wanted, const Source& source) const;
  void merge_lanes(const Expr& length, const Expr& wanted) const;

  Expr address(const Expr& position) const;
  Item load(const Expr& address) const { return items_.load(builder_, address, 1, lanes_); }
  /// For the eight items from `first` on, `step` apart: their addresses, from the earliest item's
  /// to the latest's once the level is over.
  std::vector<Expr> places(const Levels& levels, const Expr& level, const Expr& first,
                           const Expr& step) const;

  void load_runs(const Levels& levels, const Expr& length, const Source& source) const;
  void keep_earlier_half(const Expr& half) const;
  void merge_runs(const Levels& levels, const Expr& level, const Expr& bits,
                  const Expr& length) const;

  KernelBuilder& builder_;
  Team team_;
  int lanes_;
  /// In vectors.
  int capacity_;
  ItemArray items_;
  /// With several lanes: the items before they are sorted, and after they are merged.
  ItemArray merged_;
};

}  // namespace braze::schedule::sort
