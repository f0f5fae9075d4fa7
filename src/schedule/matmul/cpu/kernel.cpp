// The loops of a GEMM, from the outside in: blocks of rows, panels, slices and tiles.
#include "schedule/matmul/cpu/kernel.h"

#include <algorithm>

#include "base/dtype.h"
#include "schedule/matmul/cpu/epilogue.h"
#include "schedule/matmul/cpu/quantized.h"
#include "schedule/matmul/cpu/weights.h"
#include "schedule/matmul/cpu/winograd.h"

namespace braze::schedule::cpu::matmul {
namespace {

/// How a block's rows are cut into tiles: the tall ones, and then as many short ones as fit.
struct TileCut {
  Expr count;
  Expr tall;
};

class Writer {
 public:
  explicit Writer(const Gemm& gemm)
      : gemm_(gemm),
        blocking_(blocking_of(gemm)),
        signature_(gemm.group.buffers, gemm.group.sizes),
        epilogue_(gemm, signature_) {
    if (gemm.block > 0) {
      std::tie(rows_, weights_) = quantized_operands(gemm, blocking_, signature_);
      return;
    }
    using enum Gemm::Method;
    const auto rows = gemm.method == matrix    ? matrix_rows
                      : gemm.method == windows ? window_rows
                                               : winograd_rows;
    rows_ = rows(gemm, blocking_, signature_);
    weights_ = plain_weights(gemm, blocking_, signature_);
  }

  Kernels run() && {
    const char* name = gemm_.method == Gemm::Method::matrix ? "matmul" : "convolution";
    return signature_.write(kernel_name(name, epilogue_.formula()), blocking_.blocks,
                            [&](KernelBuilder& builder) { write_share(builder); });
  }

 private:
  bool has_planes() const { return rows_->results_per_row() > 1; }

  /// The sums of several planes would otherwise fall on one set of the cache.
  void allocate_sums(KernelBuilder& builder) {
    const DType type = gemm_.block > 0 ? f32 : gemm_.arithmetic.sums;
    const int plane =
        blocking_.row_limit * gemm_.tile.width() + line_bytes / static_cast<int>(size_of(type));
    const Expr planes = has_planes() ? gemm_.segments : 1;
    addend_ = planes * plane;
    const Expr count = addend_ + gemm_.tile.rows * gemm_.tile.width();
    sums_ = {builder.allocate("sums", loops::Space::local, type, count), plane};
  }

  void write_share(KernelBuilder& builder) {
    allocate_sums(builder);
    const Expr parts = gemm_.groups * gemm_.phases;
    const Expr row_blocks = signature_.count(blocking_.row_blocks);
    const Expr panels = signature_.count(parts * gemm_.panels());
    const Expr items =
        signature_.count(gemm_.batch * blocking_.row_blocks * parts * gemm_.panels());
    const auto item = [&](const Expr& block) {
      return at_least(builder, 0, items * block / loops::block_count());
    };
    const Expr first = item(loops::block_index());
    const Expr last = item(loops::block_index() + 1);

    builder.loop(first / panels, ceil_div(last, panels), 1, [&](const Expr& number) {
      const RowBlock block = gemm_.batch == 1 ? block_at(builder, 0, number, row_blocks)
                                              : block_at(builder, number / row_blocks,
                                                         number % row_blocks, row_blocks);
      rows_->stage(builder, block);
      const TileCut cut = cut_of(builder, block.count);
      builder.loop(max(first - number * panels, 0), min(last - number * panels, panels), 1,
                   [&](const Expr& panel) { write_panel(builder, block, cut, panel); });
    });
  }

  RowBlock block_at(KernelBuilder& builder, const Expr& matrix, const Expr& number,
                    const Expr& row_blocks) {
    const int height = gemm_.tile.rows;
    if (gemm_.rows == 1) {
      return {matrix, 0, 1};
    }
    const Expr rows = signature_.count(gemm_.rows);
    const Expr tiles = ceil_div(rows, height);
    const Expr top = at_least(builder, 0, tiles * number / row_blocks * height);
    const Expr bottom = min(tiles * (number + 1) / row_blocks * height, rows);
    return {matrix, top, builder.name(bottom - top, {1, blocking_.row_limit})};
  }

  TileCut cut_of(KernelBuilder& builder, const Expr& rows) const {
    const int tall = gemm_.tile.rows;
    const Expr count = at_least(builder, 1, ceil_div(rows, tall));
    const Expr spare = at_least(builder, 0, count * tall - rows);
    return {count, at_least(builder, 0, max(count - spare / (tall - gemm_.tile.short_rows()), 0))};
  }

  void write_panel(KernelBuilder& builder, const RowBlock& block, const TileCut& cut,
                   const Expr& number) {
    const Expr across = signature_.count(gemm_.panels());
    const bool has_parts = gemm_.groups * gemm_.phases != 1;
    const Expr within = has_parts ? at_least(builder, 0, number % across) : number;
    const Part part = rows_->part(builder, has_parts ? at_least(builder, 0, number / across) : 0);
    const Expr matrix = block.matrix + (gemm_.groups == 1 ? 0 : part.group);
    const Panel panel{matrix, within * gemm_.tile.width(), matrix * across + within};

    // An empty sum has one slice too, whose tiles are zeros.
    const Expr length = signature_.size(gemm_.length);
    const Expr piece = signature_.count(blocking_.slice_length);
    const Expr several =
        has_planes() || part.segments == 1 ? 1 : signature_.count(blocking_.slice_segments);
    builder.loop(0, max(part.segments, 1), several, [&](const Expr& segment) {
      builder.loop(0, max(length, 1), piece, [&](const Expr& first) {
        const Slice slice{
            part,
            panel,
            {segment, has_planes() ? segment + 1 : min(segment + several, part.segments)},
            {first, at_least(builder, 0, min(first + piece, length))}};
        const Expr is_last =
            both(less_equal(part.segments, segment + several), less_equal(length, first + piece));
        weights_->fetch(builder, slice);
        builder.loop(0, cut.count, 1, [&](const Expr& tile) {
          write_tile(builder, block, cut, slice, tile, is_last);
        });
      });
    });
  }

  void write_tile(KernelBuilder& builder, const RowBlock& block, const TileCut& cut,
                  const Slice& slice, const Expr& number, const Expr& is_last) {
    const int tall = gemm_.tile.rows;
    const int low = gemm_.tile.short_rows();
    const Expr is_tall = less(number, cut.tall);
    const Expr top = at_least(builder, 0, number * tall - max(number - cut.tall, 0) * (tall - low));
    const Range rows = {top,
                        at_least(builder, 1, min(top + select(is_tall, tall, low), block.count))};

    // With one slice, every tile's sums pass through the same few lines of the cache.
    const Expr are_kept =
        has_planes()
            ? 1
            : signature_.size(sym::any_of({less(blocking_.slice_length, gemm_.length),
                                           less(blocking_.slice_segments, gemm_.segments)}),
                              {0, 1});
    const Expr at = at_least(builder, 0, top * are_kept * gemm_.tile.width());
    const Range columns = epilogue_.columns_of(builder, slice.part, slice.panel.left);

    builder.when(gemm_.is_shallow() ? 0 : is_last, [&] {
      builder.loop(rows.begin, rows.end, 1, [&](const Expr& row) {
        for_each_result(builder, block, slice.part, row, [&](const Expr& result, const Expr&) {
          epilogue_.prefetch(builder, result, columns);
        });
      });
    });

    Tile tile{{}, rows_->buffer(), {}, number, cut.count};
    for (int i = 0; i < tall; ++i) {
      tile.rows.push_back(i == 0 ? top : at_least(builder, 0, min(top + i, block.count - 1)));
      tile.starts.push_back(builder.name(rows_->start(builder, block, tile.rows.back())));
    }
    const Expr plane = has_planes() ? slice.segments.begin : 0;
    const Expr totals = at_least(builder, 0, plane * sums_.plane + at);
    const Expr is_later = less(0, slice.stretch.begin + slice.segments.begin - plane);
    const Expr to = at_least(builder, 0, select(is_later, addend_, totals));
    const auto with_rows = [&](int count) {
      return [&, count] { multiply(builder, slice, tile, count, to); };
    };
    const auto with_few_rows = [&] {
      const bool may_be_single =
          gemm_.method == Gemm::Method::matrix && low > 1 && less(1, gemm_.rows) != 1;
      branch(builder, may_be_single ? equal(block.count, 1) : 0, with_rows(1), with_rows(low));
    };
    branch(builder, is_tall, with_rows(tall), with_few_rows);
    builder.when(is_later, [&] { add_to_totals(builder, totals, rows.end - rows.begin); });

    builder.when(is_last, [&] {
      builder.loop(rows.begin, rows.end, 1, [&](const Expr& row) {
        const Expr own = at + (row - top) * gemm_.tile.width();
        rows_->combine(builder, {sums_, own, block.top + row, columns, slice.part.group});
        for_each_result(
            builder, block, slice.part, row, [&](const Expr& result, const Expr& plane) {
              epilogue_.finish(builder, result, columns, {sums_.buffer, plane * sums_.plane + own});
            });
      });
    });
  }

  /// It does not even write a side that cannot be taken.
  static void branch(KernelBuilder& builder, const Expr& condition,
                     const std::function<void()>& then, const std::function<void()>& otherwise) {
    if (condition.constant()) {
      (condition == 1 ? then : otherwise)();
    } else {
      builder.branch(condition, then, otherwise);
    }
  }

  /// Stores the sums of the slice's products for the tile's first rows.
  void multiply(KernelBuilder& builder, const Slice& slice, Tile tile, int rows,
                const Expr& at) const {
    tile.rows.resize(rows);
    tile.starts.resize(rows);
    const TileShape& shape = gemm_.tile;
    const DType type = builder.kernel().buffers[sums_.buffer].element;
    const RegisterTile sums(builder, type, shape, rows);
    if (gemm_.folds) {
      const RegisterTile lanes(builder, type, {gemm_.arithmetic.depth, shape.vectors, rows}, rows);
      weights_->multiply(builder, slice, tile, lanes);
      sums.for_each([&](int row, int column) {
        sums.set(row, column, builder.fold(ScalarOp::add, lanes.get(row, column)));
      });
    } else {
      weights_->multiply(builder, slice, tile, sums);
    }

    sums.for_each([&](int row, int vector) {
      builder.store({sums_.buffer, at + row * shape.width() + vector * shape.lanes},
                    sums.get(row, vector));
    });
  }

  void add_to_totals(KernelBuilder& builder, const Expr& totals, const Expr& rows) const {
    const int lanes = gemm_.tile.lanes;
    builder.loop(0, rows * gemm_.tile.width(), lanes, [&](const Expr& at) {
      const Value total = builder.load({sums_.buffer, totals + at}, lanes);
      const Value addend = builder.load({sums_.buffer, addend_ + at}, lanes);
      builder.store({sums_.buffer, totals + at}, builder.apply(ScalarOp::add, {total, addend}));
    });
  }

  /// `body` gets a row of the anchor's result, and the plane that has its sums.
  void for_each_result(KernelBuilder& builder, const RowBlock& block, const Part& part,
                       const Expr& row,
                       const std::function<void(const Expr&, const Expr&)>& body) const {
    builder.loop(0, rows_->results_per_row(), 1, [&](const Expr& number) {
      const ResultRow result = rows_->result(builder, block, part, row, number);
      builder.when(result.exists, [&] { body(at_least(builder, 0, result.row), number); });
    });
  }

  const Gemm& gemm_;
  const Blocking blocking_;
  Signature signature_;
  const Epilogue epilogue_;
  std::unique_ptr<Rows> rows_;
  std::unique_ptr<Weights> weights_;
  Sums sums_{};
  /// Where in that buffer a tile leaves the sums of a slice other than the first.
  Expr addend_;
};

}  // namespace

Kernels gemm_kernel(const Gemm& gemm) {
  return Writer(gemm).run();
}

}  // namespace braze::schedule::cpu::matmul
