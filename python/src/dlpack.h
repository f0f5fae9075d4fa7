// Tensors to and from DLPack, by Python's protocol and by the C table that frameworks may offer.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <utility>

#include "bindings.h"
#include "braze/tensor.h"

namespace braze::python {

/// Another framework's array, not copied.
struct Borrowed {
  Tensor tensor;
  bool read_only = false;
};

/// A framework's DLPackExchangeAPI. It runs no Python code, and tells the
/// framework's current stream.
struct ExchangeApi;

/// Null if the type has none of a version that we know.
const ExchangeApi* exchange_api_of(nb::handle type);

/// The tensor belongs to the framework's current stream.
Borrowed borrow_exchanged(const ExchangeApi& api, nb::handle array);
/// The same, but it need not keep the array alive.
Borrowed glance_exchanged(const ExchangeApi& api, nb::handle array);
Stream current_stream(const ExchangeApi& api, const Device& device);
/// Does not keep the array alive. Axis i of the tensor is axis order[i] of the array. A `known`
/// view that is still the array's is the result, which saves making one.
Tensor view_exchanged(const ExchangeApi& api, nb::handle array, const Stream& stream,
                      std::span<const int> order, const Tensor* known = nullptr);
/// The addresses of its first element and of the byte after its last, for strides that are not
/// negative. They are equal if it has no elements.
std::pair<std::uintptr_t, std::uintptr_t> span_exchanged(const ExchangeApi& api, nb::handle array);
/// From the framework's allocator, for its current stream. Needs no GIL.
Tensor allocate_exchanged(const ExchangeApi& api, const Stream& stream, DType dtype,
                          const Extents& shape);
/// The framework's own kind of array, ordered on its current stream.
nb::object lend_exchanged(const ExchangeApi& api, const Tensor& tensor);

/// The tensor belongs to the default stream, which the producer makes wait for its own work. On a
/// GPU, dropping the tensor waits for that stream.
Borrowed borrow_dlpack(nb::handle array);

/// The protocol's methods.
std::pair<int, int> dlpack_device(const Tensor& tensor);
nb::object to_dlpack(const Tensor& tensor, std::optional<std::intptr_t> stream,
                     std::optional<std::pair<int, int>> max_version, nb::handle dl_device,
                     std::optional<bool> copy);

DLDataType encode_dtype(DType dtype);
Device decode_device(int type, int index);
Stream decode_stream(const Device& device, std::intptr_t handle);

/// The CPU, without a search by name.
const Device& host();

}  // namespace braze::python
