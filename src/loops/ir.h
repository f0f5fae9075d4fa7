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
#include "base/tensor_map.h"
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
  /// Of a global buffer: no kernel writes it, so it may be read while those before still run.
  bool is_constant = false;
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
  /// Lanes below this load as zero too. It may be negative. Only a CPU's loads have it.
  std::optional<Expr> skip = std::nullopt;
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

/// Codes of 4 bits as floats of 16: (code - zero) * scale, rounded once. Each word of the bytes
/// gives two lanes, from the low and the high half of its byte number `byte`. A GPU's only.
struct Decode {
  static constexpr int word_bytes = 4;

  Value codes;
  /// Scalars: a u8, and one of the result's type.
  Value zero;
  Value scale;
  Expr byte;
};

/// Lane l is sums[l] plus the products a[j] * b[l * n + j], in any order, where `a` has n lanes.
/// The factors are converted to the type of the sums, but a subnormal bf16 or its sum may count as
/// 0.
struct Dot {
  Value sums;
  Value a;
  Value b;
};

/// A scalar from the thread of this warp whose number is ours xor `mask`. The whole warp takes
/// part.
struct Shuffle {
  Value value;
  int mask;
};

/// Whether a boolean holds in all threads of this warp. The whole warp takes part.
struct Vote {
  Value value;
};

/// A value that is the same throughout each block, as the cluster's block number `block`, modulo
/// its size, has it. It stands outside all loops and branches, and orders no other access.
struct Peer {
  Value value;
  Expr block;
  /// If not 0, each run of so many threads in a warp has its own value, and gets that of the same
  /// run. It may then stand wherever the same warp of each block comes equally often.
  int threads = 0;
};

using Definition = std::variant<Literal, FromIndex, Apply, Load, Pack, Lane, Permute, Fold, Decode,
                                Dot, Shuffle, Vote, Peer>;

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
struct Barrier {
  /// If not 0, only each run of so many threads need wait for each other. All still reach it.
  int threads = 0;
};

/// A shared or local buffer exists, uninitialised, from here to the end of the enclosing block.
struct Allocate {
  BufferId buffer;
};

/// sums += a b, in any order, by all of the block's threads. The operands are tiles of one type,
/// or of two that differ in nothing but the sign or the exponent of their 8 bits. They are
/// converted to the type of the sums, and the sums are fragments. `a` may be fragments too, whose
/// rows are dealt out as the sums' are.
struct MatrixMultiply {
  struct Operand {
    BufferId buffer;
    /// Where the matrix starts: a multiple of its elements. lower_tiles puts in a pipeline's stage.
    Expr offset = 0;
    /// Of a tile: whether the operand's rows are its columns.
    bool is_transposed = false;
  };

  BufferId sums;
  Operand a;
  Operand b;
  /// It only starts, and goes on until an `await_multiplies`. specialize_warps makes these.
  bool is_async = false;
  /// sums = a b, whatever they held.
  bool overwrites = false;
  /// Only the first 11 bits of an f32 need count. Otherwise no instruction multiplies f32.
  bool allows_tf32 = false;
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

/// Part of a global buffer as an array of 2 to 5 axes, the innermost first, with zeros all around
/// it. Its numbers depend on the kernel's sizes alone. It starts at a multiple of 16 bytes, as its
/// strides are, and no extent is 0.
struct View {
  /// `count` windows along an axis, of which number i starts at i * step - before.
  struct Windows {
    Expr count;
    Expr before;
    int step;
  };

  BufferId buffer;
  Expr offset;
  std::vector<Expr> extents;
  /// Of all axes but the first, whose elements are neighbours.
  std::vector<Expr> strides;
  /// None, or those of each axis but the first and the last.
  std::vector<Windows> windows = {};
};

/// Fills a tile of a pipeline from a view of its type. Its lines run along the first axis, from a
/// multiple of 16 bytes on, and follow each other along the second.
///
/// If the view has windows, each line comes from the next window instead, in row-major order over
/// all the other axes. `start` is then the place on the first axis, the first window's number, and
/// the place within the windows along each of their axes.
struct TileLoad {
  BufferId tile;
  View view;
  std::vector<Expr> start;
  /// Where it does not hold, the step does not read the tile, which need not be filled. A tile may
  /// instead have several loads, of which each step needs exactly one.
  Expr is_needed = 1;
  /// The tile's columns are so many equal pieces, each of which starts `apart` further on in the
  /// view than the one before. A piece has whole panels, or whole groups of eight lines.
  int pieces = 1;
  Expr apart = 0;
};

/// For each step from 0 on, `load` allocates tiles and fills each by a TileCopy or TileLoads, and
/// `compute` multiplies or reads them. There are `stages` sets of those tiles, so the loads run
/// ahead by up to one step less than that, and must not read what the pipeline writes. All threads
/// take part.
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

/// What the warps of a specialised kernel do to work together. specialize_warps makes these.
///
/// A *signal* is a shared u64 that counts arrivals and bytes. When all that it expects have come,
/// its phase ends and the next begins. A warp arrives, and starts a copy, as one.
struct Intrinsic {
  enum class Op : std::uint8_t {
    init_signal,  ///< each phase takes `immediate` arrivals
    arrive_at_signal,
    expect_bytes,  ///< it arrives, and the phase also waits for `immediate` bytes
    await_signal,  ///< until the latest phase with the argument's parity has ended
    /// Each starts to copy from the map `immediate`, at the arguments, to the first place. The
    /// second is the signal that counts the bytes.
    copy_box,
    copy_windows,
    prefetch_map,      ///< a hint that the map `immediate` will be used
    await_multiplies,  ///< for all but the `immediate` latest. The places are their registers.
    sync_threads,      ///< arrives at the argument's barrier, and waits for `immediate` threads
    arrive_threads,    ///< the same, without the wait
    grow_registers,    ///< to `immediate` for each thread of the warpgroup
    shrink_registers,
  };

  struct Place {
    BufferId buffer;
    Expr index = 0;
  };

  Op op;
  int immediate = 0;
  std::vector<Place> places = {};
  std::vector<Expr> arguments = {};
};

struct Statement {
  std::variant<Let, LetIndex, LetChecked, LetQuotient, Store, Prefetch, Loop, Branch, Barrier,
               Allocate, MatrixMultiply, TileCopy, TileLoad, Pipeline, AsyncCopy, AwaitCopies,
               Intrinsic>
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

/// A tensor map that the host makes, over the same sizes as a SizeArgument's value.
struct MapArgument {
  BufferId buffer;
  TensorMap<Expr> layout;
};

struct Kernel {
  /// An identifier, never made from a user's text.
  std::string name;

  /// The kernel's arguments are its global buffers, in this order, its maps, and then its sizes.
  std::vector<Buffer> buffers;
  /// Only specialize_warps adds any.
  std::vector<MapArgument> maps = {};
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
  /// The body is one loop around one pipeline, and its turns do not depend on each other. So two
  /// teams of threads may take them alternately, and one multiply while the other does the rest.
  bool ping_pong = false;
  /// Its warpgroups start their multiplications in turn, so that one multiplies while the others do
  /// the rest of their step.
  bool staggers = false;
  /// An approximate exp2 may give 0 for a subnormal result, and an approximate tanh is good only
  /// relative to its own value. Each is then one instruction.
  bool has_coarse_functions = false;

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

/// The number of the thread's warp, which a compiler can see to be the same throughout it. Only
/// a kernel with maps has it.
inline Expr warp_index() {
  return sym::symbol("$warp", {0, 31});
}

inline Expr block_index() {
  return sym::symbol("$block");
}

inline Expr block_count() {
  return sym::symbol("$blocks", {1, sym::no_upper_bound});
}

}  // namespace braze::loops
