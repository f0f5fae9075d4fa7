"""The forms in which files are published, made from one in f32 by onnxruntime's own tools."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import onnx

from wide.case import Case

Rewrite = Callable[[Case, Path], None]

CALIBRATION_BATCH = 4


def dynamic_int8(source: Case, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    # Given a path, the quantisers write beside it, where another may be writing too.
    quantize_dynamic(onnx.load(source.file.made()), path, extra_options=options)


def static_int8(form: str) -> Rewrite:
    def write(source: Case, path: Path) -> None:
        from onnxruntime import quantization

        (images,) = source.inputs(CALIBRATION_BATCH)
        batches = iter([{"a": images.numpy()}])
        quantization.quantize_static(
            onnx.load(source.file.made()),
            path,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return write


def four_bits(source: Case, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source.file.made())
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def fp16(source: Case, path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source.file.made()), keep_io_types=True))
    model.save_model_to_file(str(path))


def widened(source: Case, path: Path) -> None:
    """From a file in f16, one with the same weights and inputs that computes in f32."""
    f16, f32 = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    model = onnx.load(source.file.made())
    graph = model.graph
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes)):
        if tensor.data_type == f16:
            values = onnx.numpy_helper.to_array(tensor).astype("float32")
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    for cast in (each for each in attributes if each.name == "to" and each.i == f16):
        cast.i = f32

    del graph.value_info[:]
    for port in (each for each in graph.output if each.type.tensor_type.elem_type == f16):
        port.type.tensor_type.elem_type = f32
    for port in (each for each in graph.input if each.type.tensor_type.elem_type == f16):
        wide, port.name = port.name, f"{port.name} in f16"
        graph.node.insert(0, onnx.helper.make_node("Cast", [port.name], [wide], to=f32))
    onnx.save(model, path)


def optimized(source: Case, path: Path) -> None:
    """With the fused operators of com.microsoft, for a BERT."""
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source.file.made()), "bert", opt_level=0).save_model_to_file(str(path))
