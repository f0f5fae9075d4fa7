"""What the onnx package's node tests leave out: long axes, bad indices and com.microsoft."""

import numpy as np
import pytest

import braze
from onnx_support import assert_agrees, on_every_device, run, run_node, save_node, save_text
from support import assert_same, fails, sample


@pytest.fixture
def agree(tmp_path, device):
    def check(op, inputs, output_count=1, error=1e-4, **attributes):
        path = save_node(tmp_path, op, inputs, output_count, **attributes)
        call = dict(each for each in inputs if isinstance(each, tuple))
        return assert_agrees(path, device, call, error=error)

    return check


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (1, 1)])
def test_cum_sum_of_a_long_axis(agree, exclusive, reverse):
    x = sample(2, 1_000_003, dtype=np.int64)
    program = agree("CumSum", [("x", x), -1], exclusive=exclusive, reverse=reverse)
    assert run(program, x=x[:, :0])[0].shape == (2, 0)


def test_a_size_from_a_cum_sum_of_constants_rounds_at_each_step(tmp_path):
    text = """g (float[1] x) => (float[?] y) {
      totals = CumSum(tenths, zero)
      almost_one = Gather(totals, last)
      almost_ten = Mul(almost_one, ten)
      size = Cast<to = 7>(almost_ten)
      y = Expand(x, size)
    }"""
    path = save_text(tmp_path, text, tenths=np.full(10, 0.1), zero=0, last=[9], ten=10.0)
    assert_same(run(braze.load(path, "cpu"), x=np.float32([1]))[0], np.ones(9, np.float32))


def test_cum_sum_of_f16_accumulates_in_f32(tmp_path, device):
    x = np.ones(4096, np.float16)
    program = braze.load(save_node(tmp_path, "CumSum", [("x", x), 0]), device)
    assert_same(run(program, x=x)[0], np.arange(1, 4097).astype(np.float16))


@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
def test_scatter_elements_of_many_indices(agree, reduction):
    generator = np.random.default_rng(0)
    at = generator.integers(-200_000, 200_000, (300_000, 2))
    inputs = [("x", sample(200_000, 3)), ("at", at), ("updates", sample(300_000, 2))]
    agree("ScatterElements", inputs, reduction=reduction)


def test_scatter_nd_fails_on_an_index_out_of_range(agree):
    x, updates = sample(4, 5, 6), sample(2, 6)
    program = agree("ScatterND", [("x", x), ("at", [[3, -1], [0, 2]]), ("updates", updates)])
    with fails("out of range"):
        run(program, x=x, at=[[0, 5], [0, 2]], updates=updates)


@pytest.mark.parametrize(
    ("start", "stop", "step", "scatters"),
    [(0, 64, 1, 0), (30, 70, 1, 0), (0, 96, 2, 1), (5, 7, 1, 1)],
)
def test_scatter_nd_of_ranges_is_a_concatenation(tmp_path, start, stop, step, scatters):
    text = """g (float[n, 3, 96] x, float[n, 3, m] updates) => (float[n, 3, 96] y) {
      shape = Shape(updates)
      box = Concat<axis = 0>(shape, ones)
      n = Gather(shape, zero)
      batches = Range(zero, n, one)
      all = Range(zero, width, one)
      a = Reshape(batches, first)
      c = Slice(all, starts, stops, axes, steps)
      at_a = Unsqueeze(a, last)
      at_c = Unsqueeze(c, last)
      each_a = Expand(at_a, box)
      each_b = Expand(heads, box)
      each_c = Expand(at_c, box)
      at = Concat<axis = -1>(each_a, each_b, each_c)
      y = ScatterND(x, at, updates)
    }"""
    count = len(range(start, stop, step))
    numbers = dict(zero=0, one=1, ones=[1], width=96, first=[-1, 1, 1], last=[-1], axes=[0])
    ranges = dict(heads=np.arange(3).reshape(3, 1, 1), starts=[start], stops=[stop], steps=[step])
    path = save_text(tmp_path, text.replace(" m]", f" {count}]"), **numbers, **ranges)
    program = assert_agrees(path, "cpu", dict(x=sample(2, 3, 96), updates=sample(2, 3, count)))
    assert (program.kernel_count > 1) == scatters


@pytest.mark.parametrize("k", [3, 40])
def test_top_k_takes_the_first_of_equal_values(agree, k):
    agree("TopK", [("x", sample(3, 200).round()), [k]], 2)


@pytest.mark.parametrize("k", [3, 20])
def test_top_k_takes_nan_for_greater_than_infinity(tmp_path, device, k):
    x = np.float32([np.inf, np.nan] * 10 + [np.inf])
    path = save_node(tmp_path, "TopK", [("x", x), [k]], [1], largest=1)
    nans, infinities = np.arange(1, 21, 2), np.arange(0, 21, 2)
    assert_same(run(braze.load(path, device), x=x)[0], np.r_[nans, infinities][:k])
    path = save_node(tmp_path, "TopK", [("x", x), [k]], [1], largest=0)
    assert_same(run(braze.load(path, device), x=x)[0], np.r_[infinities, nans][:k])


POWERS = {
    "odd exponents beyond a float's digits": (
        np.float32([-1, -1, -1, -2, 0.5, -0.0, 3]),
        np.int64([2**24 + 1, 2**62 + 1, -(2**40), 2**24 + 1, 2**40, -1, 4]),
        [-1, -1, 1, -np.inf, 0, -np.inf, 81],
    ),
    "odd exponents of f16": (np.float16([-1, -1, 2]), np.int32([2049, 2**30, -2]), [-1, 1, 0.25]),
    "whole roots": (
        np.int32([9, 49, 10, 81, 1024, 2, 46340**2, 7]),
        np.float32([0.5, 0.5, 0.5, 0.25, 1.5, -1, 0.5, 11]),
        [3, 7, 3, 3, 32768, 0, 46340, 7**11],
    ),
    "more digits than f64 has": (np.int64([3, -7]), np.float32([39, 21]), [3**39, -(7**21)]),
    "wrapping": (
        np.int64([2, 3, -1, -1, 2, 0, 1]),
        np.int64([64, 64, 2**62 + 1, -3, -1, 0, -(2**63)]),
        [0, pow(3, 64, 2**64), -1, -1, 0, 1, 1],
    ),
    "a wider exponent": (np.int32([2, -1, 3]), np.int64([2**32, 2**32 + 1, 5]), [0, -1, 243]),
    "a finer exponent": (np.float32([-1, -1]), np.float64([2**24 + 1, 2**24 + 2]), [-1, 1]),
}


@on_every_device
@pytest.mark.parametrize("case", POWERS)
def test_pow_of_two_types(tmp_path, device, case):
    base, exponent, expected = POWERS[case]
    actual = run_node(tmp_path, device, "Pow", base, exponent)
    if base.dtype.kind == "f":
        np.testing.assert_array_max_ulp(actual, np.array(expected, base.dtype), 4)
    else:
        assert_same(actual, np.array(expected, base.dtype))


@on_every_device
def test_a_depthwise_transposed_convolution_multiplies_no_gap_by_a_weight(tmp_path, device):
    text = """g (float[1, 2, n] x) => (float[1, 2, ?] y) {
      y = ConvTranspose<group = 2, strides = [2]>(x, w)
    }"""
    path = save_text(tmp_path, text, w=np.float32([[[1, np.inf]], [[2, 3]]]))
    (y,) = run(braze.load(path, device), x=np.ones((1, 2, 2), np.float32))
    assert_same(y, np.float32([[[1, np.inf] * 2, [2, 3] * 2]]))


@on_every_device
@pytest.mark.parametrize("mask", [[[True, True, False]], np.float32([[0, 0, -np.inf]])])
def test_attention_does_not_read_a_masked_key(tmp_path, device, mask):
    query, key, value = sample(1, 1, 1, 8), np.zeros((1, 1, 3, 8), np.float32), sample(1, 1, 3, 8)
    key[..., 2, :] = np.nan
    y = run_node(tmp_path, device, "Attention", query, key, value, mask, opset=23)
    np.testing.assert_allclose(y, value[..., :2, :].mean(2, keepdims=True), 1e-6, 1e-6)


@on_every_device
def test_attention_does_not_read_a_cache_beyond_its_lengths(tmp_path, device):
    query, key, value = sample(2, 1, 1, 8), np.zeros((2, 1, 3, 8), np.float32), sample(2, 1, 3, 8)
    expected = np.stack([value[0, :, :1], value[1].mean(1, keepdims=True)])
    key[0, :, 1:] = value[0, :, 1:] = np.nan
    lengths = [None, None, None, [1, 3]]
    y = run_node(tmp_path, device, "Attention", query, key, value, constants=lengths, opset=24)
    np.testing.assert_allclose(y, expected, 1e-6, 1e-6)


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_pad_crops_one_end_and_pads_the_other(agree, mode):
    agree("Pad", [("x", sample(4, 5)), [-1, 2, 3, -2]], mode=mode)


def test_average_pool_never_counts_taps_beyond_the_padding(agree):
    window = {"kernel_shape": [5, 5], "dilations": [2, 2], "strides": [3, 3]}
    agree("AveragePool", [("x", sample(1, 1, 32, 32))], ceil_mode=1, count_include_pad=1, **window)


def test_log_softmax_of_ties_infinities_and_a_near_certainty(tmp_path, device):
    x = np.float32([[1, 1, -np.inf], [0, -30, -30], [-np.inf] * 3, [0, np.nan, 1]])
    expected = [
        [-np.log(2), -np.log(2), -np.inf],
        [-2 * np.exp(-30), -30, -30],
        *[[np.nan] * 3] * 2,
    ]
    program = braze.load(save_node(tmp_path, "LogSoftmax", [("x", x)]), device)
    np.testing.assert_allclose(run(program, x=x)[0], expected, 1e-6)


def test_determinants_need_pivots_and_may_be_zero(agree):
    singular = np.ones((1, 5, 5), np.float32)
    agree(
        "Det", [("x", np.concatenate([sample(20, 5, 5), singular, 1 - np.eye(5)[None]], dtype="f"))]
    )


X, SKIP, GAIN, BIAS = sample(2, 5, 32), sample(2, 5, 32, seed=1), sample(32), sample(32, seed=1)
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
ANGLES = np.arange(20, dtype=np.float32)[:, None] * np.geomspace(1, 0.01, 8, dtype=np.float32)


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu", "Gelu", "QuickGelu"])
def test_fused_activations(agree, op):
    agree(f"com.microsoft.{op}", [("x", X), *([BIAS] if op in ("BiasGelu", "FastGelu") else [])])


def test_fused_normalisations(agree):
    given = [("x", X), ("skip", SKIP), GAIN]
    agree("com.microsoft.SkipLayerNormalization", [*given, BIAS, BIAS], epsilon=1e-5)
    agree("com.microsoft.SkipSimplifiedLayerNormalization", given, epsilon=1e-5)
    ids = np.int32([[1, 5, 2, 8, 3], [4, 4, 0, 0, 0]])
    tables = [sample(9, 32), sample(7, 32), sample(2, 32), GAIN, BIAS]
    inputs = [("ids", ids), ("types", ids % 2), *tables, ("mask", MASK)]
    agree("com.microsoft.EmbedLayerNormalization", inputs, 2, epsilon=1e-5)


@pytest.mark.parametrize("mask", [MASK, np.int32([5, 3])], ids=["flags", "lengths"])
def test_fused_attention(agree, mask):
    inputs = [("x", X), sample(32, 96) / 6, sample(96), ("mask", mask)]
    agree("com.microsoft.Attention", inputs, num_heads=2)
    inputs = [("q", X), ("k", SKIP), ("v", -X), sample(96), ("mask", mask)]
    agree("com.microsoft.MultiHeadAttention", inputs, num_heads=2)


@pytest.mark.parametrize(("length", "past"), [(5, 0), (1, 6)])
def test_group_query_attention(agree, length, past):
    inputs = [("q", sample(2, length, 32))]
    inputs += [(name, sample(2, length, 16, seed=seed)) for seed, name in enumerate("kv")]
    inputs += [(name, sample(2, 1, past, 16, seed=seed)) for seed, name in enumerate("KV")]
    inputs += [("last", np.int32([past + length - 1] * 2)), ("total", np.int32(past + length))]
    inputs += [np.cos(ANGLES), np.sin(ANGLES)]
    agree("com.microsoft.GroupQueryAttention", inputs, 3, num_heads=2, kv_num_heads=1, do_rotary=1)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(agree, interleaved):
    inputs = [("x", X), ("at", np.arange(10).reshape(2, 5)), np.cos(ANGLES), np.sin(ANGLES)]
    agree("com.microsoft.RotaryEmbedding", inputs, interleaved=interleaved)


def test_fused_and_quantised_matmuls(agree):
    agree("com.microsoft.FusedMatMul", [("a", X), ("b", SKIP)], alpha=0.5, transB=1)
    codes = np.random.default_rng(0).integers(256, size=(6, 2, 8), dtype=np.uint8)
    sizes = {"K": 32, "N": 6, "bits": 4, "block_size": 16}
    agree("com.microsoft.MatMulNBits", [("x", X), codes, sample(12)], **sizes)

    weights, scale = sample(32, 6, dtype=np.int8) // 2, np.float32(0.01)
    agree("com.microsoft.DynamicQuantizeMatMul", [("x", X), weights, scale])
    inputs = [("x", sample(5, 32, dtype=np.uint8)), weights, scale, scale, np.uint8(9)]
    agree("com.microsoft.MatMulIntegerToFloat", inputs)


def test_a_scatter_does_not_start_before_its_data_is_computed(tmp_path, device):
    text = """g (float[4, 6] x, int64[1, 6] places, float[1, 6] updates)
        => (float[4, 6] e, float[4, 6] turned, float[4, 6] y) {
      e = Exp(x)
      turned = Gather(e, order)
      y = ScatterElements(turned, places, updates)
    }"""
    x, order = sample(4, 6), np.array([2, 0, 3, 1])
    program = braze.load(save_text(tmp_path, text, order=order), device)
    *_, y = run(program, x=x, places=np.zeros((1, 6), np.int64), updates=x[:1])
    np.testing.assert_allclose(y, np.concatenate([x[:1], np.exp(x)[order[1:]]]), rtol=1e-6)
