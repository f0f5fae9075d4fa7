// Each thread takes a few rows of one column, and neighbouring threads take neighbouring columns.
// What those rows have in common, both loads and the arithmetic on the column's index, is then the
// same expression, which the compiler evaluates once.
#include "schedule/window/stencil.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "schedule/formula/indexing.h"
#include "schedule/gpu/offers.h"
#include "schedule/lower/site.h"

namespace braze::schedule {
namespace {

constexpr int block_threads = 256;

/// With two places, as in a difference or a rotary embedding, the flat kernels do as well.
constexpr std::size_t least_places = 3;
/// Shorter rows leave a warp's accesses scattered.
constexpr int least_columns = 16;
/// Up to this length, a row would leave half of a transposed tile empty.
constexpr int longest_short_row = 32;
constexpr int widest_lanes = 8;

/// The results of a thread: enough loads in flight to keep memory busy, within 64 registers.
constexpr int scalar_rows = 8;
constexpr int vector_rows = 4;

std::vector<Expr> extents_of(const Formula& formula) {
  std::vector<Expr> extents;
  extents.reserve(formula.axes.size());
  for (const Axis& axis : formula.axes) {
    extents.push_back(axis.extent);
  }
  return extents;
}

Kernels stencil_kernel(const Table& table, const Tiling& tiling, const device::Target& /*target*/) {
  const Formula& formula = table.formula;
  const int height = tiling.unroll;
  std::vector<Expr> extents = extents_of(formula);
  extents.end()[-2] = ceil_div(table.rows, height);
  extents.back() = table.columns / tiling.lanes.count;

  loops::Kernel kernel =
      kernel_taking(kernel_name("stencil", formula), formula.buffers, formula.sizes);
  kernel.condition = tiling.condition;
  kernel.index_type = tiling.index_type;
  kernel.threads = tiling.threads;
  kernel.blocks = ceil_div(product(extents), tiling.threads);
  Scope scope(table, std::move(kernel));

  const Expr own = loops::block_index() * tiling.threads + loops::thread_index();
  const std::vector<Expr> place = unflatten(own, extents);
  const auto compute_rows = [&](const Expr& first, int count) {
    std::deque<Site> sites;
    for (int row = 0; row < count; ++row) {
      Site& whole = sites.emplace_back(scope, Position{first + row});
      for (std::size_t axis = 0; axis + 2 < place.size(); ++axis) {
        whole.bind(formula.axes[axis].index, place[axis]);
      }
      Site& site =
          sites.emplace_back(whole, Position{place.back() * tiling.lanes.count, 1, tiling.lanes});
      std::ranges::for_each(formula.writes, [&](const Write& write) { site[write.value]; });
    }
    for (int row = 0; row < count; ++row) {
      std::ranges::for_each(formula.writes,
                            [&](const Write& write) { sites[2 * row + 1].write(write); });
    }
  };

  const Expr top = place.end()[-2] * height;
  scope.builder.when(less(own, product(extents)), [&] {
    scope.builder.branch(
        less_equal(top + height, table.rows), [&] { compute_rows(top, height); },
        [&] {
          scope.builder.loop(top, table.rows, 1, [&](const Expr& row) { compute_rows(row, 1); });
        });
  });
  return {{std::move(scope.builder).finish()}};
}

/// The offsets of the reads that change along the lanes, by their buffers.
std::map<int, std::unordered_set<Expr>> places_read(const Formula& formula, const Lanes& lanes) {
  std::map<int, std::unordered_set<Expr>> places;
  for (const Term& term : formula.terms) {
    if (const auto* read = term.as<Read>(); read != nullptr && lanes.uniform(read->offset) == 0) {
      places[read->buffer].insert(read->offset);
    }
  }
  return places;
}

/// The offsets at which it reads some buffer in many places, if vectors cannot serve them all. Or
/// the one offset of a copy whose lanes follow no rule, such as a nearest resize.
std::vector<Expr> scattered_offsets(const Formula& formula, const Lanes& lanes) {
  const auto places = places_read(formula, lanes);
  for (const auto& [buffer, offsets] : places) {
    const bool are_many =
        offsets.size() >= least_places && std::ranges::any_of(offsets, [&](const Expr& offset) {
          return lanes.contiguous(offset) == 0;
        });
    const std::optional<Lanes::Step> step = lanes.step_of(*offsets.begin());
    const bool is_irregular =
        places.size() == 1 && offsets.size() == 1 && (!step || step->needs == 0);
    if (are_many || is_irregular) {
      return {offsets.begin(), offsets.end()};
    }
  }
  return {};
}

/// Whether a read runs along another axis than the last, which is long enough for transposed tiles.
bool is_transposed(const Formula& formula, const Expr& offset) {
  return formula.axes.back().extent.bounds().upper > longest_short_row &&
         std::any_of(formula.axes.begin(), formula.axes.end() - 1, [&](const Axis& axis) {
           return Lanes{axis.index, 2}.consecutive(offset) != 0;
         });
}

}  // namespace

std::vector<Variant> stencil_variants(const Formula& dense, const device::Target& target) {
  const std::size_t rank = dense.axes.size();
  if (target.is_cpu() || rank < 2 || dense.reduces()) {
    return {};
  }
  const Axis& down = dense.axes[rank - 2];
  const Axis& across = dense.axes[rank - 1];
  const Lanes vector{across.index, widest_lanes};
  const std::vector<Expr> offsets = scattered_offsets(dense, vector);
  if (offsets.empty() || std::ranges::any_of(offsets, [&](const Expr& offset) {
        return is_transposed(dense, offset);
      })) {
    return {};
  }

  Formula formula = dense;
  const sym::Substitution indices = {{down.index, row_index()}, {across.index, column_index()}};
  map_expressions(formula, [&](const Expr& expr) { return substitute(expr, indices); });
  const SharedTable table = share(make_table(std::move(formula), down.extent, across.extent));

  Offers offers(target);
  const auto offer = [&](int lanes, int rows) {
    Tiling tiling = tuned(*table, {column_index(), lanes});
    tiling.threads = block_of(block_threads, target);
    tiling.unroll = rows;
    const Expr suits =
        sym::all_of({divisible(table->columns, lanes), less_equal(least_columns, table->columns),
                     less_equal(rows, table->rows),
                     less_equal(product(extents_of(dense)), target.max_grid[0] * tiling.threads)});
    offers.add("stencil", table, where(tiling, suits), stencil_kernel);
  };

  // Shifted vectors would each be loaded twice and cut. Gathered ones are single elements anyway,
  // and their stores may as well be wide.
  if (std::ranges::none_of(offsets,
                           [&](const Expr& offset) { return vector.consecutive(offset) != 0; })) {
    offer(natural_lanes(*table, column_index(), target.vector_bytes), vector_rows);
  }
  // A copy's rows share only their arithmetic, which for known sizes costs less than narrow stores.
  if (offsets.size() > 1 || !table->columns.constant() ||
      size_of(dense.buffers[dense.writes[0].buffer]) >= size_of(f32)) {
    offer(1, scalar_rows);
  }
  return std::move(offers).take();
}

}  // namespace braze::schedule
