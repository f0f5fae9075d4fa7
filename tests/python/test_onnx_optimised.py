"""Files that onnxruntime's optimisers have rewritten."""

import numpy as np
import onnx
import onnxruntime
import pytest

import braze
from onnx_support import assert_agrees, run_node, save_node, save_text

pytestmark = pytest.mark.usefixtures("no_spare_variants")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def silu(x):
    return x / (1 + np.exp(-x))


def test_a_file_saved_at_the_extended_level_runs(tmp_path, device):
    text = """g (float[n, 4, 6, 6] x) => (float[] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w, bias)  b = Clip(a, low, high)
        c = Conv(b, w)  d = HardSigmoid<alpha = 0.3>(c)  e = Conv(d, w, bias)  f = Relu(e)
        flat = Flatten(f)  g = Gemm(flat, matrix, bias)  y = LeakyRelu<alpha = 0.2>(g) }"""
    weights = {"w": normal(4, 4, 3, 3) / 4, "bias": normal(4), "matrix": normal(16, 4)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = saved = str(tmp_path / "saved.onnx")
    original = save_text(tmp_path, text, low=np.float32(0), high=np.float32(2), **weights)
    onnxruntime.InferenceSession(original, options)

    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in onnx.load(saved).graph.node}
    assert_agrees(saved, device, {"x": normal(3, 4, 6, 6)})


def test_a_fused_convolution_adds_before_it_activates(tmp_path, device):
    x, weights, bias, other = normal(2, 3, 5, 5), normal(4, 3, 2, 2), normal(4), normal(2, 4, 4, 4)
    inputs = [("x", x), weights, bias, ("other", other)]
    path = save_node(tmp_path, "com.microsoft.FusedConv", inputs, activation="Tanh")
    assert_agrees(path, device, {"x": x, "other": other})

    last = [np.moveaxis(each, 1, -1) for each in (x, weights)]
    y = run_node(tmp_path, device, "com.microsoft.NhwcConv", *last, bias)
    expected = run_node(tmp_path, device, "Conv", x, weights, bias)
    np.testing.assert_allclose(np.moveaxis(y, -1, 1), expected, 1e-5, 1e-5)


def test_the_operators_of_diffusion_models_follow_their_definitions(tmp_path, device):
    def fused(op, *arrays, **attributes):
        return run_node(tmp_path, device, f"com.microsoft.{op}", *arrays, **attributes)

    x, skip, scale, bias = normal(2, 3, 4, 6), normal(2, 6), normal(6), normal(7)[1:]
    groups = (x + skip[:, None, None] + bias).reshape(2, 12, 3, 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    norm = (centred / np.sqrt(centred.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape)
    y = fused("SkipGroupNorm", x, scale, bias, skip, bias, groups=3, activation=1)
    np.testing.assert_allclose(y, silu(norm * scale + bias), 1e-5, 1e-5)

    first = np.moveaxis(groups.reshape(x.shape), -1, 1)
    y = fused("GroupNorm", first, scale, bias, groups=3, activation=0, channels_last=0)
    np.testing.assert_allclose(np.moveaxis(y, 1, -1), norm * scale + bias, 1e-5, 1e-5)

    left, right = np.split(x[0] + bias, 2, -1)
    expected = left * run_node(tmp_path, device, "Gelu", right)
    np.testing.assert_allclose(fused("BiasSplitGelu", x[0], bias), expected, 1e-5, 1e-6)
    np.testing.assert_allclose(fused("BiasAdd", x[0], bias, x[1]), x[0] + bias + x[1], 1e-6)

    expected = fused("FastGelu", x[0] @ skip.T, bias[:2])
    np.testing.assert_allclose(fused("GemmFastGelu", x[0], skip.T, bias[:2]), expected, 1e-5, 1e-5)


def test_a_file_with_one_processors_layout_is_refused_with_advice(tmp_path):
    path = save_node(tmp_path, "com.microsoft.nchwc.ReorderInput", [("x", normal(1, 8, 2, 2))])
    with pytest.raises(braze.Error, match=r"nchwc operators.*use the original model"):
        braze.load(path)
