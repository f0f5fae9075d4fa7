// Threads that reduce one row together, and how they merge their partial results.
#pragma once

#include "device/target.h"
#include "schedule/lower/reducer.h"

namespace braze::schedule {

/// A partial result, with the reducer that merges it.
struct Partial {
  Reducer reducer;
  State state;
};

/// A block's threads fall into teams of `size`, whose members are `stride` threads apart. Both are
/// powers of two. Either the stride is 1, or the teams interleave to fill the block.
struct Team {
  int size = 1;
  int stride = 1;

  /// This thread's position in its team, and its team's in the block.
  Expr member() const;
  Expr number() const;

  /// An all-reduce: leaves every member with the merge of all members' partials, always in the same
  /// order. Every thread of the block must get here. Before it does so again, it must pass a
  /// barrier. Unless it is `for_all`, only the first member is sure to have the result.
  void merge(KernelBuilder& builder, const device::Target& target, std::vector<Partial>& partials,
             bool for_all) const;

  /// An exclusive scan across the team, for reducers whose state has one part. It also leaves the
  /// team's totals in the partials, as `merge` does.
  std::vector<Value> scan(KernelBuilder& builder, const device::Target& target,
                          std::vector<Partial>& partials) const;

  /// Whether merging has a barrier.
  bool needs_barrier(const device::Target& target) const {
    return size > 1 && size * stride > target.warp_size;
  }
};

/// A team of any size, which the kernel learns at run time. It works through shared memory, in a
/// loop, which is slower than a Team's shuffles and far quicker to compile.
struct VariableTeam {
  /// The `levels` of a team of up to `most` members.
  static Expr levels_for(const Expr& size, int most);

  /// As Team::merge for all members, with a barrier at the end.
  void merge(KernelBuilder& builder, std::vector<Partial>& partials) const;
  /// Gives an inclusive scan across the team of each lane of the partial, and leaves the team's
  /// totals there.
  Value scan(KernelBuilder& builder, Partial& partial) const;

  Expr size;
  Expr stride;
  /// This thread's position in its team. Threads that are left over may have one past the end.
  Expr member;
  /// The bits of the greatest position.
  Expr levels;
};

/// An all-reduce across a cluster. Every thread starts with its block's partials, and ends with the
/// cluster's. With `threads`, each run of so many has its own, as in loops::Peer.
void merge_cluster(KernelBuilder& builder, std::vector<Partial>& partials, int threads = 0);

}  // namespace braze::schedule
