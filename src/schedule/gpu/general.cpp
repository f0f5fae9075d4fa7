#include "schedule/gpu/general.h"

#include <algorithm>

#include "loops/opaque.h"
#include "schedule/formula/column_axes.h"
#include "schedule/gpu/general_launch.h"
#include "schedule/gpu/pieces.h"

namespace braze::schedule {
namespace {

/// It reads single elements, and needs this many in flight to keep memory busy.
constexpr int step_elements = 8;
/// The neighbouring elements that a warp should take at once.
constexpr int warp_run = 32;
/// On so long an axis, starting each run at a whole warp's worth wastes little.
constexpr int least_rounded_extent = 8 * step_elements * warp_run;

/// The elements of one step of a thread. They differ along only one of the axes that make up the
/// columns, so the divisions that find the first serve them all. The host chooses that axis.
class Steps {
 public:
  explicit Steps(GeneralLaunch& launch) {
    const std::vector<Axis> axes = unflatten_columns(launch.table);
    digits_.resize(axes.size());

    // Neighbours along an outer axis may be neighbours in a transposed tensor, and share a sector.
    std::vector<Expr> are_chosen(axes.size());
    Expr is_open = 1;
    for (std::size_t axis = axes.size() - 1; axis-- > 0;) {
      const auto is_bent = [&](const Expr& expr) { return bends(expr, axes[axis].index); };
      const Expr suits = std::ranges::any_of(all_expressions(launch.table.formula), is_bent)
                             ? 0
                             : less_equal(step_elements, axes[axis].extent);
      are_chosen[axis] = both(is_open, suits);
      is_open = both(is_open, negation(suits));
    }
    are_chosen.back() = is_open;

    Expr inner = 1;
    for (std::size_t axis = axes.size(); axis-- > 0;) {
      const Expr& extent = axes[axis].extent;
      const Expr& is_chosen = are_chosen[axis];
      const Expr are_adjacent = both(is_chosen, less_equal(warp_run, inner));
      const Expr spacing =
          select(less(extent, least_rounded_extent), ceil_div(extent, step_elements),
                 ceil_div(extent, step_elements * warp_run) * warp_run);
      const Expr places =
          select(are_adjacent, ceil_div(extent, step_elements), select(is_chosen, spacing, extent));

      digits_[axis] = {axes[axis], launch.argument(is_chosen), launch.argument(places),
                       launch.argument(select(are_adjacent, step_elements, 1), 1),
                       launch.argument(select(are_adjacent, 1, select(is_chosen, spacing, 0)))};
      count_ = count_ * places;
      inner = inner * extent;
    }
  }

  /// Of a row, as the host has it.
  const Expr& count() const { return count_; }

  std::vector<Site> sites(KernelBuilder& builder, Site& row, const Expr& step) const {
    std::vector<Expr> firsts(digits_.size());
    Expr rest = step;
    Expr room = 0;
    Expr gap = 0;
    for (std::size_t i = digits_.size(); i-- > 0;) {
      const Digit& digit = digits_[i];
      firsts[i] = loops::at_least(builder, 0, i == 0 ? rest : rest % digit.places) * digit.scale;
      rest = loops::at_least(builder, 0, rest / digit.places);
      room = room + digit.is_chosen * (digit.axis.extent - firsts[i]);
      gap = gap + digit.gap;
    }
    room = loops::at_least(builder, 0, room);

    std::vector<Site> sites;
    for (int element = 0; element < step_elements; ++element) {
      const auto index = [&](std::size_t i) { return firsts[i] + element * digits_[i].gap; };
      Expr column = 0;
      for (std::size_t i = 0; i < digits_.size(); ++i) {
        column = column * digits_[i].axis.extent + index(i);
      }

      Site& site =
          sites.emplace_back(row, Position{column, element == 0 ? 1 : less(element * gap, room)});
      for (std::size_t i = 0; i < digits_.size(); ++i) {
        site.bind(digits_[i].axis.index, index(i));
      }
    }
    return sites;
  }

 private:
  /// Steps start at so many `places` along the axis, which are `scale` apart. A step's elements are
  /// `gap` apart.
  struct Digit {
    Axis axis;
    Expr is_chosen;
    Expr places;
    Expr scale;
    Expr gap;
  };

  std::vector<Digit> digits_;
  Expr count_ = 1;
};

/// If rows are split, phase number p makes pass number p, after it has merged the pieces' partial
/// results of the passes before.
class GeneralKernel {
 public:
  GeneralKernel(const Table& table, const Tiling& tiling, const device::Target& target)
      : launch_(table, tiling), steps_(launch_), wide_sums_(target.has_f64) {
    const auto reduces = [](const Pass& pass) { return !pass.reductions.empty(); };
    launch_.divide(steps_.count(), static_cast<int>(std::ranges::count_if(table.passes, reduces)),
                   target);
    step_count_ = launch_.argument(steps_.count());
    for (std::size_t pass = 0; pass < table.passes.size(); ++pass) {
      pieces_.emplace_back(launch_.kernels, launch_.table, launch_.stored_pieces(), pass);
    }
  }

  Kernels run() && {
    const Table& table = launch_.table;
    return std::move(launch_).build("general", less(launch_.phase, std::ssize(table.passes)),
                                    std::bind_front(&GeneralKernel::compute, this));
  }

 private:
  /// Passes that a phase does not reach are masked. PoCL miscompiles barriers in a branch.
  void compute(Scope& scope, const Site& whole, const Expr& piece) const {
    KernelBuilder& builder = scope.builder;
    const Table& table = scope.table;
    const Expr leads = equal(launch_.team.member, 0);

    std::vector<std::vector<Partial>> results;
    Expr is_reached = 1;
    const auto row_so_far = [&] {
      Site row(scope, {whole.place().index, both(whole.place().exists, is_reached)});
      for (std::size_t i = 0; i < results.size(); ++i) {
        define_results(scope, row, table.passes[i], results[i]);
      }
      return row;
    };

    for (int number = 0; number < std::ssize(table.passes); ++number) {
      Site row = row_so_far();
      const Expr is_over = less(number, launch_.phase);
      const Expr is_stored = both(is_over, less(1, launch_.pieces));
      const Expr steps = select(both(is_reached, negation(is_stored)), step_count_, 0);
      std::vector<Partial>& partials = results.emplace_back(
          sweep(scope, row, table.passes[number], traversal(builder, row, piece, steps)));
      if (!partials.empty()) {
        const Pieces& pieces = pieces_[number];
        add_stored(builder, row.place(), pieces, select(is_stored, launch_.pieces, 0), partials);
        launch_.team.merge(builder, partials);
        pieces.store(builder, table, partials, piece, row.place(), both(leads, negation(is_over)));
        is_reached = is_over;
      }
    }

    builder.when(
        table.row_writes.empty() ? 0 : sym::all_of({is_reached, leads, equal(piece, 0)}), [&] {
          Site row = row_so_far();
          std::ranges::for_each(table.row_writes, [&](const Write& write) { row.write(write); });
        });
  }

  /// The pieces interleave.
  Traversal traversal(KernelBuilder& builder, Site& row, const Expr& piece,
                      const Expr& steps) const {
    const auto sweep = [=, this, &builder, &row](const Pass&, const Visit& visit) {
      const VariableTeam& team = launch_.team;
      builder.loop(piece * team.size + team.member, steps, max(launch_.pieces, 1) * team.size,
                   [&](const Expr& step) {
                     std::vector<Site> sites = steps_.sites(builder, row, step);
                     visit(sites);
                   });
    };
    return {.sweep = sweep, .wide_sums = wide_sums_};
  }

  /// Adds this member's share of the first `count` pieces.
  void add_stored(KernelBuilder& builder, const Position& row, const Pieces& pieces,
                  const Expr& count, std::vector<Partial>& partials) const {
    std::vector<Accumulator> totals;
    for (const Partial& partial : partials) {
      totals.emplace_back(builder, partial);
    }
    builder.loop(launch_.team.member, count, launch_.team.size, [&](const Expr& piece) {
      auto buffer = pieces.parts.begin();
      for (Accumulator& total : totals) {
        State state;
        while (state.size() < total.size()) {
          state.push_back(
              builder.load({*buffer++, piece * launch_.table.rows + row.index, row.exists}));
        }
        total.add(std::move(state));
      }
    });
    partials = partials_of(totals);
  }

  GeneralLaunch launch_;
  const Steps steps_;
  const bool wide_sums_;
  Expr step_count_;
  /// For each pass.
  std::vector<Pieces> pieces_;
};

}  // namespace

void offer_general(Offers& offers, Table table, const Expr& along) {
  offers.add("general", share(std::move(table)),
             general_tiling(along, step_elements, offers.target()),
             [](const auto&... arguments) { return GeneralKernel(arguments...).run(); });
}

}  // namespace braze::schedule
