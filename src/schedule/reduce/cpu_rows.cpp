// Reductions along rows: whole rows for each thread, or a part of every row.
#include "schedule/cpu/row.h"
#include "schedule/reduce/cpu_kernels.h"

namespace braze::schedule::cpu {
namespace {

/// This block's part of a segment, in whole vectors.
Range columns_of_block(KernelBuilder& builder, const Table& table, int lanes) {
  const auto [begin, end] = share_of(builder, ceil_div(table.columns, lanes));
  return {begin * lanes, min(end * lanes, table.columns)};
}

/// A kernel for each pass, in which every thread takes a part of every row, and one for the rows'
/// own writes. Each starts by merging the partial results that the earlier kernels left.
class SplitRows {
 public:
  SplitRows(const Nest& nest, const Style& style)
      : nest_(nest), table_(nest.table), style_(style), pieces_(useful_threads(nest, style)) {
    for (const Pass& pass : table_.passes) {
      first_buffers_.push_back(
          static_cast<int>(table_.formula.buffers.size() + result_.scratch.size()));
      for (const Reduction& reduction : pass.reductions) {
        result_.scratch.push_back({partial_type(table_, reduction, true), pieces_ * table_.rows});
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
      totals.emplace_back(scope.builder, reduction.reducer, partial_type(table_, reduction, true),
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

Kernels rows(const Nest& nest, const Style& style) {
  if (style.splits) {
    return SplitRows(nest, style).run();
  }

  const Table& table = nest.table;
  Kernels result;
  const Expr blocks = blocks_for(nest, style, table.rows);
  const KeptTerms kept(nest, style, blocks, result);
  Scope scope(table, start_kernel("rows", nest, style, blocks, result.scratch));

  const auto [first, last] = share_of(scope.builder, table.rows);
  scope.builder.loop(first, last, 1, [&](const Expr& index) {
    Site row(scope, {index});
    compute_row(scope, nest, style, kept, row, read_ahead(scope, nest, style));
  });
  result.kernels.push_back(std::move(scope.builder).finish());
  return result;
}

}  // namespace braze::schedule::cpu
