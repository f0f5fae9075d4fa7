#include "drivers/cpu/convolution/windows.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "drivers/cpu/team.h"

namespace braze::cpu {
namespace {

using device::Convolution;
using device::Place;
using Index = std::int64_t;
using Buffers = std::vector<std::shared_ptr<device::Buffer>>;

/// A thread's share of the windows that are copied at once: half of a second-level cache. Fewer
/// rows than the least would read the weights too often.
constexpr Index thread_bytes = Index{512} * 1024;
constexpr Index least_rows = 192;

/// Calls `visit` for each tap in order, with the pixel of x that one of y has under it, or -1.
template <typename Visit>
void for_each_tap(const Convolution& sizes, std::span<const Index> at, std::size_t axis,
                  Index outer, const Visit& visit) {
  const auto& [input, output, kernel, stride, dilation, before] = sizes.axes[axis];
  for (Index tap = 0; tap < kernel; ++tap) {
    const Index shift = tap * dilation - before;
    const Index place = sizes.transposed ? (at[axis] - shift) / stride : at[axis] * stride + shift;
    const bool exists = outer >= 0 && place >= 0 && place < input &&
                        (!sizes.transposed || place * stride + shift == at[axis]);
    const Index pixel = exists ? outer * input + place : -1;
    axis + 1 == at.size() ? visit(pixel) : for_each_tap(sizes, at, axis + 1, pixel, visit);
  }
}

struct Parts {
  Gemm gemm;
  std::shared_ptr<Allocator> allocator;
  int threads;
  DType type;
};

template <typename T>
class Plan final : public device::Convolver::Plan {
 public:
  Plan(Parts parts, Convolution sizes) : parts_(std::move(parts)), sizes_(std::move(sizes)) {}

  /// For each group, if they are constant.
  Buffers packed;

  Buffers pack(const device::Buffer& weights) const {
    Buffers groups;
    for (Index group = 0; group < sizes_.groups; ++group) {
      groups.push_back(parts_.gemm.pack_weights(
          product(), static_cast<const T*>(weights.address()) + group * filters_ * depth_));
    }
    return groups;
  }

  void run(device::Stream& /*stream*/, Place y, Place x, Place weights) const override {
    const Index pixels = sizes_.batch * sizes_.product(&Convolution::Axis::output);
    const Index most =
        std::max<Index>(parts_.threads * thread_bytes / (depth_ * sizeof(T)), least_rows);
    const Index runs = (pixels + most - 1) / most;
    const Index rows = std::min(most, pixels);
    const auto windows = parts_.allocator->allocate(rows * depth_ * sizeof(T));
    const auto part =
        sizes_.groups > 1 ? parts_.allocator->allocate(rows * filters_ * sizeof(T)) : nullptr;

    device::Matmul each = product();
    each.a = {windows.get()};
    each.b_packed = !packed.empty();
    for (Index run = 0; run < runs; ++run) {
      const Index first = pixels * run / runs;
      each.m = pixels * (run + 1) / runs - first;
      for (Index group = 0; group < sizes_.groups; ++group) {
        copy_windows(elements(each.a), elements(x) + group * channels_, first, each.m);
        const Place result = after(y, first * sizes_.filters + group * filters_);
        each.b =
            each.b_packed ? Place{packed[group].get()} : after(weights, group * filters_ * depth_);
        each.c = part ? Place{part.get()} : result;
        parts_.gemm.multiply(each);
        for (Index row = 0; part && row < each.m; ++row) {
          std::copy_n(elements(each.c) + row * filters_, filters_,
                      elements(result) + row * sizes_.filters);
        }
      }
    }
  }

 private:
  static T* elements(Place place) { return reinterpret_cast<T*>(address_of(place)); }
  static Place after(Place place, Index count) {
    return {place.buffer, place.offset + count * sizeof(T)};
  }

  device::Matmul product() const {
    return {.type = parts_.type, .n = filters_, .k = depth_, .b_transposed = !sizes_.transposed};
  }

  /// A row is in the order of the weights: [taps, channels], or if transposed [channels, taps].
  void copy_window(T* row, const T* x, Index pixel) const {
    std::array<Index, max_rank> at{};
    for (std::size_t axis = sizes_.axes.size(); axis-- > 0;) {
      at[axis] = pixel % sizes_.axes[axis].output;
      pixel /= sizes_.axes[axis].output;
    }
    for_each_tap(sizes_, {at.data(), sizes_.axes.size()}, 0, pixel, [&](Index under) {
      if (sizes_.transposed) {
        for (Index channel = 0; channel < channels_; ++channel) {
          row[channel * taps_] = under < 0 ? 0 : x[under * sizes_.channels + channel];
        }
        ++row;
      } else {
        row = under < 0 ? std::fill_n(row, channels_, 0)
                        : std::copy_n(x + under * sizes_.channels, channels_, row);
      }
    });
  }

  void copy_windows(T* rows, const T* x, Index first, Index count) const {
    const Index tasks = std::clamp<Index>(count * depth_ / grain, 1, parts_.threads);
    for_each_task(tasks, parts_.threads, [&](Index task) {
      for (Index row = count * task / tasks; row < count * (task + 1) / tasks; ++row) {
        copy_window(rows + row * depth_, x, first + row);
      }
    });
  }

  /// Elements that take a few times as long to copy as a thread does to wake.
  static constexpr Index grain = 1 << 14;

  const Parts parts_;
  const Convolution sizes_;
  /// Of one group.
  const Index channels_ = sizes_.channels / sizes_.groups;
  const Index filters_ = sizes_.filters / sizes_.groups;
  const Index taps_ = sizes_.product(&Convolution::Axis::kernel);
  const Index depth_ = taps_ * channels_;
};

template <typename T>
class Convolver final : public device::Convolver {
 public:
  Convolver(Parts parts, const device::Buffer* weights)
      : parts_(std::move(parts)), weights_(weights) {}

  std::shared_ptr<const device::Convolver::Plan> plan(const Convolution& sizes) override {
    const auto plan = std::make_shared<cpu::Plan<T>>(parts_, sizes);
    if (weights_ != nullptr) {
      const ForkGuard guard;
      const std::scoped_lock lock(mutex_);
      plan->packed = packed_.empty() ? packed_ = plan->pack(*weights_) : packed_;
    }
    return plan;
  }

 private:
  const Parts parts_;
  const device::Buffer* weights_;
  std::mutex mutex_;
  Buffers packed_;
};

}  // namespace

std::unique_ptr<device::Convolver> convolver_by_windows(const device::Target& target,
                                                        std::shared_ptr<Allocator> allocator,
                                                        DType type, const device::Buffer* weights) {
  Parts parts{Gemm(target, allocator), std::move(allocator), target.compute_units, type};
  if (type == f32) {
    return std::make_unique<Convolver<float>>(std::move(parts), weights);
  }
  return type == f64 ? std::make_unique<Convolver<double>>(std::move(parts), weights) : nullptr;
}

}  // namespace braze::cpu
