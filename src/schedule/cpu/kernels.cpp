#include "schedule/cpu/kernels.h"

#include <algorithm>

#include "base/dtype.h"

namespace braze::schedule::cpu {
namespace {

/// Elements of a plain pass that take a few microseconds in the cache, which is what it costs to
/// wake another thread and wait for it. A costly pass counts for several.
constexpr int grain = 1 << 15;
constexpr int costly_weight = 4;

/// With this many blocks a thread, one that starts late or is descheduled delays little. Each block
/// has enough items that all take about equally long.
constexpr int most_blocks_per_thread = 4;
constexpr int least_block_items = 16;

Expr grains_of(const Nest& nest, const Style& style) {
  int weight = 0;
  for (const Pass& pass : nest.table.passes) {
    weight += is_costly(nest.table, pass) || style.lanes == 1 ? costly_weight : 1;
  }
  return nest.elements() / std::max(grain / std::max(weight, 1), 1);
}

}  // namespace

Expr useful_threads(const Nest& nest, const Style& style) {
  return min(max(grains_of(nest, style), 1), style.threads);
}

Expr blocks_for(const Nest& nest, const Style& style, const Expr& items) {
  const Expr each = min(grains_of(nest, style), items / least_block_items) / style.threads;
  return max(min(items, useful_threads(nest, style)),
             style.threads * min(each, most_blocks_per_thread));
}

loops::Kernel start_kernel(const char* name, const Nest& nest, const Style& style,
                           const Expr& blocks, const std::vector<Kernels::Scratch>& scratch) {
  const Formula& formula = nest.table.formula;
  std::vector<DType> buffers = formula.buffers;
  for (const auto& [type, count] : scratch) {
    buffers.push_back(type);
  }

  loops::Kernel kernel = kernel_taking(kernel_name(name, formula), buffers, formula.sizes);
  kernel.condition = style.condition;
  kernel.index_type = style.index_type;
  kernel.blocks = blocks;
  for (const Write& write : formula.writes) {
    kernel.buffers[write.buffer].uncached = style.streams && write.per_element;
  }
  return kernel;
}

Range share_of(KernelBuilder& builder, const Expr& count) {
  if (builder.kernel().blocks == 1) {
    return {0, count};
  }
  const Expr each = at_least(builder, 0, ceil_div(count, max(builder.kernel().blocks, 1)));
  const Expr begin = at_least(builder, 0, loops::block_index() * each);
  return {min(begin, count), min(begin + each, count)};
}

Strips::Strips(const Nest& nest, int lanes, const Expr& wanted) : rows(nest.table.rows) {
  const Expr parts = ceil_div(wanted, max(nest.outers, 1));
  const Expr even = ceil_div(ceil_div(rows, max_strip), parts) * parts;
  length = max(ceil_div(ceil_div(rows, max(even, 1)), lanes), 1) * lanes;
  per_outer = max(ceil_div(rows, length), 1);
  count = nest.outers * per_outer;
}

Expr Strips::outer(KernelBuilder& builder, const Expr& number) const {
  return builder.name(number / per_outer);
}

Range Strips::range(KernelBuilder& builder, const Expr& number) const {
  const Expr first = number % per_outer * length;
  return {builder.name(first), builder.name(min(first + length, rows))};
}

void Strips::for_each_in_share(KernelBuilder& builder,
                               const std::function<void(const Expr&, const Range&)>& body) const {
  const auto [first, last] = share_of(builder, count);
  builder.loop(first, last, 1, [&](const Expr& number) {
    const Expr own_outer = outer(builder, number);
    body(own_outer, range(builder, number));
  });
}

bool is_costly(const Table& table, const Pass& pass) {
  return std::ranges::any_of(pass.terms, [&](TermId id) {
    const auto* apply = table.formula[id].as<Apply>();
    return apply != nullptr && info(apply->op).costly;
  });
}

DType partial_type(const Table& table, const Reduction& reduction, bool wide_sums) {
  const DType type = table.formula[reduction.operand].type;
  return wide_sums && type == f32 && reduction.reducer == Reducer::sum ? f64 : type;
}

/// Each round of interleaving moves one bit of the vector's number into the lane's.
std::vector<Value> transpose_tile(KernelBuilder& builder, std::vector<Value> tile) {
  const std::size_t side = tile.size();
  const std::size_t run = tile[0].type.lanes / side;
  for (std::size_t done = 1; done < side; done *= 2) {
    std::vector<Value> zipped;
    for (std::size_t i = 0; i < side / 2; ++i) {
      for (const std::size_t first : {std::size_t{0}, side / 2}) {
        std::vector<int> lanes;
        for (std::size_t lane = 0; lane < side * run; ++lane) {
          const std::size_t unit = lane / run;
          lanes.push_back(
              static_cast<int>((unit % 2 * side + first + unit / 2) * run + lane % run));
        }
        zipped.push_back(builder.permute(tile[i], tile[i + side / 2], std::move(lanes)));
      }
    }
    tile = std::move(zipped);
  }
  return tile;
}

void prefetch(Scope& scope, const Site& site, int buffer, const Expr& offset) {
  const auto per_line = line_bytes / static_cast<int>(size_of(scope.table.formula.buffers[buffer]));
  const Expr first = site.at(offset, 0);
  for (int lane = 0; lane < site.lanes(); lane += per_line) {
    scope.builder.prefetch(buffer, first + lane);
  }
}

void prefetch(Scope& scope, const Site& site, TermId stream, const sym::Substitution& further) {
  const Read& read = *scope.table.formula[stream].as<Read>();
  prefetch(scope, site, read.buffer, substitute(read.offset, further));
}

}  // namespace braze::schedule::cpu
