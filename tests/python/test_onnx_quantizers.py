"""Files as onnxruntime's quantisation tools write them. BRAZE_TEST_ALL=1 runs every form."""

import os
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import braze
from onnx_support import Dice, open_session, run, save_text

# Each model gives its text, its weights, and a function that draws a call of some size.


def weights_of(d, **shapes):
    """They keep the activations near 1."""
    return {
        name: d.floats(*shape) / np.float32(np.prod(shape) / shape[0]) ** np.float32(0.5)
        for name, shape in shapes.items()
    }


def convolutions(d):
    text = """g (float[n, 3, 16, 16] x) => (float[n, 16] y) {
        c1 = Conv<pads = [2, 2, 2, 2], strides = [2, 2]>(x, stem, bias)  r1 = Relu(c1)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(r1)
        c2 = Conv<pads = [1, 1, 1, 1]>(p, dense, bias)  sum = Add(c2, p)  r2 = Relu(sum)
        c3 = Conv<pads = [1, 1, 1, 1], group = 32>(r2, depthwise)  r3 = Clip(c3, zero, six)
        c4 = Conv(r3, pointwise, bias)  gate = Sigmoid(c4)  silu = Mul(c4, gate)
        c5 = Conv<pads = [1, 1, 1, 1], group = 2>(silu, grouped)  r5 = LeakyRelu(c5)
        both = Concat<axis = 1>(r5, r2)  m = GlobalAveragePool(both)  f = Flatten(m)
        y = Gemm<transB = 1>(f, classes)
    }"""
    weights = weights_of(d, stem=(32, 3, 5, 5), dense=(32, 32, 3, 3), depthwise=(32, 1, 3, 3))
    weights |= weights_of(d, pointwise=(32, 32, 1, 1), grouped=(32, 16, 3, 3), classes=(16, 64))
    weights |= {"bias": d.floats(32) / 4, "zero": np.float32(0), "six": np.float32(6)}
    return text, weights, lambda n: {"x": d.floats(n, 3, 16, 16)}


def upsampling(d):
    text = """g (float[n, 16, 6, 6] x) => (float[n, 8, 12, 12] y) {
        p = Pad(x, pads)  c1 = Conv<dilations = [2, 2]>(p, dense)
        a = AveragePool<kernel_shape = [3, 3], strides = [3, 3]>(c1)
        r = Resize(a, , factors)  i = InstanceNormalization(r, gain, bias)
        left, right = Split<axis = 1, num_outputs = 2>(i)  m = Mul(left, right)
        y = ConvTranspose<strides = [2, 2]>(m, up)
    }"""
    weights = weights_of(d, dense=(16, 16, 3, 3), up=(8, 8, 2, 2), gain=[16], bias=[16])
    weights |= {"pads": [0, 0, 2, 2, 0, 0, 2, 2], "factors": np.float32([1, 1, 3, 3])}
    return text, weights, lambda n: {"x": d.floats(n, 16, 6, 6)}


def transformer(d):
    text = """g (int64[2, n] ids) => (float[2, n, 64] y) {
        e = Gather(table, ids)  h = LayerNormalization(e, gain, bias)
        q = MatMul(h, wq)  k = MatMul(h, wk)  v = MatMul(h, wv)
        t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, t)  scaled = Mul(s, eighth)
        p = Softmax(scaled)  a = MatMul(p, v)  r = Add(a, h)
        u = MatMul(r, up)  g = Gelu(u)  o = MatMul(g, down)  y = Add(o, bias)
    }"""
    shapes = {name: (64, 64) for name in ("wq", "wk", "wv")} | {"up": (64, 160), "down": (160, 64)}
    weights = weights_of(d, table=(50, 64), gain=[64], bias=[64], **shapes)
    weights["eighth"] = np.float32(0.125)
    return text, weights, lambda n: {"ids": d.integers(0, 49, 2, n + 6, dtype=np.int64)}


def fused_transformer(d):
    text = """g (int32[2, n] ids) => (float[2, n, 64] y) {
        h, ends = com.microsoft.EmbedLayerNormalization(ids, ids, table, places, kinds, gain, bias)
        a = com.microsoft.Attention<num_heads = 2>(h, qkv, biases)
        o = MatMul(a, out)  y = com.microsoft.SkipLayerNormalization(o, h, gain, bias)
    }"""
    weights = weights_of(d, table=(50, 64), kinds=(50, 64), places=(20, 64), qkv=(64, 192))
    weights |= weights_of(d, out=(64, 64), gain=[64], bias=[64], biases=[192])
    return text, weights, lambda n: {"ids": d.integers(0, 49, 2, n + 6)}


def recurrent(d):
    text = """g (float[n, 1, 24] x) => (float[n, 2, 1, 16] y) {
        y = LSTM<hidden_size = 16, direction = "bidirectional">(x, w, r, bias)
    }"""
    weights = {"w": d.floats(2, 64, 24) / 5, "r": d.floats(2, 64, 16) / 4, "bias": d.floats(2, 128)}
    return text, weights, lambda n: {"x": d.floats(n + 3, 1, 24)}


# Each tool rewrites a file in place.


def dynamic(path, draw, **options):
    extras = {"DefaultTensorType": onnx.TensorProto.FLOAT} | options.pop("extra_options", {})
    quantization.quantize_dynamic(path, path, extra_options=extras, **options)


def static(path, draw, **options):
    calls = (draw(4) for _ in range(3))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(calls, None)

    quantization.quantize_static(path, path, Reader(), **options)


def blocks(path, draw, bits=4, block_size=32, **options):
    tool = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    config = tool.DefaultWeightOnlyQuantConfig(block_size, bits=bits, **options)
    quantizer = tool.MatMulNBitsQuantizer(onnx.load(path), bits, algo_config=config)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def bitsandbytes(path, draw, kind):
    tool = pytest.importorskip("onnxruntime.quantization.matmul_bnb4_quantizer")
    quantizer = tool.MatMulBnb4Quantizer(onnx.load(path), kind, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def optimized(tool, path, draw):
    """As a session saves it, with its fused operators."""
    tool(path, draw)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options)


# onnxruntime's sums of two full-range products may saturate in 16 bits, on older processors.
UNSIGNED = {"activation_type": QuantType.QUInt8, "reduce_range": True}
STATIC = {
    "qdq": partial(static, per_channel=True, **UNSIGNED),
    "qdq signed": partial(static, reduce_range=True),
    "qdq symmetric": partial(static, extra_options={"ActivationSymmetric": True}),
    "qdq unsigned": partial(static, weight_type=QuantType.QUInt8, **UNSIGNED),
    "qdq 16 bits": partial(static, activation_type=QuantType.QUInt16, weight_type=QuantType.QInt16),
    "qdq 4 bits": partial(static, activation_type=QuantType.QUInt8, weight_type=QuantType.QInt4),
    "qdq float weights": partial(static, extra_options={"AddQDQPairToWeight": True}, **UNSIGNED),
    "qdq contrib": partial(static, extra_options={"UseQDQContribOps": True}, **UNSIGNED),
    "qdq fp8": partial(
        static,
        activation_type=QuantType.QFLOAT8E4M3FN,
        weight_type=QuantType.QFLOAT8E4M3FN,
        calibrate_method=quantization.CalibrationMethod.Distribution,
        op_types_to_quantize=["MatMul", "Gemm", "Conv"],
    ),
    "qoperator": partial(static, quant_format=QuantFormat.QOperator, per_channel=True, **UNSIGNED),
    "qoperator signed": partial(static, quant_format=QuantFormat.QOperator, reduce_range=True),
}
STATIC["qdq saved"] = partial(optimized, STATIC["qdq"])
DYNAMIC = {
    "dynamic": partial(dynamic, per_channel=True, reduce_range=True),
    "dynamic unsigned": partial(dynamic, weight_type=QuantType.QUInt8),
    "dynamic all": partial(dynamic, reduce_range=True, extra_options={"MatMulConstBOnly": False}),
}
DYNAMIC["dynamic saved"] = partial(optimized, DYNAMIC["dynamic"])
TABLES = {"op_types_to_quantize": ("MatMul", "Gather"), "quant_axes": (("Gather", 1),)}
WEIGHTS = {
    "4 bits": partial(blocks, **TABLES),
    "4 bits symmetric": partial(blocks, is_symmetric=True, block_size=128, **TABLES),
    "4 bits as int8": partial(blocks, is_symmetric=True, accuracy_level=4),
    "4 bits qdq": partial(blocks, quant_format=QuantFormat.QDQ),
    "4 bits qdq symmetric": partial(blocks, quant_format=QuantFormat.QDQ, is_symmetric=True),
    "2 bits": partial(blocks, bits=2),
    "8 bits": partial(blocks, bits=8, block_size=16),
    "fp4": partial(bitsandbytes, kind=0),
    "nf4": partial(bitsandbytes, kind=1),
}
TOOLS = STATIC | DYNAMIC | WEIGHTS

FORMS = [(model, tool) for model in (convolutions, upsampling) for tool in STATIC | DYNAMIC]
FORMS += [(transformer, tool) for tool in TOOLS]
FORMS += [(model, tool) for model in (fused_transformer, recurrent) for tool in DYNAMIC]
SAMPLE = [(convolutions, "qdq"), (convolutions, "qoperator signed"), (transformer, "dynamic")]
SAMPLE += [(transformer, "4 bits")]


@pytest.mark.parametrize(("model", "tool"), FORMS if os.environ.get("BRAZE_TEST_ALL") else SAMPLE)
def test_the_result_is_onnxruntimes_within_a_part_of_what_quantising_changed(
    device, tmp_path, model, tool, no_spare_variants
):
    text, weights, draw = model(Dice(0))
    path, call = save_text(tmp_path, text, **weights), draw(3)
    original = open_session(path).run(None, call)[0]
    TOOLS[tool](path, draw)

    expected = open_session(path, optimizes=False).run(None, call)[0]
    actual = run(braze.load(path, device), **call)[0]
    # A number that lies halfway between two codes may go to either, and later layers spread that.
    assert np.linalg.norm(actual - expected) < np.linalg.norm(original - expected) / 2
