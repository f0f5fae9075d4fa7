#include "schedule/matmul/consumers.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "schedule/formula/merge_passes.h"
#include "schedule/gpu/pieces.h"
#include "schedule/scatter/rules.h"
#include "schedule/tile/epilogue.h"

namespace braze::schedule {
namespace {

using Runs = std::span<const Contraction::Sums>;

/// A piece of a tile that is loaded by itself, and a part's turn in the fragments, have whole
/// groups of so many columns.
constexpr int column_group = 8;
/// What a view's box starts at a multiple of.
constexpr int box_alignment = 16;

/// Of a thread's results, which wait in registers while it finishes a row. More would spill.
constexpr std::size_t most_waiting_bytes = 512;

/// Of each column. The kernel that merges them is for few, and would take longer with more than
/// reading the result again does.
constexpr int most_column_pieces = 2048;

Expr row_of(const Contraction& contraction, const Contraction::Run& run) {
  return (contraction.batch == 1 ? 0 : run.batch) * contraction.m + run.row;
}

/// Gives the site the sums of one place.
void define_sums(Scope& scope, Site& site, const Consumers& consumers, Runs parts) {
  const Formula& formula = scope.table.formula;
  for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
    if (const std::optional<int> part = consumers.part_read_by(formula[id])) {
      site.define(id, scope.builder.cast(parts[*part].values, formula[id].type));
    }
  }
}

void finish_pointwise(KernelBuilder& builder, const Contraction& contraction,
                      const Consumers& consumers, const Consumers::Work& work, Runs runs) {
  Scope scope(work.table, builder);
  std::deque<Site> rows;
  std::deque<Site> sites;
  for (; !runs.empty(); runs = runs.subspan(consumers.parts.count)) {
    const Contraction::Run& run = runs[0].run;
    const Expr row = row_of(contraction, run);
    const Expr exists = substitute(work.exists, {{row_index(), row}, {column_index(), run.column}});
    Site& site =
        sites.emplace_back(rows.emplace_back(scope, Position{row, both(run.exists, exists)}),
                           Position{run.column, 1, {column_index(), run.lanes}});
    define_sums(scope, site, consumers, runs);
    for (const Write& write : work.table.formula.writes) {
      site[write.value];
    }
  }
  for (Site& site : sites) {
    write_or_update(scope, site);
  }
}

/// The threads that share a row of a tile reduce it together.
class RowFinisher {
 public:
  RowFinisher(KernelBuilder& builder, const Contraction& contraction, const Consumers& consumers,
              const Table& table, const MatrixTiling& tiling, const device::Target& target,
              Runs runs)
      : scope_(table, builder),
        first_(runs[0].run),
        team_{tiling.sums.columns.threads},
        row_(scope_, {row_of(contraction, first_), less(first_.row, contraction.m)}) {
    sites_.reserve(runs.size());
    for (const Contraction::Sums& sums : runs) {
      const Contraction::Run& run = sums.run;
      sites_.emplace_back(row_, Position{run.column, run.exists, {column_index(), run.lanes}});
      define_sums(scope_, sites_.back(), consumers, {&sums, 1});
    }
    traversal_ = {[this](const Pass&, const Visit& visit) { visit(sites_); },
                  [&, this](std::vector<Partial>& partials) {
                    team_.merge(scope_.builder, target, partials, /*for_all=*/true);
                    if (team_.needs_barrier(target)) {
                      scope_.builder.barrier();
                    }
                    merge_cluster(scope_.builder, partials, team_.size);
                  }};
  }

  void finish_whole_row() {
    compute_row(scope_, row_, traversal_, both(first_.exists, equal(first_.column, 0)));
  }

  void finish_piece(const Pieces& pieces, int columns) {
    const Table& table = scope_.table;
    std::vector<Partial> partials = sweep(scope_, row_, table.passes[0], traversal_);
    traversal_.merge(partials);
    pieces.store(scope_.builder, table, partials, first_.column / columns, row_.place(),
                 both(first_.exists, equal(team_.member(), 0)));
  }

 private:
  Scope scope_;
  const Contraction::Run& first_;
  const Team team_;
  Site row_;
  std::vector<Site> sites_;
  Traversal traversal_;
};

/// The reads of a table over the result's columns that Contraction::Streams stands for.
std::vector<TermId> streamed_reads(const Consumers& consumers) {
  const Table& table = consumers.works[0].table;
  std::vector<TermId> reads;
  for (TermId id = 0; id < std::ssize(table.formula.terms); ++id) {
    if (is_streamed(table, id) && table.formula[id].operands.empty() &&
        !consumers.part_read_by(table.formula[id])) {
      reads.push_back(id);
    }
  }
  return reads;
}

/// In such a table.
Position columns_of(const Contraction::Run& run, const Table& table) {
  return {run.column, less(run.column, table.rows), {row_index(), run.lanes}};
}

void load_streams_for_columns(Contraction::Streams& streams, const Consumers& consumers) {
  const std::vector<TermId> reads = streamed_reads(consumers);
  for (const TermId id : reads) {
    streams.types.push_back(consumers.works[0].table.formula[id].type);
  }
  streams.load = [reads, table = consumers.works[0].table](KernelBuilder& builder,
                                                           const Contraction::Run& run) {
    Scope scope(table, builder);
    Site columns(scope, columns_of(run, table));
    Site site(columns, {run.row, run.exists});
    std::vector<Value> values;
    for (const TermId id : reads) {
      values.push_back(builder.widen(site[id], run.lanes));
    }
    return values;
  };
}

/// The threads of a warp that have the same columns reduce their rows to a piece.
void finish_columns(Scope& scope, const Consumers& consumers, const ColumnShare& share,
                    const Pieces& pieces, const device::Target& target, Runs runs) {
  const Contraction::Run& first = runs[0].run;
  const std::vector<TermId> reads = streamed_reads(consumers);
  Site columns(scope, columns_of(first, scope.table));
  std::vector<Site> sites;
  sites.reserve(runs.size());
  for (const Contraction::Sums& sums : runs) {
    Site& site = sites.emplace_back(columns, Position{sums.run.row, sums.run.exists});
    define_sums(scope, site, consumers, {&sums, 1});
    for (std::size_t i = 0; i < sums.streamed.size(); ++i) {
      site.define(reads[i], sums.streamed[i]);
    }
  }

  std::vector<Partial> partials =
      sweep(scope, columns, scope.table.passes[0],
            {.sweep = [&](const Pass&, const Visit& visit) { visit(sites); },
             .partial_lanes = first.lanes});
  const Team team = {share.threads, share.apart};
  team.merge(scope.builder, target, partials, /*for_all=*/false);
  pieces.store(scope.builder, scope.table, partials, first.row / share.rows, columns.place(),
               both(first.exists, equal(team.member(), 0)));
}

/// A sum of exponentials is far more accurate than logits of 16 bits with approximate terms too,
/// and exact ones would take longer than the main loop.
Table in_one_pass(const Table& table, DType sums) {
  Formula formula = merge_passes(table).formula;
  for (Term& term : formula.terms) {
    if (auto* reduce = std::get_if<Reduce>(&term.operation);
        reduce != nullptr && reduce->reducer == Reducer::exponentials && is_half(sums)) {
      reduce->reducer = Reducer::approximate_exponentials;
    }
  }
  return make_table(std::move(formula), table.rows, table.columns);
}

Kernels reduce_in_pieces(Contraction contraction, const Consumers& consumers, Table table,
                         const MatrixTiling& tiling, const MatmulLaunch& launch,
                         const device::Target& target) {
  std::vector<DType>& buffers = table.formula.buffers;
  buffers.clear();
  std::ranges::transform(contraction.kernel.buffers, std::back_inserter(buffers),
                         &loops::Buffer::element);

  Kernels kernels;
  const std::optional<ColumnShare> share =
      consumers.is_transposed ? column_share(contraction, tiling) : std::nullopt;
  const Pieces pieces(kernels, table,
                      ceil_div(table.columns, share ? share->rows : tiling.columns()));
  contraction.kernel = kernel_taking(contraction.kernel.name, buffers, table.formula.sizes);
  contraction.epilogue.finish = [&](KernelBuilder& builder, Runs runs) {
    if (share) {
      Scope scope(table, builder);
      finish_columns(scope, consumers, *share, pieces, target, runs);
    } else {
      RowFinisher(builder, contraction, consumers, table, tiling, target, runs)
          .finish_piece(pieces, tiling.columns());
    }
  };

  const Tiling sweep = {
      .lanes = {row_index()}, .condition = launch.condition, .index_type = launch.index_type};
  kernels.kernels = {gpu_matmul(contraction, tiling, launch),
                     merge_pieces(table, pieces, sweep, target)};
  return kernels;
}

}  // namespace

Contraction with_consumers(Contraction contraction, const Consumers& consumers,
                           const device::Target& target) {
  Contraction::Epilogue& epilogue = contraction.epilogue;
  epilogue.parts = consumers.parts;
  const Expr along = consumers.is_transposed ? row_index() : column_index();
  for (const auto& [table, exists] : consumers.works) {
    epilogue.lanes = std::max(epilogue.lanes, natural_lanes(table, along, target.vector_bytes));
    std::ranges::copy(table.formula.spans, std::back_inserter(contraction.spans));
  }
  std::string& name = contraction.kernel.name;
  name = kernel_name(name.substr(0, name.find('_')), consumers.works[0].table.formula);

  epilogue.takes_runs = [consumers, along](int count) {
    const Lanes lanes = {along, count};
    std::vector<Expr> needs = {consumers.parts.count > 1 ? divisible(consumers.parts.width, count)
                                                         : 1};
    for (const auto& [table, exists] : consumers.works) {
      needs.insert(needs.end(), {lanes.best_case(table), lanes.uniform(exists)});
      for (const Write& write : table.formula.writes) {
        needs.push_back(write.per_element ? lanes.contiguous(write.offset) : 1);
      }
    }
    return all_of(needs);
  };
  // Their tables have terms of their own for what the plain epilogue reads.
  epilogue.streams = {consumers.parts.count == 1 ? epilogue.streams.prefetch : nullptr};
  if (consumers.is_transposed) {
    load_streams_for_columns(epilogue.streams, consumers);
  }
  return contraction;
}

bool needs_whole_rows(const Consumers& consumers) {
  return consumers.reduces() && merge_passes(consumers.works[0].table).passes.size() > 1;
}

int mailbox_bytes(const Consumers& consumers, int cluster) {
  // Each of 96 teams has two letters from each block. The tiles behind them are aligned.
  const int letters = 96 * 2 * cluster;
  const Formula& formula = consumers.works[0].table.formula;
  std::size_t bytes = 0;
  for (const Term& term : formula.terms) {
    bytes += term.as<Reduce>() != nullptr ? size_of(term.type) : 0;
  }
  return static_cast<int>(std::bit_ceil(bytes)) * letters + 2048;
}

Expr arrange_for(const Consumers& consumers, const Contraction& contraction, MatrixTiling& tiling) {
  if (consumers.is_transposed) {
    tiling.finishes_columns = true;
    const std::optional<ColumnShare> share = column_share(contraction, tiling);
    return share && contraction.batch == 1
               ? less_equal(contraction.m, most_column_pieces * share->rows)
               : 0;
  }

  const int columns = tiling.columns();
  if (consumers.reduces()) {
    tiling.finishes_rows = true;
    // The main loop of 8-bit operands is too short to hide several passes over 32-bit results.
    if (size_of(contraction.type) * tiling.sums.slots() > most_waiting_bytes ||
        (needs_whole_rows(consumers) && size_of(contraction.a.type) == 1)) {
      return 0;
    }
    return needs_whole_rows(consumers) ? equal(ceil_div(contraction.n, columns), tiling.cluster)
                                       : 1;
  }

  const auto& [count, width, has_sets] = consumers.parts;
  if (count == 1) {
    return 1;
  }
  tiling.parts = count;
  if (columns % (count * column_group) != 0) {
    return 0;
  }
  if (width.constant() && columns % (count * width.value()) == 0) {
    tiling.places_in_turn = static_cast<int>(width.value());
    return divisible(width, column_group);
  }

  // Each part is a piece of the tile, which has whole lines of weights that run along n.
  tiling.places_in_turn = columns / count;
  const int bytes = static_cast<int>(size_of(contraction.b.type));
  const bool are_lines_whole =
      contraction.b.runs_along_k || tiling.places_in_turn * bytes % bank_row_bytes == 0;
  return sym::all_of({are_lines_whole, divisible(width * bytes, box_alignment),
                      has_sets ? divisible(width, tiling.places_in_turn) : 1});
}

Kernels matmul_with_consumers(Contraction contraction, const Consumers& consumers,
                              const MatrixTiling& tiling, const MatmulLaunch& launch,
                              const device::Target& target) {
  const Table& table = consumers.works[0].table;
  if (consumers.is_transposed) {
    return reduce_in_pieces(contraction, consumers, table, tiling, launch, target);
  }
  if (consumers.reduces() && !needs_whole_rows(consumers) &&
      less_equal(contraction.n, tiling.columns()) != 1) {
    return reduce_in_pieces(contraction, consumers, in_one_pass(table, contraction.type), tiling,
                            launch, target);
  }

  contraction.epilogue.finish = [&](KernelBuilder& builder, Runs runs) {
    if (consumers.reduces()) {
      RowFinisher(builder, contraction, consumers, table, tiling, target, runs).finish_whole_row();
      return;
    }
    for (const Consumers::Work& work : consumers.works) {
      finish_pointwise(builder, contraction, consumers, work, runs);
    }
  };
  return {{gpu_matmul(contraction, tiling, launch)}};
}

}  // namespace braze::schedule
