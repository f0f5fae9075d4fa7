"""Quantised operators and models, against onnxruntime. BRAZE_TEST_SEEDS=FIRST:COUNT runs other
seeds. ONNX's own tests of the narrow types are in onnx_nodes.py."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import braze
from onnx_support import (
    Dice,
    assert_agrees,
    assert_no_seed_fails,
    on_every_device,
    open_session,
    run,
    save_node,
    save_text,
)

# Each gives an operator, its inputs, and its attributes. A tuple is an input of the call.


def given(d, kind, *shape, name="x"):
    """Codes, their scale and their zero point."""
    return [(name, d.codes(kind, *shape)), d.scales(), d.codes(kind)]


def wanted(d, kind, scale=1):
    return [d.scales() * np.float32(scale), d.codes(kind)]


def qlinear_pointwise(d):
    kind = d.pick(np.uint8, np.int8)
    x, y, result = given(d, kind, 3, 8), given(d, kind, 3, 8, name="y"), wanted(d, kind)
    choice = ("c", d.floats(3, 8) > 0)
    return d.pick(
        ("QLinearAdd", x + y + result, {}),
        ("QLinearMul", x + given(d, kind, 8, name="y") + result, {}),
        ("QLinearLeakyRelu", x + result, {"alpha": 0.2}),
        ("QLinearSigmoid", x + result, {}),
        ("QLinearConcat", result + x + y, {"axis": d.pick(0, -1)}),
        ("QLinearWhere", [choice, *x, *y, *result], {}),
    )


def qlinear_reduction(d):
    kind, last = d.pick(np.uint8, np.int8), {"channels_last": d.pick(0, 1)}
    inputs = given(d, kind, 2, 4, 5, 6) + wanted(d, kind)
    shares = [np.float32(1 / 256), kind(np.iinfo(kind).min)]
    return d.pick(
        ("QLinearAveragePool", inputs, {"kernel_shape": [2, 3], "pads": [1, 0, 1, 1]} | last),
        ("QLinearGlobalAveragePool", inputs, last),
        ("QLinearSoftmax", inputs[:3] + shares, {"axis": 2, "opset": d.pick(11, 13)}),
        ("NhwcMaxPool", inputs[:1], {"kernel_shape": [2, 2]}),
    )


def window_options(d):
    groups = d.pick(1, 1, 2, 4)
    pads = d.pick([0] * 4, [1] * 4, [0, 2, 1, 0])
    shape = (8, 4 // groups, *d.pick((3, 3), (1, 1), (2, 3)))
    return shape, {"group": groups, "pads": pads, "strides": d.pick([1, 1], [2, 1])}


def qlinear_conv(d):
    kind, (shape, attributes) = d.pick(np.uint8, np.int8), window_options(d)
    own, each, last = d.pick(kind, np.int8), d.pick([], [8]), d.pick(0, 1)
    weights = [d.codes(own, *shape), d.scales(*each), np.full(each, d.pick(0, 9), own)]
    x = given(d, kind, *((2, 6, 7, 4) if last else (2, 4, 6, 7)))
    inputs = [*x, *weights, *wanted(d, kind, 4), d.maybe(d.integers(-999, 999, 8))]
    return "QLinearConv", inputs, attributes | {"channels_last": last}


def conv_integer(d):
    shape, attributes = window_options(d)
    x, zero = ("x", d.codes(np.uint8, 2, 4, 6, 7)), ("z", d.codes(np.uint8))
    weights = d.codes(np.uint8, *shape)
    inputs = [x, d.pick(weights, ("w", weights)), d.maybe(zero), d.maybe(d.codes(np.uint8))]
    return ".ConvInteger", inputs, attributes


def matmul_integer(d):
    kind, batch = d.pick(np.uint8, np.int8), d.pick([], [2])
    weights, zeros = d.codes(kind, *batch, 20, 5), d.codes(kind, *([] if batch else [5]))
    inputs = [("x", d.codes(np.uint8, 2, 3, 20)), d.pick(weights, ("w", weights))]
    return ".MatMulInteger", [*inputs, d.maybe(("z", d.codes(np.uint8))), d.maybe(zeros)], {}


def qgemm(d):
    kind, each = d.pick(np.uint8, np.int8), d.pick([], [6])
    inputs = [*given(d, kind, 6, 6), d.codes(np.int8, 6, 6), d.scales(*each)]
    inputs += [d.codes(np.int8, *each), d.maybe(d.integers(-999, 999, 6))]
    attributes = {"transA": d.pick(0, 1), "transB": d.pick(0, 1), "alpha": d.maybe(0.5)}
    return "QGemm", inputs + d.pick([], wanted(d, kind, 2)), attributes


def qattention(d):
    kind, each = d.pick(np.uint8, np.int8), d.pick([], [24])
    inputs = [("x", d.codes(np.uint8, 2, 5, 8)), d.codes(kind, 8, 24), d.floats(24), d.scales()]
    inputs += [d.scales(*each), d.maybe(("m", d.integers(1, 5, 2))), d.codes(np.uint8)]
    return "QAttention", [*inputs, d.codes(kind, *each)], {"num_heads": 2}


def qembed(d):
    ids = [("x", d.integers(0, 6, 2, 5)), ("s", d.integers(0, 1, 2, 5))]
    tables = [d.codes(np.uint8, *shape) for shape in ((7, 8), (5, 8), (2, 8), [8], [8])]
    parameters = [d.scales() for _ in tables] + [d.codes(np.uint8) for _ in tables]
    return "QEmbedLayerNormalization", [*ids, *tables, None, *parameters], {}


def quantized_lstm(d):
    ways, each, kind = d.pick(1, 2), d.pick([], [16]), d.pick(np.uint8, np.int8)
    inputs = [("x", d.floats(3, 1, 5)), d.codes(kind, ways, 5, 16), d.codes(kind, ways, 4, 16)]
    inputs += [d.floats(ways, 32), None, d.maybe(("h", d.floats(ways, 1, 4))), None, None]
    zeros = np.full([ways, *each], 30 * (kind == np.uint8), kind)
    inputs += [d.scales(ways, *each), zeros, d.scales(ways, *each), zeros]
    direction = "bidirectional" if ways == 2 else d.pick("forward", "reverse")
    return "DynamicQuantizeLSTM", inputs, {"hidden_size": 4, "direction": direction}


def matmul_bnb4(d):
    k, n = d.pick(32, 24), 5
    weights = [d.integers(0, 255, n * k // 2, dtype=np.uint8), d.scales(-(-n * k // 16))]
    attributes = {"K": k, "N": n, "block_size": 16, "quant_type": d.pick(0, 1)}
    return "MatMulBnb4", [("x", d.floats(2, 3, k)), *weights], attributes


def nibbles(d, kind, *shape):
    limits = ml_dtypes.iinfo(kind)
    return d.integers(limits.min, limits.max, *shape, dtype=kind)


def gather_blocks(d):
    kind, bits = d.pick((ml_dtypes.int4, 4), (ml_dtypes.uint4, 4), (np.uint8, 4), (np.uint8, 8))
    in_element = 8 // bits if kind == np.uint8 else 1
    codes, zeros = nibbles(d, kind, 7, 48 // in_element), nibbles(d, kind, 7, -(-3 // in_element))
    inputs = [codes, ("x", d.integers(-7, 6, 2, 3)), d.scales(7, 3), d.maybe(zeros)]
    return "GatherBlockQuantized", inputs, {"block_size": 16, "bits": bits}


def dequantize_matrix(d):
    kind, axis = d.pick(ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8), d.pick(0, 1)
    shape, block = (9, 13), d.pick(0, 4, 3, 16)
    each = [-(-n // block) if i == axis else n for i, n in enumerate(shape)] if block else []
    each = each or d.pick([], [shape[axis]])
    inputs = [nibbles(d, kind, *shape), d.scales(*each), d.maybe(nibbles(d, kind, *each))]
    return ".DequantizeLinear", inputs, {"axis": axis, "block_size": block}


NODES = [qlinear_pointwise, qlinear_reduction, qlinear_conv, conv_integer, matmul_integer, qgemm]
NODES += [qattention, qembed, quantized_lstm, matmul_bnb4, gather_blocks, dequantize_matrix]


def fault_of(seed, device, folder):
    op, inputs, attributes = NODES[seed % len(NODES)](Dice(seed))
    opset = attributes.pop("opset", None)
    outputs = 2 if op == "QEmbedLayerNormalization" else 1
    path = save_node(
        folder, op if op[0] == "." else f"com.microsoft.{op}", inputs, outputs, **attributes
    )
    model = onnx.load(path)
    if opset:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
        onnx.save(model, path)

    call = dict(each for each in inputs if isinstance(each, tuple))
    try:
        actual = run(braze.load(path, device), **call)[0]
        expected = open_session(path).run(None, {n: np.asarray(x) for n, x in call.items()})[0]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        # A number that lies halfway between two codes may go to either.
        atol = {"f": 2e-5}.get(actual.dtype.kind, int(actual.itemsize == 1))
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), 2e-5 * (actual.dtype.kind == "f"), atol
        )
    except (AssertionError, braze.Error) as error:
        return str(error), model
    return None


def test_random_nodes_agree_with_onnxruntime(device, tmp_path, no_spare_variants):
    assert_no_seed_fails(range(3 * len(NODES)), lambda seed: fault_of(seed, device, tmp_path))


@on_every_device
def test_qdq_layers_run_in_integers_and_are_exact(device, tmp_path, no_spare_variants):
    d = Dice(0)
    text = """g (float[n, 4, h, 6] x) => (float[n, 5] y) {
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis = 0>(filters, scales)
        c = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(a, w)
        r = QuantizeLinear(c, t, z)  b = DequantizeLinear(r, t, z)
        p = MaxPool<kernel_shape = [2, 2]>(b)
        e = QuantizeLinear(p, t, z)  f = DequantizeLinear(e, t, z)
        m = ReduceMax<keepdims = 0>(f, axes)
        u = QuantizeLinear(m, t, z)  v = DequantizeLinear(u, t, z)
        dense = DequantizeLinear(matrix, s, z)
        y = Gemm<transB = 1>(v, dense)
    }"""
    # With powers of two, no float is rounded.
    scales = {
        "s": np.float32(2**-5),
        "t": np.float32(2**-3),
        "scales": np.float32([2**-6, 2**-7] * 4),
    }
    weights = {"filters": d.codes(np.int8, 8, 4, 3, 3), "matrix": d.codes(np.int8, 5, 8)}
    path = save_text(tmp_path, text, z=np.int8(-9), axes=[2, 3], **scales, **weights)
    assert_agrees(path, device, {"x": d.floats(2, 4, 7, 6)}, {"x": d.floats(1, 4, 4, 6)}, error=0)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, ml_dtypes.int4])
def test_a_matmul_decodes_weights_that_alone_are_quantised(
    device, tmp_path, kind, no_spare_variants
):
    d = Dice(1)
    text = """g (float[n, 160] x) => (float[n, 128] y) {
        w = DequantizeLinear(codes, scales, zeros)  y = MatMul(x, w)
    }"""
    weights = {"codes": nibbles(d, kind, 160, 128), "zeros": nibbles(d, kind, 128)}
    scales, x = d.scales(128), d.floats(3, 160)
    program = braze.load(save_text(tmp_path, text, scales=scales, **weights), device)
    expected = x @ ((weights["codes"].astype(float) - weights["zeros"].astype(float)) * scales)
    np.testing.assert_allclose(run(program, x=x)[0], expected, 1e-5, 1e-4)
    assert program.kernel_count == 1


GGUF_FORMATS = ["q1_0", "q2_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1", "q2_k", "q3_k"]
GGUF_FORMATS += ["q4_k", "q5_k", "q6_k", "q8_k", "iq4_nl", "iq4_xs", "tq1_0", "tq2_0", "mxfp4"]
GGUF_FORMATS += ["nvfp4"]


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_blocks_of_gguf_are_decoded_as_the_standard_does(tmp_path, name, no_spare_variants):
    reference = pytest.importorskip("onnx.reference.ops.op_dequantize_packed")
    elements, size = reference.GGUF_BLOCK_SIZES[reference.GGUF_FORMATS[f"gguf:{name}"]]
    x = Dice(2).codes(np.uint8, 6 * size)
    attributes = {"format": f"gguf:{name}", "shape": [3, 2 * elements]}
    path = save_node(tmp_path, "DequantizePacked", [("x", x)], opset=29, **attributes)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    np.testing.assert_array_equal(run(braze.load(path, "cpu"), x=x)[0], expected, strict=True)


CODES, SCALES = np.zeros((4, 2, 8), np.uint8), np.ones((4, 2), np.float32)
BLOCKS = {"K": 32, "N": 4, "block_size": 16}
Q4_0 = {"format": "gguf:q4_0", "opset": 29}
X = ("x", np.zeros((1, 32), np.float32))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("MatMulNBits", [X, CODES[:, :1], SCALES], BLOCKS, "the codes are"),
        ("MatMulNBits", [X, CODES.reshape(2, 4, 8), SCALES], BLOCKS, "the codes are"),
        ("MatMulNBits", [X, CODES, np.ones(12, np.float32)], BLOCKS, "the scales are"),
        ("MatMulNBits", [X, CODES, SCALES, np.zeros(8, np.uint8)], BLOCKS, "the zero points are"),
        ("MatMulBnb4", [X, CODES.ravel(), SCALES[0]], BLOCKS | {"quant_type": 1}, "the scales are"),
        ("GatherBlockQuantized", [CODES[:, 0], [0], SCALES], {"block_size": 16}, "the blocks of"),
        (".DequantizeLinear", [CODES[0], SCALES[:2]], {"block_size": 2}, "the blocks of"),
        (".DequantizeLinear", [CODES[0], SCALES[0]], {}, "one for each slice"),
        (".DequantizePacked", [CODES.ravel()], Q4_0 | {"shape": [4, 32]}, "the bytes are"),
        (".DequantizePacked", [CODES.ravel()], Q4_0 | {"shape": [4, 16]}, "not whole blocks"),
    ],
)
def test_parts_whose_shapes_disagree_are_refused_by_node(tmp_path, op, inputs, attributes, message):
    path = save_node(tmp_path, op if op[0] == "." else f"com.microsoft.{op}", inputs, **attributes)
    with pytest.raises(braze.Error, match=f"'y0'.*{message}"):
        braze.load(path, braze.Device("cpu"))
