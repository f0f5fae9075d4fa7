"""Evaluates an ONNX file with every float in 64 bits. onnx's reference evaluator serves the
operators that are not here: these are the ones that it lacks, rounds, or takes too long for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator

Array = Any
OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return add


def in_torch(function: Callable[..., torch.Tensor], *arrays: Array, **options: Any) -> Array:
    return function(*(None if x is None else torch.tensor(x) for x in arrays), **options).numpy()


def along(x: Array, axis: int, rank: int) -> Array:
    return x.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def centred(codes: Array, zero: Array) -> Array:
    return codes.astype(float) - (0 if zero is None else zero)


def rounded(x: Array, zero: Array) -> Array:
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x) + zero, limits.min, limits.max).astype(zero.dtype)


@operator("Cast")
def cast(x: Array, to: int, **_: Any) -> Array:
    kind = onnx.helper.tensor_dtype_to_np_dtype(to)
    return x.astype(float if kind == np.float32 else kind)


@operator("Erf")
def erf(x: Array) -> Array:
    return in_torch(torch.erf, x)


@operator("Conv")
def conv(x: Array, w: Array, bias: Array = None, pads: Any = (0,) * 4, **window: Any) -> Array:
    axes = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=False)])
    return in_torch([F.conv1d, F.conv2d][axes - 1], x, w, bias, **steps_of(window))


@operator("ConvTranspose")
def conv_transpose(x: Array, w: Array, bias: Array = None, **window: Any) -> Array:
    ends = {"padding": window["pads"][0], "output_padding": window.get("output_padding", 0)}
    return in_torch(F.conv_transpose1d, x, w, bias, **ends, **steps_of(window))


def steps_of(window: dict[str, Any]) -> dict[str, Any]:
    names = {"stride": "strides", "dilation": "dilations", "groups": "group"}
    return {name: window.get(theirs, 1) for name, theirs in names.items()}


@operator("MaxPool")
def max_pool(x: Array, kernel_shape: Any, pads: Any, strides: Any, **_: Any) -> Array:
    window = {"kernel_size": kernel_shape, "stride": strides, "padding": pads[:2]}
    return in_torch(F.max_pool2d, x.astype(float), **window).astype(x.dtype)


@operator("STFT")
def stft(x: Array, step: Array, window: Array, *_: Array, **__: Any) -> Array:
    frames = np.lib.stride_tricks.sliding_window_view(x.reshape(len(x), -1), len(window), 1)
    bins = np.fft.rfft(frames[:, :: int(step)] * window)
    return np.stack([bins.real, bins.imag], -1)


@operator("QuantizeLinear")
def quantize(x: Array, scale: Array, zero: Array, axis: int = 1) -> Array:
    return rounded(x / along(scale, axis, x.ndim), along(zero, axis, x.ndim))


@operator("DequantizeLinear")
def dequantize(x: Array, scale: Array, zero: Array = None, axis: int = 1) -> Array:
    zero = None if zero is None else along(zero, axis, x.ndim)
    return centred(x, zero) * along(scale, axis, x.ndim)


@operator("DynamicQuantizeLinear")
def quantize_by_range(x: Array) -> tuple[Array, ...]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 or 1.0
    zero = rounded(-low / scale, np.uint8(0))
    return rounded(x / scale, zero), scale, zero


def rounded_by_range(x: Array) -> Array:
    return dequantize(*map(np.asarray, quantize_by_range(x)))


@operator("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array = None, b_zero: Array = None) -> Array:
    return (centred(a, a_zero) @ centred(b, b_zero)).astype(np.int32)


@operator("ConvInteger")
def conv_integer(x: Array, w: Array, x_zero: Array, w_zero: Array, **window: Any) -> Array:
    return conv(centred(x, x_zero), centred(w, w_zero), **window).astype(np.int32)


@operator("QLinearConv")
def qlinear_conv(*inputs: Array, **window: Any) -> Array:
    x, w, (scale, zero, bias) = inputs[:3], inputs[3:6], inputs[6:]
    y = conv(dequantize(*x), dequantize(*w, 0), bias * x[1] * w[1], **window)
    return rounded(y / scale, zero)


@operator("QGemm")
def qgemm(*inputs: Array, transB: int = 0, alpha: float = 1) -> Array:
    a, (b, b_scale, b_zero), (bias, scale, zero) = inputs[:3], inputs[3:6], inputs[6:]
    sums = matmul_integer(a[0], b.T if transB else b, a[2], b_zero) + bias
    return rounded(sums * alpha * a[1] * b_scale / scale, zero)


@operator("QLinearAdd")
def qlinear_add(*inputs: Array) -> Array:
    return quantize(dequantize(*inputs[:3]) + dequantize(*inputs[3:6]), *inputs[6:])


@operator("QLinearGlobalAveragePool")
def qlinear_pool(*inputs: Array, **_: Any) -> Array:
    return quantize(dequantize(*inputs[:3]).mean((2, 3), keepdims=True), *inputs[3:])


@operator("MatMulNBits")
def matmul_n_bits(x: Array, codes: Array, scales: Array, **_: Any) -> Array:
    """Of 4 bits, with no zero points. It leaves x as it is at any accuracy level."""
    levels = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], -1) - 8.0
    return x @ (levels * scales.reshape(len(codes), -1, 1)).reshape(len(codes), -1).T


@operator("FusedMatMul")
def fused_matmul(a: Array, b: Array, alpha: float = 1, **flags: int) -> Array:
    a, b = (x.swapaxes(-1, -2) if flags.get(f) else x for x, f in ((a, "transA"), (b, "transB")))
    return alpha * a @ b


@operator("BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return in_torch(F.gelu, x + bias)


@operator("FastGelu")
def fast_gelu(x: Array, bias: Array = 0) -> Array:
    return in_torch(F.gelu, x + bias, approximate="tanh")


@operator("SimplifiedLayerNormalization")
def rms_norm(x: Array, gain: Array, epsilon: float, **_: Any) -> Array:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon) * gain


@operator("SkipSimplifiedLayerNormalization")
def skip_rms_norm(x: Array, skip: Array, gain: Array, epsilon: float) -> tuple[Array, ...]:
    return rms_norm(x + skip, gain, epsilon), None, None, x + skip


@operator("SkipLayerNormalization")
def skip_norm(x: Array, skip: Array, gain: Array, shift: Array, *bias: Array, **how: Any) -> Array:
    x = x + skip + sum(bias)
    return rms_norm(x - x.mean(-1, keepdims=True), gain, **how) + shift


@operator("QEmbedLayerNormalization")
def embed(ids: Array, kinds: Array, *inputs: Array, epsilon: float, **_: Any) -> tuple[Array, ...]:
    mask = inputs[5]
    words, places, segments, gain, shift = map(dequantize, inputs[:5], inputs[6:11], inputs[11:])
    rest = places[: ids.shape[1]] + segments[kinds]
    lengths = None if mask is None else mask.sum(1)
    return skip_norm(words[ids], rest, gain, shift, epsilon=epsilon), lengths


def heads_of(x: Array, count: int) -> Array:
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def attend(q: Array, k: Array, v: Array, is_seen: Array) -> Array:
    y = in_torch(F.scaled_dot_product_attention, q, k, v, is_seen, enable_gqa=True).swapaxes(1, 2)
    return y.reshape(*y.shape[:2], -1)


@operator("QAttention")
def qattention(*inputs: Array, num_heads: int, **_: Any) -> Array:
    x, w, bias, x_scale, w_scale, lengths, x_zero, w_zero = inputs[:8]
    packed = dequantize(x, x_scale, x_zero) @ dequantize(w, w_scale, w_zero) + bias
    q, k, v = (heads_of(part, num_heads) for part in np.split(packed, 3, -1))
    return attend(q, k, v, np.arange(x.shape[1]) < lengths.reshape(-1, 1, 1, 1))


@operator("GroupQueryAttention")
def grouped_attention(*inputs: Array, num_heads: int, kv_num_heads: int, **_: Any) -> Any:
    """Of one packed input, whose heads are rotated by halves."""
    packed, (past_k, past_v), (cos, sin) = inputs[0], inputs[3:5], inputs[7:9]
    ends = np.cumsum([num_heads, kv_num_heads, kv_num_heads])
    q, k, v = np.split(heads_of(packed, ends[2]), ends[:2], 1)
    places = past_k.shape[2] + np.arange(packed.shape[1])

    def rotated(x: Array) -> Array:
        (a, b), c, s = np.split(x, 2, -1), cos[places], sin[places]
        return np.concatenate([a * c - b * s, b * c + a * s], -1)

    k, v = np.concatenate([past_k, rotated(k)], 2), np.concatenate([past_v, v], 2)
    return attend(rotated(q), k, v, np.arange(k.shape[2]) <= places[:, None]), k, v


@operator("DynamicQuantizeLSTM")
def quantized_lstm(x: Array, w: Array, r: Array, bias: Array, *inputs: Array, **_: Any) -> Array:
    """From a state of zeros. The second direction runs backwards."""
    w_scale, w_zero, r_scale, r_zero = inputs[4:]
    y = np.zeros((len(x), len(w), x.shape[1], r.shape[1]))
    for way in range(len(w)):
        given = rounded_by_range(x) @ (centred(w[way], w_zero[way]) * w_scale[way])
        recurrent = centred(r[way], r_zero[way]) * r_scale[way]
        h = c = np.zeros(y.shape[2:])
        for step in range(len(x))[:: 1 - 2 * way]:
            sums = given[step] + rounded_by_range(h) @ recurrent + sum(np.split(bias[way], 2))
            *gates, update = np.split(sums, 4, -1)
            i, o, f = (in_torch(torch.sigmoid, gate) for gate in gates)
            c = f * c + i * np.tanh(update)
            h = y[step, way] = o * np.tanh(c)
    return y


def widened(x: Array) -> Array:
    x = np.asarray(x)
    return x.astype(float) if x.dtype == np.float32 else x


def by_reference(node: onnx.NodeProto, model: onnx.ModelProto, operands: dict[str, Array]) -> Any:
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output]
    alone = onnx.helper.make_graph([node], "alone", [], outputs)
    opsets = {each.domain: each.version for each in model.opset_import}
    return tuple(ReferenceEvaluator(alone, opsets).run(None, operands))


def evaluate(model: onnx.ModelProto, inputs: dict[str, Array]) -> dict[str, Array]:
    """Every tensor, by its name."""
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    values = {name: widened(x) for name, x in (weights | inputs).items()}
    for node in model.graph.node:
        if node.op_type in OPERATORS:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            results = OPERATORS[node.op_type](*map(values.get, node.input), **attributes)
        else:
            results = by_reference(node, model, {name: values[name] for name in node.input if name})
        results = results if isinstance(results, tuple) else (results,)
        values |= {name: widened(x) for name, x in zip(node.output, results, strict=False) if name}
    return values
