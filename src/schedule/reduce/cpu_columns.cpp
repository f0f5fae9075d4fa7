// Reductions that keep the innermost axis. The table's rows are then neighbours in memory, and a
// vector holds one element of each of several.
#include <algorithm>
#include <map>

#include "schedule/lower/passes.h"
#include "schedule/reduce/cpu_kernels.h"

namespace braze::schedule::cpu {
namespace {

/// Columns that are reduced in registers before the strip's partial results are updated.
constexpr int columns_together = 8;
constexpr int costly_columns_together = 2;
/// How far ahead to prefetch at least, in elements.
constexpr int least_ahead = 1024;

/// For each reduction of a pass, a buffer for each part of its partial result.
using PartialBuffers = std::vector<std::vector<loops::BufferId>>;

/// Some neighbouring rows, with their partial results in local buffers.
class Strip {
 public:
  Strip(Scope& scope, const Nest& nest, const Style& style, Expr outer, Range rows)
      : scope_(scope),
        builder_(scope.builder),
        nest_(nest),
        table_(nest.table),
        style_(style),
        outer_(std::move(outer)),
        rows_(std::move(rows)) {}

  /// Starts the next pass, with each partial result at its reducer's identity.
  void start_pass() {
    PartialBuffers& partial_results = partial_results_.emplace_back();
    for (const Reduction& reduction : pass().reductions) {
      partial_results.emplace_back();
      for (const Scalar& part :
           reducer_identity(reduction.reducer, partial_type(table_, reduction, style_.wide_sums))) {
        const loops::BufferId buffer = partial_results.back().emplace_back(allocate(part.type()));
        for_each_slot([&](const Expr& slot) {
          builder_.store({buffer, slot}, builder_.literal(part, style_.lanes));
        });
      }
    }
  }

  void sweep(const Range& columns) {
    keep_row_terms();
    const int together = pass().reductions.empty() || style_.lanes == 1 ? 1
                         : is_costly(table_, pass())                    ? costly_columns_together
                                                                        : columns_together;
    const Expr whole = columns.begin + max(columns.end - columns.begin, 0) / together * together;
    sweep_columns({columns.begin, whole}, together);
    if (together > 1) {
      sweep_columns({whole, columns.end}, 1);
    }
  }

  /// Stores the pass's partial results from `offset` on in scratch buffers, from `buffer` on.
  void store_partials(int buffer, const Expr& offset) {
    for_each_vector([&](Site& row, const Expr& slot) {
      int next = buffer;
      for (const auto& parts : partial_results_.back()) {
        for (const Value& part : load(parts, slot)) {
          builder_.store({next++, offset + row.place().index, 1, row.place().count}, part);
        }
      }
    });
  }

  /// Merges what store_partials left into the pass's partial results.
  void merge_partials(int buffer, const Expr& offset) {
    for_each_vector([&](Site& row, const Expr& slot) {
      int next = buffer;
      for (std::size_t i = 0; i < pass().reductions.size(); ++i) {
        State state;
        while (state.size() < partial_results_.back()[i].size()) {
          state.push_back(builder_.load({next++, offset + row.place().index, 1, row.place().count},
                                        style_.lanes));
        }
        add(i, slot, state);
      }
    });
  }

  void finish_pass() { ++passes_done_; }

  void write_rows() {
    for_each_vector([&](Site& row, const Expr&) {
      for (const Write& write : table_.row_writes) {
        row.write(write);
      }
    });
  }

 private:
  using Visit = std::function<void(Site& row, const Expr& slot)>;

  const Pass& pass() const { return table_.passes[passes_done_]; }
  Expr length() const { return max(rows_.end - rows_.begin, 0); }

  loops::BufferId allocate(DType type) {
    return builder_.allocate("strip", loops::Space::local, type, max_strip);
  }

  State load(const std::vector<loops::BufferId>& parts, const Expr& slot) {
    State state;
    for (const loops::BufferId part : parts) {
      state.push_back(builder_.load({part, slot}, style_.lanes));
    }
    return state;
  }

  void add(std::size_t reduction, const Expr& slot, State state) {
    const std::vector<loops::BufferId>& parts = partial_results_.back()[reduction];
    const State before = load(parts, slot);
    for (std::size_t i = 0; i < state.size(); ++i) {
      state[i] = builder_.cast(state[i], before[i].type.element);
    }
    state = merge(builder_, pass().reductions[reduction].reducer, before, state);
    for (std::size_t i = 0; i < state.size(); ++i) {
      builder_.store({parts[i], slot}, builder_.widen(state[i], style_.lanes));
    }
  }

  void for_each_slot(const std::function<void(const Expr&)>& body) {
    builder_.loop(0, length(), style_.lanes, body);
  }

  /// Defines more than most callers use, and leaves the rest to dead code removal.
  void visit_vector(const Expr& slot, bool is_whole, const Visit& visit) {
    Site row(scope_, {rows_.begin + slot, 1, lanes_along(row_index(), style_.lanes),
                      is_whole ? std::nullopt : std::optional(length() - slot)});
    row.bind(outer_index(), outer_);
    for (std::size_t done = 0; done < passes_done_; ++done) {
      std::vector<Partial> totals;
      for (std::size_t i = 0; i < partial_results_[done].size(); ++i) {
        totals.push_back(
            {table_.passes[done].reductions[i].reducer, load(partial_results_[done][i], slot)});
      }
      define_results(scope_, row, table_.passes[done], totals);
    }
    for (const auto& [id, buffer] : kept_) {
      row.define(id, builder_.load({buffer, slot}, style_.lanes));
    }
    visit(row, slot);
  }

  void for_each_vector(const Visit& visit) {
    for_each_slot([&](const Expr& slot) { visit_vector(slot, false, visit); });
  }

  /// What follows from the earlier passes' results is computed once, not for every column.
  void keep_row_terms() {
    std::map<TermId, loops::BufferId> more;
    for (const TermId id : pass().row_terms) {
      const Term& term = table_.formula[id];
      if (table_.waits_for[id] > 0 && term.as<Check>() == nullptr && !kept_.contains(id)) {
        more[id] = allocate(term.type);
      }
    }
    for_each_vector([&](Site& row, const Expr& slot) {
      for (const auto& [id, buffer] : more) {
        builder_.store({buffer, slot}, builder_.widen(row[id], style_.lanes));
      }
    });
    kept_.merge(more);
  }

  void sweep_columns(const Range& columns, int together) {
    const Expr ahead = builder_.name(max(least_ahead / max(length(), 1), together));
    builder_.loop(columns.begin, columns.end, together, [&](const Expr& first) {
      const Visit visit = [&](Site& row, const Expr& slot) {
        std::vector<Site> sites;
        for (int i = 0; i < together; ++i) {
          sites.emplace_back(row, Position{first + i});
        }
        visit_sites(sites, slot, ahead);
      };

      if (pass().writes.empty()) {
        for_each_vector(visit);
        return;
      }
      // Only a whole vector can have a streaming store.
      const Expr whole = length() / style_.lanes * style_.lanes;
      builder_.loop(0, whole, style_.lanes,
                    [&](const Expr& slot) { visit_vector(slot, true, visit); });
      builder_.when(less(whole, length()), [&] { visit_vector(whole, false, visit); });
    });
  }

  void visit_sites(std::span<Site> sites, const Expr& slot, const Expr& ahead) {
    for (const TermId id : pass().terms) {
      for (const Site& site : sites) {
        if (style_.prefetches && is_stream(nest_, id, row_index())) {
          prefetch(scope_, site, id, {{column_index(), column_index() + ahead}});
        }
      }
    }

    for (std::size_t i = 0; i < pass().reductions.size(); ++i) {
      std::vector<Elements> elements;
      for (Site& site : sites) {
        elements.push_back(elements_at(builder_, site, pass().reductions[i]));
      }
      add(i, slot, reduce_elements(builder_, pass().reductions[i].reducer, elements, false));
    }
    for (Site& site : sites) {
      site.write(pass().writes);
    }
  }

  Scope& scope_;
  KernelBuilder& builder_;
  const Nest& nest_;
  const Table& table_;
  const Style& style_;
  Expr outer_;
  Range rows_;

  std::size_t passes_done_ = 0;
  /// For each pass that has been started.
  std::vector<PartialBuffers> partial_results_;
  std::map<TermId, loops::BufferId> kept_;
};

/// A kernel for each pass, in which every thread takes a run of the columns, and one for the rows'
/// own writes. Each starts by merging the partial results that the earlier kernels left.
Kernels split_columns(const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  const Expr pieces = useful_threads(nest, style);
  const Strips strips(nest, style.lanes, 1);

  // Each scratch buffer is [piece, outer, row].
  Kernels result;
  std::vector<int> first_buffers;
  for (const Pass& pass : table.passes) {
    first_buffers.push_back(static_cast<int>(table.formula.buffers.size() + result.scratch.size()));
    for (const Reduction& reduction : pass.reductions) {
      for (const Scalar& part :
           reducer_identity(reduction.reducer, partial_type(table, reduction, style.wide_sums))) {
        result.scratch.push_back({part.type(), pieces * nest.outers * table.rows});
      }
    }
  }

  const std::size_t passes = table.passes.size();
  for (std::size_t done = 0; done < passes + (table.row_writes.empty() ? 0 : 1); ++done) {
    Scope scope(table,
                start_kernel("pieces", nest, style, done < passes ? pieces : 1, result.scratch));
    scope.builder.loop(0, strips.count, 1, [&](const Expr& number) {
      const Expr outer = strips.outer(scope.builder, number);
      Strip strip(scope, nest, style, outer, strips.range(scope.builder, number));
      const auto offset = [&](const Expr& piece) {
        return (piece * nest.outers + outer) * table.rows;
      };
      for (std::size_t pass = 0; pass < done; ++pass) {
        strip.start_pass();
        scope.builder.loop(0, pieces, 1, [&](const Expr& piece) {
          strip.merge_partials(first_buffers[pass], offset(piece));
        });
        strip.finish_pass();
      }

      if (done < passes) {
        strip.start_pass();
        strip.sweep(share_of(scope.builder, table.columns));
        strip.store_partials(first_buffers[done], offset(loops::block_index()));
      } else {
        strip.write_rows();
      }
    });
    result.kernels.push_back(std::move(scope.builder).finish());
  }
  return result;
}

}  // namespace

Kernels columns(const Nest& nest, const Style& style) {
  if (style.splits) {
    return split_columns(nest, style);
  }

  const Table& table = nest.table;
  const Strips strips(nest, style.lanes, useful_threads(nest, style));
  Scope scope(table, start_kernel("columns", nest, style, blocks_for(nest, style, strips.count)));

  strips.for_each_in_share(scope.builder, [&](const Expr& outer, const Range& rows) {
    Strip strip(scope, nest, style, outer, rows);
    for (std::size_t pass = 0; pass < table.passes.size(); ++pass) {
      strip.start_pass();
      strip.sweep({0, table.columns});
      strip.finish_pass();
    }
    strip.write_rows();
  });
  return {{std::move(scope.builder).finish()}};
}

}  // namespace braze::schedule::cpu
