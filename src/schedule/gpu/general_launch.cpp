#include "schedule/gpu/general_launch.h"

#include <algorithm>

#include "base/format.h"
#include "schedule/gpu/walk.h"

namespace braze::schedule {
namespace {

constexpr int block_threads = 256;

/// With more steps than this for each thread, merging is a small part of a team's work.
constexpr int thread_steps = 4;
/// Neighbouring threads take so many neighbouring elements if there are that many: along a row, a
/// sector of 16-bit ones, and across rows, a warp's worth.
constexpr int least_run_along = 16;
constexpr int least_run_across = 32;
/// Every block of a later phase goes through all the pieces' partial results, one load at a time.
constexpr int most_pieces_per_member = 64;

Expr clamped(const Expr& value, const Expr& least, const Expr& most) {
  return min(max(value, least), most);
}

}  // namespace

Expr GeneralLaunch::argument(const Expr& value, std::int64_t least) {
  if (value.constant()) {
    return value;
  }
  Expr symbol =
      sym::symbol(braze::format("argument{}", arguments_.size()), {least, sym::no_upper_bound});
  table.formula.sizes.push_back(symbol);
  arguments_[symbol] = value;
  return symbol;
}

void GeneralLaunch::divide(const Expr& steps, int last_phase, const device::Target& target) {
  const int threads = tiling_.threads;
  const int resident = resident_blocks(tiling_, target);
  const Expr rows = max(table.rows, 1);
  const Expr wanted =
      ceil_div(steps, clamped(rows * steps / (resident * threads), 1, thread_steps));

  Expr teams = threads / clamped(wanted, clamped(steps, 1, least_run_along), threads);
  if (interleaves()) {
    // Of two tiles, the second might be nearly empty.
    const Expr most = threads / clamped(wanted, 1, std::max(threads / least_run_across, 1));
    teams = select(less_equal(rows, 2 * most), min(rows, threads), most);
  }
  teams = rows == 1 ? 1 : teams;
  const Expr members = threads / teams;
  const Expr tiles = ceil_div(table.rows, teams);

  most_blocks_ = folded_blocks(tiling_, target);
  Expr splits = min(ceil_div(steps, members), most_blocks_);
  if (last_phase != 0) {
    const Expr worthwhile = min(steps / (members * thread_steps), members * most_pieces_per_member);
    splits = max(min(resident / max(tiles, 1), worthwhile), 1);
  }

  teams_ = argument(teams, 1);
  tiles_ = argument(tiles);
  team.size = argument(members, 1);
  team.stride = interleaves() ? teams_ : 1;
  team.member = interleaves() ? loops::thread_index() / teams_ : loops::thread_index() % team.size;
  team.levels = argument(VariableTeam::levels_for(members, threads));
  pieces = argument(splits);
  stored_pieces_ = select(less(1, splits), splits, 0);

  last_phase_ = last_phase;
  phase = last_phase;
  if (last_phase != 0 && pieces != 1) {
    phase = table.formula.sizes.emplace_back(sym::symbol("phase", {0, last_phase}));
  }
}

Kernels GeneralLaunch::build(const std::string& name, const Expr& takes_pieces,
                             const Body& body) && {
  const Expr runs = sym::any_of({equal(phase, last_phase_), less(1, pieces)});
  const Expr items =
      argument(substitute(select(runs, tiles_ * select(takes_pieces, pieces, 1), 0), arguments_));
  Scope scope(table, start_kernel(table, tiling_, name, min(items, most_blocks_)));
  KernelBuilder& builder = scope.builder;

  const Expr thread = loops::thread_index();
  const Expr number = interleaves() ? thread % teams_ : thread / team.size;
  const Expr has_team = interleaves() ? less(team.member, team.size) : less(number, teams_);
  builder.loop(loops::block_index(), items, loops::block_count(), [&](const Expr& item) {
    const Expr index = builder.name(item % tiles_ * teams_ + number, sym::non_negative);
    Site row(scope, table.rows == 1 ? Position{0, has_team}
                                    : Position{index, both(has_team, less(index, table.rows))});
    body(scope, row, pieces == 1 ? 0 : builder.name(item / tiles_, sym::non_negative));
  });

  kernels.kernels = {std::move(builder).finish()};
  kernels.arguments = {arguments_};
  for (int each = 0; !phase.constant() && each <= last_phase_; ++each) {
    kernels.repeats.push_back({{phase, each}});
  }
  return std::move(kernels);
}

Tiling general_tiling(const Expr& along, int unroll, const device::Target& target) {
  const int threads = block_of(block_threads, target);
  return {.threads = threads, .team = {threads}, .lanes = {along}, .unroll = unroll};
}

}  // namespace braze::schedule
