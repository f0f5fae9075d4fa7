// Rows that several blocks share. Each round does the first pass of what is left of the formula,
// and leaves a formula that reads that pass's results from scratch memory.
#include <algorithm>
#include <map>

#include "schedule/gpu/pieces.h"
#include "schedule/gpu/walk.h"
#include "schedule/reduce/gpu_kernels.h"

namespace braze::schedule {
namespace {

class Splitter {
 public:
  Splitter(Table table, const Tiling& tiling, const device::Target& target, const Expr& splits)
      : table_(std::move(table)), tiling_(tiling), target_(target) {
    steps_ = max(ceil_div(table_.columns, tiling.step() * tiling.column_lanes()), 1);
    pieces_ = ceil_div(steps_, max(ceil_div(steps_, max(splits, 1)), 1));
  }

  Kernels run() && {
    for (bool backwards = false; !table_.passes.empty(); backwards = !backwards) {
      const Pieces pieces(result_, table_, pieces_);
      result_.kernels.push_back(sweep_pieces(pieces, backwards));
      if (pieces.parts.empty()) {
        break;
      }

      const std::map<TermId, int> carried = add_carried_buffers();
      result_.kernels.push_back(merge_pieces(table_, pieces, tiling_, target_, carried));
      table_ = remainder(carried);
    }
    return std::move(result_);
  }

 private:
  /// A scratch buffer for each value of the row that the first pass yields and something later
  /// needs.
  std::map<TermId, int> add_carried_buffers() {
    std::map<TermId, int> carried;
    const auto is_yielded = [&](TermId id) {
      const Term& term = table_.formula[id];
      return table_.waits_for[id] == 1 && !table_.varies[id] && term.as<Check>() == nullptr;
    };
    const auto carry = [&](TermId id) {
      if (is_yielded(id) && !carried.contains(id)) {
        carried[id] = add_scratch(result_, table_.formula, table_.formula[id].type, table_.rows);
      }
    };

    for (TermId id = 0; id < table_.formula.terms.size(); ++id) {
      if (!is_yielded(id)) {
        std::ranges::for_each(table_.formula[id].operands, carry);
      }
    }
    for (const Write& write : table_.formula.writes) {
      if (write.per_element) {
        carry(write.value);
      }
    }
    return carried;
  }

  loops::Kernel sweep_pieces(const Pieces& pieces, bool backwards) {
    // The pieces that are reduced interleave, so that all blocks move through memory together. With
    // nothing to merge, each step can be a piece.
    const bool spreads = pieces.parts.empty();
    Walk walk(table_, tiling_, target_, spreads ? "spread" : "pieces", spreads ? steps_ : pieces_);
    KernelBuilder& builder = walk.scope().builder;

    walk.for_each_row(
        [&](Site& row, const Expr& piece) {
          const Traversal traversal = walk.streaming(
              row, {piece, tiling_.step(), spreads ? std::nullopt : std::optional(pieces_)});
          std::vector<Partial> partials = sweep(walk.scope(), row, table_.passes[0], traversal);
          traversal.merge(partials);
          pieces.store(builder, table_, partials, piece, row.place(),
                       equal(tiling_.team.member(), 0));
        },
        backwards ? Walk::Order::backwards : Walk::Order::by_piece);
    return std::move(walk).finish();
  }

  Table remainder(const std::map<TermId, int>& carried) const {
    Formula formula = table_.formula;
    std::erase_if(formula.writes,
                  [&](const Write& write) { return is_written_by_merge(table_, write); });
    formula = rewrite_terms(formula, [&](TermId id, TermTable& terms, const Remake&) {
      const auto found = carried.find(id);
      return found == carried.end()
                 ? std::nullopt
                 : std::optional(terms.add(
                       {Read{found->second, row_index(), 1}, {}, table_.formula[id].type}));
    });
    return make_table(std::move(formula), table_.rows, table_.columns);
  }

  Table table_;
  const Tiling& tiling_;
  const device::Target& target_;
  /// The steps of each row.
  Expr steps_;
  Expr pieces_;
  Kernels result_;
};

}  // namespace

Kernels split_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                   const Expr& splits) {
  return Splitter(table, tiling, target, splits).run();
}

void offer_split_rows(Offers& offers, const std::string& name, const SharedTable& table,
                      const Tiling& tiling, const Expr& splits) {
  offers.add(name, table, tiling,
             [splits](const auto&... arguments) { return split_rows(arguments..., splits); });
}

}  // namespace braze::schedule
