#include "schedule/gpu/pieces.h"

#include "schedule/gpu/offers.h"
#include "schedule/gpu/walk.h"

namespace braze::schedule {
namespace {

constexpr int loads_in_flight = 8;

/// The team that merges a row's partial results. Where rows are neighbours in memory, eight of them
/// fill a 32-byte sector, and few pieces take fewer members.
Team merging_team(const Tiling& sweep, const Pieces& pieces, const device::Target& target) {
  if (sweep.lanes.along != row_index()) {
    return {sweep.threads, 1};
  }
  const int threads = block_of(512, target);
  int members = threads / 8;
  while (members > 1 && less_equal(2 * pieces.count, members * loads_in_flight) == 1) {
    members /= 2;
  }
  return {members, threads / members};
}

/// Merges this member's share of the pieces' partial results.
std::vector<Partial> gather(KernelBuilder& builder, const Table& table, const Pieces& pieces,
                            const Position& row, const Team& team) {
  std::vector<Accumulator> totals;
  for (const Reduction& reduction : table.passes[0].reductions) {
    totals.emplace_back(builder, reduction.reducer, table.formula[reduction.operand].type, 1);
  }

  builder.loop(team.member(), pieces.count, team.size * loads_in_flight, [&](const Expr& first) {
    std::vector<Value> loaded;
    const auto exists = [&](int i) { return less(first + i * team.size, pieces.count); };
    for (int i = 0; i < loads_in_flight; ++i) {
      for (const int buffer : pieces.parts) {
        const Expr index = (first + i * team.size) * table.rows + row.index;
        loaded.push_back(builder.load({buffer, index, both(row.exists, exists(i))}));
      }
    }

    auto part = loaded.begin();
    std::vector<std::vector<State>> states(totals.size());
    for (int i = 0; i < loads_in_flight; ++i) {
      for (std::size_t j = 0; j < totals.size(); ++j) {
        const auto end = part + static_cast<std::ptrdiff_t>(totals[j].size());
        states[j].push_back(totals[j].or_empty(builder.index(exists(i), boolean), {part, end}));
        part = end;
      }
    }
    for (std::size_t j = 0; j < totals.size(); ++j) {
      totals[j].add(merge(builder, table.passes[0].reductions[j].reducer, states[j]));
    }
  });
  return partials_of(totals);
}

}  // namespace

int add_scratch(Kernels& kernels, Formula& formula, DType type, const Expr& count) {
  kernels.scratch.push_back({type, count});
  formula.buffers.push_back(type);
  return static_cast<int>(formula.buffers.size() - 1);
}

Pieces::Pieces(Kernels& kernels, Table& table, const Expr& count, std::size_t pass) : count(count) {
  for (const Reduction& reduction : table.passes[pass].reductions) {
    for (const Scalar& part :
         reducer_identity(reduction.reducer, table.formula[reduction.operand].type)) {
      parts.push_back(add_scratch(kernels, table.formula, part.type(), count * table.rows));
    }
  }
}

void Pieces::store(KernelBuilder& builder, const Table& table, const std::vector<Partial>& partials,
                   const Expr& piece, const Position& row, const Expr& leads) const {
  auto buffer = parts.begin();
  for (const Partial& partial : partials) {
    for (const Value& part : partial.state) {
      builder.store({*buffer, piece * table.rows + row.index, both(row.exists, leads), row.count},
                    builder.cast(part, table.formula.buffers[*buffer]));
      ++buffer;
    }
  }
}

bool is_written_by_merge(const Table& table, const Write& write) {
  return table.waits_for[write.value] <= (write.per_element ? 0 : 1);
}

loops::Kernel merge_pieces(const Table& table, const Pieces& pieces, const Tiling& sweep,
                           const device::Target& target, const std::map<TermId, int>& carried) {
  const Team team = merging_team(sweep, pieces, target);
  const Tiling tiling{.threads = team.size * team.stride,
                      .team = team,
                      .condition = sweep.condition,
                      .index_type = sweep.index_type};
  Table merging = table;
  merging.columns = pieces.count;
  Walk walk(merging, tiling, target, "merge");
  KernelBuilder& builder = walk.scope().builder;

  walk.for_each_row([&](Site& row, const Expr&) {
    std::vector<Partial> partials = gather(builder, table, pieces, row.place(), team);
    team.merge(builder, target, partials, /*for_all=*/false);
    define_results(walk.scope(), row, table.passes[0], partials);

    builder.when(equal(team.member(), 0), [&] {
      for (const auto& [id, buffer] : carried) {
        row.write({buffer, row_index(), id, false});
      }
      for (const Write& write : table.row_writes) {
        if (is_written_by_merge(table, write)) {
          row.write(write);
        }
      }
    });
  });
  return std::move(walk).finish();
}

}  // namespace braze::schedule
