#include <bit>

#include "schedule/gpu/pieces.h"
#include "schedule/sort/kernels.h"
#include "schedule/sort/network.h"

namespace braze::schedule::sort {
namespace {

/// The groups that a CPU's thread takes at once, so that finding their row costs nothing.
constexpr int cpu_run_of_groups = 256;

class Selection {
 public:
  Selection(Table table, const Tiling& sweep, const Tiling& tiling, const device::Target& target,
            int capacity)
      : table_(std::move(table)),
        sweep_(sweep),
        tiling_(tiling),
        target_(target),
        capacity_(capacity) {}

  Kernels run() && {
    Kernels result;
    least_keys_ = add_scratch(result, table_.formula, key_type_, table_.rows * groups_.count);
    result.kernels = {find_least_keys(), sort_candidates()};
    return result;
  }

 private:
  loops::Kernel find_least_keys() const {
    // A block has a run of one row's groups, and each of its teams takes one at a time.
    const Team& team = sweep_.team;
    const int teams = sweep_.threads / team.size;
    const int run = target_.is_cpu() ? cpu_run_of_groups : teams;
    Tiling whole_block = sweep_;
    whole_block.team = {sweep_.threads};

    Walk walk(table_, whole_block, target_, "least_keys", ceil_div(groups_.count, run));
    KernelBuilder& builder = walk.scope().builder;
    const Expr length = as_index(builder, builder.index(groups_.length / least_length_, i32));
    const Expr count = as_index(builder, builder.index(groups_.count, i32));
    walk.for_each_row([&](Site& site, const Expr& piece) {
      const Row row(walk.scope(), site);
      const Expr first = builder.name(piece * run, sym::non_negative);
      builder.loop(first, min(first + run, count), teams, [&](const Expr& start) {
        const Expr group = start + team.number();
        Accumulator least(builder, Reducer::min, key_type_, sweep_.lanes.count);
        builder.loop(group * length, (group + 1) * length, 1, [&](const Expr& step) {
          for (int i = 0; i < sweep_.unroll; ++i) {
            const Expr vector = step * sweep_.step() + i * team.size + team.member();
            least.add({row.keys(position_at(vector * sweep_.lanes.count))});
          }
        });

        std::vector<Partial> partials = {
            {Reducer::min, {builder.fold(ScalarOp::min, least.partial().state[0])}}};
        team.merge(builder, target_, partials, false);
        builder.store({least_keys_, row.index() * count + group,
                       both(less(group, count), equal(team.member(), 0))},
                      partials[0].state[0]);
      });
    });
    return std::move(walk).finish();
  }

  /// A GPU's vectors are whole.
  Position position_at(const Expr& column) const {
    return target_.is_cpu() ? Position{column, 1, sweep_.lanes, table_.columns - column}
                            : Position{column, less(column, table_.columns), sweep_.lanes};
  }

  loops::Kernel sort_candidates() const {
    const Team& team = tiling_.team;
    const Expr& wanted = table_.formula.sort->count;
    Walk walk(table_, tiling_, target_, "sort_candidates");
    KernelBuilder& builder = walk.scope().builder;
    const Network network(builder, team, capacity_, item_words(element_type(table_)), target_);
    const loops::BufferId chosen =
        builder.allocate("chosen", block_memory(builder), u32, capacity_ / least_length_);
    const Expr bits = as_index(builder, builder.index(groups_.bits, i32));
    const Expr count = as_index(builder, builder.index(groups_.count, i32));

    walk.for_each_row([&](Site& site, const Expr&) {
      const Row row(walk.scope(), site);
      network.sort(count, wanted, [&](const Expr& group, const Expr& exists) {
        const Value key = builder.load({least_keys_, row.index() * count + group, exists});
        return or_padding(builder, exists, make_item(builder, key, group));
      });
      builder.loop(team.member(), wanted, team.size, [&](const Expr& place) {
        builder.store({chosen, place}, column_of(builder, network[place]));
      });
      builder.barrier();

      const Expr candidates = shifted_left(builder, wanted, bits);
      network.sort(candidates, wanted, [&](const Expr& position, const Expr& exists) {
        const Expr place = shifted_right(builder, position, bits);
        const Expr group = as_index(builder, builder.load({chosen, place, exists}));
        const Expr column =
            position + shifted_left(builder, group, bits) - shifted_left(builder, place, bits);
        return row.item(builder.name(column, {0, INT32_MAX}),
                        both(exists, less(column, table_.columns)));
      });
      builder.loop(team.member(), wanted, team.size,
                   [&](const Expr& place) { row.write(place, network[place]); });
      builder.barrier();
    });
    return std::move(walk).finish();
  }

  Table table_;
  const Tiling& sweep_;
  const Tiling& tiling_;
  const device::Target& target_;
  int capacity_;
  const int least_length_ = sweep_.step() * sweep_.lanes.count;
  const Groups groups_{table_, least_length_, capacity_};
  const DType key_type_ = key_type(element_type(table_));
  int least_keys_ = 0;
};

}  // namespace

Groups::Groups(const Table& table, int least, int capacity)
    : bits(std::countr_zero(static_cast<unsigned>(least))), length(least) {
  const Expr& wanted = table.formula.sort->count;
  for (std::int64_t size = least; size < capacity; size *= 2) {
    const Expr is_too_short = less(2 * size * size * wanted, table.columns);
    bits = bits + is_too_short;
    length = length + size * is_too_short;
  }
  count = ceil_div(table.columns, length);
  candidates = wanted * length;
}

Kernels select_first(Table table, const Tiling& sweep, const Tiling& tiling,
                     const device::Target& target, int capacity) {
  return Selection(std::move(table), sweep, tiling, target, capacity).run();
}

}  // namespace braze::schedule::sort
