// Interleaved elements, such as the coordinates of points. A thread has several neighbouring
// vectors of those, so each of its accesses would touch half a sector. On an H100, stores of four
// such vectors take twice as long as they do through shared memory, and loads suffer from eight on.
#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "schedule/gpu/spans.h"
#include "schedule/gpu/walk.h"
#include "schedule/pointwise/gpu_kernels.h"

namespace braze::schedule {
namespace {

/// Of a thread, in one buffer.
constexpr int least_stored_vectors = 2;
constexpr int least_loaded_vectors = 8;

/// A buffer that has so many neighbouring elements for each column, all of which are accessed.
struct Interleaved {
  int ways;
  bool is_written;
};

std::map<int, Interleaved> interleaved_buffers(const Table& table, int lanes, int vector_bytes) {
  std::map<int, std::vector<Expr>> offsets;
  for (const Write& write : table.formula.writes) {
    offsets[write.buffer].push_back(write.offset);
  }
  for (const Term& term : table.formula.terms) {
    if (const auto* read = term.as<Read>()) {
      offsets[read->buffer].push_back(read->condition == 1 ? read->offset : -1);
    }
  }

  std::map<int, Interleaved> found;
  for (const auto& [buffer, all] : offsets) {
    const int ways = static_cast<int>(all.size());
    const bool is_written = std::ranges::count(table.formula.writes, buffer, &Write::buffer) != 0;
    bool suits = ways * lanes * size_of(table.formula.buffers[buffer]) >=
                 vector_bytes * (is_written ? least_stored_vectors : least_loaded_vectors);
    for (int i = 0; i < ways && suits; ++i) {
      suits = std::ranges::count(all, ways * column_index() + i) == 1;
    }
    if (suits) {
      found[buffer] = {ways, is_written};
    }
  }
  return found;
}

}  // namespace

int interleaved_bytes(const Table& table, int lanes, const device::Target& target) {
  std::size_t bytes = 0;
  for (const auto& [buffer, each] : interleaved_buffers(table, lanes, target.vector_bytes)) {
    bytes += size_of(table.formula.buffers[buffer]) * each.ways * lanes;
  }
  return static_cast<int>(bytes);
}

Kernels staged_vectors(const Table& table, const Tiling& tiling, const device::Target& target) {
  const int lanes = tiling.lanes.count;
  const int step = tiling.threads * lanes;
  const Expr blocks = ceil_div(table.columns, step);
  // It goes backwards, as plain vectors do.
  const Expr first = max(blocks - 1 - loops::block_index(), 0) * step;

  Table staged = table;
  Spans spans(table.formula);
  const auto interleaved = interleaved_buffers(table, lanes, target.vector_bytes);
  const auto stage = [&](auto& access) {
    if (const auto found = interleaved.find(access.buffer); found != interleaved.end()) {
      const auto [ways, is_written] = found->second;
      const auto size = static_cast<int>(size_of(table.formula.buffers[access.buffer]));
      spans.redirect(
          access, {access.buffer, is_written, first * ways, min(table.columns - first, step) * ways,
                   step * ways, target.vector_bytes / size});
    }
  };
  std::ranges::for_each(staged.formula.writes, stage);
  for (Term& term : staged.formula.terms) {
    if (auto* read = std::get_if<Read>(&term.operation)) {
      stage(*read);
    }
  }

  Scope scope(staged, start_kernel(table, tiling, "pointwise", blocks));
  spans.load(scope.builder);
  const Expr column = first + loops::thread_index() * lanes;
  Position place{column, less(column, table.columns), tiling.lanes};
  if (!scope.facts.proves(divisible(table.columns, lanes))) {
    place.count = table.columns - column;
  }
  Site row(scope, {0});
  Site site(row, place);

  // The other loads start before the wait for the spans.
  for (TermId id = 0; id < std::ssize(table.formula.terms); ++id) {
    const auto* read = table.formula[id].as<Read>();
    if (read != nullptr && table.formula[id].operands.empty() &&
        !interleaved.contains(read->buffer)) {
      site[id];
    }
  }
  if (std::ranges::any_of(interleaved, [](const auto& each) { return !each.second.is_written; })) {
    scope.builder.barrier();
  }
  site.write(staged.formula.writes);
  spans.store(scope.builder);
  return {{std::move(scope.builder).finish()}};
}

}  // namespace braze::schedule
