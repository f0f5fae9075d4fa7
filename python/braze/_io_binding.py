"""onnxruntime's IOBinding and OrtValue, which keep a session's tensors on their device."""

from collections.abc import Sequence
from typing import Any

from ._core import Device, DType, Program, Tensor, borrow
from ._error import Error
from ._tracing import to_dtype

# ONNX's number and name for each type.
_ONNX_TYPES = {
    DType.f32: (1, "float"),
    DType.u8: (2, "uint8"),
    DType.i8: (3, "int8"),
    DType.u16: (4, "uint16"),
    DType.i16: (5, "int16"),
    DType.i32: (6, "int32"),
    DType.i64: (7, "int64"),
    DType.boolean: (9, "bool"),
    DType.f16: (10, "float16"),
    DType.f64: (11, "double"),
    DType.u32: (12, "uint32"),
    DType.u64: (13, "uint64"),
    DType.bf16: (16, "bfloat16"),
    DType.f8e4m3: (17, "float8e4m3fn"),
    DType.f8e5m2: (19, "float8e5m2"),
}
_DTYPES_BY_NUMBER = {number: dtype for dtype, (number, _) in _ONNX_TYPES.items()}


def type_name(dtype: DType) -> str:
    return f"tensor({_ONNX_TYPES[dtype][1]})"


def open_device(kind: str, index: int | str | None) -> Device:
    """PyTorch gives None as the index of the current device."""
    return Device(kind if kind == "cpu" else f"{kind}:{index or 0}")


def _dtype_of(element_type: Any) -> DType:
    """Takes NumPy's types and ONNX's numbers."""
    return _DTYPES_BY_NUMBER.get(element_type) or to_dtype(element_type)


def _on(device: Device, tensor: Tensor) -> Tensor:
    return tensor if tensor.device == device else device.tensor(tensor)


class OrtValue:
    """A `tensor`, under onnxruntime's names."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @staticmethod
    def ortvalue_from_numpy(array: Any, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """On the CPU, it shares the array's memory."""
        return OrtValue(_on(open_device(device_type, device_id), borrow(array)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return OrtValue(open_device(device_type, device_id).empty(shape, _dtype_of(element_type)))

    def data_ptr(self) -> int:
        return self.tensor.address

    def data_type(self) -> str:
        return type_name(self.tensor.dtype)

    def device_name(self) -> str:
        return self.tensor.device.name.partition(":")[0]

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def is_tensor(self) -> bool:
        return True

    def numpy(self) -> Any:
        return self.tensor.numpy()

    def __dlpack__(self, **request: Any) -> Any:
        return self.tensor.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()


class IOBinding:
    """Where a run finds its inputs and leaves its outputs."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        # The tensor to write, or the device on which to leave a new one.
        self._outputs: dict[str, Tensor | Device] = {}
        self._results: list[Tensor] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = _tensor_of(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = open_device(device_type, device_id)
        self._inputs[name] = device.wrap(buffer_ptr, shape, _dtype_of(element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = _tensor_of(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = open_device(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
        elif element_type is None or shape is None:
            raise Error(f"output '{name}': a buffer needs its element_type and its shape")
        else:
            self._outputs[name] = device.wrap(buffer_ptr, shape, _dtype_of(element_type))

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run comes after all that is on the device's default stream."""

    def synchronize_outputs(self) -> None:
        """A run returns only when it is done."""

    def get_outputs(self) -> list[OrtValue]:
        """Those of the latest run, in the order in which they were bound."""
        return [OrtValue(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [Device("cpu").tensor(result).numpy() for result in self._results]

    def _run(self, program: Program) -> None:
        supplied = {name: to for name, to in self._outputs.items() if isinstance(to, Tensor)}
        results = program.run(self._inputs, supplied)
        for result in results.values():
            result.wait()
        self._results = [
            _on(to, results[name]) if isinstance(to, Device) else to
            for name, to in self._outputs.items()
        ]


def _tensor_of(value: object) -> Tensor:
    """onnxruntime's own values serve too."""
    return value.tensor if isinstance(value, OrtValue) else borrow(value)
