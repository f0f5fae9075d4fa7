"""Operators built on sorts, transforms and sampling, and sizes that pass through floats."""

import numpy as np
import onnxruntime
import pytest
from packaging.version import Version

import braze
from onnx_support import assert_agrees, run, run_node, save_node, save_text

pytestmark = pytest.mark.usefixtures("no_spare_variants")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def kernels_loaded():
    return braze.stats().compiles + braze.stats().cache_hits


def boxes(count, extent, side):
    random = np.random.default_rng(count)
    corner = (extent - side) * random.random((count, 2), np.float32)
    return np.concatenate([corner, corner + side * random.random((count, 2), np.float32)], 1)


def assert_node_agrees(folder, device, op, calls, *constants, error=1e-5, **attributes):
    """Each call is a list of the first inputs."""
    named = [{f"x{i}": x for i, x in enumerate(call)} for call in calls]
    path = save_node(folder, op, [*named[0].items(), *constants], **attributes)
    assert_agrees(path, device, *named, error=error)


def test_top_k_takes_its_k_from_the_call(tmp_path, device):
    text = "g (float[m, n] x, int64[1] k) => (float[] y, int64[] i) { y, i = TopK(x, k) }"
    calls = [{"x": normal(3, n).round(1), "k": [k]} for n, k in [(7, 7), (5000, 50), (300, 1)]]
    assert_agrees(save_text(tmp_path, text), device, *calls)


@pytest.mark.parametrize("settings", [{}, {"sorted": 0}, {"axis": 0}])
def test_unique_finds_elements_and_rows(tmp_path, device, settings):
    calls = [[normal(n, 3).round() + 0] for n in (1, 9, 2000)]
    assert_node_agrees(tmp_path, device, "Unique", calls, outputs=4, **settings)


def test_boxes_of_many_classes_are_suppressed(tmp_path, device):
    calls = [[boxes(n, 100, 60)[None], abs(normal(1, 5, n))] for n in (1, 40, 700)]
    limits = np.array([30]), np.float32([0.4]), np.float32([0.5])
    assert_node_agrees(tmp_path, device, "NonMaxSuppression", calls, *limits)


@pytest.mark.parametrize("length", [1, 20, 64, 400, 1024, 257 * 2])
def test_a_transform_of_a_fixed_length_is_numpys(device, length):
    text = f"braze graph 1 dim m input x: f32[m, {length}, 2] output y = fft(x)"
    x = normal(3, length, 2)
    (y,) = run(braze.load(text.encode(), device), x=x)
    expected = np.fft.fft(x.astype(float).view(complex)[..., 0])
    assert abs(y.view(np.complex64)[..., 0] - expected).max() < 2e-6 * abs(expected).max()


def test_a_transform_of_any_length_has_one_plan(tmp_path, device):
    program = braze.load(save_node(tmp_path, "DFT", [("x", normal(1, 1, 1))]), device)
    for length in 1, 5, 97, 3000:
        x = normal(2, length, 1)
        (y,) = run(program, x=x)
        expected = np.fft.fft(x[..., 0].astype(float))
        assert abs(y.view(np.complex64)[..., 0] - expected).max() < 2e-7 * abs(expected).max()


def test_log_cum_sum_exp_stays_finite(tmp_path, device):
    x = 300 * normal(2, 3000)
    x[0, :3] = -np.inf
    y = run_node(tmp_path, device, "LogCumSumExp", x, opset=29, axis=1)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(x.astype(float), 1), 1e-6, 1e-5)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 1)])
def test_regions_of_any_size_are_aligned(tmp_path, device, mode, ratio):
    regions = np.concatenate([np.float32([[-3, 0, 45, 30], [4, 4, 4, 4]]), boxes(9, 30, 8)])
    calls = [[abs(normal(2, 16, 30, 40)), regions[:n], np.arange(n) % 2] for n in (11, 1, 0)]
    settings = {"mode": mode, "sampling_ratio": ratio, "output_height": 3, "output_width": 4}
    assert_node_agrees(tmp_path, device, "RoiAlign", calls, error=3e-5, **settings)


@pytest.mark.parametrize(
    ("block", "blocks", "settings"),
    [
        ([3, 3], 7 * 9, {}),
        ([4, 2], 2 * 3, {"strides": [4, 4]}),
        ([3, 2], 4 * 5, {"strides": [2, 3], "dilations": [2, 3], "pads": [1, 2, 2, 3]}),
    ],
)
def test_overlapping_blocks_are_added(tmp_path, device, block, blocks, settings):
    calls = [[normal(2, 3 * block[0] * block[1], blocks)]]
    assert_node_agrees(tmp_path, device, "Col2Im", calls, [9, 11], block, **settings)


def test_a_deformed_convolution_has_groups_and_a_mask(tmp_path, device):
    offsets, mask = 2 * normal(2, 2 * 6 * 2, 4, 6), normal(2, 2 * 6, 4, 6)
    calls = [[normal(2, 12, 7, 8), normal(6, 4, 3, 2), offsets, normal(6), mask]]
    settings = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    assert_node_agrees(tmp_path, device, "DeformConv", calls, group=3, offset_group=2, **settings)


@pytest.mark.usefixtures("no_earlier_compiles")
def test_sizes_through_floats_need_no_compile_for_each_value(tmp_path, device, options):
    text = """g (float[1, 1, n] x) => (float[] y, float[] r, float[] z) {
        y = Resize<mode = "linear">(x, "", scales)
        n = Size(x)  f = Cast<to = 1>(n)  root = Sqrt(f)  r = Range(zero, root, step)
        part = Mul(f, step)  whole = Floor(part)  k = Cast<to = 7>(whole)  s = Unsqueeze(k, axes)
        shape = Shape(x)  reals = Cast<to = 1>(shape)  most = ReduceMax(reals)
        first = Slice(reals, axes, one)  least = ReduceMin(first)
        both = Concat<axis = 0>(most, least)  ints = Cast<to = 7>(both)  ends = CumSum(ints, axes)
        sizes = ScatterElements(ends, axes, s)
        z = ConstantOfShape(sizes) }"""
    weights = {"scales": np.float32([1, 1, 0.7]), "zero": np.float32(0), "step": np.float32(0.3)}
    options(variants=braze.Variants.ahead)
    path = save_text(tmp_path, text, axes=[0], one=[1], **weights)
    before = None
    for sizes in [10], range(11, 60, 3):
        assert_agrees(path, device, *({"x": normal(1, 1, n)} for n in sizes), error=1e-4)
        before = braze.stats().compiles if before is None else before
    assert braze.stats().compiles == before


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_margins_are_numpys_however_long(tmp_path, device, mode):
    path = save_node(tmp_path, "Pad", [("x", normal(2, 9)), [1, 3, 0, 20]], mode=mode)
    program = braze.load(path, device)
    for shape in (3, 100), (2, 21), (2, 20), (2, 2):
        x = normal(*shape)
        np.testing.assert_array_equal(run(program, x=x)[0], np.pad(x, [(1, 0), (3, 20)], mode))


@pytest.mark.parametrize("width", [1, 13, 16, 54, None])
def test_short_rows_are_joined_and_padded(tmp_path, device, width):
    text = f"""g (float[n, {width or "w"}] a, float[n, 5] b, int64[m] i) => (float[] y) {{
      joined = Concat<axis = 1>(b, a, b)  picked = Gather(joined, i)
      mirrored = Pad<mode = "reflect">(picked, pads)  y = Pad(mirrored, pads) }}"""
    widths = [width] if width else [0, 7, 33, 170, 400]
    calls = [{"a": normal(4, w), "b": normal(4, 5), "i": [3, 0, -2]} for w in widths]
    assert_agrees(save_text(tmp_path, text, pads=[1, 9, 0, 2]), device, *calls, error=0)


def test_same_padding_through_floats_has_one_plan(tmp_path, device, options):
    text = """g (float[n] x) => (float[] y, float[] r) {
        n = Shape(x)  f = Cast<to = 1>(n)  third = Div(f, three)  steps = Ceil(third)
        whole = Mul(steps, three)  excess = Sub(whole, f)  half = Div(excess, two)
        before = Cast<to = 7>(half)  total = Cast<to = 7>(excess)  after = Sub(total, before)
        pads = Concat<axis = 0>(before, after)  padded = Pad(x, pads)  y = Reshape(padded, rows)
        end = Squeeze(f)  places = Range(zero, end, one)  r = Add(x, places) }"""
    numbers = dict(zip(["zero", "one", "two", "three"], np.float32([0, 1, 2, 3]), strict=True))
    options(variants=braze.Variants.ahead)
    path = save_text(tmp_path, text, rows=[-1, 3], **numbers)
    program = assert_agrees(path, device, {"x": normal(10)})
    before = braze.stats().compiles
    for n in 1, 11, 12, 1000:
        assert run(program, x=normal(n))[0].shape == (-(-n // 3), 3)
    assert braze.stats().compiles == before


def test_a_size_that_an_f32_rounds_is_rounded(tmp_path):
    text = """g (float[0, n] x) => (int64[] y) {
        n = Shape<start = 1>(x)  f = Cast<to = 1>(n)  y = Cast<to = 7>(f) }"""
    calls = ({"x": np.zeros((0, n), np.float32)} for n in (5, 2**24 + 1, 2**23))
    assert_agrees(save_text(tmp_path, text), "cpu", *calls)


def test_an_exported_atan2_gives_a_negative_real_bin_the_phase_pi(tmp_path, device):
    text = """g (float[1, n] x) => (float[] phase) {
        bins = STFT(x, hop, "", length)
        re = Gather<axis = 3>(bins, first)  im = Gather<axis = 3>(bins, second)
        slope = Div(im, re)  angle = Atan(slope)  above = Add(angle, pi)  below = Sub(angle, pi)
        is_above = Greater(im, zero)  left = Where(is_above, above, below)
        is_left = Less(re, zero)  phase = Where(is_left, left, angle) }"""
    numbers = {"pi": np.float32(np.pi), "zero": np.float32(0), "first": 0, "second": 1}
    program = braze.load(save_text(tmp_path, text, hop=20, length=20, **numbers), device)
    x = normal(1, 400)
    expected = np.angle(np.fft.rfft(x.reshape(1, 20, 20).astype(np.float64)))
    np.testing.assert_allclose(run(program, x=x)[0], expected, atol=1e-4)


@pytest.mark.parametrize("channels", [3, 20])
def test_a_grid_samples_few_channels_or_many(tmp_path, device, channels):
    text = f"""g (float[n, {channels}, h, w] x, float[n, a, b, 2] grid) => (float[?, ?, ?, ?] y) {{
      y = GridSample(x, grid) }}"""
    calls = [{"x": normal(2, channels, 5, 7), "grid": normal(2, 3, b, 2)} for b in (11, 1)]
    assert_agrees(save_text(tmp_path, text), device, *calls)


@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
def test_slices_of_any_width_are_scattered(tmp_path, device, op):
    def call(width):
        places = np.int64(normal(40, 1 if op == "ScatterND" else width) * 100) % 9
        return {"x": normal(9, width), "places": places, "updates": normal(40, width)}

    path = save_node(tmp_path, op, list(call(5).items()), reduction="add")
    assert_agrees(path, device, *map(call, [1, 5, 64, 2100]), error=1e-4)


def test_padding_or_trimming_to_a_length_has_one_plan(tmp_path, device, options):
    text = """g (float[n] x) => (float[] y, float[] z) {
        n = Shape(x)  missing = Sub(nine, n)  pads = Concat<axis = 0>(zero, missing)
        y = Pad(x, pads)  excess = Neg(missing)  both = Concat<axis = 0>(excess, excess)
        z = Pad(table, both) }"""
    options(variants=braze.Variants.ahead)
    path = save_text(tmp_path, text, nine=[9], zero=[0], table=normal(20))
    program, before = braze.load(path, device), kernels_loaded()
    for n in 1, 9, 30:
        assert run(program, x=normal(n))[1].shape == (2 + 2 * n,)
    assert kernels_loaded() == before
    assert_agrees(path, device, *({"x": normal(n)} for n in (5, 9, 40)), error=0)


@pytest.mark.parametrize(
    "node",
    [
        'Conv<group = 3, strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)',
        'MaxPool<kernel_shape = [3, 5], strides = [2, 3], auto_pad = "SAME_LOWER">(x)',
    ],
)
def test_same_padding_serves_planes_of_any_size(tmp_path, device, node):
    text = f"g (float[1, 3, h, w0] x) => (float[] y) {{ y = {node} }}"
    calls = [{"x": normal(1, 3, 7 + w % 2, w) - 3} for w in (5, 32, 61, 150)]
    assert_agrees(save_text(tmp_path, text, w=normal(3, 1, 5, 5)), device, *calls)


@pytest.mark.parametrize("width", [40, None])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_one_bad_index_in_a_vector_is_named(tmp_path, device, width, dtype):
    text = f"""g (float[2, {width or "w"}] x, {dtype.__name__}[2, n] i) => (float[] y) {{
        y = GatherElements<axis = 1>(x, i) }}"""
    x, indices = normal(2, 40), np.arange(-37, 37, dtype=dtype).reshape(2, 37)
    program = assert_agrees(save_text(tmp_path, text), device, {"x": x, "i": indices}, error=0)
    for place, index in (7, 40), (36, -41):
        spoilt = indices.copy()
        spoilt[1, place] = index
        with pytest.raises(braze.Error, match=f"index {index} is out of range"):
            run(program, x=x, i=spoilt)


needs_gated_deltas = pytest.mark.skipif(
    Version(onnxruntime.__version__) < Version("1.32"), reason="onnxruntime lacks these operators"
)


def gated_deltas(length, query_heads, decays):
    """For two heads, with keys of 4 features and values of 3."""
    call = {"q": normal(2, length, 4 * query_heads), "v": normal(2, length, 6)}
    keys = normal(2, length, 2, 4) + 2
    call["k"] = (keys / np.linalg.norm(keys, axis=3, keepdims=True)).reshape(2, length, 8)
    call["decay"] = -abs(normal(2, length, decays)) / 8
    call["decay"][0, length // 2] = -np.inf
    return call | {"past": normal(2, 2, 4, 3), "rate": 1 / (1 + np.exp(normal(2, length, 2) - 1))}


@needs_gated_deltas
@pytest.mark.parametrize(
    ("rule", "query_heads", "decays"),
    [
        ("gated_delta", 4, 2),
        ("gated_delta", 2, 8),
        ("delta", 1, 2),
        ("gated", 2, 2),
        ("linear", 2, 2),
    ],
)
def test_linear_attention_takes_prompts_of_any_length(tmp_path, device, rule, query_heads, decays):
    text = f"""g (float[2, n, {4 * query_heads}] q, float[2, n, 8] k, float[2, n, 6] v,
        float[2, 2, 4, 3] past, float[2, n, {decays}] decay, float[2, n, 2] rate)
        => (float[] y, float[] present) {{
        y, present = com.microsoft.LinearAttention<q_num_heads = {query_heads}, kv_num_heads = 2,
            update_rule = "{rule}">(q, k, v, past, decay, rate) }}"""
    calls = [gated_deltas(n, query_heads, decays) for n in (1, 2, 16, 37)]
    program = assert_agrees(save_text(tmp_path, text), device, *calls)
    run(program, **gated_deltas(300, query_heads, decays))
    assert decays == 8 or program.kernel_count < 300


@needs_gated_deltas
@pytest.mark.parametrize("is_last", [0, 1])
def test_the_other_operators_of_a_gated_delta_layer(tmp_path, device, is_last):
    shapes = "float[2, n, 6] x, float[2, 3, 6]" if is_last else "float[2, 6, n] x, float[2, 6, 3]"
    text = f"""g ({shapes} past, float[2, n, 6] a, float[2, n, 1] gate)
        => (float[] y, float[] present, float[] decay, float[] rate, float[] total) {{
        y, present = com.microsoft.CausalConvWithState<activation = "silu",
            channels_last = {is_last}>(x, w, bias, past)
        decay, rate = com.microsoft.LinearAttentionGate(a, bias, bias, a)
        normal = com.microsoft.GatedRMSNorm(a, scale, decay)
        total = com.microsoft.GatedAdd(a, normal, gate) }}"""
    path = save_text(tmp_path, text, w=normal(6, 1, 4), bias=normal(6), scale=normal(3))
    for n in 1, 9:
        x, past = (normal(2, size, 6) if is_last else normal(2, 6, size) for size in (n, 3))
        call = {"x": x, "past": past, "a": normal(2, n, 6), "gate": normal(2, n, 1)}
        assert_agrees(path, device, call)


@pytest.mark.parametrize(
    "settings", ["pads = [6, 9, 6, 9]", "pads = [12, 2, 7, 20], strides = [2, 3]"]
)
def test_dilated_taps_that_meet_only_padding_change_nothing(tmp_path, device, settings):
    text = f"""g (float[2, 16, h, v] x) => (float[] y) {{
        y = Conv<dilations = [6, 9], {settings}>(x, w) }}"""
    calls = [{"x": normal(2, 16, *sizes)} for sizes in [(1, 1), (6, 10), (7, 9), (20, 30)]]
    assert_agrees(save_text(tmp_path, text, w=normal(24, 16, 3, 3) / 12), device, *calls)


def test_deformable_attention_sums_the_samples_of_its_levels(tmp_path, device):
    text = """g (float[2, 16, h, w] x, float[2, n, 4, 2] grid, float[2, 1, n, 8] shares)
        => (float[] y) {
        mirrored = Neg(grid)  a = GridSample(x, grid)  b = GridSample(x, mirrored)
        both = Concat<axis = 3>(a, b)  terms = Mul(both, shares)
        y = ReduceSum<keepdims = 0>(terms, last) }"""
    calls = [
        {"x": normal(2, 16, 5, 7), "grid": normal(2, n, 4, 2) / 2, "shares": normal(2, 1, n, 8)}
        for n in (1, 37)
    ]
    assert_agrees(save_text(tmp_path, text, last=[3]), device, *calls)


@pytest.mark.parametrize("width", [56, "w"])
def test_padding_stores_nothing_first(tmp_path, width):
    text = f"""g (float[n, 9, {width}] x) => (float[] y) {{
        y = Pad<mode = "reflect">(x, pads) }}"""
    path = save_text(tmp_path, text, pads=[0, 3, 3] * 2)
    assert assert_agrees(path, "cpu", {"x": normal(2, 9, 56)}, error=0).kernel_count == 1


def test_the_cpu_stores_a_narrow_costly_part_of_a_concatenation(tmp_path):
    text = """g (float[n, 2] a, float[n, w] b) => (float[] y) {
        waves = Sin(a)  y = Concat<axis = 1>(waves, b) }"""
    for width, kernels in (2, 1), (80, 2):
        path, call = save_text(tmp_path, text.replace("w]", f"{width}]")), normal(9, width)
        assert assert_agrees(path, "cpu", {"a": normal(9, 2), "b": call}).kernel_count == kernels
