// cuBLAS is column-major, and a row-major matrix read that way is its transpose. So c = a b is
// asked for as c' = b' a', with b as the library's first operand and a as its second.
#include "libraries/cuda/blas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "base/rounding.h"
#include "device/allocator.h"
#include "drivers/cuda/cublas_api.h"
#include "drivers/cuda/toolkit.h"
#include "drivers/gpu/stream.h"
#include "libraries/matmul.h"

namespace braze::cuda {
namespace {

/// What the cuBLAS manual recommends for Hopper. Only what an algorithm needs is allocated.
constexpr std::uint64_t most_workspace_bytes = std::uint64_t{32} << 20;
/// The alignment that cuBLASLt assumes unless it is told of a smaller one.
constexpr Address full_alignment = 256;
/// A plan takes about a kilobyte.
constexpr std::size_t plans_per_generation = 4096;
/// Some of the library's kernels put the batch on the grid's z axis.
constexpr std::int64_t longest_batch = 65535;

int blas_type(DType type) {
  switch (type) {
    case f16:
      return blas_f16;
    case bf16:
      return blas_bf16;
    case f32:
      return blas_f32;
    case f64:
      return blas_f64;
    default:
      fail(ErrorKind::unsupported, "cuBLASLt does not multiply matrices of {}", type);
  }
}

/// The bytes of one matrix of a, of b and of c.
std::array<std::size_t, 3> matrix_bytes(const libraries::Matmul& matmul) {
  const std::size_t element = size_of(matmul.type);
  return {matmul.m * matmul.k * element, matmul.k * matmul.n * element,
          matmul.m * matmul.n * element};
}

/// What every matrix of a, of b and of c is aligned to. The bias counts as a row of c.
std::array<std::uint32_t, 3> alignments(const libraries::Matmul& matmul) {
  const std::array places = {matmul.a, matmul.b, matmul.c};
  const Address bias = matmul.bias.buffer != nullptr ? address_of(matmul.bias) : 0;
  std::array<std::uint32_t, 3> result{};
  for (std::size_t index = 0; index < places.size(); ++index) {
    const Address step = matmul.batch > 1 ? matrix_bytes(matmul)[index] : 0;
    const Address bits =
        address_of(places[index]) | step | (index == 2 ? bias : 0) | full_alignment;
    result[index] = bits & (~bits + 1);
  }
  return result;
}

/// Asking for an algorithm takes up to a millisecond, so matmuls whose rows are within an eighth of
/// each other share one. Where the rows decide an alignment, each keeps its own.
std::int64_t rounded_rows(const libraries::Matmul& matmul) {
  const auto step = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(matmul.m / 8 | 1));
  return matmul.a_transposed || matmul.batch > 1 ? matmul.m : round_up(matmul.m, step);
}

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Result (*)(Handle)>;

void check(const CublasApi& api, Result result) {
  if (result != success) {
    fail(result == blas_out_of_memory ? ErrorKind::out_of_memory : ErrorKind::device,
         "cuBLASLt failed: {}", api.get_status_name(result));
  }
}

class Blas final : public device::Library {
 public:
  /// `api` is null if there is no such library.
  Blas(const Gpu& gpu, std::unique_ptr<const CublasApi> api) : gpu_(gpu), api_(std::move(api)) {}

  std::string_view name() const override { return device::cublas_name; }
  bool is_present() override { return api_ != nullptr; }

  void warm_up() override;

  /// The algorithm depends on the addresses too, so it is found when the call runs.
  std::shared_ptr<const Call> prepare(const Operation& operation) override {
    return libraries::matmul_call(operation,
                                  [this](const libraries::Matmul& each, device::Stream& stream) {
                                    matmul(each, static_cast<Stream&>(stream));
                                  });
  }

 private:
  class Plan;
  /// All that decides the algorithm: the type, sizes, transposes and alignments.
  using Key = std::array<std::int64_t, 11>;
  using Plans = std::map<Key, std::shared_ptr<const Plan>>;

  void matmul(const libraries::Matmul& matmul, Stream& stream);
  /// With the lock held.
  std::shared_ptr<const Plan> plan_for(const libraries::Matmul& matmul);

  const Gpu& gpu_;
  const std::unique_ptr<const CublasApi> api_;

  std::mutex mutex_;
  BlasHandle handle_ = nullptr;
  /// When `recent_` is full it becomes `older_`, and the plans that were there are forgotten.
  Plans recent_;
  Plans older_;
};

/// The library's descriptions of one kind of matmul, and the algorithm that it chose.
class Blas::Plan {
 public:
  /// It takes the algorithm of `like`, if there is one and the library allows that.
  Plan(const CublasApi& api, BlasHandle handle, const libraries::Matmul& matmul, const Plan* like)
      : api_(api),
        handle_(handle),
        operation_(operation(matmul)),
        a_(layout(matmul, matmul.m, matmul.k, matmul.a_transposed)),
        b_(layout(matmul, matmul.k, matmul.n, matmul.b_transposed)),
        c_(layout(matmul, matmul.m, matmul.n, false)) {
    if (like != nullptr &&
        api.check_algorithm(handle, operation_.get(), b_.get(), a_.get(), c_.get(), c_.get(),
                            &like->choice_.algorithm, &choice_) == success &&
        choice_.workspace_bytes <= most_workspace_bytes) {
      choice_.algorithm = like->choice_.algorithm;
      return;
    }

    int found = 0;
    check(api, api.get_heuristic(handle, operation_.get(), b_.get(), a_.get(), c_.get(), c_.get(),
                                 preference(matmul).get(), 1, &choice_, &found));
    if (found == 0) {
      fail(ErrorKind::unsupported, "cuBLASLt has no algorithm for {} [{}, {}] times [{}, {}]",
           matmul.type, matmul.m, matmul.k, matmul.k, matmul.n);
    }
  }

  void run(const libraries::Matmul& matmul, Stream& stream) const {
    // Like any other buffer of the stream's, it can be released as soon as the work is queued.
    const std::shared_ptr<device::Buffer> workspace =
        choice_.workspace_bytes > 0 ? stream.allocate(choice_.workspace_bytes) : nullptr;
    const auto pointer = [](device::BufferRef place) {
      return reinterpret_cast<void*>(address_of(place));
    };
    // The description holds the bias's address, and other threads use this plan with other biases.
    const auto biased = matmul.bias.buffer != nullptr ? operation(matmul)
                                                      : Owned<OperationHandle>(nullptr, nullptr);
    const auto multiply = [&](auto one, auto zero) {
      return api_.matmul(handle_, (biased ? biased : operation_).get(), &one, pointer(matmul.b),
                         b_.get(), pointer(matmul.a), a_.get(), &zero, pointer(matmul.c), c_.get(),
                         pointer(matmul.c), c_.get(), &choice_.algorithm,
                         workspace ? workspace->address() : nullptr, choice_.workspace_bytes,
                         stream.handle());
    };
    check(api_, matmul.type == f64 ? multiply(1.0, 0.0) : multiply(1.0F, 0.0F));
  }

 private:
  /// The library checks the size of each value, so its type matters.
  template <typename Value, typename Handle>
  void set(Result (*setter)(Handle, int, const void*, std::size_t), Handle handle, int attribute,
           std::type_identity_t<Value> value) const {
    check(api_, setter(handle, attribute, &value, sizeof value));
  }

  Owned<OperationHandle> operation(const libraries::Matmul& matmul) const {
    // compute_f32 rules TF32 out: that has a compute type of its own.
    OperationHandle handle = nullptr;
    check(api_, api_.operation_create(&handle, matmul.type == f64 ? compute_f64 : compute_f32,
                                      blas_type(compute_type(matmul.type))));
    Owned<OperationHandle> owned(handle, api_.operation_destroy);

    set<std::int32_t>(api_.operation_set, handle, operation_transpose_a,
                      matmul.b_transposed ? transposed : as_stored);
    set<std::int32_t>(api_.operation_set, handle, operation_transpose_b,
                      matmul.a_transposed ? transposed : as_stored);
    if (matmul.bias.buffer != nullptr) {
      set<std::uint32_t>(api_.operation_set, handle, operation_epilogue, adding_bias);
      set<Address>(api_.operation_set, handle, operation_bias, address_of(matmul.bias));
    }
    return owned;
  }

  Owned<LayoutHandle> layout(const libraries::Matmul& matmul, std::int64_t rows,
                             std::int64_t columns, bool stored_transposed) const {
    if (stored_transposed) {
      std::swap(rows, columns);
    }
    LayoutHandle handle = nullptr;
    check(api_, api_.layout_create(&handle, blas_type(matmul.type), columns, rows, columns));
    Owned<LayoutHandle> owned(handle, api_.layout_destroy);

    if (matmul.batch > 1) {
      set<std::int32_t>(api_.layout_set, handle, layout_batch_count, matmul.batch);
      set<std::int64_t>(api_.layout_set, handle, layout_batch_stride, rows * columns);
    }
    return owned;
  }

  Owned<PreferenceHandle> preference(const libraries::Matmul& matmul) const {
    PreferenceHandle handle = nullptr;
    check(api_, api_.preference_create(&handle));
    Owned<PreferenceHandle> owned(handle, api_.preference_destroy);

    set<std::uint64_t>(api_.preference_set, handle, prefer_workspace_bytes, most_workspace_bytes);
    // The other ways of splitting k keep the partial sums in the output's type.
    set<std::uint32_t>(api_.preference_set, handle, prefer_reductions,
                       is_half(matmul.type) ? reduce_in_compute_type : reduce_in_any_way);
    const auto [a, b, c] = alignments(matmul);
    set<std::uint32_t>(api_.preference_set, handle, prefer_alignment_a, b);
    set<std::uint32_t>(api_.preference_set, handle, prefer_alignment_b, a);
    set<std::uint32_t>(api_.preference_set, handle, prefer_alignment_c, c);
    set<std::uint32_t>(api_.preference_set, handle, prefer_alignment_d, c);
    return owned;
  }

  const CublasApi& api_;
  BlasHandle handle_;
  Owned<OperationHandle> operation_;
  Owned<LayoutHandle> a_;
  Owned<LayoutHandle> b_;
  Owned<LayoutHandle> c_;
  Heuristic choice_{};
};

std::shared_ptr<const Blas::Plan> Blas::plan_for(const libraries::Matmul& matmul) {
  const auto [a, b, c] = alignments(matmul);
  const Key key = {matmul.m,
                   matmul.n,
                   matmul.k,
                   matmul.batch,
                   static_cast<int>(matmul.type),
                   matmul.a_transposed,
                   matmul.b_transposed,
                   matmul.bias.buffer != nullptr,
                   a,
                   b,
                   c};

  if (const auto found = recent_.find(key); found != recent_.end()) {
    return found->second;
  }

  const Gpu::OutsideCapture current(gpu_);
  if (handle_ == nullptr) {
    check(*api_, api_->create(&handle_));
  }
  const auto old = older_.find(key);
  std::shared_ptr<const Plan> plan = old != older_.end() ? old->second : nullptr;
  if (!plan) {
    libraries::Matmul rounded = matmul;
    rounded.m = rounded_rows(matmul);
    const auto like = rounded.m != matmul.m ? plan_for(rounded) : nullptr;
    plan = std::make_shared<Plan>(*api_, handle_, matmul, like.get());
  }
  if (recent_.size() == plans_per_generation) {
    older_ = std::exchange(recent_, {});
  }
  recent_.emplace(key, plan);
  return plan;
}

/// The first search for an algorithm takes 0.1 s, whatever it is for.
void Blas::warm_up() {
  const std::scoped_lock lock(mutex_);
  if (handle_ != nullptr) {
    return;
  }
  constexpr std::int64_t side = 256;
  const auto nowhere = device::foreign_buffer(nullptr, 0, nullptr);
  const device::BufferRef place{nowhere.get()};
  try {
    plan_for({.type = f16, .m = side, .n = side, .k = side, .a = place, .b = place, .c = place});
  } catch (const Error& error) {
    log_line(format("cuBLASLt did not warm up: {}", error.what()));
  }
}

void Blas::matmul(const libraries::Matmul& matmul, Stream& stream) {
  const Gpu::Current current(gpu_);
  const auto [a_bytes, b_bytes, c_bytes] = matrix_bytes(matmul);
  for (std::int64_t done = 0; done < matmul.batch; done += longest_batch) {
    libraries::Matmul part = matmul;
    part.batch = std::min(matmul.batch - done, longest_batch);
    part.a.offset += done * a_bytes;
    part.b.offset += done * b_bytes;
    part.c.offset += done * c_bytes;
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const Plan> plan = plan_for(part);
    lock.unlock();
    plan->run(part, stream);
  }
}

}  // namespace

std::unique_ptr<device::Library> make_blas(const Hardware& hardware) {
  const int major = newest_major_for(hardware.capability, hardware.driver_version);
  try {
    return std::make_unique<Blas>(hardware.gpu, std::make_unique<CublasApi>(major));
  } catch (const Error&) {
    return std::make_unique<Blas>(hardware.gpu, nullptr);
  }
}

}  // namespace braze::cuda
