// A reduction along rows and one across them over one read, as in the backward of a normalisation.
//
// A thread has the same columns in all of its team's rows, and keeps their partial results in
// registers. That leaves room for few threads, so each loads its next row before it works on this
// one.
#include <algorithm>

#include "schedule/gpu/pieces.h"
#include "schedule/gpu/walk.h"
#include "schedule/reduce/crossing.h"
#include "schedule/reduce/gpu_kernels.h"

namespace braze::schedule {
namespace {

class Sweeper {
 public:
  Sweeper(const Table& along, const Table& across, const Tiling& tiling,
          const device::Target& target, const Expr& blocks)
      : table_(with_terms_across(along, across, operands_)),
        reductions_(across.passes[0].reductions),
        tiling_(tiling),
        target_(target),
        walk_(table_, tiling, target, start_kernel(table_, tiling, "both_ways", blocks)),
        builder_(walk_.scope().builder),
        teams_(tiling.threads / tiling.team.size),
        number_(teams_ == 1 ? 0 : tiling.team.number()),
        first_row_(walk_.scope(), {loops::block_index() * teams_ + number_}),
        columns_(walk_.whole_row(first_row_)) {}

  loops::Kernel run(const Pieces& pieces) && {
    const Expr stride = pieces.count * teams_;
    prepare();
    load_ahead(first_row_.place().index);
    builder_.loop(loops::block_index() * teams_, table_.rows, stride,
                  [&](const Expr& first) { compute(first + number_, stride); });
    store_totals(pieces);
    return std::move(walk_).finish();
  }

 private:
  /// A read that is prefetched a row ahead: at one of the thread's columns, or with none, once for
  /// the row.
  struct Ahead {
    TermId id;
    std::optional<std::size_t> column;
    loops::BufferId buffer;
    int lanes;
  };

  /// The sites of one row.
  struct Row {
    Row(Sweeper& sweeper, const Expr& index)
        : site(sweeper.walk_.scope(), {index, less(index, sweeper.table_.rows)}) {
      for (const Site& column : sweeper.columns_) {
        columns.emplace_back(site, column.place());
      }
    }
    Site& at(const Ahead& read) { return read.column ? columns[*read.column] : site; }

    Site site;
    std::vector<Site> columns;
  };

  void prepare() {
    constant_reads_ = reads_of_every_row(table_);
    for (const TermId id : constant_reads_) {
      std::ranges::for_each(columns_, [&](Site& column) { column[id]; });
    }

    for (TermId id = 0; id < table_.formula.terms.size(); ++id) {
      const auto add = [&](std::optional<std::size_t> column, int lanes) {
        ahead_.push_back(
            {id, column,
             builder_.allocate("ahead", loops::Space::local, table_.formula[id].type, lanes),
             lanes});
      };
      if (is_streamed(table_, id)) {
        for (std::size_t i = 0; i < columns_.size(); ++i) {
          add(i, columns_[i].lanes());
        }
      } else if (table_.formula[id].as<Read>() != nullptr && !table_.varies[id]) {
        add(std::nullopt, 1);
      }
    }

    for (const Site& column : columns_) {
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        totals_.emplace_back(builder_, reductions_[i].reducer, table_.formula[operands_[i]].type,
                             column.lanes());
      }
    }
  }

  void load_ahead(const Expr& index) {
    Row row(*this, index);
    for (const Ahead& read : ahead_) {
      builder_.store({read.buffer, 0}, builder_.widen(row.at(read)[read.id], read.lanes));
    }
  }

  /// Registers hold too little of the rows to come to keep memory busy, but the cache has room.
  void prefetch(const Expr& index) {
    Row row(*this, index);
    for (const Ahead& ahead : ahead_) {
      const Term& term = table_.formula[ahead.id];
      const Site& site = row.at(ahead);
      if (site.lanes() > 1 && term.operands.empty()) {
        const Read& read = *term.as<Read>();
        builder_.when(both(site.place().exists, site.at(read.condition, 0)),
                      [&] { builder_.prefetch(read.buffer, site.at(read.offset, 0)); });
      }
    }
  }

  void compute(const Expr& index, const Expr& stride) {
    Row row(*this, index);
    for (const Ahead& read : ahead_) {
      row.at(read).define(read.id, builder_.load({read.buffer, 0}, read.lanes));
    }
    load_ahead(index + stride);
    prefetch(index + 2 * stride);

    auto total = totals_.begin();
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      Site& site = row.columns[column];
      for (const TermId id : constant_reads_) {
        site.define(id, columns_[column][id]);
      }
      // What a column outside the table adds up is never stored, so only the row needs a mask.
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        const Elements elements{builder_.widen(site[operands_[i]], site.lanes()),
                                teams_ == 1 ? std::nullopt : row.site.mask()};
        (total++)->add(reduce_elements(builder_, reductions_[i].reducer, {&elements, 1}, false));
      }
    }

    Traversal traversal = walk_.streaming(row.site, {});
    traversal.sweep = [&](const Pass&, const Visit& visit) { visit(row.columns); };
    compute_row(walk_.scope(), row.site, traversal, equal(tiling_.team.member(), 0));
    if (tiling_.team.needs_barrier(target_)) {
      builder_.barrier();
    }
  }

  /// Calls `store` with each part of the thread's partial results, by its number among the pieces'
  /// parts.
  void for_each_total(const std::function<void(Site&, std::size_t, Value)>& store) {
    auto total = totals_.begin();
    for (Site& column : columns_) {
      std::size_t number = 0;
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        for (const Value& part : (total++)->partial().state) {
          store(column, number++, part);
        }
      }
    }
  }

  void store_totals(const Pieces& pieces) {
    if (teams_ == 1) {
      for_each_total([&](Site& column, std::size_t number, Value part) {
        column.store(pieces.parts[number], row_index() * table_.columns + column_index(), part);
      });
      return;
    }

    // The block's teams merge through shared memory. The offsets there are as aligned as their
    // rows'.
    const Expr start = loops::block_index() * teams_ * table_.columns;
    const Expr base = start / tiling_.lanes.count * tiling_.lanes.count;
    std::vector<loops::BufferId> boards;
    for (const int part : pieces.parts) {
      boards.push_back(builder_.allocate("totals", loops::Space::shared,
                                         table_.formula.buffers[part],
                                         teams_ * table_.columns + tiling_.lanes.count));
    }
    for_each_total([&](Site& column, std::size_t number, Value part) {
      const Position& place = column.place();
      builder_.store(
          {boards[number], start - base + number_ * table_.columns + place.index, place.exists},
          part);
    });
    builder_.barrier();

    builder_.loop(loops::thread_index(), table_.columns, tiling_.threads, [&](const Expr& column) {
      std::size_t first = 0;
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        Accumulator total(builder_, reductions_[i].reducer, table_.formula[operands_[i]].type, 1);
        for (int team = 0; team < teams_; ++team) {
          State state;
          while (state.size() < total.size()) {
            state.push_back(builder_.load(
                {boards[first + state.size()], start - base + team * table_.columns + column}));
          }
          total.add(state);
        }
        for (const Value& part : total.partial().state) {
          builder_.store({pieces.parts[first++], loops::block_index() * table_.columns + column},
                         part);
        }
      }
    });
  }

  std::vector<TermId> operands_;
  const Table table_;
  const std::vector<Reduction>& reductions_;
  const Tiling& tiling_;
  const device::Target& target_;
  Walk walk_;
  KernelBuilder& builder_;

  const int teams_;
  const Expr number_;
  /// This row may lie past the table's end.
  Site first_row_;
  std::vector<Site> columns_;

  std::vector<TermId> constant_reads_;
  std::vector<Ahead> ahead_;
  /// For each column, one for each reduction.
  std::vector<Accumulator> totals_;
};

}  // namespace

Kernels both_ways(const Table& along, const Table& across, const Tiling& tiling,
                  const device::Target& target, const Expr& blocks) {
  Kernels result;
  Table merged = across;
  const Pieces pieces(result, merged, blocks);
  result.kernels.push_back(Sweeper(along, merged, tiling, target, blocks).run(pieces));

  Tiling sweep = tiling;
  sweep.lanes.along = row_index();
  result.kernels.push_back(merge_pieces(merged, pieces, sweep, target));
  return result;
}

}  // namespace braze::schedule
