// The kernel IR: the statements that each thread of each block of a grid runs.
//
// There are two kinds of number. *Indices* are symbolic expressions over the kernel's sizes, the
// thread's position, loop variables and named indices; they address buffers and decide branches.
// *Values* are typed vectors of one or more lanes, each defined once by a Let and visible to the
// end of its block. Whatever changes, such as a running sum, lives in a local buffer.
//
// *Tiles* are matrices that a block works on as a whole: it copies them to shared memory, in a
// pipeline, and multiplies them. lower_tiles turns that into statements of single threads.
//
// Floats of 16 and 8 bits can only be moved and cast. A CPU runs each block as one thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/scalar_op.h"
#include "loops/tile_layout.h"
#include "symbolic/expr.h"

namespace braze::loops {

using sym::Expr;

struct Type {
  DType element;
  /// A power of two.
  int lanes = 1;

  bool operator==(const Type&) const = default;
};

/// `id` is unique in its kernel.
struct Value {
  int id;
  Type type;
};

enum class Space : std::uint8_t {
  global,  ///< an argument of the kernel
  shared,  ///< one for each block
  local,   ///< one for each thread
};

/// A position in Kernel::buffers.
using BufferId = int;

/// A flat array. A global buffer that is written overlaps no other.
struct Buffer {
  /// An identifier.
  std::string name;
  Space space;
  DType element;
  /// Of a shared or local buffer, in elements. bound_buffers makes it a constant.
  Expr extent;
  /// Of a shared buffer: where bound_buffers put it in the block's shared memory, in bytes.
  std::int64_t offset = 0;
  /// Of a global buffer: a hint that what is stored in it need not stay in the cache.
  bool uncached = false;
  /// Of a shared buffer that holds one or more matrices.
  std::optional<TileLayout> tile = std::nullopt;
  /// Of a local buffer that holds the thread's part of a matrix.
  std::optional<FragmentLayout> fragments = std::nullopt;
};

/// Consecutive elements of a buffer, one for each lane, from `index` on.
///
/// On a GPU, the address of a global or shared vector is aligned to its size or to 16 bytes,
/// whichever is less. On a CPU, the element's alignment is enough.
struct Access {
  BufferId buffer;
  Expr index;
  /// Where it does not hold, memory is not touched, and a load gives zeros.
  Expr condition = 1;
  /// Only lanes below this are touched; the others load as zero. It may exceed the lanes.
  std::optional<Expr> count;
  /// Without it, a load from a global buffer needs only the element's alignment on a GPU too.
  bool aligned = true;
};

// What a Let can define.

/// The same number in every lane.
struct Literal {
  Scalar value;
};

/// Lane l is `index + l * step`, as an integer; as a bool, whether that is not 0.
struct FromIndex {
  Expr index;
  std::int64_t step = 0;
};

/// Lane by lane. A cast converts to the Let's type.
struct Apply {
  ScalarOp op;
  std::vector<Value> operands;
  /// A function or a quotient of f32 then needs to be good only to 1 ulp of an f16, which the
  /// hardware's own approximations are.
  bool is_approximate = false;
};

struct Load {
  Access access;
};

/// A vector made of scalars: one for each lane, or a single one for all.
struct Pack {
  std::vector<Value> lanes;
};

struct Lane {
  Value vector;
  int lane;
};

/// Lanes of two vectors of one type, numbered through the first and on through the second.
struct Permute {
  Value first;
  Value second;
  std::vector<int> lanes;
};

/// A vector's lanes combined by add, mul, max or min, as a tree: each half onto the other.
struct Fold {
  ScalarOp op;
  Value vector;
};

/// A scalar from the thread of this warp whose number is ours xor `mask`. The whole warp takes
/// part.
struct Shuffle {
  Value value;
  int mask;
};

/// A value that is the same throughout each block, as the cluster's block number `block`, modulo
/// its size, has it. It stands outside all loops and branches, and orders no other access.
struct Peer {
  Value value;
  Expr block;
};

using Definition =
    std::variant<Literal, FromIndex, Apply, Load, Pack, Lane, Permute, Fold, Shuffle, Peer>;

// Statements.

struct Statement;
using Block = std::vector<Statement>;

struct Let {
  Value value;
  Definition definition;
};

/// Names an index.
struct LetIndex {
  Expr symbol;
  Expr index;
};

/// Names an index read from data: the integer scalar if it lies in [0, limit), and otherwise -1.
struct LetChecked {
  Expr symbol;
  Value value;
  Expr limit;
};

/// Names dividend / d, for both in [0, 2^31), as (dividend * multiplier) >> 62, where the host
/// computes multiplier = 2^62 / d + 1 as a 64-bit size. hoist_indices makes these.
///
/// With 64-bit indices the dividend may be up to 2^62. The multiplier is then 2^62 / d, and the
/// result may be one less than the quotient.
struct LetQuotient {
  Expr symbol;
  Expr dividend;
  Expr multiplier;
};

struct Store {
  Access access;
  Value value;
  /// A scalar of 32 or 64 bits is added to an element of a global buffer, in one step that other
  /// threads cannot come between. Only CUDA and HIP have it.
  bool adds_atomically = false;
};

/// A hint that the element will soon be read. The index may lie outside the buffer.
struct Prefetch {
  BufferId buffer;
  Expr index;
};

/// for (variable = begin; variable < end; variable += step), where begin >= 0 and step > 0.
struct Loop {
  Expr variable;
  Expr begin;
  Expr end;
  Expr step;
  /// How many iterations to lay out together: 1 forbids unrolling, and 0 leaves it to the compiler.
  int unroll = 0;
  Block body;
};

struct Branch {
  Expr condition;
  Block then;
  Block otherwise;
};

/// Waits for every thread of the block, and makes their shared stores visible.
struct Barrier {};

/// A shared or local buffer exists, uninitialised, from here to the end of the enclosing block.
struct Allocate {
  BufferId buffer;
};

/// sums += a b, in any order, by all of the block's threads. The operands are tiles of one type,
/// which is converted to that of the sums, and the sums are fragments.
struct MatrixMultiply {
  struct Operand {
    BufferId buffer;
    /// Where the matrix starts: a multiple of its elements. lower_tiles puts in a pipeline's stage.
    Expr offset = 0;
  };

  BufferId sums;
  Operand a;
  Operand b;
};

/// Fills a tile of a pipeline. For each run of the tile's elements, some thread runs the body, with
/// `row` and `column` at the run's start. The body defines `value`, which has a lane for each
/// element and is converted to the tile's type.
struct TileCopy {
  BufferId tile;
  Expr row;
  Expr column;
  /// Whether runs go down the columns, rather than along the rows.
  bool down;
  Block body;
  Value value;
};

/// For each step from 0 on, `load` allocates tiles and fills each by a TileCopy, and `compute`
/// multiplies them. There are `stages` sets of those tiles, so the loads run ahead by up to one
/// step less than that, and must not read what the pipeline writes. All threads take part.
struct Pipeline {
  Expr variable;
  Expr steps;
  int stages;
  Block load;
  Block compute;
};

/// Starts to copy one aligned vector from global to shared memory, or zeros where the source's
/// condition does not hold. lower_tiles makes these, for a target that has them.
struct AsyncCopy {
  static constexpr int bytes = 16;

  Access to;
  Access from;
};

/// Makes a group of the copies that the thread has started since the last of these, and waits for
/// all groups but the `pending` latest.
struct AwaitCopies {
  int pending;
};

struct Statement {
  std::variant<Let, LetIndex, LetChecked, LetQuotient, Store, Prefetch, Loop, Branch, Barrier,
               Allocate, MatrixMultiply, TileCopy, Pipeline, AsyncCopy, AwaitCopies>
      node;
};

/// A size that the host computes and passes by value.
struct SizeArgument {
  Expr symbol;
  /// Over the sizes that the kernel was built with, which are also those of its grid and condition.
  Expr value;
  /// i32 or i64.
  DType type = i64;
};

struct Kernel {
  /// An identifier, never made from a user's text.
  std::string name;

  /// The kernel's arguments are its global buffers, in this order, and then its sizes.
  std::vector<Buffer> buffers;
  /// Every size that the body mentions. At first each stands for itself.
  std::vector<SizeArgument> sizes;

  /// What holds of the sizes whenever it is launched.
  Expr condition = 1;
  /// The grid has one dimension. No blocks means no launch.
  Expr blocks = 1;
  int threads = 1;
  /// Runs of this many blocks, which divides their number, are on the device at the same time.
  int cluster = 1;
  /// If not 0, the compiler is to leave registers for this many blocks on one compute unit.
  int resident_blocks = 0;

  /// With i32, the schedule promises that every index that matters, and its parts, fit.
  DType index_type = i64;

  /// The total of the shared buffers, set by bound_buffers. CUDA kernels get it at launch.
  std::int64_t shared_bytes = 0;

  Block body;
};

/// The thread's position in its block, the block's in the grid, and the number of blocks. No size
/// has these names, which start with a "$" as do all that schedules and passes make up.
inline Expr thread_index() {
  return sym::symbol("$thread", {0, 1023});
}

inline Expr block_index() {
  return sym::symbol("$block");
}

inline Expr block_count() {
  return sym::symbol("$blocks", {1, sym::no_upper_bound});
}

}  // namespace braze::loops
