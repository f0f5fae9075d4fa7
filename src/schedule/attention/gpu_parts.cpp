#include "schedule/attention/gpu_parts.h"

#include <algorithm>
#include <utility>

namespace braze::schedule::attention {
namespace {

/// A thread stores 16 bytes of each part.
constexpr int lanes = 8;
constexpr int block_threads = 256;

/// The parts of a longer head's queries would take over 48 registers.
constexpr int most_split_head = 64;

}  // namespace

std::vector<Value> parts_of(KernelBuilder& builder, Value whole, int count, DType type) {
  std::vector<Value> parts = {builder.cast(whole, type)};
  while (std::ssize(parts) < count) {
    whole = builder.apply(ScalarOp::sub, {whole, builder.cast(parts.back(), f32)});
    parts.push_back(builder.cast(whole, type));
  }
  return parts;
}

std::vector<loops::BufferId> split_tile(KernelBuilder& builder, loops::BufferId whole,
                                        const loops::TileLayout& layout) {
  const loops::TileLayout given = *builder.kernel().buffers[whole].tile;
  std::vector<loops::BufferId> tiles;
  while (std::ssize(tiles) < parts_of_f32) {
    tiles.push_back(builder.allocate_tile("parts", part_type, layout));
  }

  // With a longer run, neighbouring threads would load from the same banks.
  const int run = lanes / 2;
  for (int first = 0; first < layout.elements(); first += builder.kernel().threads * run) {
    const Expr position = first + loops::thread_index() * run;
    builder.when(less(position, layout.elements()), [&] {
      const Expr row = position / layout.columns;
      const Expr column = position % layout.columns;
      const Expr place = layout.place(part_type, row, column);
      const Value loaded = builder.load({whole, given.place(f32, row, column)}, run);
      auto tile = tiles.begin();
      for (const Value& part : parts_of(builder, loaded, parts_of_f32, part_type)) {
        builder.store({*tile++, place}, part);
      }
    });
  }
  return tiles;
}

bool splits_queries_in_registers(const Problem& problem) {
  const graph::AttentionLayout& layout = problem.layout;
  return std::max(layout.products[0].rows.size, layout.values[0].size) <= most_split_head;
}

Parts::Parts(const Problem& problem, int buffer) : problem_(problem) {
  const graph::AttentionLayout& layout = problem.layout;
  const Expr query_rows = splits_queries_in_registers(problem) ? 0 : layout.rows;
  for (const auto& [whole, rows] : {std::pair(layout.products[0].rows, query_rows),
                                    std::pair(layout.products[0].columns, layout.columns),
                                    std::pair(layout.values[0], layout.columns)}) {
    const Expr heads = layout.heads / whole.group;
    const Expr head = rows * whole.size;
    const HeadMatrix part = {buffer, whole.size, size_,      heads * head,
                             head,   whole.size, whole.group};
    operands_.push_back({whole, part, heads, rows, layout.batch * part.batch});
    size_ = size_ + operands_.back().size;
  }
}

HeadMatrix Parts::matrix(Operand operand, int part) const {
  HeadMatrix matrix = operands_[operand].part;
  matrix.first = matrix.first + part * size_;
  return matrix;
}

loops::Kernel Parts::kernel(const Tiling& tiling, const std::vector<DType>& scratch) const {
  loops::Kernel kernel = problem_.kernel("attention_parts", scratch);
  kernel.condition = tiling.condition;
  kernel.blocks = ceil_div(size_, block_threads * lanes);
  kernel.threads = block_threads;
  kernel.index_type = tiling.index_type;

  KernelBuilder builder(std::move(kernel));
  // Backwards, it starts with what is still in the cache, and leaves there what is wanted first.
  const Expr block = sym::max(builder.kernel().blocks - 1 - loops::block_index(), 0);
  const Expr position = (block * block_threads + loops::thread_index()) * lanes;
  for (const Placed& operand : operands_) {
    if (operand.rows == 0) {
      continue;
    }
    const Expr own = position - operand.part.first;
    builder.when(both(sym::less_equal(0, own), less(own, operand.size)), [&] {
      const HeadMatrix& whole = operand.whole;
      const Expr run = builder.name(own / lanes, sym::non_negative);
      const Expr row = builder.name(run / (whole.size / lanes));
      const Expr head = builder.name(row / operand.rows, sym::non_negative);
      const Expr start = whole.offset(head / operand.heads, head % operand.heads * whole.group,
                                      row % operand.rows);
      const Value loaded =
          builder.load({whole.tensor, start + run % (whole.size / lanes) * lanes}, lanes);

      Expr place = position;
      for (const Value& part : parts_of(builder, loaded, parts_of_f32, part_type)) {
        builder.store({operand.part.tensor, place}, part);
        place = place + size_;
      }
    });
  }
  return std::move(builder).finish();
}

}  // namespace braze::schedule::attention
