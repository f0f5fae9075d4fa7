// A result with too few tiles to fill the device is summed in parts of k. Those are a larger batch
// of matmuls, whose results go to scratch memory unrounded.
#include "schedule/matmul/kernels.h"

namespace braze::schedule {
namespace {

using Run = Contraction::Run;

constexpr int merging_threads = 128;
/// So many of a thread's loads are in flight at once.
constexpr int merged_at_once = 4;

class Split {
 public:
  Split(const Contraction& whole, const Expr& parts)
      : whole_(whole),
        parts_(parts),
        type_(compute_type(whole.type)),
        kernel_(whole.kernel),
        scratch_(static_cast<loops::BufferId>(kernel_.buffers.size())) {
    kernel_.buffers.push_back({"parts", loops::Space::global, type_});
  }

  Kernels::Scratch scratch() const { return {type_, parts_ * results()}; }

  /// It refers to this.
  Contraction in_parts() const {
    const Expr steps = whole_.boxes->steps(0);
    const Expr each = ceil_div(steps, parts_);
    const auto shifted = [=, this](const Contraction::Boxes::Source& source) {
      return [=, this](const Expr& batch, const Expr& across, const Expr& step) {
        return source(batch % whole_.batch, across, batch / whole_.batch * each + step);
      };
    };

    Contraction parted = whole_;
    parted.kernel = kernel_;
    parted.batch = parts_ * whole_.batch;
    parted.boxes = {
        [=, this](const Expr& batch) { return min(each, steps - batch / whole_.batch * each); },
        shifted(whole_.boxes->a), shifted(whole_.boxes->b)};
    parted.epilogue = {[this](KernelBuilder& builder, std::span<const Contraction::Sums> runs) {
      for (const auto& [run, sums, streamed] : runs) {
        const Expr place = (run.batch * whole_.m + run.row) * whole_.n + run.column;
        builder.store({scratch_, place, run.exists}, sums);
      }
    }};
    return parted;
  }

  loops::Kernel merge(int lanes, const MatmulLaunch& launch) const {
    loops::Kernel kernel = kernel_;
    kernel.name = "merge_" + kernel.name;
    kernel.condition = launch.condition;
    kernel.blocks = ceil_div(results(), merging_threads * lanes);
    kernel.threads = merging_threads;
    kernel.index_type = launch.index_type;

    KernelBuilder builder(std::move(kernel));
    const Expr place = (loops::block_index() * merging_threads + loops::thread_index()) * lanes;
    builder.when(less(place, results()), [&] {
      const Expr row = place / whole_.n;
      const Run run = {row / whole_.m, row % whole_.m, place % whole_.n, lanes};
      const Contraction::Sums sums = {run, add_parts(builder, run, place)};
      whole_.epilogue.finish(builder, {&sums, 1});
    });
    return std::move(builder).finish();
  }

 private:
  Expr results() const { return whole_.batch * whole_.m * whole_.n; }

  Value add_parts(KernelBuilder& builder, const Run& run, const Expr& place) const {
    const loops::Access total = {builder.allocate("total", loops::Space::local, type_, run.lanes)};
    builder.store(total, whole_.epilogue.bias
                             ? builder.cast(whole_.epilogue.bias(builder, run), type_)
                             : builder.literal(Scalar::from_integer(type_, 0), run.lanes));

    builder.loop(0, parts_, merged_at_once, [&](const Expr& first) {
      std::vector<Value> loaded;
      for (Expr part = first; std::ssize(loaded) < merged_at_once; part = part + 1) {
        loaded.push_back(
            builder.load({scratch_, part * results() + place, less(part, parts_)}, run.lanes));
      }
      for (const Value& part : loaded) {
        builder.store(total, builder.apply(ScalarOp::add, {builder.load(total, run.lanes), part}));
      }
    });
    return builder.load(total, run.lanes);
  }

  const Contraction& whole_;
  const Expr parts_;
  const DType type_;
  loops::Kernel kernel_;
  const loops::BufferId scratch_;
};

}  // namespace

Kernels split_matmul(const Contraction& contraction, const MatrixTiling& tiling,
                     const MatmulLaunch& launch, const Expr& parts) {
  const Split split(contraction, parts);
  return {{gpu_matmul(split.in_parts(), tiling, launch), split.merge(tiling.result_lanes, launch)},
          {split.scratch()}};
}

}  // namespace braze::schedule
