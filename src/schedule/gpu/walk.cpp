#include "schedule/gpu/walk.h"

#include <algorithm>

#include "loops/opaque.h"
#include "schedule/gpu/offers.h"
#include "schedule/lower/breaks.h"

namespace braze::schedule {
namespace {

/// Elements that make it worth waking another CPU thread: at about a nanosecond each, several times
/// the few microseconds that an OpenMP region costs.
constexpr std::int64_t cpu_grain = 1 << 14;

Expr count_blocks(const Table& table, const Tiling& tiling, const device::Target& target,
                  const Expr& items) {
  if (target.is_cpu()) {
    const Expr worthwhile = max(table.rows * table.columns / cpu_grain, 1);
    return min(min(items, worthwhile), target.compute_units);
  }
  return tiling.index_type == i32 ? items : min(items, folded_blocks(tiling, target));
}

/// Dividing it takes a multiplication only if it is known not to be negative. Of a constant count,
/// the passes would take the constant out of each division, and leave a negative dividend.
Expr from_end(KernelBuilder& builder, const Expr& number, const Expr& count) {
  const Expr mirrored = max(count - 1 - number, 0);
  return count.constant() ? loops::at_least(builder, 0, mirrored) : mirrored;
}

}  // namespace

loops::Kernel start_kernel(const Table& table, const Tiling& tiling, const std::string& name,
                           const Expr& blocks) {
  const Formula& formula = table.formula;
  loops::Kernel kernel = kernel_taking(kernel_name(name, formula), formula.buffers, formula.sizes);
  kernel.condition = tiling.condition;
  kernel.blocks = blocks;
  kernel.cluster = tiling.cluster;
  kernel.threads = tiling.threads;
  kernel.resident_blocks = tiling.resident_blocks;
  kernel.index_type = tiling.index_type;
  return kernel;
}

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
      scope_(table,
             start_kernel(table, tiling, name, count_blocks(table, tiling, target, items_))) {}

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

void Walk::for_each_row(const std::function<void(Site&, const Expr&)>& body, Order order) {
  const int teams = tiling_.threads / tiling_.team.size;
  const int lanes = tiling_.row_lanes();
  const Expr tiles = tiling_.tiles(table_);

  for_each_item([&](const Expr& item) {
    // Neighbouring blocks take neighbouring memory.
    const bool across = tiling_.lanes.along == row_index() || order != Order::by_row;
    Expr tile = pieces_ == 1 ? item : tiles == 1 ? 0 : across ? item % tiles : item / pieces_;
    Expr piece = pieces_ == 1 ? 0 : tiles == 1 ? item : across ? item / tiles : item % pieces_;

    if (order == Order::backwards) {
      tile = from_end(scope_.builder, tile, tiles);
      piece = from_end(scope_.builder, piece, pieces_);
    }

    Position place{(tile * teams + (teams == 1 ? 0 : tiling_.team.number())) * lanes};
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

std::vector<Site> Walk::step(Site& row, const Expr& start, const Expr& first, const Expr& end,
                             int spacing, bool first_exists) {
  const Expr head = cut(row).head;
  std::vector<Site> sites;
  for (int i = 0; i < tiling_.unroll; ++i) {
    const Expr vector = first + i * spacing;
    Position place{head + vector * tiling_.column_lanes()};
    place.exists = i == 0 && first_exists ? 1 : less(vector, end);
    place.lanes = tiling_.lanes;
    place.slot = vector - start;
    sites.emplace_back(row, place);
  }
  return sites;
}

std::vector<Site> Walk::ragged_ends(Site& row, const Expr& has_them) {
  const int lanes = tiling_.column_lanes();
  const auto [head, vectors] = cut(row);
  std::vector<Site> sites;
  if (head == 0 && scope_.facts.proves(divisible(table_.columns, lanes))) {
    return sites;
  }

  if (target_.is_cpu()) {
    sites.emplace_back(row, Position{vectors * lanes, 1, tiling_.lanes, table_.columns % lanes});
    return sites;
  }

  // The members take one element each: the head's first, and then the tail's.
  const int most = head == 0 ? lanes - 1 : 2 * (lanes - 1);
  for (int taken = 0; taken < most; taken += tiling_.team.size) {
    const Expr number = tiling_.team.member() + taken;
    const Expr column = number + select(less(number, head), 0, vectors * lanes);
    sites.emplace_back(row, Position{column, both(has_them, less(column, table_.columns))});
  }
  return sites;
}

std::vector<Site> Walk::whole_row(Site& row) {
  std::vector<Site> sites =
      step(row, 0, tiling_.team.member(), cut(row).vectors, tiling_.team.size, false);
  for (Site& site : ragged_ends(row, 1)) {
    sites.push_back(std::move(site));
  }
  return sites;
}

Traversal Walk::streaming(Site& row, const Piece& piece) {
  Traversal traversal;
  traversal.sweep = [this, &row, piece](const Pass& pass, const Visit& visit) {
    KernelBuilder& builder = scope_.builder;
    const Expr vectors = cut(row).vectors;
    const Expr start = piece.after.value_or(0) + piece.number * piece.length.value_or(0);

    // Each warp's vectors are one run, so at the piece's end most warps have all or nothing to do.
    const Team& team = tiling_.team;
    const int spacing = team.stride == 1 && target_.warp_size > 1
                            ? std::min(team.size, target_.warp_size)
                            : team.size;
    const Expr first =
        start + team.member() / spacing * spacing * tiling_.unroll + team.member() % spacing;

    // On a GPU the ragged ends are loaded first, so that their latency overlaps that of the rest.
    std::vector<Site> ends =
        piece.after ? std::vector<Site>() : ragged_ends(row, equal(piece.number, 0));
    for (const TermId id : pass.terms) {
      const Term& term = table_.formula[id];
      if (!target_.is_cpu() && table_.reduces() && is_streamed(table_, id) &&
          term.operands.empty()) {
        std::ranges::for_each(ends, [&](Site& end) { end[id]; });
      }
    }

    const auto visit_vectors = [&](std::span<Site> sites) {
      if (tiling_.finds_breaks) {
        read_around_breaks(scope_, row, pass, sites);
      }
      visit(sites);
    };
    if (piece.length == Expr(tiling_.step()) && !piece.period) {
      std::vector<Site> sites = step(row, start, first, vectors, spacing, false);
      visit_vectors(sites);
    } else {
      const Expr end =
          piece.length && !piece.period ? min(start + *piece.length, vectors) : vectors;
      builder.loop(first, end, piece.period.value_or(1) * tiling_.step(), [&](const Expr& vector) {
        std::vector<Site> sites = step(row, start, vector, end, spacing, true);
        visit_vectors(sites);
      });
    }

    if (!ends.empty()) {
      const Expr some_left = less(vectors * tiling_.column_lanes(), table_.columns);
      builder.when(both(equal(piece.number, 0), some_left), [&] { visit(ends); });
    }
  };

  // A CPU folds its lanes once, at the end. A GPU would run out of registers.
  traversal.partial_lanes = target_.is_cpu() ? tiling_.lanes.count : tiling_.row_lanes();
  traversal.merge = [this](std::vector<Partial>& partials) {
    for (auto& [reducer, state] : partials) {
      if (target_.is_cpu() && tiling_.column_lanes() > 1) {
        state[0] = scope_.builder.fold(operation_of(reducer), state[0]);
      }
    }
    tiling_.team.merge(scope_.builder, target_, partials,
                       table_.passes.size() > 1 || tiling_.cluster > 1);
    merge_cluster(scope_.builder, partials);
  };
  return traversal;
}

}  // namespace braze::schedule
