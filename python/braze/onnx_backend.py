"""The onnx.backend interface. The device is BRAZE_DEVICE's, or else the best one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ._core import Program, load

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# By TensorProto.DataType: the types that a program's ports hold in wider ones.
_HELD_IN: dict[int, type[np.generic]] = {
    **dict.fromkeys((21, 25), np.uint8),
    **dict.fromkeys((22, 26), np.int8),
    **dict.fromkeys((18, 20, 23, 24), np.float32),
}


class _Prepared(base.BackendRep):
    def __init__(self, program: Program, graph: onnx.GraphProto) -> None:
        self.program = program
        ports = [*graph.input, *graph.output]
        self.types = {port.name: port.type.tensor_type.elem_type for port in ports}

    def _held(self, name: str, array: Any) -> Any:
        wider = _HELD_IN.get(self.types.get(name, 0))
        return array if wider is None else np.asarray(array).astype(wider)

    def _declared(self, name: str, array: Any) -> Any:
        code = self.types[name]
        return array.astype(helper.tensor_dtype_to_np_dtype(code)) if code in _HELD_IN else array

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name or in the model's order, and gives NumPy arrays in that order."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            inputs = dict(zip((port.name for port in self.program.inputs), arrays, strict=True))
        results = self.program.run({name: self._held(name, x) for name, x in inputs.items()})
        outputs = base.namedtupledict("Outputs", list(results))
        return outputs(*(self._declared(name, y.numpy()) for name, y in results.items()))


class _Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Arrays come and go as NumPy's, which onnx calls "CPU", wherever the model runs."""
        return device == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        return _Prepared(load(model.SerializeToString()), model.graph)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, ports, results),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(model).run(arrays)


is_compatible = _Backend.is_compatible
prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
