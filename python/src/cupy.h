// CuPy's arrays by their attributes. Its DLPack takes longer than a launch, and hides its stream.
#pragma once

#include "bindings.h"
#include "braze/tensor.h"

namespace braze::python {

/// Does not import CuPy.
bool is_cupy_array(nb::handle object);

/// The tensor belongs to CuPy's current stream. It keeps `owner`, not the array.
Tensor wrap_cupy(nb::handle array, std::shared_ptr<const void> owner);

/// For a tensor that is dense, on a GPU, and already ordered on CuPy's current stream.
nb::object lend_to_cupy(const Tensor& tensor);

}  // namespace braze::python
