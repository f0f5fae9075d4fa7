#include "schedule/matmul.h"

#include "schedule/passes.h"

namespace braze::schedule {
namespace {

/// A GPU block is a square of threads, each with one element of the result.
constexpr int tile = 16;

/// A CPU thread keeps this many rows of this many columns in registers: 8 of AVX2's 16.
constexpr int cpu_rows = 4;
constexpr int cpu_lanes = 16;

/// Products with fewer multiplications than this stay on one CPU thread.
constexpr int cpu_grain = 1 << 18;

class Product {
 public:
  Product(DType type, graph::Matmul layout)
      : type_(type),
        layout_(layout),
        builder_(kernel_taking("matmul", {type, type, type}, matmul_sizes())) {}

  loops::Kernel on_gpu(const device::Target& target) && {
    const Expr down = loops::thread_index() / tile;
    const Expr across = loops::thread_index() % tile;

    const Expr tiles =
        for_each_tile(tile, tile, [&](const Expr& batch, const Expr& top, const Expr& left) {
          const auto a_tile =
              builder_.allocate("a", loops::Space::shared, compute_type(type_), tile * tile);
          const auto b_tile =
              builder_.allocate("b", loops::Space::shared, compute_type(type_), tile * tile);
          Accumulator total(builder_, Summary::sum, compute_type(type_), 1);

          builder_.loop(0, k_, tile, [&](const Expr& depth) {
            builder_.store({a_tile, loops::thread_index()},
                           read_a(batch, top + down, depth + across));
            builder_.store({b_tile, loops::thread_index()},
                           read_b(batch, depth + down, left + across, 1));
            builder_.barrier();
            builder_.loop(
                0, tile, 1,
                [&](const Expr& i) {
                  total.add({times(builder_.load({a_tile, down * tile + i}),
                                   builder_.load({b_tile, i * tile + across}))});
                },
                tile);
            builder_.barrier();
          });
          write(batch, top + down, left + across, total);
        });

    loops::Kernel kernel = std::move(builder_).finish();
    kernel.threads = tile * tile;
    kernel.blocks = min(tiles, target.max_grid[0]);
    return kernel;
  }

  loops::Kernel on_cpu(const device::Target& target) && {
    const Expr tiles = for_each_tile(
        cpu_rows, cpu_lanes, [&](const Expr& batch, const Expr& top, const Expr& left) {
          std::vector<Accumulator> totals;
          while (totals.size() < cpu_rows) {
            totals.emplace_back(builder_, Summary::sum, compute_type(type_), cpu_lanes);
          }
          builder_.loop(0, k_, 1, [&](const Expr& depth) {
            const Value b = read_b(batch, depth, left, cpu_lanes);
            for (int row = 0; row < cpu_rows; ++row) {
              totals[row].add({times(read_a(batch, top + row, depth), b)});
            }
          });
          for (int row = 0; row < cpu_rows; ++row) {
            write(batch, top + row, left, totals[row]);
          }
        });

    loops::Kernel kernel = std::move(builder_).finish();
    kernel.blocks = min(min(tiles, batch_ * m_ * n_ * k_ / cpu_grain + 1), target.compute_units);
    return kernel;
  }

 private:
  using TileBody = std::function<void(const Expr& batch, const Expr& top, const Expr& left)>;

  /// Gives the number of tiles.
  Expr for_each_tile(int rows, int columns, const TileBody& body) {
    const Expr down = ceil_div(m_, rows);
    const Expr across = ceil_div(n_, columns);
    Expr tiles = batch_ * down * across;
    builder_.loop(loops::block_index(), tiles, loops::block_count(), [&](const Expr& i) {
      body(i / down / across, i % down * rows, i / down % across * columns);
    });
    return tiles;
  }

  Value times(Value x, Value y) { return builder_.apply(ScalarOp::mul, {x, y}); }

  /// Zero outside the matrix.
  Value read_a(const Expr& batch, const Expr& i, const Expr& p) {
    const Expr offset = batch * m_ * k_ + (layout_.a_transposed ? p * m_ + i : i * k_ + p);
    return builder_.cast(builder_.load({a, offset, both(less(i, m_), less(p, k_))}),
                         compute_type(type_));
  }

  Value read_b(const Expr& batch, const Expr& p, const Expr& j, int lanes) {
    const Expr start = batch * k_ * n_;
    if (!layout_.b_transposed && lanes > 1) {
      return builder_.cast(builder_.load({b, start + p * n_ + j, 1, n_ - j}, lanes),
                           compute_type(type_));
    }

    std::vector<Value> values;
    for (int lane = 0; lane < lanes; ++lane) {
      const Expr offset = layout_.b_transposed ? (j + lane) * k_ + p : p * n_ + j + lane;
      values.push_back(builder_.load({b, start + offset, both(less(p, k_), less(j + lane, n_))}));
    }
    return builder_.cast(builder_.pack(values), compute_type(type_));
  }

  void write(const Expr& batch, const Expr& i, const Expr& j, const Accumulator& total) {
    const Value value = builder_.cast(total.partial().state[0], type_);
    loops::Access access{c, (batch * m_ + i) * n_ + j, both(less(i, m_), less(j, n_))};
    if (value.type.lanes > 1) {
      access.count = n_ - j;
    }
    builder_.store(access, value);
  }

  static constexpr loops::BufferId c = 0;
  static constexpr loops::BufferId a = 1;
  static constexpr loops::BufferId b = 2;

  DType type_;
  graph::Matmul layout_;
  KernelBuilder builder_;
  const Expr batch_ = matmul_sizes()[0];
  const Expr m_ = matmul_sizes()[1];
  const Expr n_ = matmul_sizes()[2];
  const Expr k_ = matmul_sizes()[3];
};

}  // namespace

std::vector<Expr> matmul_sizes() {
  return {sym::symbol("batch"), sym::symbol("m"), sym::symbol("n"), sym::symbol("k")};
}

Variant matmul_variant(DType type, graph::Matmul layout, const device::Target& target) {
  return {"general", 1, [=] {
            Product product(type, layout);
            return Kernels{{target.is_cpu() ? std::move(product).on_cpu(target)
                                            : std::move(product).on_gpu(target)}};
          }};
}

}  // namespace braze::schedule
