// What the CPU kernels of every family share.
#pragma once

#include "loops/opaque.h"
#include "schedule/cpu/nest.h"
#include "schedule/lower/site.h"
#include "schedule/variant.h"

namespace braze::schedule::cpu {

/// Of the caches.
inline constexpr int line_bytes = 64;

/// The parameters of one CPU variant.
struct Style {
  /// What the kernels may assume.
  Expr condition = 1;
  DType index_type = i64;
  /// The lanes of a vector. Loops take several vectors at a time where that helps.
  int lanes = 1;
  /// The most threads that may share the work.
  int threads = 1;
  /// Add long sums of f32 up in f64.
  bool wide_sums = false;
  /// For data that is far larger than the cache: streaming (non-temporal) stores, and prefetches.
  bool streams = false;
  /// Prefetch the rows that come next.
  bool prefetches = true;
  /// Keep a row's costly terms for its later passes, rather than compute them again.
  bool keeps_terms = true;
  /// Threads share each reduction, rather than each taking its own.
  bool splits = false;
};

/// A kernel with no body.
loops::Kernel start_kernel(const char* name, const Nest& nest, const Style& style,
                           const Expr& blocks, const std::vector<Kernels::Scratch>& scratch = {});

/// How many threads the work is worth waking.
Expr useful_threads(const Nest& nest, const Style& style);
/// The block count for items that cost nothing to distribute: a few blocks for each useful thread.
Expr blocks_for(const Nest& nest, const Style& style, const Expr& items);

struct Range {
  Expr begin;
  Expr end;
};

/// This block's part of `count` things.
Range share_of(KernelBuilder& builder, const Expr& count);

/// The rows of a strip. A few partial results for each fit the first-level cache.
inline constexpr int max_strip = 2048;

/// Cuts the rows of each outer index into strips, at least `wanted` in all if they are long enough.
struct Strips {
  Strips(const Nest& nest, int lanes, const Expr& wanted);

  /// Of the strip with this number.
  Expr outer(KernelBuilder& builder, const Expr& number) const;
  Range range(KernelBuilder& builder, const Expr& number) const;

  /// Calls `body` with the outer index and the rows of each of this block's strips.
  void for_each_in_share(KernelBuilder& builder,
                         const std::function<void(const Expr&, const Range&)>& body) const;

  Expr rows;
  Expr length;
  Expr per_outer;
  Expr count;
};

/// Whether the pass has an operation that takes many instructions.
bool is_costly(const Table& table, const Pass& pass);

/// Whether a row has a costly pass before its last, during which the lines that the last will write
/// can be fetched.
bool can_fetch_results(const Table& table);

/// The type in which a reduction's partial result is kept.
DType partial_type(const Table& table, const Reduction& reduction, bool wide_sums);

inline Lanes lanes_along(const Expr& index, int count) {
  return {.along = index, .count = count, .aligned_access = false};
}

/// Transposes a square tile in registers: as many vectors as each has lanes, or equal runs of them.
std::vector<Value> transpose_tile(KernelBuilder& builder, std::vector<Value> tile);

/// Prefetches the cache lines of a contiguous vector of the site's width at this offset.
void prefetch(Scope& scope, const Site& site, int buffer, const Expr& offset);

/// Prefetches what a streamed read would touch at the site, with its indices advanced by `further`.
void prefetch(Scope& scope, const Site& site, TermId stream, const sym::Substitution& further);

}  // namespace braze::schedule::cpu
