#include "dlpack.h"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <map>

namespace braze::python {
namespace {

// Debian 12 and Ubuntu have the header of DLPack 0.6, so what 1.x adds is declared here.

struct Version {
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
};

struct VersionedTensor {
  Version version;
  void* manager_ctx;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};

constexpr std::uint8_t bool_code = 6;
constexpr std::uint64_t read_only_flag = 1;
constexpr std::uint64_t copied_flag = 2;

}  // namespace

struct ExchangeApi {
  Version version;
  const ExchangeApi* previous;
  int (*allocate)(DLTensor* prototype, VersionedTensor** managed, void* context,
                  void (*report)(void* context, const char* kind, const char* message));
  int (*from_python)(void* array, VersionedTensor** managed);
  int (*to_python)(VersionedTensor* managed, void** array);
  int (*view_python)(void* array, DLTensor* view);
  int (*current_stream)(DLDeviceType type, std::int32_t index, void** stream);
};

namespace {

template <typename Managed>
constexpr bool is_versioned = std::is_same_v<Managed, VersionedTensor>;

template <typename Managed>
constexpr const char* fresh_name = is_versioned<Managed> ? "dltensor_versioned" : "dltensor";
template <typename Managed>
constexpr const char* used_name =
    is_versioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

/// In DLPack, as in CUDA, this handle is the legacy default stream.
constexpr std::intptr_t legacy_stream = 1;
constexpr std::intptr_t unordered_stream = -1;

/// kDLFloat8_e4m3fn and kDLFloat8_e5m2 of DLPack 1.1.
constexpr std::uint8_t f8e4m3_code = 10;
constexpr std::uint8_t f8e5m2_code = 12;

struct TypeCode {
  DType dtype;
  std::uint8_t code;
};

constexpr std::array<TypeCode, 15> type_codes = {{
    {f32, kDLFloat},
    {bf16, kDLBfloat},
    {f16, kDLFloat},
    {f64, kDLFloat},
    {i64, kDLInt},
    {i32, kDLInt},
    {i16, kDLInt},
    {i8, kDLInt},
    {u64, kDLUInt},
    {u32, kDLUInt},
    {u16, kDLUInt},
    {u8, kDLUInt},
    {boolean, bool_code},
    {f8e4m3, f8e4m3_code},
    {f8e5m2, f8e5m2_code},
}};

DType decode_dtype(DLDataType type) {
  for (const auto [dtype, code] : type_codes) {
    if (code == type.code && 8 * size_of(dtype) == type.bits && type.lanes == 1) {
      return dtype;
    }
  }
  throw Error(ErrorKind::unsupported, "its elements (DLPack type " + std::to_string(type.code) +
                                          " of " + std::to_string(type.bits) +
                                          " bits) are not of a type that Braze has");
}

DLDevice encode_device(const Device& device) {
  const std::string& name = device.name();
  if (device == host()) {
    return {kDLCPU, 0};
  }
  const int index = std::stoi(name.substr(name.find(':') + 1));
  return {name.starts_with("cuda:")     ? kDLCUDA
          : name.starts_with("hip:")    ? kDLROCM
          : name.starts_with("opencl:") ? kDLOpenCL
                                        : kDLExtDev,
          index};
}

Stream current_stream(const ExchangeApi& api, const Device& device, int index) {
  void* handle = nullptr;
  if (device != host() && api.current_stream(kDLCUDA, index, &handle) != 0) {
    nb::raise_python_error();
  }
  return decode_stream(device, reinterpret_cast<std::intptr_t>(handle));
}

template <typename Managed>
std::shared_ptr<Managed> own(Managed* managed) {
  return {managed, [](Managed* released) {
            if (released->deleter != nullptr) {
              released->deleter(released);
            }
          }};
}

template <typename ChooseStream>
Tensor wrap(const DLTensor& array, ChooseStream choose_stream, std::shared_ptr<const void> owner) {
  const Device device = decode_device(array.device.device_type, array.device.device_id);
  const Extents shape(std::span(array.shape, array.ndim));
  const Extents strides(std::span(array.strides, array.strides != nullptr ? array.ndim : 0));
  return Tensor::wrap(choose_stream(device, array.device.device_id), decode_dtype(array.dtype),
                      shape, static_cast<char*>(array.data) + array.byte_offset, strides,
                      std::move(owner));
}

auto current_streams(const ExchangeApi& api) {
  return [&api](const Device& device, int index) { return current_stream(api, device, index); };
}

/// `choose_stream` is given the device and its index.
template <typename Managed, typename ChooseStream>
Borrowed adopt(const std::shared_ptr<Managed>& managed, ChooseStream choose_stream) {
  bool read_only = false;
  if constexpr (is_versioned<Managed>) {
    if (managed->version.major != Version().major) {
      throw Error(ErrorKind::unsupported, "it is of a version of DLPack other than 0 and 1");
    }
    read_only = (managed->flags & read_only_flag) != 0;
  }

  return {wrap(managed->dl_tensor, choose_stream, managed), read_only};
}

bool holds_gil() {
#ifdef Py_LIMITED_API
  // Since Python 3.12, a thread has a current state only while it holds the lock.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

/// Nothing tells a producer when our work on its array is done, and once the array is given back,
/// its memory may be used again on a stream that we do not know. So giving it back waits.
template <typename Managed>
std::shared_ptr<Managed> own_until_done(Managed* managed, const Device& device) {
  return {managed, [owner = own(managed), device](Managed* /*released*/) {
            std::optional<nb::gil_scoped_release> released;
            if (nb::is_alive() && holds_gil()) {
              released.emplace();
            }
            try {
              device.default_stream().synchronize();
            } catch (const Error&) {
              return;  // A device that has failed says so again at its next use.
            }
          }};
}

template <typename Managed>
Borrowed adopt_capsule(nb::handle capsule, const Device& device) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), fresh_name<Managed>));
  if (managed == nullptr || PyCapsule_SetName(capsule.ptr(), used_name<Managed>) != 0) {
    nb::raise_python_error();
  }
  return adopt(device == host() ? own(managed) : own_until_done(managed, device),
               [](const Device& found, int /*index*/) { return found.default_stream(); });
}

nb::object request_capsule(nb::handle array, const Device& device) {
  const nb::object stream = device == host() ? nb::none() : nb::cast(legacy_stream);
  const nb::object method = array.attr("__dlpack__");
  try {
    return method("stream"_a = stream,
                  "max_version"_a = nb::make_tuple(Version().major, Version().minor));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) {
      throw;
    }
  }
  // The protocol's way to find a producer from before 1.0.
  return method("stream"_a = stream);
}

/// The consumer frees it by calling its deleter.
template <typename Managed>
Managed* manage(const Tensor& tensor) {
  struct Lent {
    Tensor tensor;
    Managed managed{};
  };

  auto lent = std::make_unique<Lent>(Lent{tensor});
  Managed& managed = lent->managed;
  managed.dl_tensor = {.data = tensor.data(),
                       .device = encode_device(tensor.device()),
                       .ndim = static_cast<int>(tensor.shape().size()),
                       .dtype = encode_dtype(tensor.dtype()),
                       .shape = const_cast<std::int64_t*>(lent->tensor.shape().data()),
                       .strides = const_cast<std::int64_t*>(lent->tensor.strides().data())};
  managed.deleter = [](Managed* self) { delete static_cast<Lent*>(self->manager_ctx); };
  managed.manager_ctx = lent.release();
  return &managed;
}

template <typename Managed>
nb::object make_capsule(const Tensor& tensor, bool is_copy) {
  const auto free_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, fresh_name<Managed>) != 0) {
      // An exception may be on its way, and the tensor's owner may run Python code.
      const nb::error_scope saved;
      auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, fresh_name<Managed>));
      managed->deleter(managed);
    }
  };
  Managed* managed = manage<Managed>(tensor);
  if constexpr (is_versioned<Managed>) {
    managed->flags = is_copy ? copied_flag : 0;
  }
  return nb::steal(PyCapsule_New(managed, fresh_name<Managed>, free_if_unused));
}

/// Makes the work that writes the tensor come before whatever the consumer does next.
void hand_over(const Tensor& tensor, const Stream& consumer) {
  if (consumer.device() == host()) {
    without_gil([&] { tensor.wait(); });
  } else if (consumer != tensor.stream()) {
    consumer.wait(tensor.stream().record());
  }
}

[[noreturn]] void refuse_export(const Tensor& tensor, const std::string& cause) {
  const nb::object type = nb::module_::import_("braze._error").attr("ExportError");
  const nb::str message = nb::str("cannot share a tensor on {}: {}")
                              .format(tensor.device().name().c_str(), cause.c_str());
  PyErr_SetObject(type.ptr(), type(message, ErrorKind::unsupported).ptr());
  nb::raise_python_error();
}

/// The device on which a consumer asks for the tensor.
Device device_for(const Tensor& tensor, nb::handle dl_device) {
  const auto [own_type, own_index] = dlpack_device(tensor);
  int type = own_type;
  int index = own_index;
  // The type may be a member of any kind of Enum.
  if (std::pair<nb::object, int> asked;
      nb::try_cast(dl_device, asked) &&
      nb::try_cast(nb::getattr(asked.first, "value", asked.first), type)) {
    index = asked.second;
  } else if (!dl_device.is_none()) {
    refuse("dl_device must be a device's type and index, as __dlpack_device__ gives them");
  }

  if (type == kDLOpenCL && own_type == kDLOpenCL) {
    refuse_export(tensor, "its memory has no address; numpy() gives a copy");
  }
  if (type != kDLCUDA && (type != kDLCPU || index != 0)) {
    refuse_export(tensor, "device " + std::to_string(index) + " of DLPack type " +
                              std::to_string(type) + " is not the CPU or a CUDA device");
  }
  try {
    return decode_device(type, index);
  } catch (const Error& error) {
    refuse_export(tensor, error.what());
  }
}

}  // namespace

Device decode_device(int type, int index) {
  if (type == kDLCPU || type == kDLCUDAHost) {
    return host();
  }
  if (type != kDLCUDA && type != kDLCUDAManaged) {
    throw Error(ErrorKind::unsupported, "it is on a device of DLPack type " + std::to_string(type) +
                                            ", and only CPU and CUDA memory can be shared");
  }

  static std::map<int, Device> opened;  // Guarded by the GIL.
  auto found = opened.find(index);
  if (found == opened.end()) {
    found = opened.emplace(index, Device::open("cuda:" + std::to_string(index))).first;
  }
  return found->second;
}

Stream decode_stream(const Device& device, std::intptr_t handle) {
  return handle == 0 || handle == legacy_stream
             ? device.default_stream()
             : device.wrap_stream(reinterpret_cast<void*>(handle));
}

DLDataType encode_dtype(DType dtype) {
  return {std::ranges::find(type_codes, dtype, &TypeCode::dtype)->code,
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

const Device& host() {
  static const Device device = Device::open("cpu");
  return device;
}

const ExchangeApi* exchange_api_of(nb::handle type) {
  constexpr const char* name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) {
    return nullptr;
  }

  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (api != nullptr && api->version.major != Version().major) {
    api = api->previous;
  }
  return api;
}

Borrowed borrow_exchanged(const ExchangeApi& api, nb::handle array) {
  VersionedTensor* managed = nullptr;
  if (api.from_python(array.ptr(), &managed) != 0) {
    nb::raise_python_error();
  }
  return adopt(own(managed), current_streams(api));
}

Borrowed glance_exchanged(const ExchangeApi& api, nb::handle array) {
  if (api.view_python == nullptr) {
    return borrow_exchanged(api, array);
  }
  DLTensor view{};
  if (api.view_python(array.ptr(), &view) != 0) {
    nb::raise_python_error();
  }
  return {wrap(view, current_streams(api), nullptr)};
}

Stream current_stream(const ExchangeApi& api, const Device& device) {
  return current_stream(api, device, encode_device(device).device_id);
}

Tensor view_exchanged(const ExchangeApi& api, nb::handle array, const Stream& stream,
                      std::span<const int> order, const Tensor* known) {
  DLTensor view{};
  if (api.view_python(array.ptr(), &view) != 0) {
    nb::raise_python_error();
  }
  if (view.ndim != order.size() ||
      decode_device(view.device.device_type, view.device.device_id) != stream.device()) {
    refuse("expected a tensor of rank " + std::to_string(order.size()) + " on " +
           stream.device().name());
  }

  Extents shape(std::span(view.shape, view.ndim));
  Extents strides = shape;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = view.shape[order[axis]];
    strides[axis] = view.strides[order[axis]];
  }
  const DType dtype = decode_dtype(view.dtype);
  void* const data = static_cast<char*>(view.data) + view.byte_offset;
  const bool is_known = known != nullptr && known->data() == data && known->dtype() == dtype &&
                        known->shape() == shape && known->strides() == strides &&
                        known->stream() == stream;
  return is_known ? *known : Tensor::wrap(stream, dtype, shape, data, strides);
}

std::pair<std::uintptr_t, std::uintptr_t> span_exchanged(const ExchangeApi& api, nb::handle array) {
  DLTensor view{};
  if (api.view_python(array.ptr(), &view) != 0) {
    nb::raise_python_error();
  }
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
  std::int64_t elements = 1;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.shape[axis] == 0) {
      return {first, first};
    }
    elements += (view.shape[axis] - 1) * view.strides[axis];
  }
  return {first, first + elements * ((view.dtype.bits * view.dtype.lanes + 7) / 8)};
}

Tensor allocate_exchanged(const ExchangeApi& api, const Stream& stream, DType dtype,
                          const Extents& shape) {
  DLTensor prototype = {.device = encode_device(stream.device()),
                        .ndim = static_cast<int>(shape.size()),
                        .dtype = encode_dtype(dtype),
                        .shape = const_cast<std::int64_t*>(shape.data())};
  std::string problem;
  const auto report = [](void* context, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(context) = message;
  };

  VersionedTensor* managed = nullptr;
  if (api.allocate(&prototype, &managed, &problem, report) != 0) {
    throw Error(ErrorKind::out_of_memory, problem.substr(0, problem.find('\n')));
  }
  return Tensor::wrap(stream, dtype, shape, managed->dl_tensor.data, {}, own(managed));
}

nb::object lend_exchanged(const ExchangeApi& api, const Tensor& tensor) {
  hand_over(tensor, current_stream(api, tensor.device()));

  void* array = nullptr;
  if (api.to_python(manage<VersionedTensor>(tensor), &array) != 0) {
    nb::raise_python_error();
  }
  return nb::steal(static_cast<PyObject*>(array));
}

Borrowed borrow_dlpack(nb::handle array) {
  const auto [type, index] = nb::cast<std::pair<int, int>>(array.attr("__dlpack_device__")());
  const Device device = decode_device(type, index);
  const nb::object capsule = request_capsule(array, device);
  return PyCapsule_IsValid(capsule.ptr(), fresh_name<VersionedTensor>) != 0
             ? adopt_capsule<VersionedTensor>(capsule, device)
             : adopt_capsule<DLManagedTensor>(capsule, device);
}

std::pair<int, int> dlpack_device(const Tensor& tensor) {
  const DLDevice device = encode_device(tensor.device());
  return {device.device_type, device.device_id};
}

nb::object to_dlpack(const Tensor& tensor, std::optional<std::intptr_t> stream,
                     std::optional<std::pair<int, int>> max_version, nb::handle dl_device,
                     std::optional<bool> copy) {
  const Device device = device_for(tensor, dl_device);
  const bool moves = device != tensor.device();
  if (moves && copy == false) {
    refuse_export(tensor, "another device needs a copy, and copy=False forbids it");
  }

  // A consumer that wants a GPU's tensor on the CPU may still name its stream on that GPU.
  const std::intptr_t handle = stream.value_or(0);
  const bool is_ordered = handle != unordered_stream;
  if (handle < unordered_stream || (stream && is_ordered && device == host() && !moves)) {
    refuse(std::to_string(handle) + " is not a stream of " + device.name());
  }
  const Stream consumer = is_ordered ? decode_stream(device, device == host() ? 0 : handle)
                          : moves    ? device.default_stream()
                                     : tensor.stream();

  const bool is_copy = moves || copy == true;
  const Tensor shared = without_gil([&] {
    // The consumer could never learn of a deferred error.
    if (is_ordered) {
      tensor.check();
    }
    return is_copy ? tensor.copy_to(consumer) : tensor;
  });
  if (is_ordered) {
    hand_over(shared, consumer);
  }

  return max_version && max_version->first >= 1 ? make_capsule<VersionedTensor>(shared, is_copy)
                                                : make_capsule<DLManagedTensor>(shared, is_copy);
}

}  // namespace braze::python
