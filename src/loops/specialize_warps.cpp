// Divides a block into a producer, which is one warp that starts the loads, and one or two teams
// of consumers, each of which runs the kernel's own body.
//
// A pipeline's stages become a ring, which lasts for the whole kernel. So the producer loads for
// the pipeline's next run while the consumers still finish the last. Each stage has a signal that
// says when it is full, and one that says when it is empty. Tiles that different steps need are
// used at different times, and each of those has such a pair of its own.

#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <utility>

#include "loops/matrix_instruction.h"
#include "loops/passes.h"
#include "loops/sizes.h"
#include "loops/slice.h"
#include "loops/views.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

using Op = Intrinsic::Op;

/// Registers change hands between warpgroups, in multiples of 8 for each thread.
constexpr int warpgroup_threads = 128;
constexpr int register_step = 8;
constexpr int max_registers = 255;

/// Barrier 0 is the block's. Each team has one of its own, and each team or warpgroup one at which
/// it waits for its turn.
constexpr int first_team_barrier = 1;
constexpr int first_turn_barrier = 3;

struct Ring {
  int stages;
  BufferId signals;
  /// A thread's count of the steps that have gone round, modulo two laps.
  BufferId count;

  Intrinsic::Place full(const Expr& step, int part = 0) const {
    return {signals, 2 * part * stages + step % stages};
  }
  Intrinsic::Place empty(const Expr& step, int part = 0) const {
    return {signals, (2 * part + 1) * stages + step % stages};
  }
  Expr lap(const Expr& step) const { return step / stages % 2; }
};

/// Tiles of one stage that share their signals, which a consumer has yet to free.
struct Held {
  std::vector<BufferId> tiles;
  Intrinsic::Place full;
  Expr lap;
  Intrinsic::Place empty;
  bool is_awaited = false;

  bool is_read_by(const Statement& statement) const {
    bool found = false;
    const auto visit = [&](const Statement& one) {
      for_each<Role::read>(one, [&](BufferId id) { found |= std::ranges::count(tiles, id) != 0; });
    };
    visit(statement);
    for_each<Role::block>(statement, [&](const Block& inner) { for_each_statement(inner, visit); });
    return found;
  }
};

/// In which steps a tile is filled.
Expr is_needed(const TileLoads& loads) {
  return loads.size() > 1 ? 1 : loads[0]->is_needed;
}

BufferId tile_of(const TileLoads& loads) {
  return loads[0]->tile;
}

/// Tiles that share their signals.
using Part = std::vector<TileLoads>;

std::vector<Part> parts_of(const Pipeline& pipeline) {
  const std::vector<TileLoads> tiles = loads_of(pipeline);
  if (std::ranges::all_of(tiles, [](const TileLoads& loads) { return is_needed(loads) == 1; })) {
    return {tiles};
  }
  std::vector<Part> parts;
  std::ranges::for_each(tiles, [&](const TileLoads& loads) { parts.push_back({loads}); });
  return parts;
}

class Specializer {
 public:
  /// The kernel's body is one branch, between the producer's part and the consumers'.
  Specializer(Kernel kernel, const device::Target& target)
      : builder_(std::move(kernel)),
        target_(target),
        team_threads_(builder_.kernel().threads),
        teams_(builder_.kernel().ping_pong ? 2 : 1),
        consumers_(teams_ * team_threads_),
        producer_(consumers_ / target.warp_size),
        team_(teams_ == 1 ? 0 : warp_index() / (producer_ / teams_)) {}

  Kernel run() && {
    Branch roles = std::move(*as<Branch>(builder_.take_body()[0]));
    for_each_statement(roles.then, [&](const Statement& statement) {
      if (const Pipeline* pipeline = as<Pipeline>(statement)) {
        open_ring(*pipeline);
      }
    });
    builder_.barrier();

    builder_.branch(
        less(warp_index(), producer_), [&] { add_consumers(std::move(roles.otherwise)); },
        [&] { add_producer(std::move(roles.then)); });

    const int threads = block_threads();
    Kernel kernel = std::move(builder_).finish();
    kernel.maps = std::move(maps_);
    kernel.threads = threads;
    kernel.resident_blocks = std::max(kernel.resident_blocks, 1);
    kernel.ping_pong = kernel.staggers = false;
    return kernel;
  }

 private:
  /// A copy, since the list grows.
  Buffer buffer(BufferId id) const { return builder_.kernel().buffers[id]; }

  void call(Op op, int immediate, std::vector<Intrinsic::Place> places = {},
            std::vector<Expr> arguments = {}) {
    builder_.append({Intrinsic{op, immediate, std::move(places), std::move(arguments)}});
  }

  /// Whether an equal share would leave the consumers fewer than a thread can use.
  bool shares_registers() const {
    return consumers_ > warpgroup_threads && consumers_ % warpgroup_threads == 0 &&
           builder_.kernel().resident_blocks <= 1;
  }

  int block_threads() const {
    return consumers_ + (shares_registers() ? warpgroup_threads : target_.warp_size);
  }

  /// Staggered warpgroups need all that they can get, and their producer finds no windows.
  int producer_registers() const { return staggers() ? 24 : 40; }

  int consumer_registers() const {
    const int threads = consumers_ + warpgroup_threads;
    const int all = target_.unit_registers / threads / register_step * register_step * threads;
    const int left = (all - producer_registers() * warpgroup_threads) / consumers_;
    return std::min(left, max_registers) / register_step * register_step;
  }

  const Ring& ring_of(const Pipeline& pipeline) const {
    return rings_.at(tile_of(loads_of(pipeline)[0]));
  }

  void open_ring(const Pipeline& pipeline) {
    const auto parts = static_cast<int>(parts_of(pipeline).size());
    const Ring ring{pipeline.stages,
                    builder_.allocate("signals", Space::shared, u64, 2 * parts * pipeline.stages),
                    builder_.allocate("count", Space::local, i32, 1)};
    const std::vector<TileLoads> tiles = loads_of(pipeline);
    rings_.emplace(tile_of(tiles[0]), ring);

    const auto first_map = static_cast<int>(maps_.size());
    for (const TileLoads& loads : tiles) {
      const BufferId tile = tile_of(loads);
      const int length = mapped_length(loads, buffer(tile));
      map_numbers_[tile] = static_cast<int>(maps_.size());
      for (const TileLoad* load : loads) {
        maps_.push_back({load->view.buffer, map_of(*load, buffer(tile), length)});
      }
      builder_.resize(tile, buffer(tile).extent * ring.stages);
      builder_.append({Allocate{tile}});
      if (length < buffer(tile).tile->line_length()) {
        clear(tile);
      }
    }
    builder_.when(equal(warp_index(), producer_), [&] {
      for (int map = first_map; map < std::ssize(maps_); ++map) {
        call(Op::prefetch_map, map);
      }
    });
    builder_.when(less(thread_index(), ring.stages), [&] {
      for (int part = 0; part < parts; ++part) {
        call(Op::init_signal, 1, {ring.full(thread_index(), part)});
        call(Op::init_signal, team_threads_ / target_.warp_size,
             {ring.empty(thread_index(), part)});
      }
    });

    // The second team starts after the first one's steps.
    set_count(ring, select(less(warp_index(), producer_), team_ * pipeline.steps, 0));
  }

  /// Making the signals then shows the zeros to the tensor cores.
  void clear(BufferId tile) {
    const Buffer own = buffer(tile);
    const int lanes = AsyncCopy::bytes / static_cast<int>(size_of(own.element));
    builder_.loop(thread_index(), own.extent / lanes, block_threads(), [&](const Expr& run) {
      builder_.store({tile, run * lanes},
                     builder_.literal(Scalar::from_integer(own.element, 0), lanes));
    });
    builder_.barrier();
  }

  void set_count(const Ring& ring, const Expr& count) {
    builder_.store({ring.count, 0}, builder_.index(count % (2 * ring.stages), i32));
  }

  /// The count, before so many more steps are added to it.
  Expr take_steps(const Ring& ring, const Expr& steps) {
    const int period = 2 * ring.stages;
    Expr first =
        builder_.name(builder_.checked(builder_.load({ring.count, 0}), period), {0, period - 1});
    set_count(ring, first + max(steps, 0));
    return first;
  }

  void loop_over_steps(const Pipeline& pipeline, const std::function<void()>& body) {
    builder_.append({Loop{pipeline.variable, 0, pipeline.steps, 1, 1, builder_.nested(body)}});
  }

  Expr offset_of(BufferId tile, const Ring& ring, const Expr& step) const {
    return step % ring.stages * buffer(tile).tile->elements();
  }

  void add_producer(Block body) {
    if (shares_registers()) {
      call(Op::shrink_registers, producer_registers());
    }
    builder_.when(equal(warp_index(), producer_), [&] { produce(std::move(body)); });
  }

  void produce(Block block) {
    for (Statement& statement : block) {
      if (Pipeline* pipeline = as<Pipeline>(statement)) {
        produce_pipeline(*pipeline);
        continue;
      }
      for_each<Role::block>(statement, [&](Block& inner) {
        inner = builder_.nested([&] { produce(std::move(inner)); });
      });
      builder_.append(std::move(statement));
    }
  }

  void produce_pipeline(Pipeline& pipeline) {
    const Ring& ring = ring_of(pipeline);
    const Expr step = take_steps(ring, pipeline.steps) + pipeline.variable;
    loop_over_steps(pipeline, [&] {
      int part = 0;
      for (const Part& tiles : parts_of(pipeline)) {
        fill(ring, step, part++, tiles);
      }
      produce(std::move(pipeline.compute));
    });
  }

  void fill(const Ring& ring, const Expr& step, int part, const Part& tiles) {
    std::size_t bytes = 0;
    for (const TileLoads& loads : tiles) {
      const Buffer tile = buffer(tile_of(loads));
      bytes += size_of(tile.element) * tile.tile->lines() * mapped_length(loads, tile);
    }

    // A new signal counts as having ended the phase before its first.
    call(Op::await_signal, 0, {ring.empty(step, part)}, {1 - ring.lap(step)});
    builder_.branch(
        is_needed(tiles[0]),
        [&] {
          call(Op::expect_bytes, static_cast<int>(bytes), {ring.full(step, part)});
          for (const TileLoads& loads : tiles) {
            start_load(loads, offset_of(tile_of(loads), ring, step), ring.full(step, part));
          }
        },
        [&] { call(Op::arrive_at_signal, 0, {ring.full(step, part)}); });
  }

  void start_load(const TileLoads& loads, const Expr& offset, const Intrinsic::Place& signal) {
    const BufferId tile = tile_of(loads);
    int map = map_numbers_[tile];
    for (const TileLoad* load : loads) {
      builder_.when(loads.size() > 1 ? load->is_needed : 1, [&] {
        for (const auto& [place, coordinates] : boxes_of(*load, buffer(tile))) {
          call(load->view.windows.empty() ? Op::copy_box : Op::copy_windows, map,
               {{tile, offset + place}, signal}, coordinates);
        }
      });
      ++map;
    }
  }

  void add_consumers(Block body) {
    if (shares_registers()) {
      call(Op::grow_registers, consumer_registers());
    }
    number_threads_in_teams(body);
    if (teams_ > 1) {
      divide_between_teams(body);
      builder_.when(equal(team_, 1), [&] { pass_turn(); });
    } else if (staggers()) {
      builder_.when(equal(warpgroup(), warpgroups() - 1), [&] { pass_multiplier(); });
    }
    consume(std::move(body));
  }

  int warpgroups() const { return consumers_ / warpgroup_threads; }
  Expr warpgroup() const { return warp_index() / (warpgroup_threads / target_.warp_size); }
  bool staggers() const { return builder_.kernel().staggers && teams_ == 1 && warpgroups() > 1; }

  void pass_multiplier() {
    call(Op::arrive_threads, 2 * warpgroup_threads, {},
         {first_turn_barrier + (warpgroup() + 1) % warpgroups()});
  }

  void number_threads_in_teams(Block& body) const {
    const int warp = target_.warp_size;
    const sym::Substitution within = {
        {thread_index(), warp_index() % (team_threads_ / warp) * warp + thread_index() % warp}};
    for_each_statement(body, [&](Statement& statement) {
      for_each<Role::index>(statement, [&](Expr& index) { index = substitute(index, within); });
    });
  }

  /// Each has shared buffers of its own, and takes its turns.
  void divide_between_teams(Block& body) {
    std::map<BufferId, Expr> starts;
    for_each_statement(body, [&](Statement& statement) {
      if (const Allocate* allocate = as<Allocate>(statement)) {
        const Buffer own = buffer(allocate->buffer);
        if (own.space == Space::shared && !map_numbers_.contains(allocate->buffer)) {
          starts[allocate->buffer] = team_ * own.extent;
          builder_.resize(allocate->buffer, teams_ * own.extent);
        }
      } else if (Access* access = access_of(statement); access != nullptr) {
        access->index = access->index + starts[access->buffer];
      } else if (MatrixMultiply* multiply = as<MatrixMultiply>(statement)) {
        for (MatrixMultiply::Operand* operand : {&multiply->a, &multiply->b}) {
          operand->offset = operand->offset + starts[operand->buffer];
        }
      }
    });

    Loop& turns = *as<Loop>(body[0]);
    turns.begin = turns.begin + team_ * turns.step;
    turns.step = teams_ * turns.step;
  }

  void pass_turn() { call(Op::arrive_threads, consumers_, {}, {first_turn_barrier + 1 - team_}); }

  /// It waits for the held tiles as late as it can, and frees them as early.
  void consume(Block block, std::vector<Held> held = {}) {
    for (auto next = block.begin(); next != block.end();) {
      Statement& statement = *next++;
      Branch* branch = as<Branch>(statement);
      if (branch != nullptr && next == block.end() && running_.empty()) {
        for (Block* side : {&branch->then, &branch->otherwise}) {
          *side = builder_.nested([&] { consume(std::move(*side), held); });
        }
        builder_.append(std::move(statement));
        return;
      }

      for (Held& each : held) {
        if (each.is_read_by(statement)) {
          await_full(each);
        }
      }
      const MatrixMultiply* multiply = as<MatrixMultiply>(statement);
      if (multiply == nullptr || !can_be_async(*multiply)) {
        await_multiplies(multiplies_before(statement));
        free_unneeded(held, {next - 1, block.end()});
        consume(std::move(statement));
        continue;
      }

      if (staggers() && !std::exchange(has_multiplier_, true)) {
        call(Op::sync_threads, 2 * warpgroup_threads, {}, {first_turn_barrier + warpgroup()});
      }
      consume(std::move(statement));
      if (staggers() && (next == block.end() || as<MatrixMultiply>(*next) == nullptr)) {
        has_multiplier_ = false;
        pass_multiplier();
      }
    }
    await_multiplies(running_.size());
    free_unneeded(held, {});
  }

  void await_full(Held& held) {
    if (!std::exchange(held.is_awaited, true)) {
      call(Op::await_signal, 0, {held.full}, {held.lap});
    }
  }

  /// Those that neither a running multiplication reads, nor any of the statements.
  void free_unneeded(std::vector<Held>& held, std::span<const Statement> rest) {
    const auto is_running = [&](BufferId tile) {
      const auto sums = multiplied_into_.find(tile);
      return sums != multiplied_into_.end() && std::ranges::count(running_, sums->second) != 0;
    };
    for (auto each = held.begin(); each != held.end();) {
      if (std::ranges::any_of(each->tiles, is_running) ||
          std::ranges::any_of(rest, [&](const Statement& one) { return each->is_read_by(one); })) {
        ++each;
      } else {
        await_full(*each);
        call(Op::arrive_at_signal, 0, {each->empty});
        each = held.erase(each);
      }
    }
  }

  /// A multiplication runs until a statement needs its registers, or else to the end of its block.
  void consume(Statement statement) {
    if (MatrixMultiply* multiply = as<MatrixMultiply>(statement)) {
      for (MatrixMultiply::Operand* operand : {&multiply->a, &multiply->b}) {
        operand->offset = operand->offset + stage_offsets_[operand->buffer];
      }
      if (can_be_async(*multiply)) {
        multiply->is_async = true;
        running_.push_back(multiply->sums);
        multiplied_into_[multiply->a.buffer] = multiplied_into_[multiply->b.buffer] =
            multiply->sums;
        builder_.append(std::move(statement));
        return;
      }
    }

    if (Access* access = access_of(statement); access != nullptr) {
      access->index = access->index + stage_offsets_[access->buffer];
    }
    await_multiplies(multiplies_before(statement));
    if (Pipeline* pipeline = as<Pipeline>(statement)) {
      consume_pipeline(*pipeline);
    } else if (joins_warps(statement)) {
      call(Op::sync_threads, team_threads_, {}, {first_team_barrier + team_});
    } else {
      std::deque<BufferId> outer = std::exchange(running_, {});
      for_each<Role::block>(statement, [&](Block& inner) {
        inner = builder_.nested([&] { consume(std::move(inner)); });
      });
      running_ = std::move(outer);
      builder_.append(std::move(statement));
    }
  }

  bool joins_warps(const Statement& statement) const {
    const Barrier* barrier = as<Barrier>(statement);
    return barrier != nullptr && (barrier->threads == 0 || barrier->threads > target_.warp_size);
  }

  bool can_be_async(MatrixMultiply multiply) const {
    multiply.is_async = true;
    return instruction_for(multiply, builder_.kernel(), target_) != nullptr;
  }

  /// How many of the running multiplications must end before the statement starts.
  std::size_t multiplies_before(const Statement& statement) const {
    std::size_t count = 0;
    const auto touch = [&](BufferId id) {
      const auto last = std::find(running_.rbegin(), running_.rend(), id);
      count = std::max<std::size_t>(count, running_.rend() - last);
    };
    const auto visit = [&](const Statement& one) {
      for_each<Role::read>(one, touch);
      for_each<Role::write>(one, [&](BufferId id) {
        touch(id);
        if (const auto sums = multiplied_into_.find(id); sums != multiplied_into_.end()) {
          touch(sums->second);
        }
      });
      if (as<MatrixMultiply>(one) != nullptr || joins_warps(one)) {
        count = running_.size();
      }
    };

    if (!running_.empty()) {
      visit(statement);
      for_each<Role::block>(statement,
                            [&](const Block& inner) { for_each_statement(inner, visit); });
    }
    return count;
  }

  /// For the oldest ones.
  void await_multiplies(std::size_t count) {
    if (count == 0) {
      return;
    }
    std::vector<Intrinsic::Place> registers;
    for (; registers.size() < count; running_.pop_front()) {
      registers.push_back({running_.front()});
    }
    call(Op::await_multiplies, static_cast<int>(running_.size()), std::move(registers));
  }

  /// A step that does nothing but multiply leaves that running, and frees its stage a step later.
  void consume_pipeline(Pipeline& pipeline) {
    const std::vector<Part> parts = parts_of(pipeline);
    const bool runs_on = pipeline.stages > 1 && parts.size() == 1 &&
                         std::ranges::all_of(pipeline.compute, [&](const Statement& statement) {
                           const MatrixMultiply* multiply = as<MatrixMultiply>(statement);
                           return multiply != nullptr && can_be_async(*multiply);
                         });
    const Ring& ring = ring_of(pipeline);
    const Expr first = take_steps(ring, teams_ * pipeline.steps);
    const auto free_stage_before = [&](const Expr& step) {
      builder_.when(less(0, step), [&] {
        call(Op::arrive_at_signal, 0, {ring.empty(first + step + ring.stages - 1)});
      });
    };

    // Waiting for nothing has the sums put in their registers now. A copy inside the loop would
    // make ptxas wait for each instruction.
    for (const Statement& statement : runs_on ? pipeline.compute : Block()) {
      call(Op::await_multiplies, 0, {{as<MatrixMultiply>(statement)->sums}});
    }
    if (teams_ > 1) {
      call(Op::sync_threads, consumers_, {}, {first_turn_barrier + team_});
    }
    loop_over_steps(pipeline, [&] {
      const Expr step = first + pipeline.variable;
      for (const TileLoads& loads : loads_of(pipeline)) {
        stage_offsets_[tile_of(loads)] = offset_of(tile_of(loads), ring, step);
      }

      if (runs_on) {
        call(Op::await_signal, 0, {ring.full(step)}, {ring.lap(step)});
        std::ranges::for_each(pipeline.compute, [&](const Statement& one) { consume(one); });
        call(Op::await_multiplies, static_cast<int>(running_.size()));
        free_stage_before(pipeline.variable);
      } else {
        std::vector<Held> held;
        for (int part = 0; part < std::ssize(parts); ++part) {
          held.push_back({{}, ring.full(step, part), ring.lap(step), ring.empty(step, part)});
          std::ranges::transform(parts[part], std::back_inserter(held.back().tiles), tile_of);
        }
        consume(std::move(pipeline.compute), std::move(held));
      }
    });
    if (teams_ > 1) {
      pass_turn();
    }
    if (runs_on) {
      await_multiplies(running_.size());
      free_stage_before(pipeline.steps);
    }
  }

  KernelBuilder builder_;
  const device::Target& target_;
  const int team_threads_;
  const int teams_;
  const int consumers_;
  /// The warp that loads, which follows the consumers'.
  const int producer_;
  const Expr team_;

  /// Each by the first of its tiles.
  std::map<BufferId, Ring> rings_;
  std::vector<MapArgument> maps_;
  /// For each tile, that of its first load.
  std::map<BufferId, int> map_numbers_;
  /// For each tile, where the stage starts that the consumers read.
  std::map<BufferId, Expr> stage_offsets_;
  /// The sums of the multiplications that have started in this block, the oldest first.
  std::deque<BufferId> running_;
  /// For each operand, the sums of the latest multiplication that reads it.
  std::map<BufferId, BufferId> multiplied_into_;
  /// Whether it is the warpgroup's turn to start multiplications.
  bool has_multiplier_ = false;
};

}  // namespace

Kernel specialize_warps(Kernel kernel, const device::Target& target) {
  if (!target.has_tensor_maps || kernel.threads % target.warp_size != 0 ||
      !contains<TileLoad>(kernel.body) || contains<TileCopy>(kernel.body)) {
    return kernel;
  }

  kernel = with_host_sizes(std::move(kernel));
  Branch roles{1, slice_loads(kernel.body), std::move(kernel.body)};
  kernel.body = {{std::move(roles)}};
  return Specializer(std::move(kernel), target).run();
}

}  // namespace braze::loops
