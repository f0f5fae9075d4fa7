// Rows that several blocks share. Each round does the first pass of what is left of the formula,
// and leaves a formula that reads that pass's results from scratch memory.
#include <algorithm>
#include <map>

#include "schedule/tiling.h"
#include "schedule/walk.h"

namespace braze::schedule {
namespace {

/// The team that merges a row's summaries. Where rows are neighbours in memory, eight of them fill
/// a 32-byte sector.
Team merging_team(const Tiling& tiling, const device::Target& target) {
  if (target.is_cpu()) {
    return {};
  }
  return tiling.lanes.along == row_index() ? Team{32, 8} : Team{256, 1};
}

class Splitter {
 public:
  Splitter(Table table, const Tiling& tiling, const device::Target& target, const Expr& splits)
      : table_(std::move(table)), tiling_(tiling), target_(target) {
    const Expr steps = max(ceil_div(table_.columns, tiling.step() * tiling.column_lanes()), 1);
    const Expr steps_each = max(ceil_div(steps, max(splits, 1)), 1);
    length_ = steps_each * tiling.step();
    pieces_ = ceil_div(steps, steps_each);
  }

  Kernels run() && {
    for (bool backwards = false; !table_.passes.empty(); backwards = !backwards) {
      const std::vector<int> parts = add_partial_buffers();
      result_.kernels.push_back(sweep_pieces(parts, backwards));
      if (parts.empty()) {
        break;
      }

      const std::map<TermId, int> carried = add_carried_buffers();
      result_.kernels.push_back(merge_pieces(parts, carried));
      table_ = remainder(carried);
    }
    return std::move(result_);
  }

 private:
  int add_scratch(DType type, const Expr& count) {
    result_.scratch.push_back({type, count});
    table_.formula.buffers.push_back(type);
    return static_cast<int>(table_.formula.buffers.size() - 1);
  }

  /// One for each part of each summary of the first pass, as [piece, row].
  std::vector<int> add_partial_buffers() {
    std::vector<int> buffers;
    for (const Reduction& reduction : table_.passes[0].reductions) {
      for (const Scalar& part :
           empty_summary(reduction.summary, table_.formula[reduction.operand].type)) {
        buffers.push_back(add_scratch(part.type(), pieces_ * table_.rows));
      }
    }
    return buffers;
  }

  /// One for each value of the row that the first pass yields and something later needs.
  std::map<TermId, int> add_carried_buffers() {
    std::map<TermId, int> carried;
    const auto is_yielded = [&](TermId id) {
      const Term& term = table_.formula[id];
      return table_.waits_for[id] == 1 && !table_.varies[id] && term.as<Check>() == nullptr;
    };
    const auto carry = [&](TermId id) {
      if (is_yielded(id) && !carried.contains(id)) {
        carried[id] = add_scratch(table_.formula[id].type, table_.rows);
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

  loops::Kernel sweep_pieces(const std::vector<int>& parts, bool backwards) {
    Walk walk(table_, tiling_, target_, parts.empty() ? "spread" : "pieces", pieces_);
    KernelBuilder& builder = walk.scope().builder;

    walk.for_each_row(
        [&](Site& row, const Expr& piece) {
          const Traversal traversal = walk.streaming(row, {piece, length_});
          std::vector<Partial> partials = sweep(walk.scope(), row, table_.passes[0], traversal);
          traversal.merge(partials);

          const Place& place = row.place();
          const Expr leads = both(place.exists, equal(tiling_.team.member(), 0));
          auto buffer = parts.begin();
          for (const Partial& partial : partials) {
            for (const Value& part : partial.state) {
              builder.store({*buffer, piece * table_.rows + place.index, leads, place.count},
                            builder.cast(part, table_.formula.buffers[*buffer]));
              ++buffer;
            }
          }
        },
        backwards);
    return std::move(walk).finish();
  }

  loops::Kernel merge_pieces(const std::vector<int>& parts, const std::map<TermId, int>& carried) {
    const Team team = merging_team(tiling_, target_);
    const Tiling tiling{.threads = team.size * team.stride,
                        .team = team,
                        .condition = tiling_.condition,
                        .index_type = tiling_.index_type};
    Table merging = table_;
    merging.columns = pieces_;
    Walk walk(merging, tiling, target_, "merge");

    walk.for_each_row([&](Site& row, const Expr&) {
      std::vector<Partial> partials = gather(walk.scope().builder, row.place(), team, parts);
      team.merge(walk.scope().builder, target_, partials);
      define_results(walk.scope(), row, table_.passes[0], partials);

      walk.scope().builder.when(equal(team.member(), 0), [&] {
        for (const auto& [id, buffer] : carried) {
          row.write({buffer, row_index(), id, false});
        }
        for (const Write& write : table_.row_writes) {
          if (is_done(write)) {
            row.write(write);
          }
        }
      });
    });
    return std::move(walk).finish();
  }

  /// Merges this member's share of the pieces' summaries.
  std::vector<Partial> gather(KernelBuilder& builder, const Place& row, const Team& team,
                              const std::vector<int>& parts) const {
    std::vector<Accumulator> totals;
    for (const Reduction& reduction : table_.passes[0].reductions) {
      totals.emplace_back(builder, reduction.summary, table_.formula[reduction.operand].type, 1);
    }

    constexpr int loads_in_flight = 4;
    builder.loop(
        team.member(), pieces_, team.size,
        [&](const Expr& piece) {
          auto buffer = parts.begin();
          for (Accumulator& total : totals) {
            State state;
            while (state.size() < total.size()) {
              state.push_back(
                  builder.load({*buffer++, piece * table_.rows + row.index, row.exists}));
            }
            total.add(state);
          }
        },
        loads_in_flight);
    return partials_of(totals);
  }

  bool is_done(const Write& write) const {
    return table_.waits_for[write.value] <= (write.per_element ? 0 : 1);
  }

  Table remainder(const std::map<TermId, int>& carried) const {
    Formula formula = table_.formula;
    std::erase_if(formula.writes, [&](const Write& write) { return is_done(write); });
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
  /// Each row is this many pieces, of this many vectors.
  Expr pieces_;
  Expr length_;
  Kernels result_;
};

}  // namespace

Kernels split_rows(const Table& table, const Tiling& tiling, const device::Target& target,
                   const Expr& splits) {
  return Splitter(table, tiling, target, splits).run();
}

}  // namespace braze::schedule
