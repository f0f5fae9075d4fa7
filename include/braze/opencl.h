// What only OpenCL devices have. Each function throws `invalid_argument` for any other device, and
// `unsupported` for one that lacks the feature. OpenCL's own handles are passed as void*.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "braze/kernel.h"
#include "braze/opencl_facts.h"

namespace braze::opencl {

const Facts& facts(const Device& device);

// Sharing with an application. Device::wrap_stream takes its cl_command_queue, and
// Stream::native_handle gives Braze's.

/// The device, working in the application's cl_context, which is retained until release().
Device adopt(void* context, void* device_id);

/// The cl_context. It lasts at least until release(); retain it to keep it longer.
void* context_handle(const Device& device);
void* device_handle(const Device& device);
/// The cl_mem, which may be longer than the tensor. It is reused once the tensor is dropped.
void* memory_handle(const Tensor& tensor);

/// The application's buffer or image, retained, as a dense tensor.
Tensor wrap_memory(const Placement& where, DType dtype, const Extents& shape, void* memory);

/// Lets go of the context, and of the programs and memory that Braze keeps for reuse. The context
/// ends with the last tensor, stream, kernel or program that uses it. Later use makes a new one.
void release(const Device& device);

// Memory.

/// A tensor with undefined elements. It is read, written and passed to kernels like any other.
Tensor empty(const Placement& where, DType dtype, const Extents& shape, Storage storage);
/// `wanted` if the device can store such a tensor in that way, and otherwise `buffer`.
Storage choose_storage(const Device& device, DType dtype, const Extents& shape, Storage wanted);
Storage storage(const Tensor& tensor);

/// While it is not allowed, the device makes no shared virtual memory.
void allow_svm(const Device& device, bool allowed);

/// An image whose pixels are the first `width` of each row of a buffer of shape [height, pitch, 4].
Tensor image_view(const Tensor& tensor, std::int64_t width);

/// Host memory that the device uses in place. `owner` is held until the device is done with it.
/// The host may touch the memory only while the tensor is mapped.
Tensor import_host(const Placement& where, DType dtype, const Extents& shape, void* data,
                   std::shared_ptr<const void> owner = nullptr);

/// Queues a copy between dense tensors of one device, type and size, each in any storage.
void copy(const Tensor& destination, const Tensor& source);

/// A dense tensor's elements in host memory, to read and write. No kernel may use them meanwhile.
///
/// Neither making one nor dropping it blocks: each is queued on the tensor's stream.
class Mapping {
 public:
  explicit Mapping(const Tensor& tensor);
  Mapping(Mapping&&) = default;
  Mapping& operator=(Mapping&&) = default;

  /// Whether data() would return at once.
  bool ready() const;
  /// Waits until the elements are there.
  void* data() const;
  /// From one row of an image to the next, which may be more than its pixels; else 0.
  std::size_t row_bytes() const;

  /// Gives the elements back to the device now, and waits until it has them.
  void unmap();

 private:
  struct State;
  const State& state() const;

  std::shared_ptr<State> state_;
};

// Programs.

/// Builds a SPIR-V module, or finds it in the cache.
Kernel compile_spirv(const Device& device, const std::string& module, const std::string& entry);

/// The device's own binary of the kernel's program, which Device::load_binary takes.
std::string binary(const Kernel& kernel);

/// The most work-items in a sub-group, when the kernel runs in groups of `block`.
int sub_group_size(const Kernel& kernel, Dim3 block);

/// OpenCL C sources by name. Each is built once for each set of options, however many kernels are
/// taken from it, and may `#include` the others. Any thread may use it.
class Sources {
 public:
  Sources(const Device& device, std::map<std::string, std::string> texts);

  /// With `precision` f32 or f16, the source stores `stored` and computes in `real` and `real4`,
  /// through load_real, store_real, load_real4, store_real4, read_real4 and write_real4 (images).
  /// f16 is computed as f32 on a device with no arithmetic for it.
  Kernel kernel(const std::string& source, const std::string& entry, DType precision = f32,
                CompileOptions options = {}) const;

 private:
  Device device_;
  std::map<std::string, std::string> texts_;
};

// Profiling.

struct KernelTime {
  std::string name;
  double seconds = 0;
};

/// Calls `work`, waits for the stream, and gives the device's time for each kernel that was
/// launched on it meanwhile, in order.
std::vector<KernelTime> profile(const Stream& stream, const std::function<void()>& work);

}  // namespace braze::opencl
