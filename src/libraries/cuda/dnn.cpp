// The library knows a transposed convolution as the gradient of the one that goes the other way.
#include "libraries/cuda/dnn.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "drivers/cuda/cudnn_api.h"
#include "drivers/gpu/stream.h"
#include "libraries/convolution.h"

namespace braze::cuda {

namespace {

struct Session : CudnnApi {
  Session(const Gpu& gpu, int capability) : CudnnApi(capability), gpu(gpu) {
    const Gpu::OutsideCapture current(gpu);
    check(create(&handle));
  }

  void check(Result result) const {
    if (result != success) {
      fail(result == dnn_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
           "cuDNN failed: {}", get_error_string(result));
    }
  }

  const Gpu& gpu;
  /// The handle has one stream at a time.
  std::mutex mutex;
  DnnHandle handle = nullptr;
};

using device::BufferRef;
using libraries::Convolution;

/// An algorithm may take this much, or as much as the tensors do.
constexpr std::size_t usual_workspace_bytes = std::size_t{256} << 20;

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)>;

int dnn_type(DType type) {
  return type == f16 ? dnn_f16 : type == bf16 ? dnn_bf16 : type == f32 ? dnn_f32 : dnn_f64;
}

/// The convolution that goes forward, in two or three dimensions, if the library can say it: with
/// sizes of 32 bits, and as much padding after as before.
std::optional<ConvolutionSizes<int>> in_library_terms(Convolution sizes) {
  if (sizes.axes.size() == 1) {
    sizes.axes.insert(sizes.axes.begin(), {1, 1, 1, 1, 1, 0});
  }
  if (sizes.transposed) {
    std::swap(sizes.channels, sizes.filters);
    std::ranges::for_each(sizes.axes, [](auto& axis) { std::swap(axis.input, axis.output); });
  }

  bool fits =
      sizes.axes.size() <= 3 &&
      sizes.batch * sizes.channels * sizes.product(&Convolution::Axis::input) <= INT32_MAX &&
      sizes.batch * sizes.filters * sizes.product(&Convolution::Axis::output) <= INT32_MAX;
  const auto narrow = sizes.map([&](std::int64_t size) {
    fits = fits && size >= 0 && size <= INT32_MAX;
    return static_cast<int>(size);
  });
  const auto is_even = [](const Convolution::Axis& axis) {
    const std::int64_t room = axis.input + 2 * axis.before - (axis.kernel - 1) * axis.dilation - 1;
    return room >= 0 && axis.output == room / axis.stride + 1;
  };
  return fits && std::ranges::all_of(sizes.axes, is_even) ? std::optional(narrow) : std::nullopt;
}

class Plan final : public device::Library::Call {
 public:
  Plan(std::shared_ptr<Session> session, DType type, const ConvolutionSizes<int>& sizes)
      : session_(std::move(session)), type_(type), is_backward_(sizes.transposed) {
    using Axis = ConvolutionSizes<int>::Axis;
    const auto listed = [&](std::vector<int> first, int Axis::* member) {
      std::ranges::transform(sizes.axes, std::back_inserter(first), member);
      return first;
    };
    const int axes = static_cast<int>(sizes.axes.size());
    api().check(api().tensor_set(input_.get(), channels_last, dnn_type(type), axes + 2,
                                 listed({sizes.batch, sizes.channels}, &Axis::input).data()));
    api().check(api().tensor_set(output_.get(), channels_last, dnn_type(type), axes + 2,
                                 listed({sizes.batch, sizes.filters}, &Axis::output).data()));
    api().check(api().filter_set(
        filter_.get(), dnn_type(type), channels_last, axes + 2,
        listed({sizes.filters, sizes.channels / sizes.groups}, &Axis::kernel).data()));

    api().check(api().window_set(
        window_.get(), axes, listed({}, &Axis::before).data(), listed({}, &Axis::stride).data(),
        listed({}, &Axis::dilation).data(), unflipped, dnn_type(compute_type(type))));
    api().check(api().window_set_groups(window_.get(), sizes.groups));
    // On tensor cores, f32 would be rounded to TF32.
    api().check(api().window_set_math(window_.get(),
                                      is_half(type) ? with_tensor_cores : without_tensor_cores));
  }

  /// Takes the first that the library suggests of those that always give the same bits. Transforms,
  /// such as Winograd's, lose digits and spread a NaN, so they are left out.
  bool choose_algorithm(std::size_t most_bytes) {
    std::array<Candidate, 16> candidates{};
    int count = 0;
    const std::scoped_lock lock(session_->mutex);
    const Gpu::OutsideCapture current(api().gpu);
    const Result ranked =
        is_backward_
            ? api().rank_backward(api().handle, filter_.get(), output_.get(), window_.get(),
                                  input_.get(), candidates.size(), &count, candidates.data())
            : api().rank_forward(api().handle, input_.get(), filter_.get(), window_.get(),
                                 output_.get(), candidates.size(), &count, candidates.data());
    for (const Candidate& candidate : std::span(candidates).first(ranked == success ? count : 0)) {
      algorithm_ = candidate.algorithm;
      if (candidate.status == success && candidate.determinism == deterministic &&
          algorithm_ <= (is_backward_ ? last_direct_backward : last_direct_forward) &&
          measure_workspace() == success && workspace_bytes_ <= most_bytes) {
        return true;
      }
    }
    return false;
  }

  void run(device::Stream& on, const device::Library::Operands& operands) const override {
    const BufferRef y = operands.result;
    const BufferRef x = operands.first;
    const BufferRef weights = operands.second;
    auto& stream = static_cast<gpu::Stream&>(on);
    const auto memory = workspace_bytes_ > 0 ? stream.allocate(workspace_bytes_) : nullptr;
    void* const workspace = memory ? memory->address() : nullptr;
    const auto pointer = [](BufferRef place) { return reinterpret_cast<void*>(address_of(place)); };
    const auto convolve = [&](auto one, auto zero) {
      return is_backward_
                 ? api().backward(api().handle, &one, filter_.get(), pointer(weights),
                                  output_.get(), pointer(x), window_.get(), algorithm_, workspace,
                                  workspace_bytes_, &zero, input_.get(), pointer(y))
                 : api().forward(api().handle, &one, input_.get(), pointer(x), filter_.get(),
                                 pointer(weights), window_.get(), algorithm_, workspace,
                                 workspace_bytes_, &zero, output_.get(), pointer(y));
    };

    const std::scoped_lock lock(session_->mutex);
    const Gpu::OutsideCapture current(api().gpu);
    api().check(api().set_stream(api().handle, stream.handle()));
    api().check(type_ == f64 ? convolve(1.0, 0.0) : convolve(1.0F, 0.0F));
  }

 private:
  const Session& api() const { return *session_; }

  template <typename Handle>
  Owned<Handle> make(Result (*create)(Handle*), Result (*destroy)(Handle)) const {
    Handle handle = nullptr;
    api().check(create(&handle));
    return {handle, destroy};
  }

  Result measure_workspace() {
    return is_backward_
               ? api().backward_workspace(api().handle, filter_.get(), output_.get(), window_.get(),
                                          input_.get(), algorithm_, &workspace_bytes_)
               : api().forward_workspace(api().handle, input_.get(), filter_.get(), window_.get(),
                                         output_.get(), algorithm_, &workspace_bytes_);
  }

  const std::shared_ptr<Session> session_;
  const DType type_;
  const bool is_backward_;
  /// The input of the convolution that goes forward.
  const Owned<TensorHandle> input_ = make(api().tensor_create, api().tensor_destroy);
  const Owned<TensorHandle> output_ = make(api().tensor_create, api().tensor_destroy);
  const Owned<FilterHandle> filter_ = make(api().filter_create, api().filter_destroy);
  const Owned<WindowHandle> window_ = make(api().window_create, api().window_destroy);
  int algorithm_ = 0;
  std::size_t workspace_bytes_ = 0;
};

class Dnn final : public device::Library {
 public:
  explicit Dnn(const Hardware& hardware) : hardware_(hardware) {}

  std::string_view name() const override { return device::cudnn_name; }

  bool is_present() override {
    std::call_once(loaded_, [&] {
      try {
        session_ = std::make_shared<Session>(hardware_.gpu, hardware_.capability);
      } catch (const Error& error) {
        log_line(format("convolutions are generated: {}", error.what()));
      }
    });
    return session_ != nullptr;
  }

  /// Its engines are loaded for the first convolution, whichever that is.
  void warm_up() override {
    std::call_once(warmed_up_, [&] {
      const Convolution::Axis axis{
          .input = 16, .output = 16, .kernel = 3, .stride = 1, .dilation = 1, .before = 1};
      prepare({.type = f16,
               .sizes = Convolution{
                   .batch = 1, .channels = 64, .filters = 64, .groups = 1, .axes = {axis, axis}}});
    });
  }

  std::shared_ptr<const Call> prepare(const Operation& operation) override {
    const auto& sizes = std::get<Convolution>(operation.sizes);
    const std::optional<ConvolutionSizes<int>> known =
        libraries::has_empty_operand(sizes) ? std::nullopt : in_library_terms(sizes);
    if (!known) {
      return nullptr;
    }
    const std::size_t elements =
        sizes.batch * (sizes.channels * sizes.product(&Convolution::Axis::input) +
                       sizes.filters * sizes.product(&Convolution::Axis::output));
    const std::size_t most_bytes =
        std::max(usual_workspace_bytes, elements * size_of(operation.type));
    try {
      const auto plan = std::make_shared<Plan>(session_, operation.type, *known);
      return plan->choose_algorithm(most_bytes) ? plan : nullptr;
    } catch (const Error& error) {
      log_line(format("a convolution is generated: {}", error.what()));
      return nullptr;
    }
  }

 private:
  const Hardware hardware_;
  std::once_flag loaded_;
  std::once_flag warmed_up_;
  std::shared_ptr<Session> session_;
};

}  // namespace

std::unique_ptr<device::Library> make_dnn(const Hardware& hardware) {
  return std::make_unique<Dnn>(hardware);
}

}  // namespace braze::cuda
