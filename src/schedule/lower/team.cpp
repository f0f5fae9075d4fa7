#include "schedule/lower/team.h"

#include <algorithm>
#include <bit>
#include <map>

namespace braze::schedule {
namespace {

/// Through shared memory, a thread merges this many states for each barrier. Sixteen gets a block
/// of 256 there in two rounds.
constexpr int max_radix = 16;

/// The most numbers that the blocks of a cluster exchange at once.
constexpr std::size_t most_in_letter = 16;

/// Merges the threads whose numbers differ only in the bits [first, last).
void merge_by_shuffles(KernelBuilder& builder, std::vector<Partial>& partials, int first,
                       int last) {
  const auto combine = [&](ScalarOp op, Value value) {
    for (int mask = first; mask < last; mask *= 2) {
      value = builder.apply(op, {value, builder.shuffle(value, mask)});
    }
    return value;
  };
  for (auto& [reducer, state] : partials) {
    state = first < last ? merge_all(builder, reducer, state, combine) : state;
  }
}

/// A state for each of some slots, in shared memory.
class Board {
 public:
  /// Where `posts` holds, puts the thread's partials in its slot, and waits for all threads.
  Board(KernelBuilder& builder, const std::vector<Partial>& partials, int slots, const Expr& slot,
        const Expr& posts)
      : builder_(builder), shapes_(partials) {
    for (const Partial& partial : partials) {
      for (const Value& part : partial.state) {
        const auto [type, lanes] = part.type;
        buffers_.push_back(builder.allocate("partials", loops::Space::shared, type, slots * lanes));
      }
    }
    write(partials, slot, posts);
    builder.barrier();
  }

  void write(const std::vector<Partial>& partials, const Expr& slot, const Expr& posts = 1) const {
    auto buffer = buffers_.begin();
    for (const Partial& partial : partials) {
      for (const Value& part : partial.state) {
        builder_.store({*buffer++, slot * part.type.lanes, posts}, part);
      }
    }
  }

  std::vector<Partial> read(const Expr& slot, const Expr& wanted = 1) const {
    std::vector<Partial> partials = shapes_;
    auto buffer = buffers_.begin();
    for (Partial& partial : partials) {
      for (Value& part : partial.state) {
        part = builder_.load({*buffer++, slot * part.type.lanes, wanted}, part.type.lanes);
      }
    }
    return partials;
  }

 private:
  KernelBuilder& builder_;
  std::vector<Partial> shapes_;
  std::vector<loops::BufferId> buffers_;
};

std::vector<Partial> merged(KernelBuilder& builder, std::vector<Partial> first,
                            const std::vector<Partial>& second) {
  for (std::size_t i = 0; i < first.size(); ++i) {
    first[i].state = merge(builder, first[i].reducer, first[i].state, second[i].state);
  }
  return first;
}

/// Merges the `radix` threads that are `stride` apart, each reading what the others have.
void merge_through_memory(KernelBuilder& builder, std::vector<Partial>& partials, int stride,
                          int radix, bool for_all) {
  const Expr thread = loops::thread_index();
  const Board board(builder, partials, builder.kernel().threads, thread, 1);

  const Expr first = thread / (stride * radix) * (stride * radix) + thread % stride;
  const Expr wanted = for_all ? 1 : equal(thread / stride % radix, 0);
  std::vector<std::vector<State>> states(partials.size());
  for (int member = 0; member < radix; ++member) {
    const std::vector<Partial> posted = board.read(first + member * stride, wanted);
    for (std::size_t i = 0; i < partials.size(); ++i) {
      states[i].push_back(posted[i].state);
      // Only moments are quicker to merge all at once. Others would spill while they wait.
      if (partials[i].reducer != Reducer::moments) {
        states[i] = {merge(builder, partials[i].reducer, states[i])};
      }
    }
  }
  for (std::size_t i = 0; i < partials.size(); ++i) {
    partials[i].state = merge(builder, partials[i].reducer, states[i]);
  }
}

Expr power_of_two(KernelBuilder& builder, const Expr& exponent) {
  const Value one = builder.index(1, i32);
  const Value power = builder.apply(ScalarOp::shift_left, {one, builder.index(exponent, i32)});
  return max(builder.checked(power, builder.kernel().threads), 0);
}

}  // namespace

Expr Team::member() const {
  return loops::thread_index() / stride % size;
}

Expr Team::number() const {
  return stride == 1 ? loops::thread_index() / size : loops::thread_index() % stride;
}

void Team::merge(KernelBuilder& builder, const device::Target& target,
                 std::vector<Partial>& partials, bool for_all) const {
  if (partials.empty()) {
    return;
  }
  const int warp = target.warp_size;
  const int span = size * stride;
  merge_by_shuffles(builder, partials, stride, std::min(span, warp));

  if (stride == 1 && size > warp && size <= warp * warp) {
    // Each warp stores one state in shared memory, and then merges the team's states by shuffles.
    const Expr thread = loops::thread_index();
    const int warps = size / warp;
    const Board board(builder, partials, builder.kernel().threads / warp, thread / warp,
                      divisible(thread, warp));
    partials = board.read(number() * warps + thread % warps);
    merge_by_shuffles(builder, partials, 1, warps);
    return;
  }

  for (int apart = std::max(stride, warp); apart < span; apart *= max_radix) {
    merge_through_memory(builder, partials, apart, std::min(max_radix, span / apart), for_all);
  }
}

std::vector<Value> Team::scan(KernelBuilder& builder, const device::Target& target,
                              std::vector<Partial>& partials) const {
  std::vector<Value> before;
  before.reserve(partials.size());
  for (const auto& [reducer, state] : partials) {
    before.push_back(builder.literal(reducer_identity(reducer, state[0].type.element)[0]));
  }
  const auto take = [&](std::size_t i, Value total, const Expr& comes_first) {
    const Value joined = schedule::merge(builder, partials[i].reducer, {total}, {before[i]})[0];
    before[i] =
        builder.apply(ScalarOp::select, {builder.index(comes_first, boolean), joined, before[i]});
  };

  const Expr thread = loops::thread_index();
  const int span = size * stride;
  int apart = stride;
  for (; apart < std::min(span, target.warp_size); apart *= 2) {
    for (std::size_t i = 0; i < partials.size(); ++i) {
      Value& total = partials[i].state[0];
      const Value other = builder.shuffle(total, apart);
      take(i, other, equal(thread / apart % 2, 1));
      total = schedule::merge(builder, partials[i].reducer, {total}, {other})[0];
    }
  }

  for (; apart < span; apart *= max_radix) {
    const int radix = std::min(max_radix, span / apart);
    const Board board(builder, partials, builder.kernel().threads, thread, 1);
    const Expr first = thread / (apart * radix) * (apart * radix) + thread % apart;
    for (int member = 0; member < radix; ++member) {
      const std::vector<Partial> others = board.read(first + member * apart);
      for (std::size_t i = 0; i < partials.size(); ++i) {
        take(i, others[i].state[0], less(member, thread / apart % radix));
        partials[i].state = member == 0 ? others[i].state
                                        : schedule::merge(builder, partials[i].reducer,
                                                          partials[i].state, others[i].state);
      }
    }
  }
  return before;
}

Expr VariableTeam::levels_for(const Expr& size, int most) {
  Expr levels = 0;
  for (int reached = 1; reached < most; reached *= 2) {
    levels = levels + less(reached, size);
  }
  return levels;
}

void VariableTeam::merge(KernelBuilder& builder, std::vector<Partial>& partials) const {
  const Expr thread = loops::thread_index();
  const int threads = builder.kernel().threads;
  const Board board(builder, partials, threads, thread, 1);

  builder.loop(0, levels, 1, [&](const Expr& level) {
    const Expr half = power_of_two(builder, levels - 1 - level);
    const Expr other = thread + half * stride;
    builder.when(sym::all_of({less(member, half), less(member + half, size), less(other, threads)}),
                 [&] {
                   const std::vector<Partial> own = board.read(thread);
                   board.write(merged(builder, own, board.read(other)), thread);
                 });
    builder.barrier();
  });
  partials = board.read(thread - member * stride);
  builder.barrier();
}

Value VariableTeam::scan(KernelBuilder& builder, Partial& partial) const {
  const Expr thread = loops::thread_index();
  const int threads = builder.kernel().threads;
  const Board board(builder, {partial}, threads, thread, 1);

  builder.loop(0, levels, 1, [&](const Expr& level) {
    const Expr apart = power_of_two(builder, level);
    const Expr has_earlier = less_equal(apart, member);
    const std::vector<Partial> earlier = board.read(thread - apart * stride, has_earlier);
    const std::vector<Partial> joined = merged(builder, earlier, board.read(thread));
    builder.barrier();
    board.write(joined, thread, has_earlier);
    builder.barrier();
  });
  const Value running = board.read(thread)[0].state[0];
  partial = board.read(min(thread + (size - 1 - member) * stride, threads - 1))[0];
  builder.barrier();
  return running;
}

void merge_cluster(KernelBuilder& builder, std::vector<Partial>& partials, int threads) {
  const int blocks = builder.kernel().cluster;
  if (blocks == 1 || partials.empty()) {
    return;
  }

  // The parts of one type are exchanged together.
  std::map<DType, std::vector<Value*>> by_type;
  for (Partial& partial : partials) {
    for (Value& part : partial.state) {
      by_type[part.type.element].push_back(&part);
    }
  }
  for (const auto& [type, parts] : by_type) {
    for (std::size_t first = 0; first < parts.size(); first += most_in_letter) {
      const std::size_t count = std::min(most_in_letter, parts.size() - first);
      std::vector<Value> lanes;
      while (lanes.size() < std::bit_ceil(count)) {
        lanes.push_back(*parts[first + lanes.size() % count]);
      }
      const Value letter =
          builder.peer(builder.pack(lanes), loops::thread_index() % blocks, threads);
      for (int lane = 0; lane < count; ++lane) {
        *parts[first + lane] = builder.lane(letter, lane);
      }
    }
  }
  merge_by_shuffles(builder, partials, 1, blocks);
}

}  // namespace braze::schedule
