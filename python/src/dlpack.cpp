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

struct TypeCode {
  DType dtype;
  std::uint8_t code;
};

constexpr std::array<TypeCode, 13> type_codes = {{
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

/// Takes ownership. `choose_stream` is given the device and its index.
template <typename Managed, typename ChooseStream>
Borrowed adopt(Managed* managed, ChooseStream choose_stream) {
  std::shared_ptr<Managed> owner = own(managed);

  bool read_only = false;
  if constexpr (is_versioned<Managed>) {
    if (managed->version.major != Version().major) {
      throw Error(ErrorKind::unsupported, "it is of a version of DLPack other than 0 and 1");
    }
    read_only = (managed->flags & read_only_flag) != 0;
  }

  return {wrap(managed->dl_tensor, choose_stream, std::move(owner)), read_only};
}

template <typename Managed>
Borrowed adopt_capsule(nb::handle capsule) {
  void* managed = PyCapsule_GetPointer(capsule.ptr(), fresh_name<Managed>);
  if (managed == nullptr || PyCapsule_SetName(capsule.ptr(), used_name<Managed>) != 0) {
    nb::raise_python_error();
  }
  return adopt(static_cast<Managed*>(managed),
               [](const Device& device, int /*index*/) { return device.default_stream(); });
}

nb::object request_capsule(nb::handle array) {
  const auto [type, index] = nb::cast<std::pair<int, int>>(array.attr("__dlpack_device__")());
  const nb::object stream =
      decode_device(type, index) == host() ? nb::none() : nb::cast(legacy_stream);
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
nb::object make_capsule(const Tensor& tensor) {
  const auto free_if_unused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, fresh_name<Managed>) != 0) {
      auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, fresh_name<Managed>));
      managed->deleter(managed);
    }
  };
  return nb::steal(PyCapsule_New(manage<Managed>(tensor), fresh_name<Managed>, free_if_unused));
}

/// Makes the work that writes the tensor come before whatever the consumer does next.
void hand_over(const Tensor& tensor, const Stream& consumer) {
  if (consumer.device() == host()) {
    without_gil([&] { tensor.wait(); });
  } else if (consumer != tensor.stream()) {
    consumer.wait(tensor.stream().record());
  }
}

[[noreturn]] void refuse_export(const Tensor& tensor, const char* cause) {
  const nb::object type = nb::module_::import_("braze._error").attr("ExportError");
  const nb::str message =
      nb::str("cannot share a tensor on {}: {}").format(tensor.device().name().c_str(), cause);
  PyErr_SetObject(type.ptr(), type(message, ErrorKind::unsupported).ptr());
  nb::raise_python_error();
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
  return adopt(managed, current_streams(api));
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
                      std::span<const int> order) {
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
  return Tensor::wrap(stream, decode_dtype(view.dtype), shape,
                      static_cast<char*>(view.data) + view.byte_offset, strides);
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
  const nb::object capsule = request_capsule(array);
  return PyCapsule_IsValid(capsule.ptr(), fresh_name<VersionedTensor>) != 0
             ? adopt_capsule<VersionedTensor>(capsule)
             : adopt_capsule<DLManagedTensor>(capsule);
}

std::pair<int, int> dlpack_device(const Tensor& tensor) {
  const DLDevice device = encode_device(tensor.device());
  return {device.device_type, device.device_id};
}

nb::object to_dlpack(const Tensor& tensor, nb::handle stream, nb::handle max_version,
                     nb::handle dl_device, nb::handle copy) {
  const Device device = dl_device.is_none()
                            ? tensor.device()
                            : std::apply(decode_device, nb::cast<std::pair<int, int>>(dl_device));
  if (device != host() && encode_device(device).device_type != kDLCUDA) {
    refuse_export(tensor, "its memory has no address; numpy() gives a copy");
  }

  const bool moves = device != tensor.device();
  if (moves && copy.is(Py_False)) {
    refuse_export(tensor, "another device needs a copy, and copy=False forbids it");
  }
  const Tensor shared =
      moves || copy.is(Py_True) ? without_gil([&] { return tensor.copy_to(device); }) : tensor;

  const auto handle = stream.is_none() || device == host() ? 0 : nb::cast<std::intptr_t>(stream);
  if (handle != unordered_stream) {
    hand_over(shared, decode_stream(device, handle));
  }

  const bool versioned = !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1;
  return versioned ? make_capsule<VersionedTensor>(shared) : make_capsule<DLManagedTensor>(shared);
}

}  // namespace braze::python
