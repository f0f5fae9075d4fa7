// Short rows of any length. A row starts anywhere, but a run of eight of them starts aligned, so a
// block moves such a run as a flat span, and its teams work on the rows in shared memory.
#include "schedule/gpu/spans.h"
#include "schedule/gpu/walk.h"
#include "schedule/reduce/gpu_kernels.h"

namespace braze::schedule {
namespace {

Expr flat_offset(const Table& table) {
  return row_index() * table.columns + column_index();
}

bool is_flat(const Table& table, const Term& term) {
  const auto* read = term.as<Read>();
  return read != nullptr && read->offset == flat_offset(table) && read->condition == 1;
}

bool is_flat(const Table& table, const Write& write) {
  return write.per_element && write.offset == flat_offset(table);
}

class Stager {
 public:
  Stager(const Table& table, const Tiling& tiling, const device::Target& target, int span_lanes,
         int rows_each)
      : tiling_(tiling),
        target_(target),
        lanes_(span_lanes),
        teams_(tiling.threads / tiling.team.size),
        rows_(teams_ * rows_each),
        first_row_(loops::block_index() * rows_),
        spans_(table.formula),
        table_(redirect(table)),
        scope_(table_, start_kernel(table, tiling, "staged", ceil_div(table.rows, rows_))),
        builder_(scope_.builder) {}

  Kernels run() && {
    spans_.load(builder_);
    compute_rows();
    spans_.store(builder_);
    return {{std::move(builder_).finish()}};
  }

 private:
  /// The table, with its flat reads and writes going to shared memory.
  Table redirect(Table table) {
    const Expr length = min(table.rows - first_row_, rows_) * table.columns;
    const auto stage = [&](auto& access, bool is_written) {
      spans_.redirect(access, {access.buffer, is_written, first_row_ * table.columns, length,
                               rows_ * tiling_.step(), lanes_});
    };
    for (Term& term : table.formula.terms) {
      if (is_flat(table, term)) {
        stage(std::get<Read>(term.operation), false);
      }
    }
    for (Write& write : table.formula.writes) {
      if (is_flat(table, write)) {
        stage(write, true);
      }
    }
    return make_table(std::move(table.formula), table.rows, table.columns);
  }

  std::vector<Site> columns_of(Site& row) const {
    std::vector<Site> sites;
    for (int i = 0; i < tiling_.unroll; ++i) {
      const Expr column = tiling_.team.member() + i * tiling_.team.size;
      sites.emplace_back(row, Position{column, less(column, table_.columns)});
    }
    return sites;
  }

  void compute_rows() {
    Site any_row(scope_, {0});
    std::vector<Site> constant = columns_of(any_row);
    const std::vector<TermId> constant_reads = reads_of_every_row(table_);
    for (const TermId id : constant_reads) {
      for (Site& site : constant) {
        site[id];
      }
    }
    builder_.barrier();

    builder_.loop(0, rows_, teams_, [&](const Expr& done) {
      const Expr index = first_row_ + done + tiling_.team.number();
      Site row(scope_, {index, less(index, table_.rows)});
      std::vector<Site> sites = columns_of(row);
      for (const TermId id : constant_reads) {
        for (std::size_t i = 0; i < sites.size(); ++i) {
          sites[i].define(id, constant[i][id]);
        }
      }

      const Traversal traversal{.sweep = [&](const Pass&, const Visit& visit) { visit(sites); },
                                .merge =
                                    [&](std::vector<Partial>& partials) {
                                      tiling_.team.merge(builder_, target_, partials,
                                                         /*for_all=*/true);
                                    }};
      compute_row(scope_, row, traversal, equal(tiling_.team.member(), 0));
      if (tiling_.team.needs_barrier(target_)) {
        builder_.barrier();
      }
    });
  }

  const Tiling& tiling_;
  const device::Target& target_;
  const int lanes_;
  const int teams_;
  /// The rows of a block.
  const int rows_;
  const Expr first_row_;

  Spans spans_;
  const Table table_;
  Scope scope_;
  KernelBuilder& builder_;
};

}  // namespace

int staged_bytes(const Table& table) {
  std::size_t bytes = 0;
  for (const Term& term : table.formula.terms) {
    bytes += is_flat(table, term) ? size_of(term.type) : 0;
  }
  for (const Write& write : table.formula.writes) {
    bytes += is_flat(table, write) ? size_of(table.formula.buffers[write.buffer]) : 0;
  }
  return static_cast<int>(bytes);
}

Kernels staged_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                    int span_lanes, int rows_each) {
  return Stager(table, tiling, target, span_lanes, rows_each).run();
}

}  // namespace braze::schedule
