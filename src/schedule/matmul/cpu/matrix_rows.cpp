// The rows of a matmul, which are read where they lie unless they must be converted or transposed.
#include <algorithm>

#include "base/dtype.h"
#include "schedule/matmul/cpu/rows.h"

namespace braze::schedule::cpu::matmul {
namespace {

class MatrixRows final : public Rows {
 public:
  MatrixRows(const Gemm& gemm, const Blocking& blocking, Signature& signature)
      : gemm_(gemm),
        sizes_(std::get<MatmulSizes<Expr>>(gemm.group.anchor)),
        side_(gemm.vector_bytes / static_cast<int>(size_of(gemm.arithmetic.sums))),
        m_(signature.count(sizes_.m)),
        k_(signature.size(sizes_.k)),
        pitch_(k_) {
    if (gemm.is_staged) {
      // Rows a power of two apart would all fall on the same few sets of the cache.
      const int line = line_bytes / static_cast<int>(size_of(gemm.arithmetic.a));
      const Expr pitch = (ceil_div(gemm.length, line) + 1) * line;
      const Expr rows = blocking.most_rows + (sizes_.a_transposed ? side_ : 0);
      staging_.emplace(gemm, blocking, signature, gemm.arithmetic.a, 1, rows * pitch);
      pitch_ = signature.size(pitch);
      padding_ = gemm.length == sizes_.k ? 0 : signature.size(gemm.length - sizes_.k);
    }
  }

  void stage(KernelBuilder& builder, const RowBlock& block) override {
    if (!staging_) {
      return;
    }
    if (sizes_.a_transposed) {
      transpose(builder, block);
    }
    builder.loop(0, block.count, 1, [&](const Expr& row) {
      const Expr to = start(builder, block, row);
      if (!sizes_.a_transposed) {
        staging_->copy(builder, to, gemm_.left_buffer(), row_of(block, row) * k_, k_);
      }
      staging_->clear(builder, to + k_, padding_);
    });
  }

  loops::BufferId buffer() const override {
    return staging_ ? staging_->buffer() : gemm_.left_buffer();
  }

  Expr start(KernelBuilder& /*builder*/, const RowBlock& block, const Expr& row) const override {
    return staging_ ? staging_->slot() + row * pitch_ : row_of(block, row) * pitch_;
  }

  ResultRow result(KernelBuilder& /*builder*/, const RowBlock& block, const Part& /*part*/,
                   const Expr& row, const Expr& /*number*/) const override {
    return {row_of(block, row)};
  }

 private:
  Expr row_of(const RowBlock& block, const Expr& row) const {
    return block.matrix * m_ + block.top + row;
  }

  /// Past the end of k, the last column is read again.
  void transpose(KernelBuilder& builder, const RowBlock& block) const {
    const int source = gemm_.left_buffer();
    builder.loop(0, k_, side_, [&](const Expr& depth) {
      builder.loop(0, block.count, side_, [&](const Expr& row) {
        std::vector<Value> square;
        for (int i = 0; i < side_; ++i) {
          const Expr from = (block.matrix * k_ + min(depth + i, k_ - 1)) * m_ + block.top + row;
          square.push_back(builder.cast(builder.load({source, from, 1, block.count - row}, side_),
                                        gemm_.arithmetic.a));
          builder.prefetch(source, from + side_ * m_);
        }
        Expr to = start(builder, block, row) + depth;
        for (const Value& vector : transpose_tile(builder, std::move(square))) {
          builder.store({buffer(), to}, vector);
          to = to + pitch_;
        }
      });
    });
  }

  const Gemm& gemm_;
  const MatmulSizes<Expr>& sizes_;
  /// Of the squares that are transposed.
  int side_;
  Expr m_;
  Expr k_;
  Expr pitch_;
  /// The zeros after each staged row.
  Expr padding_ = 0;
  std::optional<Staging> staging_;
};

}  // namespace

std::unique_ptr<Rows> matrix_rows(const Gemm& gemm, const Blocking& blocking,
                                  Signature& signature) {
  return std::make_unique<MatrixRows>(gemm, blocking, signature);
}

}  // namespace braze::schedule::cpu::matmul
