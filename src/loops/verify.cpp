#include "loops/verify.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <unordered_set>

#include "base/error.h"
#include "base/letters.h"
#include "base/overloaded.h"
#include "loops/intrinsics.h"
#include "loops/matrix_instruction.h"
#include "loops/scope.h"
#include "loops/sizes.h"
#include "loops/text.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

/// Emitters write a line for each lane, so this bounds the source that one statement becomes.
constexpr int max_lanes = 256;

/// What thread_index() is declared for.
constexpr int max_threads = 1024;

/// Far more than any block's memory holds, and few enough that their products fit in an int.
constexpr int max_tile_side = 1024;
constexpr int max_stages = 64;

bool is_index_type(DType type) {
  return type == i32 || type == i64;
}

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel) {}

  void check() {
    check_settings();

    indices_.define(thread_index(), kernel_.threads > 1);
    if (is_specialised()) {
      indices_.define(warp_index(), true);
    }
    indices_.define(block_index(), false);
    indices_.define(block_count(), false);
    for (const SizeArgument& size : kernel_.sizes) {
      require(is_index_type(size.type), "the size {} is {}, not i32 or i64", size.symbol,
              size.type);
      define(size.symbol, false);
    }
    host_sizes_ = host_sizes(kernel_);

    for (BufferId id = 0; id < kernel_.buffers.size(); ++id) {
      const Buffer& buffer = kernel_.buffers[id];
      require(is_c_identifier(buffer.name), "the buffer name '{}' is not an identifier",
              buffer.name);
      if (buffer.space == Space::global) {
        buffers_.define(id, true);
      }
    }
    check_block(kernel_.body, false);
  }

 private:
  template <typename... Values>
  void require(bool holds, Pattern<Values...> pattern, const Values&... values) const {
    if (!holds) {
      fail_argument("kernel {}: {}{}", kernel_.name, braze::format<Values...>(pattern, values...),
                    current_ != nullptr ? ", in `" + describe(*current_, kernel_) + "`" : "");
    }
  }

  /// Its threads then work in teams, each of which does what a whole block did.
  bool is_specialised() const { return !kernel_.maps.empty(); }

  void check_settings() const {
    require(is_c_identifier(kernel_.name), "its name is not an identifier");
    require(kernel_.threads >= 1 && kernel_.threads <= max_threads,
            "a block has from 1 to {} threads, not {}", max_threads, kernel_.threads);
    require(kernel_.cluster >= 1, "a cluster has at least one block");
    require(kernel_.resident_blocks >= 0, "resident_blocks is negative");
    require(is_index_type(kernel_.index_type), "indices are i32 or i64, not {}",
            kernel_.index_type);
    check_condition(kernel_.condition);
    if (kernel_.ping_pong) {
      check_ping_pong();
    }
  }

  void check_ping_pong() const {
    const Loop* loop = kernel_.body.size() == 1 ? as<Loop>(kernel_.body[0]) : nullptr;
    std::vector<const Statement*> pipelines;
    for_each_statement(kernel_.body, [&](const Statement& statement) {
      if (as<Pipeline>(statement) != nullptr) {
        pipelines.push_back(&statement);
      }
    });
    const auto is_the_pipeline = [&](const Statement& one) { return &one == pipelines[0]; };
    require(loop != nullptr && pipelines.size() == 1 &&
                std::ranges::any_of(loop->body, is_the_pipeline) &&
                is_of_sizes(as<Pipeline>(*pipelines[0])->steps),
            "ping_pong needs one loop around one pipeline, whose steps depend on sizes alone");
  }

  bool is_of_sizes(const Expr& index) const {
    return std::ranges::all_of(symbols_of(index), [&](const Expr& symbol) {
      return std::ranges::count(kernel_.sizes, symbol, &SizeArgument::symbol) != 0;
    });
  }

  void check_condition(const Expr& condition) const {
    require(condition.bounds().lower >= 0 && condition.bounds().upper <= 1, "{} is not a condition",
            condition);
  }

  void define(const Expr& symbol, bool varies) {
    require(symbol.kind() == sym::Kind::symbol, "{} is not a symbol", symbol);
    require(std::ranges::count(host_sizes_, symbol) == 0 && indices_.define(symbol, varies),
            "the index {} is already defined", symbol);
  }

  /// Returns whether it depends on the thread.
  bool check_index(const Expr& index) const {
    if (index.constant()) {
      return false;
    }

    bool varies = false;
    for (const Expr& symbol : symbols_of(index)) {
      const bool* symbol_varies = indices_.find(symbol);
      require(symbol_varies != nullptr, "the index {} is not in scope", symbol);
      varies |= *symbol_varies;
    }
    return varies;
  }

  /// `divergent`: some of the block's threads may not get here. `at_end` is still in its scope.
  void check_block(
      const Block& block, bool divergent, const std::function<void()>& at_end = [] {}) {
    indices_.enter();
    values_.enter();
    buffers_.enter();
    for (const Statement& statement : block) {
      check_statement(statement, divergent);
    }
    at_end();
    indices_.leave();
    values_.leave();
    buffers_.leave();
  }

  void check_statement(const Statement& statement, bool divergent) {
    current_ = &statement;
    bool varies = false;
    for_each<Role::index>(statement, [&](const Expr& index) { varies |= check_index(index); });
    if (as<TileCopy>(statement) == nullptr) {
      for_each<Role::operand>(statement, [&](const Value& value) { check_operand(value); });
    }
    const auto check_buffer = [&](BufferId id) {
      require(buffers_.find(id) != nullptr, "the buffer is not in scope");
    };
    for_each<Role::read>(statement, check_buffer);
    for_each<Role::write>(statement, check_buffer);

    match(
        statement.node, [&](const Let& let) { check_let(let); },
        [&](const LetIndex& let) { define(let.symbol, varies); },
        [&](const Prefetch& hint) {
          require(kernel_.buffers[hint.buffer].space == Space::global,
                  "only a global buffer can be prefetched");
        },
        [&](const LetChecked& let) {
          require(is_integer(let.value.type.element) && let.value.type.lanes == 1,
                  "an index is made from one integer, not from {}", let.value.type);
          require(let.symbol.bounds().contains(-1), "the range of {} leaves out -1", let.symbol);
          define(let.symbol, varies);
        },
        [&](const LetQuotient& let) { define(let.symbol, varies); },
        [&](const Store& store) { check_store(store); },
        [&](const Loop& loop) { check_loop(loop, varies, divergent); },
        [&](const Branch& branch) {
          check_condition(branch.condition);
          check_block(branch.then, divergent || varies);
          check_block(branch.otherwise, divergent || varies);
        },
        [&](const Barrier& barrier) {
          require(!divergent || is_specialised(), "not every thread reaches this barrier");
          require(barrier.threads == 0 || kernel_.threads % barrier.threads == 0,
                  "runs of {} threads do not fill the block", barrier.threads);
        },
        [&](const Allocate& allocate) { check_allocation(allocate.buffer); },
        [&](const MatrixMultiply& multiply) { check_multiply(multiply, divergent || varies); },
        [&](const TileCopy&) { require(false, "a tile is copied only where a pipeline loads"); },
        [&](const TileLoad&) { require(false, "a tile is copied only where a pipeline loads"); },
        [&](const Intrinsic& call) { check_intrinsic(call); },
        [&](const Pipeline& pipeline) { check_pipeline(pipeline, divergent || varies); },
        [&](const AsyncCopy& copy) { check_async_copy(copy); },
        [&](const AwaitCopies& await) { require(await.pending >= 0, "the count is negative"); });
  }

  void check_operand(const Value& value) const {
    const Type* type = values_.find(value.id);
    require(type != nullptr, "an operand is not in scope");
    require(*type == value.type, "an operand of type {} is taken for {}", *type, value.type);
  }

  void check_loop(const Loop& loop, bool varies, bool divergent) {
    require(loop.begin.bounds().upper >= 0, "the loop begins below 0");
    require(loop.step.bounds().upper > 0, "the loop's step is not positive");
    require(loop.unroll >= 0, "unroll is negative");

    indices_.enter();
    define(loop.variable, varies);
    check_block(loop.body, divergent || varies);
    indices_.leave();
  }

  void check_allocation(BufferId id) {
    require(id >= 0 && id < kernel_.buffers.size(), "there is no buffer {}", id);
    const Buffer& buffer = kernel_.buffers[id];
    require(buffer.space != Space::global, "{} is an argument", buffer.name);
    require(allocated_.insert(id).second, "{} is allocated twice", buffer.name);
    check_index(buffer.extent);
    require(buffer.extent.bounds().upper >= 0, "the extent of {} is negative", buffer.name);
    if (buffer.tile) {
      check_tile(buffer);
    }
    if (buffer.fragments) {
      check_fragments(buffer);
    }
    buffers_.define(id, true);
  }

  void check_tile(const Buffer& buffer) const {
    const TileLayout& tile = *buffer.tile;
    require(buffer.space == Space::shared, "only a shared buffer holds tiles");
    require(std::min(tile.rows, tile.columns) >= 1 && tile.padding >= 0 &&
                std::max({tile.rows, tile.columns, tile.padding}) <= max_tile_side,
            "a tile's sides are from 1 to {}, and its padding is no more", max_tile_side);
    require(buffer.extent.constant() && buffer.extent != 0 && buffer.extent % tile.elements() == 0,
            "the extent is not that of whole tiles of {} elements", tile.elements());
    if (tile.swizzle != 0) {
      require(tile.swizzle == 32 || tile.swizzle == 64 || tile.swizzle == 128,
              "a swizzle is of 32, 64 or 128 bytes");
      require(tile.padding == 0 && tile.lines() % 8 == 0 &&
                  tile.line_length() % tile.pitch(buffer.element) == 0,
              "a swizzled tile has no padding, whole panels, and its lines in eights");
    }
  }

  void check_fragments(const Buffer& buffer) const {
    const auto& [rows, columns] = *buffer.fragments;
    require(buffer.space == Space::local, "only a local buffer holds fragments");
    for (const Spread& spread : {rows, columns}) {
      std::int64_t extent = 1;
      for (const int part : {spread.warps, spread.repeats, spread.threads, spread.run}) {
        extent *= part;
        require(part >= 1 && extent <= max_tile_side, "a tile's sides are from 1 to {}",
                max_tile_side);
      }
      require(std::has_single_bit(static_cast<unsigned>(spread.run)), "a run is a power of two");
    }
    require(buffer.fragments->threads() == kernel_.threads || is_specialised(),
            "the fragments are of {} threads", buffer.fragments->threads());
    require(buffer.fragments->slots() <= max_lanes, "a fragment has at most {} elements",
            max_lanes);
    require(buffer.extent == buffer.fragments->slots(), "a fragment has {} elements",
            buffer.fragments->slots());
  }

  void check_multiply(const MatrixMultiply& multiply, bool divergent) const {
    const Buffer& sums = kernel_.buffers[multiply.sums];
    const Buffer& a = kernel_.buffers[multiply.a.buffer];
    const Buffer& b = kernel_.buffers[multiply.b.buffer];
    require(is_specialised() || !divergent,
            "not every thread takes part in this multiplication alike");
    require(is_specialised() || !multiply.is_async,
            "only specialised warps multiply asynchronously");
    require(sums.fragments && (a.tile || a.fragments) && b.tile,
            "the sums must be fragments, and the operands tiles");
    const auto rows_of = [](const Buffer& buffer) {
      const auto& [warps, repeats, threads, run] = buffer.fragments->rows;
      return std::array{warps, repeats, threads, run};
    };
    require(a.tile || (rows_of(a) == rows_of(sums) && multiply.a.offset == 0 &&
                       !multiply.a.is_transposed && multiply.a.buffer != multiply.sums),
            "fragments are multiplied as they are, into others with the same rows");
    require(a.element == b.element || (is_byte(a.element) && is_byte(b.element)) ||
                (is_fp8(a.element) && is_fp8(b.element)),
            "cannot multiply {} by {}", a.element, b.element);
    check_operation(ScalarOp::mul, sums.element);
    check_operation(ScalarOp::add, sums.element);

    const int rows = sums.fragments->rows.extent();
    const int columns = sums.fragments->columns.extent();
    const TileLayout left = matrix_of(multiply.a, kernel_);
    const TileLayout right = matrix_of(multiply.b, kernel_);
    const bool slides = left.rows > rows && a.tile && a.tile->swizzle != 0 && !left.column_major &&
                        left.columns == left.pitch(a.element);
    require((slides || left.rows == rows) && left.columns == right.rows && right.columns == columns,
            "[{}, {}] by [{}, {}] is not [{}, {}]", left.rows, left.columns, right.rows,
            right.columns, rows, columns);
    for (const auto& [offset, unit] :
         {std::pair(multiply.a.offset, slides ? left.columns : left.elements()),
          std::pair(multiply.b.offset, right.elements())}) {
      require(offset.divisor() % unit == 0, "no tile starts at {}", offset);
    }
  }

  void check_pipeline(const Pipeline& pipeline, bool divergent) {
    require(!divergent, "not every thread takes part in this pipeline alike");
    require(pipeline.stages >= 1 && pipeline.stages <= max_stages,
            "a pipeline has from 1 to {} stages", max_stages);

    indices_.enter();
    buffers_.enter();
    define(pipeline.variable, false);
    const auto filled_at = [&](std::size_t i) {
      const TileCopy* copy = i < pipeline.load.size() ? as<TileCopy>(pipeline.load[i]) : nullptr;
      const TileLoad* load = i < pipeline.load.size() ? as<TileLoad>(pipeline.load[i]) : nullptr;
      return copy != nullptr ? copy->tile : load != nullptr ? load->tile : -1;
    };
    for (std::size_t i = 0; i < pipeline.load.size();) {
      current_ = &pipeline.load[i++];
      const Allocate* allocate = as<Allocate>(*current_);
      const BufferId tile = filled_at(i);
      require(allocate != nullptr && tile == allocate->buffer,
              "a pipeline loads by allocating a tile and then copying to it");
      check_allocation(tile);
      const Buffer& buffer = kernel_.buffers[tile];
      require(buffer.tile && buffer.extent == buffer.tile->elements(), "it is not one tile");
      pipelined_.insert(tile);
      if (const TileCopy* copy = as<TileCopy>(pipeline.load[i])) {
        current_ = &pipeline.load[i++];
        check_copy(*copy);
        continue;
      }
      while (filled_at(i) == tile && as<TileLoad>(pipeline.load[i]) != nullptr) {
        current_ = &pipeline.load[i++];
        check_load(*as<TileLoad>(*current_));
      }
    }
    check_block(pipeline.compute, false);
    indices_.leave();
    buffers_.leave();
  }

  void check_copy(const TileCopy& copy) {
    const Statement* const statement = current_;
    indices_.enter();
    define(copy.row, true);
    define(copy.column, true);
    check_block(copy.body, true, [&] {
      current_ = statement;
      check_operand(copy.value);
    });
    indices_.leave();

    const TileLayout& tile = *kernel_.buffers[copy.tile].tile;
    require((copy.down ? tile.rows : tile.columns) % copy.value.type.lanes == 0,
            "runs of {} do not fill the tile", copy.value.type.lanes);
  }

  void check_load(const TileLoad& load) const {
    constexpr int swizzled_lines = 8;
    const auto& [id, offset, extents, strides, windows] = load.view;
    const Buffer& tile = kernel_.buffers[load.tile];
    require(buffers_.find(id) != nullptr && kernel_.buffers[id].space == Space::global &&
                kernel_.buffers[id].element == tile.element,
            "a view is of a global buffer of the tile's type");
    require(tile.tile->swizzle != 0, "only a swizzled tile is loaded from a view");

    const std::size_t rank = extents.size();
    require(rank >= 2 && rank <= max_tensor_map_rank && strides.size() == rank - 1 &&
                load.start.size() == rank && (windows.empty() || windows.size() == rank - 2),
            "a view has from 2 to {} axes, and a number for each in its lists",
            max_tensor_map_rank);
    const auto of_sizes = [&](const Expr& number) { return is_of_sizes(number); };
    const auto is_steady = [&](const View::Windows& axis) {
      return of_sizes(axis.count) && of_sizes(axis.before) && axis.step >= 1;
    };
    require(of_sizes(offset) && std::ranges::all_of(extents, of_sizes) &&
                std::ranges::all_of(strides, of_sizes) && std::ranges::all_of(windows, is_steady),
            "a view depends on sizes alone, and its windows advance");
    for (const Expr& index : load.start) {
      require(!check_index(index), "the start depends on the thread");
    }

    const int unit = tile.tile->column_major ? swizzled_lines : tile.tile->pitch(tile.element);
    require(load.pieces == 1 || (load.pieces > 1 && windows.empty() && of_sizes(load.apart) &&
                                 tile.tile->columns % (load.pieces * unit) == 0),
            "a tile's pieces are of a view with no windows, a size apart, and multiples of {} wide",
            unit);
  }

  void check_intrinsic(const Intrinsic& call) const {
    const IntrinsicInfo& wanted = info(call.op);
    const auto has = [](int count, const auto& list) {
      return count == IntrinsicInfo::any || count == std::ssize(list);
    };
    require(is_specialised(), "only a kernel with maps has intrinsics");
    require(has(wanted.places, call.places) && has(wanted.arguments, call.arguments),
            "{} takes other operands", wanted.name);
    require(!wanted.takes_map || call.immediate < std::ssize(kernel_.maps), "there is no such map");
  }

  void check_async_copy(const AsyncCopy& copy) const {
    const Buffer& to = kernel_.buffers[copy.to.buffer];
    check_destination(copy.to, {to.element});
    check_access(copy.from, {to.element});
    require(to.space == Space::shared && kernel_.buffers[copy.from.buffer].space == Space::global,
            "it copies only from global to shared memory");
    require(copy.to.condition == 1 && !copy.to.count && !copy.from.count && copy.from.aligned,
            "it copies a whole, aligned vector");
  }

  void check_access(const Access& access, const Type& type) const {
    const Buffer& buffer = kernel_.buffers[access.buffer];
    require(buffer.element == type.element, "{} holds {}, not {}", buffer.name, buffer.element,
            type.element);
    check_condition(access.condition);
    require(access.aligned || buffer.space == Space::global,
            "only a global buffer can be unaligned");
    require(!access.skip || (buffer.space == Space::global && type.lanes > 1),
            "only a vector of a global buffer can skip lanes");
  }

  void check_destination(const Access& access, const Type& type) const {
    require(!pipelined_.contains(access.buffer), "a pipeline's tile can only be read");
    require(!access.skip, "only a load can skip lanes");
    check_access(access, type);
  }

  void check_store(const Store& store) const {
    check_destination(store.access, store.value.type);
    require(store.access.aligned, "a store cannot be unaligned");
    const auto [element, lanes] = store.value.type;
    require(
        !store.adds_atomically || (kernel_.buffers[store.access.buffer].space == Space::global &&
                                   lanes == 1 && size_of(element) >= 4 && !store.access.count),
        "only a scalar of 32 or 64 bits can be added atomically, and only to a global buffer");
  }

  void check_let(const Let& let) {
    const Type& type = let.value.type;
    require(std::has_single_bit(static_cast<unsigned>(type.lanes)) &&
                static_cast<unsigned>(type.lanes) <= max_lanes,
            "lanes must be a power of two up to {}", max_lanes);

    const Type given = type_of(let.definition, type);
    require(given == type, "the result is {}, not {}", given, type);
    require(defined_.insert(let.value.id).second, "the value is defined twice");
    values_.define(let.value.id, type);
  }

  /// Where the definition leaves the element or the lanes open, they are those `declared`.
  Type type_of(const Definition& definition, const Type& declared) const {
    return match(
        definition,
        [&](const Literal& literal) { return Type{literal.value.type(), declared.lanes}; },
        [&](const FromIndex&) {
          require(!is_float(declared.element), "an index gives an integer or a bool");
          return declared;
        },
        [&](const Apply& apply) { return type_of_apply(apply, declared.element); },
        [&](const Load& load) {
          check_access(load.access, declared);
          return declared;
        },
        [&](const Pack& pack) {
          require(pack.lanes.size() == 1 || pack.lanes.size() == declared.lanes,
                  "{} operands cannot fill {} lanes", pack.lanes.size(), declared.lanes);
          for (const Value& lane : pack.lanes) {
            require(lane.type == Type{declared.element}, "a lane is {}, not {}", declared.element,
                    lane.type);
          }
          return declared;
        },
        [&](const Lane& lane) {
          require(lane.lane >= 0 && lane.lane < lane.vector.type.lanes, "{} has no lane {}",
                  lane.vector.type, lane.lane);
          return Type{lane.vector.type.element};
        },
        [&](const Permute& permute) {
          const Type type = permute.first.type;
          require(type == permute.second.type && type.lanes > 1, "cannot permute {} and {}", type,
                  permute.second.type);
          for (const int lane : permute.lanes) {
            require(lane >= 0 && lane < 2 * type.lanes, "two of {} have no lane {}", type, lane);
          }
          return Type{type.element, static_cast<int>(permute.lanes.size())};
        },
        [&](const Fold& fold) {
          require(fold.op == ScalarOp::add || fold.op == ScalarOp::mul ||
                      fold.op == ScalarOp::max || fold.op == ScalarOp::min,
                  "{} does not reduce", fold.op);
          check_operation(fold.op, fold.vector.type.element);
          return Type{fold.vector.type.element};
        },
        [&](const Decode& decode) {
          const auto [element, bytes] = decode.codes.type;
          require(element == u8 && bytes >= Decode::word_bytes && decode.zero.type == Type{u8} &&
                      is_half(decode.scale.type.element) && decode.scale.type.lanes == 1,
                  "cannot decode {} by {} and {}", decode.codes.type, decode.zero.type,
                  decode.scale.type);
          return Type{decode.scale.type.element, 2 * bytes / Decode::word_bytes};
        },
        [&](const Dot& dot) {
          require(dot.b.type.lanes == dot.sums.type.lanes * dot.a.type.lanes,
                  "{} by {} does not give {}", dot.a.type, dot.b.type, dot.sums.type);
          check_operation(ScalarOp::mul, dot.sums.type.element);
          return dot.sums.type;
        },
        [&](const Shuffle& shuffle) {
          require(shuffle.value.type.lanes == 1, "only a scalar can be shuffled");
          require(shuffle.mask >= 0 && shuffle.mask < kernel_.threads,
                  "the mask reaches beyond the block");
          return shuffle.value.type;
        },
        [&](const Vote& vote) {
          require(vote.value.type == Type{boolean}, "only one boolean can be voted on");
          return vote.value.type;
        },
        [&](const Peer& peer) {
          check_peer(peer);
          return peer.value.type;
        });
  }

  void check_peer(const Peer& peer) const {
    constexpr int warp = 32;
    require(!is_half(peer.value.type.element), "a peer cannot give {}", peer.value.type);
    require(kernel_.threads >= kernel_.cluster, "a block needs a thread for each of its peers");
    require(peer.threads == 0 || (peer.threads >= kernel_.cluster && warp % peer.threads == 0 &&
                                  kernel_.threads % warp == 0),
            "a run of {} threads must divide whole warps, and have one for each peer",
            peer.threads);
    require(
        peer.threads != 0 ||
            std::ranges::any_of(kernel_.body, [&](const Statement& s) { return &s == current_; }),
        "a peer is asked outside all loops and branches");
  }

  Type type_of_apply(const Apply& apply, DType declared) const {
    const ScalarOpInfo& op = info(apply.op);
    require(apply.operands.size() == op.arity, "{} takes {} operands", op.name, op.arity);

    const Type& type = apply.operands.back().type;
    check_operation(apply.op, type.element);
    require(apply.op != ScalarOp::bitcast ||
                (size_of(declared) == size_of(type.element) && declared != boolean),
            "the bits of {} do not make {}", type.element, declared);
    for (std::size_t i = 0; i < apply.operands.size(); ++i) {
      const Type wanted =
          op.rule == TypeRule::selection && i == 0 ? Type{boolean, type.lanes} : type;
      require(apply.operands[i].type == wanted, "operand {} is {}, not {}", i,
              apply.operands[i].type, wanted);
    }

    return {op.rule == TypeRule::comparison   ? boolean
            : op.rule == TypeRule::conversion ? declared
                                              : type.element,
            type.lanes};
  }

  void check_operation(ScalarOp op, DType type) const {
    require(accepts(op, type), "{} is not defined on {}", op, type);
    require(!is_half(type) || converts(op) || op == ScalarOp::select,
            "{} can only be moved and cast", type);
  }

  const Kernel& kernel_;
  const Statement* current_ = nullptr;
  /// Passes bring these into the body, so it must not use their names for anything else.
  std::vector<Expr> host_sizes_;

  /// For each index, whether it depends on the thread. What is read from memory is taken not to.
  Scope<Expr, bool> indices_;
  Scope<int, Type> values_;
  Scope<BufferId, bool> buffers_;
  std::unordered_set<int> defined_;
  std::unordered_set<BufferId> allocated_;
  std::unordered_set<BufferId> pipelined_;
};

}  // namespace

void verify(const Kernel& kernel) {
  Verifier(kernel).check();
}

}  // namespace braze::loops
