// Kernels whose vectors run along the rows.
#include <algorithm>
#include <map>

#include "schedule/cpu/row_sweeper.h"
#include "schedule/crossing.h"

namespace braze::schedule::cpu {
namespace {

/// How far ahead to prefetch at least, in elements: what memory delivers while one read is under
/// way.
constexpr int least_ahead = 1024;

/// The costly terms that several passes need. The first leaves each in a row of the thread's own
/// scratch memory, which stays in the cache.
class KeptTerms {
 public:
  KeptTerms(const Nest& nest, const Style& style, const Expr& blocks, Kernels& kernels)
      : nest_(nest), pitch_((nest.segments * nest.table.columns / style.lanes + 1) * style.lanes) {
    const Table& table = nest.table;
    std::map<TermId, const Pass*> first_use;
    for (const Pass& pass : table.passes) {
      for (const TermId id : pass.terms) {
        const auto* apply = table.formula[id].as<Apply>();
        if (style.lanes > 1 && apply != nullptr && info(apply->op).costly &&
            !first_use.try_emplace(id, &pass).second && !kept_.contains(id)) {
          kept_[id] = {static_cast<int>(table.formula.buffers.size() + kernels.scratch.size()),
                       first_use[id]};
          kernels.scratch.push_back({table.formula[id].type, pitch_ * blocks});
        }
      }
    }
  }

  void visit(KernelBuilder& builder, const Pass& pass, Site& site) const {
    const Expr column = site.at(segment_index() * nest_.table.columns + column_index(), 0);
    for (const auto& [id, kept] : kept_) {
      const loops::Access access{kept.buffer, loops::block_index() * pitch_ + column, 1,
                                 site.place().count};
      if (kept.source == &pass) {
        builder.store(access, builder.widen(site[id], site.lanes()));
      } else if (kept.source < &pass) {
        site.define(id, builder.load(access, site.lanes()));
      }
    }
  }

 private:
  struct Kept {
    loops::BufferId buffer;
    const Pass* source;
  };

  const Nest& nest_;
  Expr pitch_;
  std::map<TermId, Kept> kept_;
};

/// A thread's summaries of each column over its rows. Those of a run of rows are kept in the terms'
/// own types, and then join the totals, which are the kernels' first scratch buffers.
class ColumnSummaries {
 public:
  /// Sums of f32 are accurate for this many, and then go on in f64.
  static constexpr int run_rows = 256;

  ColumnSummaries(const Table& table, const Pass& pass, std::span<const TermId> operands, int lanes,
                  const Expr& blocks, Kernels& kernels)
      : columns_(table.columns), lanes_(lanes) {
    const auto first = static_cast<int>(table.formula.buffers.size());
    for (int i = 0; i < std::ssize(operands); ++i) {
      all_.push_back({pass.reductions[i].summary, operands[i], first + i,
                      first + static_cast<int>(kernels.scratch.size())});
      kernels.scratch.push_back({table.formula[operands[i]].type, pitch() * blocks});
    }
  }

  void start(KernelBuilder& builder) const {
    for_each_vector(builder, [&](const Kept& kept, const auto& total, const auto& run) {
      clear(builder, kept.summary, total);
      clear(builder, kept.summary, run);
    });
  }

  void add(KernelBuilder& builder, Site& site) const {
    for (const Kept& kept : all_) {
      const Expr slot = loops::block_index() * pitch() + site.place().index;
      join(builder, kept.summary, {kept.run, slot, 1, site.place().count},
           builder.widen(site[kept.operand], site.lanes()));
    }
  }

  void finish_run(KernelBuilder& builder) const {
    for_each_vector(builder, [&](const Kept& kept, const auto& total, const auto& run) {
      join(builder, kept.summary, total, builder.load(run, lanes_));
      clear(builder, kept.summary, run);
    });
  }

 private:
  struct Kept {
    Summary summary;
    TermId operand;
    loops::BufferId total;
    loops::BufferId run;
  };

  /// No two threads share a line.
  Expr pitch() const { return (columns_ / lanes_ + 2) * lanes_; }

  template <typename Body>
  void for_each_vector(KernelBuilder& builder, const Body& body) const {
    const Expr block = loops::block_index();
    builder.loop(0, columns_, lanes_, [&](const Expr& column) {
      for (const Kept& kept : all_) {
        body(kept, loops::Access{kept.total, block * columns_ + column, 1, columns_ - column},
             loops::Access{kept.run, block * pitch() + column});
      }
    });
  }

  void clear(KernelBuilder& builder, Summary summary, const loops::Access& where) const {
    const DType type = builder.kernel().buffers[where.buffer].element;
    builder.store(where, builder.literal(empty_summary(summary, type)[0], lanes_));
  }

  static void join(KernelBuilder& builder, Summary summary, const loops::Access& where,
                   Value more) {
    const Value before = builder.load(where, more.type.lanes);
    builder.store(where, builder.apply(operation_of(summary),
                                       {before, builder.cast(more, before.type.element)}));
  }

  Expr columns_;
  int lanes_;
  std::vector<Kept> all_;
};

/// Memory would be idle during the later passes, so the longest of them fetches a row to come.
const Pass* prefetching_pass(const Table& table) {
  const auto later = std::span(table.passes).subspan(std::min<std::size_t>(table.passes.size(), 1));
  const auto costly =
      std::ranges::find_if(later, [&](const Pass& pass) { return is_costly(table, pass); });
  return costly != later.end() ? &*costly : later.empty() ? nullptr : &later.back();
}

void prefetch_streams(Scope& scope, const Nest& nest, const Site& site,
                      const sym::Substitution& further) {
  for (TermId id = 0; id < nest.table.formula.terms.size(); ++id) {
    if (site.lanes() > 1 && is_stream(nest, id, column_index())) {
      prefetch(scope, site, id, further);
    }
  }
}

void write_row(const Table& table, Site& row) {
  for (const Write& write : table.row_writes) {
    row.write(write);
  }
}

/// All of a row's passes and writes. `also` is handed each site of the last pass.
void compute_row(Scope& scope, const Nest& nest, const Style& style, const KeptTerms& kept,
                 Site& row, const RowSweeper::Hook& also = {}) {
  const Table& table = nest.table;
  const Expr rows_ahead = least_ahead / max(nest.segments * table.columns, 1) + 1;
  for (const Pass& pass : table.passes) {
    const auto visit = [&](Site& site) {
      kept.visit(scope.builder, pass, site);
      if (&pass == prefetching_pass(table)) {
        prefetch_streams(scope, nest, site, {{row_index(), row_index() + rows_ahead}});
      }
      if (also && &pass == &table.passes.back()) {
        also(site);
      }
    };
    define_results(scope, row, pass,
                   RowSweeper(scope, nest, style).sweep(row, pass, {0, table.columns}, visit));
  }
  write_row(table, row);
}

/// This block's part of a segment, in whole vectors.
Range columns_of_block(const KernelBuilder& builder, const Table& table, int lanes) {
  const auto [begin, end] = share_of(builder, ceil_div(table.columns, lanes));
  return {begin * lanes, min(end * lanes, table.columns)};
}

/// A kernel for each pass, in which every thread takes a part of every row, and one for the rows'
/// own writes. Each starts by merging the summaries that the earlier ones left.
class SplitRows {
 public:
  SplitRows(const Nest& nest, const Style& style)
      : nest_(nest), table_(nest.table), style_(style), pieces_(useful_threads(nest, style)) {
    for (const Pass& pass : table_.passes) {
      first_buffers_.push_back(
          static_cast<int>(table_.formula.buffers.size() + result_.scratch.size()));
      for (const Reduction& reduction : pass.reductions) {
        result_.scratch.push_back({summary_type(table_, reduction, true), pieces_ * table_.rows});
      }
    }
  }

  Kernels run() && {
    for (std::size_t pass = 0; pass < table_.passes.size(); ++pass) {
      add_kernel(pass, pieces_, [&](Scope& scope, Site& row) { sweep_piece(scope, row, pass); });
    }
    if (!table_.row_writes.empty()) {
      add_kernel(table_.passes.size(), 1, [&](Scope&, Site& row) { write_row(table_, row); });
    }
    return std::move(result_);
  }

 private:
  void add_kernel(std::size_t passes_done, const Expr& blocks,
                  const std::function<void(Scope&, Site&)>& body) {
    Scope scope(table_, start_kernel("pieces", nest_, style_, blocks, result_.scratch));
    scope.builder.loop(0, table_.rows, 1, [&](const Expr& index) {
      Site row(scope, {index});
      for (std::size_t pass = 0; pass < passes_done; ++pass) {
        merge_pieces(scope, row, pass);
      }
      body(scope, row);
    });
    result_.kernels.push_back(std::move(scope.builder).finish());
  }

  void sweep_piece(Scope& scope, Site& row, std::size_t pass) const {
    const Range columns = columns_of_block(scope.builder, table_, style_.lanes);
    int buffer = first_buffers_[pass];
    for (const Partial& partial :
         RowSweeper(scope, nest_, style_).sweep(row, table_.passes[pass], columns)) {
      scope.builder.store({buffer++, loops::block_index() * table_.rows + row.place().index},
                          partial.state[0]);
    }
  }

  void merge_pieces(Scope& scope, Site& row, std::size_t pass) const {
    std::vector<Accumulator> totals;
    int buffer = first_buffers_[pass];
    for (const Reduction& reduction : table_.passes[pass].reductions) {
      totals.emplace_back(scope.builder, reduction.summary, summary_type(table_, reduction, true),
                          1);
      scope.builder.loop(0, pieces_, 1, [&](const Expr& piece) {
        totals.back().add({scope.builder.load({buffer, piece * table_.rows + row.place().index})});
      });
      ++buffer;
    }
    define_results(scope, row, table_.passes[pass], partials_of(totals));
  }

  const Nest& nest_;
  const Table& table_;
  const Style& style_;
  Expr pieces_;
  /// For each pass, the first of its scratch buffers, which are [piece, row].
  std::vector<int> first_buffers_;
  Kernels result_;
};

}  // namespace

Kernels pointwise(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const int lanes = style.lanes;
  const Expr per_row = max(ceil_div(table.columns, lanes), 1);
  Scope scope(table, start_kernel("pointwise", nest, style, table.rows * per_row));

  const auto [first, last] = share_of(scope.builder, table.rows * per_row);
  scope.builder.loop(first / per_row, ceil_div(last, per_row), 1, [&](const Expr& index) {
    const Expr before = table.rows == 1 ? 0 : index * per_row;
    const Range columns = {scope.builder.name(max(first - before, 0) * lanes),
                           scope.builder.name(min(max(last - before, 0) * lanes, table.columns))};
    Site row(scope, {index});
    for (const Pass& pass : table.passes) {
      RowSweeper(scope, nest, style).sweep(row, pass, columns);
    }
    write_row(table, row);
  });
  return {{std::move(scope.builder).finish()}};
}

Kernels tiles(const Nest& nest, const Style& style) {
  using device::epilogue_columns;
  using device::epilogue_rows;
  const Table& table = nest.table;
  const Expr across = max(ceil_div(table.columns, epilogue_columns), 1);
  loops::Kernel kernel = start_kernel("epilogue", nest, style, 1);
  kernel.blocks = ceil_div(table.rows, epilogue_rows) * across;
  Scope scope(table, std::move(kernel));

  const Expr top = scope.builder.name(loops::block_index() / across * epilogue_rows);
  const Expr left = scope.builder.name(loops::block_index() % across * epilogue_columns);
  const Expr width = scope.facts.proves(divisible(table.columns, epilogue_columns))
                         ? epilogue_columns
                         : min(table.columns - left, epilogue_columns);
  scope.builder.loop(top, min(top + epilogue_rows, table.rows), 1, [&](const Expr& index) {
    Site row(scope, {index});
    // The tile to the right comes next, once it has been multiplied.
    RowSweeper(scope, nest, style)
        .sweep(row, table.passes[0], {left, left + width}, [&](Site& site) {
          prefetch_streams(scope, nest, site,
                           {{column_index(), column_index() + epilogue_columns}});
        });
  });
  return {{std::move(scope.builder).finish()}};
}

Kernels rows(const Nest& nest, const Style& style) {
  if (style.splits) {
    return SplitRows(nest, style).run();
  }

  const Table& table = nest.table;
  Kernels result;
  const KeptTerms kept(nest, style, min(useful_threads(nest, style), table.rows), result);
  Scope scope(table, start_kernel("rows", nest, style, table.rows, result.scratch));

  const auto [first, last] = share_of(scope.builder, table.rows);
  scope.builder.loop(first, last, 1, [&](const Expr& index) {
    Site row(scope, {index});
    compute_row(scope, nest, style, kept, row);
  });
  result.kernels.push_back(std::move(scope.builder).finish());
  return result;
}

/// This is split columns with another first kernel, which leaves the same summaries.
Kernels both_ways(const Nest& along, const Nest& across, const Style& style) {
  Style split = style;
  split.splits = true;
  Kernels result = columns(across, split);
  const Expr pieces = result.kernels[0].blocks;

  std::vector<TermId> operands;
  Nest nest = along;
  nest.table = with_terms_across(along.table, across.table, operands);
  const Table& table = nest.table;
  const ColumnSummaries summaries(table, across.table.passes[0], operands, style.lanes, pieces,
                                  result);
  const KeptTerms kept(nest, style, pieces, result);
  loops::Kernel kernel = start_kernel("both_ways", nest, style, 1, result.scratch);
  kernel.blocks = pieces;
  Scope scope(table, std::move(kernel));

  summaries.start(scope.builder);
  const Range share = share_of(scope.builder, table.rows);
  scope.builder.loop(share.begin, share.end, ColumnSummaries::run_rows, [&](const Expr& top) {
    scope.builder.loop(top, min(top + ColumnSummaries::run_rows, share.end), 1,
                       [&](const Expr& index) {
                         Site row(scope, {index});
                         for (TermId id = 0; id < table.formula.terms.size(); ++id) {
                           if (!table.varies[id] && table.waits_for[id] == 0) {
                             row[id];
                           }
                         }
                         compute_row(scope, nest, style, kept, row,
                                     [&](Site& site) { summaries.add(scope.builder, site); });
                       });
    summaries.finish_run(scope.builder);
  });
  result.kernels[0] = std::move(scope.builder).finish();
  return result;
}

}  // namespace braze::schedule::cpu
