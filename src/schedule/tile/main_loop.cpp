#include "schedule/tile/main_loop.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "schedule/tile/tf32.h"

namespace braze::schedule {
namespace {

using loops::BufferId;
using loops::TileLayout;

int taps_of(const Contraction& contraction) {
  return contraction.boxes ? contraction.boxes->taps : 1;
}

/// One of the two operands, as a block sees it.
struct OperandTile {
  OperandTile(const Contraction& contraction, const MatrixTiling& tiling, bool is_left)
      : operand(is_left ? contraction.a : contraction.b),
        down(operand.runs_along_k != is_left),
        lanes(is_left ? tiling.a_lanes : tiling.b_lanes),
        element(tiling.uses_tensor_cores ? operand.type : compute_type(contraction.type)),
        layout{is_left ? tiling.rows() : tiling.depth, is_left ? tiling.depth : tiling.columns()},
        pieces(!is_left && tiling.parts * tiling.places_in_turn == tiling.columns() &&
                       contraction.epilogue.parts.width != tiling.places_in_turn
                   ? tiling.parts
                   : 1),
        apart(contraction.epilogue.parts.width) {
    if (is_left && taps_of(contraction) > 1) {
      layout.rows += Contraction::Boxes::halo;
    }
    if (tiling.uses_tensor_cores) {
      // Tensor cores take bytes only in lines along k.
      layout.column_major = element_bytes() == 1 ? !is_left : down;
      layout.swizzle = std::gcd(layout.line_length() * element_bytes(), bank_row_bytes);
    } else {
      // With one more run in a line, the threads that store across the lines meet different banks.
      layout.column_major = is_left;
      layout.padding =
          operand.runs_along_k ? (is_left ? tiling.sums.rows : tiling.sums.columns).run : 0;
    }
  }

  int element_bytes() const { return static_cast<int>(size_of(element)); }

  /// Allocates the tile, and fills it from a matrix of `rows` by `columns`.
  BufferId load(KernelBuilder& builder, const TileOrigin& origin, const Expr& rows,
                const Expr& columns) const {
    const BufferId tile = builder.allocate_tile("tile", element, layout);
    builder.copy_tile(tile, down, lanes, [&](const Expr& i, const Expr& j) {
      const Expr row = origin.row + i;
      const Expr column = origin.column + j;
      const Expr exists = both(less(row, rows), less(column, columns));
      return operand.load(builder, {origin.batch, row, column, lanes, exists});
    });
    return tile;
  }

  BufferId load(KernelBuilder& builder, const std::vector<Contraction::Boxes::Box>& boxes) const {
    const BufferId tile = builder.allocate_tile("tile", element, layout);
    for (const auto& [view, start, is_needed] : boxes) {
      builder.append(
          {loops::TileLoad{tile, view, start, is_needed, pieces, pieces > 1 ? apart : 0}});
    }
    return tile;
  }

  const Contraction::Operand& operand;
  /// Whether its runs go down the columns.
  bool down;
  int lanes;
  DType element;
  TileLayout layout;
  /// As in loops::TileLoad.
  int pieces;
  Expr apart;
};

/// The column of the result that lies in a part of the tile, so many places from its first.
Expr column_at(const Contraction& contraction, const TileOrigin& origin, const Expr& place = 0,
               int part = 0) {
  const ColumnParts& parts = contraction.epilogue.parts;
  return parts.column(origin.column / parts.count + place, part);
}

BufferId start_sums(KernelBuilder& builder, const Contraction& contraction,
                    const MatrixTiling& tiling, const TileOrigin& origin) {
  const loops::FragmentLayout& layout = tiling.sums;
  const DType type = compute_type(contraction.type);
  const BufferId sums = builder.allocate_fragments("sums", type, layout);
  if (!contraction.epilogue.bias || tiling.is_transposed) {
    const Value zeros = builder.literal(Scalar::from_integer(type, 0), layout.columns.run);
    for (int slot = 0; slot < layout.slots(); slot += layout.columns.run) {
      builder.store({sums, slot}, zeros);
    }
    return sums;
  }

  const int lanes = std::min(layout.columns.run, tiling.result_lanes);
  const loops::FragmentLayout places = tiling.places();
  for (int part = 0; part < tiling.parts; ++part) {
    for (int j = 0; j < places.columns.slots(); j += lanes) {
      const Expr column =
          column_at(contraction, origin, places.column_of(loops::thread_index(), j), part);
      const Contraction::Run run = {origin.batch, 0, column, lanes, less(column, contraction.n)};
      const Value bias = builder.cast(contraction.epilogue.bias(builder, run), type);
      for (int i = 0; i < layout.rows.slots(); ++i) {
        builder.store({sums, tiling.slot_of(part, i, j)}, bias);
      }
    }
  }
  return sums;
}

/// Tensor cores keep only some 14 bits of a sum of 8-bit floats, so each step has its own.
void multiply_and_promote(KernelBuilder& builder, BufferId sums, BufferId a, BufferId b) {
  const loops::FragmentLayout layout = *builder.kernel().buffers[sums].fragments;
  const BufferId partial = builder.allocate_fragments("partial", f32, layout);
  builder.append({loops::MatrixMultiply{.sums = partial, .a = {a}, .b = {b}, .overwrites = true}});
  promote(builder, sums, partial);
}

bool splits_operands(const Contraction& contraction, const MatrixTiling& tiling) {
  return tiling.uses_tensor_cores && contraction.a.type == f32;
}

/// The boxes of one operand are in the heads of tf32.h, and the next buffer has the tails.
void accumulate_split(KernelBuilder& builder, const Contraction& contraction,
                      const MatrixTiling& tiling, const TileOrigin& origin, BufferId sums) {
  const bool is_a_whole = !tiling.is_transposed;
  const OperandTile whole(contraction, tiling, is_a_whole);
  const OperandTile split(contraction, tiling, !is_a_whole);
  const auto box_of = [&](bool is_a, const Expr& step) {
    return is_a ? contraction.boxes->a(origin.batch, origin.row, step)
                : contraction.boxes->b(origin.batch, column_at(contraction, origin), step);
  };

  std::array<BufferId, 3> tiles = {};
  const auto load = [&](const Expr& step) {
    const std::vector<Contraction::Boxes::Box> heads = box_of(!is_a_whole, step);
    std::vector<Contraction::Boxes::Box> tails = heads;
    std::ranges::for_each(tails, [](auto& box) { ++box.view.buffer; });
    tiles = {whole.load(builder, box_of(is_a_whole, step)), split.load(builder, heads),
             split.load(builder, tails)};
  };
  SplitProducts products(builder, sums, tiling.is_transposed);
  builder.pipeline(contraction.boxes->steps(origin.batch), tiling.stages, load,
                   [&](const Expr& /*step*/) { products.add(tiles[0], tiles[1], tiles[2]); });
  products.finish();
}

}  // namespace

loops::FragmentLayout MatrixTiling::places() const {
  loops::FragmentLayout layout = sums;
  layout.columns.repeats /= parts;
  return layout;
}

int MatrixTiling::slot_of(int part, int row_slot, int place_slot) const {
  const int in_turn = parts == 1 ? 1 : places_in_turn / sums.columns.threads;
  return sums.slot(row_slot,
                   (place_slot / in_turn * parts + part) * in_turn + place_slot % in_turn);
}

Contraction::Run results_at(const Contraction& contraction, const TileOrigin& origin, const Expr& i,
                            const Expr& j, int lanes) {
  const Expr row = origin.row + i;
  const int parts = contraction.epilogue.parts.count;
  const Expr column = origin.column / parts + j;
  const auto is_own = [](const Expr& place, const Expr& left) {
    return left == 0 ? 1 : less_equal(left, place);
  };
  return {origin.batch, row, column, lanes,
          sym::all_of({less(row, contraction.m), less(column, contraction.n / parts),
                       is_own(i, origin.rows_left), is_own(j, origin.columns_left)})};
}

void promote(KernelBuilder& builder, BufferId sums, BufferId partial) {
  const loops::FragmentLayout layout = *builder.kernel().buffers[sums].fragments;
  const int run = layout.columns.run;
  for (int slot = 0; slot < layout.slots(); slot += run) {
    builder.store({sums, slot}, builder.apply(ScalarOp::add, {builder.load({sums, slot}, run),
                                                              builder.load({partial, slot}, run)}));
  }
}

std::int64_t pipeline_bytes(const Contraction& contraction, const MatrixTiling& tiling) {
  const OperandTile a(contraction, tiling, true);
  const OperandTile b(contraction, tiling, false);
  const int tails =
      splits_operands(contraction, tiling) ? (tiling.is_transposed ? a : b).layout.elements() : 0;
  return std::int64_t{tiling.stages} *
         (a.layout.elements() + taps_of(contraction) * b.layout.elements() + tails) *
         a.element_bytes();
}

BufferId accumulate_tile(KernelBuilder& builder, const Contraction& contraction,
                         const MatrixTiling& tiling, const TileOrigin& origin) {
  const BufferId sums = start_sums(builder, contraction, tiling, origin);
  if (splits_operands(contraction, tiling)) {
    accumulate_split(builder, contraction, tiling, origin, sums);
    return sums;
  }

  const OperandTile left(contraction, tiling, true);
  const OperandTile right(contraction, tiling, false);
  const std::optional<Contraction::Boxes>& boxes = contraction.boxes;

  BufferId a = 0;
  std::vector<BufferId> b(taps_of(contraction));
  const auto load = [&](const Expr& step) {
    if (boxes) {
      a = left.load(builder, boxes->a(origin.batch, origin.row, step));
      for (int tap = 0; tap < boxes->taps; ++tap) {
        b[tap] = right.load(builder, boxes->b(origin.batch, column_at(contraction, origin),
                                              step * boxes->taps + tap));
      }
    } else {
      const Expr k = step * tiling.depth;
      a = left.load(builder, {origin.batch, origin.row, k}, contraction.m, contraction.k);
      b[0] = right.load(builder, {origin.batch, k, origin.column}, contraction.k, contraction.n);
    }
  };
  const auto multiply = [&](const Expr& /*step*/) {
    if (is_fp8(left.element)) {
      multiply_and_promote(builder, sums, a, b[0]);
    } else if (tiling.is_transposed) {
      builder.append({loops::MatrixMultiply{sums, {b[0], 0, true}, {a, 0, true}}});
    } else {
      for (int tap = 0; tap < std::ssize(b); ++tap) {
        const int line = tap == 0 ? 0 : tap * boxes->shift;
        builder.append({loops::MatrixMultiply{sums, {a, line * tiling.depth}, {b[tap]}}});
      }
    }
  };
  builder.pipeline(boxes ? boxes->steps(origin.batch) : ceil_div(contraction.k, tiling.depth),
                   tiling.stages, load, multiply);
  return sums;
}

}  // namespace braze::schedule
