#include "schedule/product.h"

#include "schedule/passes.h"

namespace braze::schedule {
namespace {

/// A GPU block is a square of threads, each with a square of the result in registers.
struct Square {
  int threads;
  int each;

  int side() const { return threads * each; }
};

/// How much of k is in shared memory at a time.
constexpr int slice_depth = 16;

/// A CPU thread keeps this many rows of this many columns in registers: 8 of AVX2's 16.
constexpr int cpu_rows = 4;
constexpr int cpu_lanes = 16;

/// Products with fewer multiplications than this stay on one CPU thread.
constexpr int cpu_grain = 1 << 18;

class Product {
 public:
  explicit Product(const Factors& factors)
      : factors_(factors),
        builder_(kernel_taking(factors.name, {type_, type_, type_}, factors.sizes)) {}

  loops::Kernel on_gpu(const device::Target& target, Square square) && {
    const int side = square.side();
    const Expr tiles =
        for_each_tile(side, side, [&](const Expr& batch, const Expr& top, const Expr& left) {
          multiply_square(square, batch, top, left);
        });

    loops::Kernel kernel = std::move(builder_).finish();
    kernel.threads = square.threads * square.threads;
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
            write(batch, top + row, left, totals[row].partial().state[0]);
          }
        });

    loops::Kernel kernel = std::move(builder_).finish();
    kernel.blocks = min(min(tiles, batch_ * m_ * n_ * k_ / cpu_grain + 1), target.compute_units);
    return kernel;
  }

 private:
  using TileBody = std::function<void(const Expr& batch, const Expr& top, const Expr& left)>;

  /// Copies a slice of one factor to shared memory as [depth, side], with neighbouring threads
  /// reading neighbouring elements.
  loops::BufferId stage(Square square, bool runs_along_k,
                        const std::function<Value(const Expr& across, const Expr& depth)>& read) {
    const int side = square.side();
    const auto slice = builder_.allocate("slice", loops::Space::shared, compute_type(type_),
                                         slice_depth * pitch(square));
    for (int done = 0; done < side * slice_depth; done += square.threads * square.threads) {
      const Expr element = done + loops::thread_index();
      const Expr across = runs_along_k ? element / slice_depth : element % side;
      const Expr depth = runs_along_k ? element % slice_depth : element / side;
      builder_.store({slice, depth * pitch(square) + across}, read(across, depth));
    }
    return slice;
  }

  /// One more vector than a side, so that the threads that store down a slice meet different banks.
  static int pitch(Square square) { return square.side() + square.each; }

  void multiply_square(Square square, const Expr& batch, const Expr& top, const Expr& left) {
    const int each = square.each;
    const Expr down = loops::thread_index() / square.threads * each;
    const Expr across = loops::thread_index() % square.threads * each;
    std::vector<Accumulator> totals;
    while (totals.size() < each) {
      totals.emplace_back(builder_, Summary::sum, compute_type(type_), each);
    }

    builder_.loop(0, k_, slice_depth, [&](const Expr& start) {
      const auto a_slice =
          stage(square, factors_.a_runs_along_k,
                [&](const Expr& i, const Expr& p) { return read_a(batch, top + i, start + p); });
      const auto b_slice = stage(
          square, factors_.b_runs_along_k,
          [&](const Expr& j, const Expr& p) { return read_b(batch, start + p, left + j, 1); });
      builder_.barrier();

      const auto add_products = [&](const Expr& p) {
        const Value column = builder_.load({a_slice, p * pitch(square) + down}, each);
        const Value row = builder_.load({b_slice, p * pitch(square) + across}, each);
        for (int i = 0; i < each; ++i) {
          totals[i].add({times(builder_.lane(column, i), row)});
        }
      };
      builder_.loop(0, slice_depth, 1, add_products, slice_depth / each);
      builder_.barrier();
    });

    // The rows of c start at any address, so each element is stored by itself.
    for (int i = 0; i < each; ++i) {
      const Value sums = totals[i].partial().state[0];
      for (int j = 0; j < each; ++j) {
        write(batch, top + down + i, left + across + j, builder_.lane(sums, j));
      }
    }
  }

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
  Value read(loops::BufferId buffer, const Factors::Element& element, const Expr& exists) {
    return builder_.load({buffer, element.offset, both(exists, element.exists)});
  }

  Value read_a(const Expr& batch, const Expr& i, const Expr& p) {
    return builder_.cast(read(a, factors_.a(batch, i, p), both(less(i, m_), less(p, k_))),
                         compute_type(type_));
  }

  Value read_b(const Expr& batch, const Expr& p, const Expr& j, int lanes) {
    if (!factors_.b_runs_along_k && lanes > 1) {
      return builder_.cast(builder_.load({b, factors_.b(batch, p, j), 1, n_ - j}, lanes),
                           compute_type(type_));
    }

    std::vector<Value> values;
    for (int lane = 0; lane < lanes; ++lane) {
      values.push_back(
          read(b, {factors_.b(batch, p, j + lane)}, both(less(p, k_), less(j + lane, n_))));
    }
    return builder_.cast(builder_.pack(values), compute_type(type_));
  }

  void write(const Expr& batch, const Expr& i, const Expr& j, Value sum) {
    const Value value = builder_.cast(sum, type_);
    loops::Access access{c, factors_.c(batch, i, j), both(less(i, m_), less(j, n_))};
    if (value.type.lanes > 1) {
      access.count = n_ - j;
    }
    builder_.store(access, value);
  }

  static constexpr loops::BufferId c = 0;
  static constexpr loops::BufferId a = 1;
  static constexpr loops::BufferId b = 2;

  const Factors& factors_;
  const DType type_ = factors_.type;
  const Expr batch_ = factors_.batch;
  const Expr m_ = factors_.m;
  const Expr n_ = factors_.n;
  const Expr k_ = factors_.k;
  KernelBuilder builder_;
};

}  // namespace

std::vector<Variant> product_variants(const Factors& factors, const device::Target& target) {
  if (target.is_cpu()) {
    return {{"general", 1, [=] { return Kernels{{Product(factors).on_cpu(target)}}; }}};
  }

  const int threads = target.max_block_threads >= 256 ? 16 : target.max_block_threads >= 64 ? 8 : 4;
  const auto variant = [&](const char* name, Square square, const Expr& condition) {
    return Variant{name, condition,
                   [=] { return Kernels{{Product(factors).on_gpu(target, square)}}; }};
  };

  // Four by four reads a quarter as much for each product, if it leaves no compute unit idle.
  const Square large{threads, 4};

  const Expr squares =
      factors.batch * ceil_div(factors.m, large.side()) * ceil_div(factors.n, large.side());
  const Expr fills =
      both(less_equal(target.compute_units, 2 * squares), less(threads, min(factors.m, factors.n)));
  // The two after it are for the tuner, and for a device that lacks the registers for it.
  return {variant("large squares", large, fills),
          variant("squares in small blocks", {threads / 2, 4}, fills),
          variant("medium squares", {threads, 2}, fills), variant("general", {threads, 1}, 1)};
}

}  // namespace braze::schedule
