"""Resize, GridSample and RoiAlign: exact coordinates, and elements that they do not read."""

import math
from fractions import Fraction

import numpy as np
import pytest

import braze
from onnx_support import (
    assert_agrees,
    on_every_device,
    open_session,
    run,
    run_node,
    save_node,
    save_text,
)
from support import assert_same, fails, sample

HALF = Fraction(1, 2)
# The specification's formulas, for the element i of `to`, from n.
COORDINATES = {
    "asymmetric": lambda i, scale, n, to: i / scale,
    "half_pixel": lambda i, scale, n, to: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, scale, n, to: (i + HALF) / scale - HALF if to > 1 else 0,
    "half_pixel_symmetric": lambda i, scale, n, to: (i + HALF - HALF * to) / scale + HALF * (n - 1),
    "align_corners": lambda i, scale, n, to: Fraction(i * (n - 1), max(to - 1, 1)),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
FLOORED = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def nearest(transformation, rounding, scale, n, to):
    places = (COORDINATES[transformation](i, scale, n, to) for i in range(to))
    return np.clip([ROUNDINGS[rounding](place) for place in places], 0, n - 1)


@on_every_device
def test_doubling_a_long_axis_repeats_each_element(tmp_path, device):
    x = np.arange(4099, dtype=np.float32)
    y = run_node(tmp_path, device, "Resize", x, constants=[None, None, [8198]], **FLOORED)
    assert_same(y, x.repeat(2))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transformation", COORDINATES)
def test_nearest_indices_are_exact_at_every_tie(tmp_path, device, transformation, rounding):
    modes = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    path = save_node(tmp_path, "Resize", [("x", [0]), None, None, ("to", [0])], **modes)
    program = braze.load(path, device)
    for n, to in (5, 1), (1, 3), (14, 6), (7, 7), (5005, 6006):
        expected = nearest(transformation, rounding, Fraction(to, n), n, to)
        assert_same(run(program, x=np.arange(n), to=[to])[0], expected)


@pytest.mark.parametrize("transformation", ["asymmetric", "half_pixel_symmetric"])
@pytest.mark.parametrize("scale", ["1/3", "1/10", "3/5", "17/10"])
def test_a_scale_is_the_fraction_that_it_approximates(tmp_path, device, transformation, scale):
    scale, modes = Fraction(scale), FLOORED | {"coordinate_transformation_mode": transformation}
    given = [None, np.float32([scale])]
    y = run_node(tmp_path, device, "Resize", np.arange(5003), constants=given, **modes)
    assert_same(y, nearest(transformation, "floor", scale, 5003, int(5003 * scale)))


def test_indices_may_have_more_digits_than_f32(tmp_path, device):
    x = np.arange(2**23 + 9).astype(np.uint8)
    y = run_node(tmp_path, device, "Resize", x, constants=[None, np.float32([3])], **FLOORED)
    assert np.array_equal(y, x.repeat(3))


def test_linear_weights_keep_their_digits_along_a_long_axis(tmp_path, device):
    x, modes = sample(50_000), {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    y = run_node(tmp_path, device, "Resize", x, constants=[None, None, [70_001]], **modes)
    expected = np.interp(np.linspace(0, x.size - 1, y.size), np.arange(x.size), x)
    np.testing.assert_allclose(y, expected, 0, 1e-6)


def test_a_crop_that_ends_at_the_edge_is_inside(tmp_path, device):
    given = [np.float32([0.4, 1.2]), None, [4001]]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": -1.0}
    y = run_node(tmp_path, device, "Resize", np.arange(5001), constants=given, **options)
    assert_same(y, np.r_[np.arange(2000, 5001), [-1] * 1000])


def test_coordinates_that_overflow_are_an_error(tmp_path):
    given = [np.float32([0, 1e9]), None, [2**20]]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize"}
    with fails("overflow"):
        run_node(tmp_path, "cpu", "Resize", sample(2**12), constants=given, **options)


@on_every_device
@pytest.mark.parametrize("scale", [0.6, 0.75, 1.7])
def test_resize_10_rounds_as_onnxruntime_does(tmp_path, device, scale):
    x = np.float32([1, 2, 3, 4])
    path = save_node(tmp_path, "Resize", [("x", x), np.float32([scale])], opset=10)
    assert_agrees(path, device, {"x": x}, error=0)


@on_every_device
def test_nan_does_not_cross_an_axis_that_keeps_its_size(tmp_path, device):
    x, sizes = np.float32([[1, 3], [np.nan, np.nan]]), [None, None, [2, 4]]
    y = run_node(tmp_path, device, "Resize", x, constants=sizes, mode="linear")
    assert_same(y, np.float32([[1, 1.5, 2.5, 3], [np.nan] * 4]))


@pytest.mark.parametrize("antialias", [0, 1])
def test_nor_does_it_cross_for_a_cubic(tmp_path, device, antialias):
    x, options = sample(5, 6), {"mode": "cubic", "cubic_coeff_a": -0.3, "antialias": antialias}
    clean = run_node(tmp_path, device, "Resize", x, constants=[None, None, [5, 4]], **options)
    x[2], clean[2] = np.nan, np.nan
    y = run_node(tmp_path, device, "Resize", x, constants=[None, None, [5, 4]], **options)
    assert_same(y, clean)


@on_every_device
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_reads_nothing_for_its_zero_padding(tmp_path, device, mode):
    x = np.float32([[[[1, 2], [3, np.inf]]]])
    grid = np.float32([[[[9, 9], [np.inf, 1e30], [-0.5, -0.5]]]])
    y = run_node(tmp_path, device, "GridSample", x, grid, mode=mode)
    assert_same(y, np.float32([[[[0, 0, 1]]]]))


def test_grid_sample_takes_an_infinite_coordinate_to_the_border(tmp_path, device):
    x, grid = np.float32([[[[1, 2], [3, 4]]]]), np.float32([[[[np.inf, -np.inf]]]])
    assert run_node(tmp_path, device, "GridSample", x, grid, padding_mode="border").item() == 2


@on_every_device
def test_roi_align_reads_nothing_outside_the_image(tmp_path, device):
    x, regions = np.float32([[[[1, 2], [3, np.inf]]]]), np.float32([[8, 8, 9, 9], [0, 0, 1, 1]])
    y = run_node(tmp_path, device, "RoiAlign", x, regions, [0, 0], sampling_ratio=1)
    assert y.ravel().tolist() == [0, 1]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("channels", [3, 21])
@pytest.mark.parametrize("ending", ["0, 1, 2, 3", "0, 2, 3, 1"])
def test_pictures_are_resized_from_and_to_either_layout(tmp_path, device, mode, channels, ending):
    text = f"""g (float[n, h, w, {channels}] x) => (float[] y) {{
      planes = Transpose<perm = [0, 3, 1, 2]>(x)
      resized = Resize<mode = "{mode}">(planes, "", "", sizes)
      y = Transpose<perm = [{ending}]>(resized) }}"""
    path = save_text(tmp_path, text, sizes=[2, channels, 19, 37])
    program, session = braze.load(path, device), open_session(path, optimizes=False)
    for x in sample(2, 5, 7, channels), sample(2, 41, 67, channels):
        np.testing.assert_allclose(run(program, x=x), session.run(None, {"x": x}), atol=1e-4)
