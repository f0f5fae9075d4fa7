// From what a block does to tiles to what each of its threads does.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "loops/kernel_builder.h"
#include "loops/matrix_instruction.h"
#include "loops/passes.h"
#include "loops/views.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

/// A thread's multiply-adds in one turn of the loop over a tile's depth. The loop's own
/// instructions are then about 2% of it, and more would only take longer to compile.
constexpr int unrolled_multiplies = 256;

/// Positions in a matrix: a row and a column.
using Position = std::pair<Expr, Expr>;

class Lowering {
 public:
  Lowering(Kernel kernel, const device::Target& target)
      : builder_(std::move(kernel)), target_(target) {}

  Kernel run() && {
    add(builder_.take_body());
    return std::move(builder_).finish();
  }

 private:
  /// A copy, since the list grows.
  Buffer buffer(BufferId id) const { return builder_.kernel().buffers[id]; }

  void add(Block block) {
    for (Statement& statement : block) {
      if (Pipeline* pipeline = as<Pipeline>(statement)) {
        add_pipeline(*pipeline);
      } else if (MatrixMultiply* multiply = as<MatrixMultiply>(statement)) {
        add_multiply(*multiply);
      } else {
        if (Access* access = access_of(statement); access != nullptr) {
          access->index = access->index + stage_offset(access->buffer);
        }
        for_each<Role::block>(statement, [&](Block& inner) {
          inner = builder_.nested([&] { add(std::move(inner)); });
        });
        builder_.append(std::move(statement));
      }
    }
  }

  /// Its views become copies.
  void replace_views(Pipeline& pipeline) {
    const std::vector<TileLoads> tiles = loads_of(pipeline);
    auto next = tiles.begin();
    pipeline.load = builder_.nested([&] {
      for (Statement& statement : pipeline.load) {
        if (as<TileLoad>(statement) == nullptr) {
          builder_.append(std::move(statement));
        } else if (next != tiles.end() && next->front() == as<TileLoad>(statement)) {
          copy_from_views(builder_, *next++);
        }
      }
    });
  }

  std::vector<TileCopy*> copies_of(Pipeline& pipeline) {
    if (!loads_of(pipeline).empty()) {
      replace_views(pipeline);
    }
    std::vector<TileCopy*> copies;
    for (Statement& statement : pipeline.load) {
      if (TileCopy* copy = as<TileCopy>(statement)) {
        copies.push_back(copy);
      }
    }
    return copies;
  }

  void add_pipeline(Pipeline& pipeline) {
    const std::vector<TileCopy*> copies = copies_of(pipeline);
    for (const TileCopy* copy : copies) {
      builder_.resize(copy->tile, buffer(copy->tile).extent * pipeline.stages);
      builder_.append({Allocate{copy->tile}});
    }
    if (pipeline.stages == 1) {
      add_steps_in_turn(pipeline, copies);
    } else {
      add_overlapping_steps(pipeline, copies);
    }
  }

  BufferId allocate_registers(const TileCopy& copy) {
    const auto [element, lanes] = copy.value.type;
    return builder_.allocate("fetched", Space::local, element, runs_of_thread(copy) * lanes);
  }

  bool has_async_copy(Pipeline& pipeline) {
    return std::ranges::any_of(copies_of(pipeline),
                               [&](TileCopy* copy) { return is_async(*copy); });
  }

  /// Whether the block is only a pipeline, which waits for earlier copies as it does for its own.
  bool awaits_copies(Block& block) {
    Pipeline* inner = block.size() == 1 ? as<Pipeline>(block[0]) : nullptr;
    return inner != nullptr && inner->stages > 1 && has_async_copy(*inner);
  }

  void add_steps_in_turn(Pipeline& pipeline, const std::vector<TileCopy*>& copies) {
    const bool starts_copies = has_async_copy(pipeline);
    Block body = builder_.nested([&] {
      builder_.barrier();
      for (TileCopy* copy : copies) {
        if (is_async(*copy)) {
          start_async(*copy, 0);
        } else {
          const BufferId registers = allocate_registers(*copy);
          fetch(*copy, registers);
          deposit(*copy, registers, 0);
        }
      }
      if (!awaits_copies(pipeline.compute)) {
        if (starts_copies) {
          builder_.append({AwaitCopies{0}});
        }
        builder_.barrier();
      }
      add(std::move(pipeline.compute));
    });
    builder_.append({Loop{pipeline.variable, 0, pipeline.steps, 1, 1, std::move(body)}});
  }

  /// One loop fills, runs and drains it, so each body is written once. Its one barrier shows the
  /// tiles of this turn's computation to all, and frees the stage that the last turn read.
  ///
  /// A copy that the hardware cannot do by itself goes through registers: it loads before the
  /// computation and stores after it, which hides the latency as well.
  void add_overlapping_steps(Pipeline& pipeline, const std::vector<TileCopy*>& copies) {
    const int lead = pipeline.stages - 1;
    builder_.loop(0, pipeline.steps + lead, 1, [&](const Expr& turn) {
      std::unordered_map<const TileCopy*, BufferId> registers;
      for (const TileCopy* copy : copies) {
        if (!is_async(*copy)) {
          registers[copy] = allocate_registers(*copy);
        }
      }
      if (registers.size() < copies.size()) {
        builder_.append({AwaitCopies{lead - 1}});
      }
      builder_.barrier();

      const Expr stage = turn % pipeline.stages;
      builder_.when(less(turn, pipeline.steps), [&] {
        builder_.append({LetIndex{pipeline.variable, turn}});
        for (TileCopy* copy : copies) {
          if (registers.contains(copy)) {
            fetch(*copy, registers[copy]);
          } else {
            start_async(*copy, stage);
          }
        }
      });
      builder_.when(sym::less_equal(lead, turn), [&] {
        builder_.append({LetIndex{pipeline.variable, turn - lead}});
        for (const TileCopy* copy : copies) {
          stages_[copy->tile] = (turn + 1) % pipeline.stages;
        }
        add(std::move(pipeline.compute));
      });
      builder_.when(less(turn, pipeline.steps), [&] {
        for (const TileCopy* copy : copies) {
          if (registers.contains(copy)) {
            deposit(*copy, registers[copy], stage);
          }
        }
      });
    });
  }

  /// Whether it only moves whole vectors from global memory, which the target can do.
  bool is_async(const TileCopy& copy) const {
    const Buffer tile = buffer(copy.tile);
    const auto [element, lanes] = copy.value.type;
    const Load* load = copy.body.empty() ? nullptr : as<Load>(copy.body.back());
    return target_.has_async_copies && load != nullptr &&
           as<Let>(copy.body.back())->value.id == copy.value.id &&
           buffer(load->access.buffer).space == Space::global && load->access.aligned &&
           !load->access.count && element == tile.element &&
           lanes * size_of(element) == AsyncCopy::bytes &&
           tile.tile->holds_runs(element, copy.down, lanes);
  }

  int runs_of(const TileCopy& copy) const {
    const TileLayout layout = *buffer(copy.tile).tile;
    return layout.rows * layout.columns / copy.value.type.lanes;
  }

  int runs_of_thread(const TileCopy& copy) const {
    const int threads = builder_.kernel().threads;
    return (runs_of(copy) + threads - 1) / threads;
  }

  /// Neighbouring threads take neighbouring runs. `body` gets a run's number among the thread's
  /// own, and where it starts.
  void for_each_run(const TileCopy& copy,
                    const std::function<void(const Expr&, const Position&)>& body) {
    const TileLayout layout = *buffer(copy.tile).tile;
    const int lanes = copy.value.type.lanes;
    const int in_line = (copy.down ? layout.rows : layout.columns) / lanes;
    const auto add_run = [&](const Expr& own) {
      const Expr run = own * builder_.kernel().threads + thread_index();
      const Expr line = run / in_line;
      const Expr along = run % in_line * lanes;
      builder_.when(less(run, runs_of(copy)),
                    [&] { body(own, copy.down ? Position(along, line) : Position(line, along)); });
    };
    builder_.loop(0, runs_of_thread(copy), 1, add_run, runs_of_thread(copy));
  }

  void add_body(TileCopy& copy, const Position& start) {
    builder_.append({LetIndex{copy.row, start.first}});
    builder_.append({LetIndex{copy.column, start.second}});
    add(std::move(copy.body));
  }

  Access in_tile(BufferId id, const Expr& offset, const Position& position) const {
    const Buffer tile = buffer(id);
    return {id, offset + tile.tile->place(tile.element, position.first, position.second)};
  }

  Expr offset_of(BufferId tile, const Expr& stage) const {
    return stage * buffer(tile).tile->elements();
  }

  /// Where the stage starts that a pipeline's computation reads, or 0 in any other buffer.
  Expr stage_offset(BufferId id) const {
    const auto stage = stages_.find(id);
    return stage != stages_.end() ? offset_of(id, stage->second) : 0;
  }

  static Position advanced(const Position& position, bool down, int count) {
    return {position.first + (down ? count : 0), position.second + (down ? 0 : count)};
  }

  void start_async(TileCopy& copy, const Expr& stage) {
    const Access from = as<Load>(copy.body.back())->access;
    copy.body.pop_back();
    for_each_run(copy, [&](const Expr& /*own*/, const Position& start) {
      add_body(copy, start);
      builder_.append({AsyncCopy{in_tile(copy.tile, offset_of(copy.tile, stage), start), from}});
    });
  }

  void fetch(TileCopy& copy, BufferId registers) {
    for_each_run(copy, [&](const Expr& own, const Position& start) {
      add_body(copy, start);
      builder_.store({registers, own * copy.value.type.lanes}, copy.value);
    });
  }

  void deposit(const TileCopy& copy, BufferId registers, const Expr& stage) {
    const Buffer tile = buffer(copy.tile);
    const Expr offset = offset_of(copy.tile, stage);
    const int lanes = copy.value.type.lanes;
    for_each_run(copy, [&](const Expr& own, const Position& start) {
      const Value run = builder_.cast(builder_.load({registers, own * lanes}, lanes), tile.element);
      if (tile.tile->holds_runs(tile.element, copy.down, lanes)) {
        builder_.store(in_tile(copy.tile, offset, start), run);
        return;
      }
      for (int lane = 0; lane < lanes; ++lane) {
        builder_.store(in_tile(copy.tile, offset, advanced(start, copy.down, lane)),
                       builder_.lane(run, lane));
      }
    });
  }

  void add_multiply(MatrixMultiply multiply) {
    for (MatrixMultiply::Operand* operand : {&multiply.a, &multiply.b}) {
      operand->offset = operand->offset + stage_offset(operand->buffer);
    }
    if (multiply.overwrites && !multiply.is_async) {
      const Buffer sums = buffer(multiply.sums);
      const int run = sums.fragments->columns.run;
      const Value zeros = builder_.literal(Scalar::from_integer(sums.element, 0), run);
      for (int slot = 0; slot < sums.fragments->slots(); slot += run) {
        builder_.store({multiply.sums, slot}, zeros);
      }
      multiply.overwrites = false;
    }
    if (instruction_for(multiply, builder_.kernel(), target_) != nullptr) {
      builder_.append({std::move(multiply)});
      return;
    }

    if (buffer(multiply.a.buffer).fragments) {
      multiply.a.buffer = share_fragments(multiply.a.buffer);
    }

    // Conversions are long code where a device has no instruction for them.
    const Buffer a = buffer(multiply.a.buffer);
    const Buffer sums = buffer(multiply.sums);
    const int depth = matrix_of(multiply.a, builder_.kernel()).columns;
    const int unroll = a.element == sums.element
                           ? std::clamp(unrolled_multiplies / sums.fragments->slots(), 1, depth)
                           : 1;
    builder_.loop(0, depth, 1, [&](const Expr& k) { add_outer_product(multiply, k); }, unroll);
  }

  /// Each thread needs whole rows. With one more run in a line, its stores meet different banks.
  BufferId share_fragments(BufferId id) {
    const Buffer source = buffer(id);
    const FragmentLayout& layout = *source.fragments;
    const auto& [rows, columns] = layout;
    const Expr thread = thread_index() % layout.threads();
    const BufferId tile = builder_.allocate_tile("tile", source.element,
                                                 {rows.extent(), columns.extent(), true, rows.run});
    builder_.barrier();
    for (int first = 0; first < rows.slots(); first += rows.run) {
      for (int slot = 0; slot < columns.slots(); ++slot) {
        std::vector<Value> run;
        for (int row = first; row < first + rows.run; ++row) {
          run.push_back(builder_.load({id, layout.slot(row, slot)}));
        }
        builder_.store(
            in_tile(tile, 0, {layout.row_of(thread, first), layout.column_of(thread, slot)}),
            builder_.pack(std::move(run)));
      }
    }
    builder_.barrier();
    return tile;
  }

  /// Of the thread's part of one column of a, and its part of one row of b.
  void add_outer_product(const MatrixMultiply& multiply, const Expr& k) {
    const Buffer sums = buffer(multiply.sums);
    const FragmentLayout& layout = *sums.fragments;
    const auto& [rows, columns] = layout;
    const Expr thread = thread_index() % layout.threads();

    std::vector<Value> right;
    for (int slot = 0; slot < columns.slots(); slot += columns.run) {
      const Position start = {k, layout.column_of(thread, slot)};
      right.push_back(builder_.cast(load_run(multiply.b, start, false, columns.run), sums.element));
    }

    for (int slot = 0; slot < rows.slots(); slot += rows.run) {
      const Position start = {layout.row_of(thread, slot), k};
      const Value left = builder_.cast(load_run(multiply.a, start, true, rows.run), sums.element);
      for (int lane = 0; lane < rows.run; ++lane) {
        const Value factor = builder_.lane(left, lane);
        for (int repeat = 0; repeat < columns.repeats; ++repeat) {
          const Access at = {multiply.sums, layout.slot(slot + lane, repeat * columns.run)};
          const Value term = builder_.apply(ScalarOp::mul, {factor, right[repeat]});
          const Value sum = builder_.load(at, columns.run);
          builder_.store(at, builder_.accumulate(ScalarOp::add, sum, term));
        }
      }
    }
  }

  Value load_run(const MatrixMultiply::Operand& operand, Position start, bool down, int lanes) {
    if (operand.is_transposed) {
      std::swap(start.first, start.second);
      down = !down;
    }
    const Buffer tile = buffer(operand.buffer);
    if (tile.tile->holds_runs(tile.element, down, lanes)) {
      return builder_.load(in_tile(operand.buffer, operand.offset, start), lanes);
    }
    std::vector<Value> values;
    values.reserve(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      values.push_back(
          builder_.load(in_tile(operand.buffer, operand.offset, advanced(start, down, lane))));
    }
    return builder_.pack(std::move(values));
  }

  KernelBuilder builder_;
  const device::Target& target_;
  /// For each tile of a pipeline, the stage that its computation reads.
  std::unordered_map<BufferId, Expr> stages_;
};

}  // namespace

Kernel lower_tiles(Kernel kernel, const device::Target& target) {
  if (std::ranges::none_of(kernel.buffers, [](auto& buffer) { return buffer.tile.has_value(); })) {
    return kernel;
  }
  kernel.ping_pong = false;
  return Lowering(std::move(kernel), target).run();
}

}  // namespace braze::loops
