#include "schedule/cpu/row.h"

#include <algorithm>

namespace braze::schedule::cpu {
namespace {

/// How far ahead to prefetch at least, in elements: what memory delivers while one read is under
/// way.
constexpr int least_ahead = 1024;
/// A single pass goes through memory about twice as fast.
constexpr int single_pass_ahead = 2 * least_ahead;

/// A read that is an operand of a choice becomes a masked load. On Zen 5, those take 1.7 times as
/// long to come from memory as others.
bool is_chosen(const Formula& formula, TermId id) {
  return std::ranges::any_of(formula.terms, [&](const Term& term) {
    const auto* apply = term.as<Apply>();
    return apply != nullptr && apply->op == ScalarOp::select &&
           std::ranges::count(term.operands, id) != 0;
  });
}

/// Whether the read goes backwards along the rows of a tensor. Each row then starts a new stream.
bool is_mirrored(const Formula& formula, TermId id) {
  const auto* read = formula[id].as<Read>();
  return read != nullptr && formula[id].operands.empty() && mentions(read->offset, row_index()) &&
         !mentions(read->offset + column_index(), column_index());
}

/// Memory would be idle during the later passes, so the longest of them fetches a row to come.
const Pass* prefetching_pass(const Table& table) {
  const auto later = std::span(table.passes).subspan(std::min<std::size_t>(table.passes.size(), 1));
  const auto costly =
      std::ranges::find_if(later, [&](const Pass& pass) { return is_costly(table, pass); });
  return costly != later.end() ? &*costly : later.empty() ? nullptr : &later.back();
}

void prefetch_results(Scope& scope, const Table& table, const Site& site,
                      const sym::Substitution& further) {
  for (const Write& write : table.passes.back().writes) {
    if (site.lanes() > 1) {
      prefetch(scope, site, write.buffer, substitute(write.offset, further));
    }
  }
}

}  // namespace

bool can_fetch_results(const Table& table) {
  const Pass* pass = prefetching_pass(table);
  return pass != nullptr && pass != &table.passes.back();
}

KeptTerms::KeptTerms(const Nest& nest, const Style& style, const Expr& blocks, Kernels& kernels)
    : nest_(nest), pitch_((nest.segments * nest.table.columns / style.lanes + 1) * style.lanes) {
  const Table& table = nest.table;
  std::map<TermId, const Pass*> first_use;
  for (const Pass& pass : table.passes) {
    for (const TermId id : pass.terms) {
      const auto* apply = table.formula[id].as<Apply>();
      if (style.keeps_terms && style.lanes > 1 && apply != nullptr && info(apply->op).costly &&
          !first_use.try_emplace(id, &pass).second && !kept_.contains(id)) {
        kept_[id] = {static_cast<int>(table.formula.buffers.size() + kernels.scratch.size()),
                     first_use[id]};
        kernels.scratch.push_back({table.formula[id].type, pitch_ * blocks});
      }
    }
  }
}

void KeptTerms::visit(KernelBuilder& builder, const Pass& pass, Site& site) const {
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

void prefetch_streams(Scope& scope, const Nest& nest, const Site& site,
                      const sym::Substitution& further) {
  for (TermId id = 0; id < nest.table.formula.terms.size(); ++id) {
    if (site.lanes() > 1 && is_stream(nest, id, column_index())) {
      prefetch(scope, site, id, further);
    }
  }
}

RowSweeper::Hook read_ahead(Scope& scope, const Nest& nest, const Style& style) {
  const Table& table = nest.table;
  if (table.passes.size() != 1 || style.lanes == 1 || nest.segments != 1 ||
      !is_regular(table, column_index())) {
    return {};
  }
  std::vector<TermId> reads;
  std::ranges::copy_if(table.passes[0].terms, std::back_inserter(reads), [&](TermId id) {
    const auto* read = table.formula[id].as<Read>();
    const bool is_slow = is_stream(nest, id, column_index())
                             ? style.streams || is_chosen(table.formula, id)
                             : is_mirrored(table.formula, id);
    return is_slow && read->condition == 1;
  });
  if (reads.empty()) {
    return {};
  }

  const Expr is_long = table.rows == 1 ? 1 : less(2 * single_pass_ahead, table.columns);
  const Expr rows = select(is_long, 0, single_pass_ahead / max(table.columns, 1) + 1);
  const sym::Substitution further = {
      {row_index(), row_index() + rows},
      {column_index(), column_index() + select(is_long, single_pass_ahead, 0)}};
  return [&scope, reads, further](Site& site) {
    std::ranges::for_each(reads, [&](TermId id) { prefetch(scope, site, id, further); });
  };
}

void write_row(const Table& table, Site& row) {
  for (const Write& write : table.row_writes) {
    row.write(write);
  }
}

void compute_row(Scope& scope, const Nest& nest, const Style& style, const KeptTerms& kept,
                 Site& row, const RowSweeper::Hook& also) {
  const Table& table = nest.table;
  const Expr rows_ahead = least_ahead / max(nest.segments * table.columns, 1) + 1;
  for (const Pass& pass : table.passes) {
    const auto visit = [&](Site& site) {
      kept.visit(scope.builder, pass, site);
      if (&pass == prefetching_pass(table) && style.prefetches) {
        prefetch_streams(scope, nest, site, {{row_index(), row_index() + rows_ahead}});
        if (!style.streams && can_fetch_results(table)) {
          prefetch_results(scope, table, site, {{row_index(), row_index() + rows_ahead - 1}});
        }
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

}  // namespace braze::schedule::cpu
