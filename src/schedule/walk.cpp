#include "schedule/walk.h"

#include <algorithm>

namespace braze::schedule {
namespace {

/// Elements that make it worth waking another CPU thread: at about a nanosecond each, several times
/// the few microseconds that an OpenMP region costs.
constexpr std::int64_t cpu_grain = 1 << 14;

/// A folded grid has this many blocks for each that the device holds at once, so that the last ones
/// finish close together.
constexpr int folded_waves = 16;

Expr count_blocks(const Table& table, const Tiling& tiling, const device::Target& target,
                  const Expr& items) {
  if (target.is_cpu()) {
    const Expr worthwhile = max(table.rows * table.columns / cpu_grain, 1);
    return min(min(items, worthwhile), target.compute_units);
  }
  if (tiling.index_type == i32) {
    return items;
  }
  const int resident = std::max(target.max_unit_threads / tiling.threads, 1);
  return min(items, std::int64_t{target.compute_units} * resident * folded_waves);
}

loops::Kernel start_kernel(const Table& table, const Tiling& tiling, const device::Target& target,
                           const std::string& name, const Expr& items) {
  const Formula& formula = table.formula;
  loops::Kernel kernel = kernel_taking(name, formula.buffers, formula.sizes);
  kernel.condition = tiling.condition;
  kernel.blocks = count_blocks(table, tiling, target, items);
  kernel.threads = tiling.threads;
  kernel.resident_blocks = tiling.resident_blocks;
  kernel.index_type = tiling.index_type;
  kernel.narrow_results = std::ranges::all_of(
      formula.writes, [&](const Write& write) { return is_half(formula.buffers[write.buffer]); });
  return kernel;
}

}  // namespace

Expr Tiling::tiles(const Table& table) const {
  return ceil_div(table.rows, threads / team.size * row_lanes());
}

Walk::Walk(const Table& table, const Tiling& tiling, const device::Target& target,
           const std::string& name, const Expr& pieces)
    : table_(table),
      tiling_(tiling),
      target_(target),
      pieces_(pieces),
      items_(tiling.tiles(table) * pieces),
      scope_(table, start_kernel(table, tiling, target, name, items_)) {}

void Walk::for_each_item(const std::function<void(const Expr&)>& body) {
  KernelBuilder& builder = scope_.builder;
  if (target_.is_cpu()) {
    const Expr each = ceil_div(items_, max(builder.kernel().blocks, 1));
    const Expr first = loops::block_index() * each;
    builder.loop(first, min(first + each, items_), 1, body);
  } else if (tiling_.index_type == i32) {
    body(loops::block_index());
  } else {
    builder.loop(loops::block_index(), items_, loops::block_count(), [&](const Expr& item) {
      body(item);
      if (tiling_.team.needs_barrier(target_) && table_.reduces()) {
        builder.barrier();
      }
    });
  }
}

void Walk::for_each_row(const std::function<void(Site&, const Expr&)>& body, bool backwards) {
  const int teams = tiling_.threads / tiling_.team.size;
  const int lanes = tiling_.row_lanes();
  const Expr tiles = tiling_.tiles(table_);

  for_each_item([&](const Expr& forwards) {
    // Neighbouring blocks take neighbouring memory.
    const Expr item = backwards ? max(items_ - 1 - forwards, 0) : forwards;
    const bool across = tiling_.lanes.along == row_index();
    const Expr tile = pieces_ == 1 ? item : tiles == 1 ? 0 : across ? item % tiles : item / pieces_;
    const Expr piece = pieces_ == 1 ? 0
                       : tiles == 1 ? item
                       : across     ? item / tiles
                                    : item % pieces_;

    Place place{(tile * teams + (teams == 1 ? 0 : tiling_.team.number())) * lanes};
    if (teams > 1) {
      place.exists = less(place.index, table_.rows);
    }
    if (lanes > 1) {
      place.lanes = tiling_.lanes;
      if (!scope_.facts.proves(divisible(table_.rows, lanes))) {
        place.count = table_.rows - place.index;
      }
    }

    Site row(scope_, place);
    body(row, piece);
  });
}

Walk::Cut Walk::cut(const Site& row) const {
  const int lanes = tiling_.column_lanes();
  const Expr shift = substitute(tiling_.lanes.shift, {{row_index(), row.place().index}});
  const Expr head = min((lanes - shift % lanes) % lanes, table_.columns);
  return {head, max(table_.columns - head, 0) / lanes};
}

std::vector<Site> Walk::step(Site& row, const Expr& first, const Expr& end, bool first_exists) {
  const Expr head = cut(row).head;
  std::vector<Site> sites;
  for (int i = 0; i < tiling_.unroll; ++i) {
    const Expr vector = first + i * tiling_.team.size;
    Place place{head + vector * tiling_.column_lanes()};
    place.exists = i == 0 && first_exists ? 1 : less(vector, end);
    place.lanes = tiling_.lanes;
    sites.emplace_back(row, place);
  }
  return sites;
}

std::vector<Site> Walk::ragged_ends(Site& row) {
  const int lanes = tiling_.column_lanes();
  const auto [head, vectors] = cut(row);
  std::vector<Site> sites;
  if (head == 0 && scope_.facts.proves(divisible(table_.columns, lanes))) {
    return sites;
  }

  if (target_.is_cpu()) {
    sites.emplace_back(row, Place{vectors * lanes, 1, tiling_.lanes, table_.columns % lanes});
    return sites;
  }

  // The members take one element each: the head's first, and then the tail's.
  const int most = head == 0 ? lanes - 1 : 2 * (lanes - 1);
  for (int taken = 0; taken < most; taken += tiling_.team.size) {
    const Expr number = tiling_.team.member() + taken;
    const Expr column = number + select(less(number, head), 0, vectors * lanes);
    sites.emplace_back(row, Place{column, less(column, table_.columns)});
  }
  return sites;
}

std::vector<Site> Walk::whole_row(Site& row) {
  std::vector<Site> sites = step(row, tiling_.team.member(), cut(row).vectors, false);
  for (Site& site : ragged_ends(row)) {
    sites.push_back(std::move(site));
  }
  return sites;
}

Traversal Walk::streaming(Site& row, const Piece& piece) {
  Traversal traversal;
  traversal.sweep = [this, &row, piece](const Pass&, const Visit& visit) {
    KernelBuilder& builder = scope_.builder;
    const Expr vectors = cut(row).vectors;
    const Expr start = piece.number * piece.length.value_or(0);
    const Expr first = start + tiling_.team.member();

    if (piece.length == Expr(tiling_.step())) {
      std::vector<Site> sites = step(row, first, vectors, false);
      visit(sites);
    } else {
      const Expr end = piece.length ? min(start + *piece.length, vectors) : vectors;
      builder.loop(first, end, tiling_.step(), [&](const Expr& vector) {
        std::vector<Site> sites = step(row, vector, end, true);
        visit(sites);
      });
    }

    if (std::vector<Site> ends = ragged_ends(row); !ends.empty()) {
      const Expr some_left = less(vectors * tiling_.column_lanes(), table_.columns);
      builder.when(both(equal(piece.number, 0), some_left), [&] { visit(ends); });
    }
  };

  // A CPU folds its lanes once, at the end. A GPU would run out of registers.
  traversal.summary_lanes = target_.is_cpu() ? tiling_.lanes.count : tiling_.row_lanes();
  traversal.merge = [this](std::vector<Partial>& partials) {
    for (auto& [summary, state] : partials) {
      if (target_.is_cpu() && tiling_.column_lanes() > 1) {
        state[0] = scope_.builder.fold(operation_of(summary), state[0]);
      }
    }
    tiling_.team.merge(scope_.builder, target_, partials);
  };
  traversal.wide_sums = tiling_.wide_sums;
  return traversal;
}

}  // namespace braze::schedule
