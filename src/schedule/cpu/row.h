// What a thread does with one row: its passes, what it keeps between them, and its own writes.
#pragma once

#include <map>

#include "schedule/cpu/row_sweeper.h"

namespace braze::schedule::cpu {

/// The costly terms that several passes need. The first pass leaves each in a row of the thread's
/// own scratch memory, which stays in the cache.
class KeptTerms {
 public:
  KeptTerms(const Nest& nest, const Style& style, const Expr& blocks, Kernels& kernels);

  void visit(KernelBuilder& builder, const Pass& pass, Site& site) const;

 private:
  struct Kept {
    loops::BufferId buffer;
    const Pass* source;
  };

  const Nest& nest_;
  Expr pitch_;
  std::map<TermId, Kept> kept_;
};

/// All of a row's passes and writes. `also` is handed each site of the last pass.
void compute_row(Scope& scope, const Nest& nest, const Style& style, const KeptTerms& kept,
                 Site& row, const RowSweeper::Hook& also = {});

void write_row(const Table& table, Site& row);

/// Prefetches what each streamed read would touch at the site, with its indices advanced by
/// `further`.
void prefetch_streams(Scope& scope, const Nest& nest, const Site& site,
                      const sym::Substitution& further);

/// For a table of one pass: prefetches what a sweep will read well after the site, wherever the
/// processor's own prefetcher falls short. Null if it does not.
RowSweeper::Hook read_ahead(Scope& scope, const Nest& nest, const Style& style);

}  // namespace braze::schedule::cpu
