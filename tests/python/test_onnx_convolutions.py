"""Convolutions with constant weights, and the batch norms and layouts around them."""

import mmap
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import braze
from onnx_support import assert_agrees, run, save_text
from support import assert_same, sample

BLOCK = """
g (float[n, 3, h, w] x) => (float[?, ?, ?, ?] y) {
  a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first, bias)
  b = BatchNormalization(a, scale, shift, mean, variance)
  c = Relu(b)
  d = Conv<pads = [1, 1, 1, 1]>(c, second)
  e = Conv(d, third)
  f = Add(e, c)
  y = Relu(f)
}
"""


def block(folder, **changes):
    weights = {"first": sample(16, 3, 3, 3), "second": sample(8, 16, 3, 3) / 9}
    weights |= {"third": sample(16, 8, 1, 1), "variance": sample(16) ** 2 + 1}
    weights |= {name: sample(16) + i for i, name in enumerate(("bias", "scale", "shift", "mean"))}
    return save_text(folder, BLOCK, **weights | changes)


def test_a_residual_block_runs_at_every_size(tmp_path, device):
    calls = [{"x": sample(*shape)} for shape in [(2, 3, 17, 20), (1, 3, 1, 1), (3, 3, 40, 9)]]
    program = assert_agrees(block(tmp_path), device, *calls, error=1e-4)
    assert run(program, x=sample(0, 3, 8, 8))[0].shape == (0, 16, 4, 4)


def test_channels_are_transposed_only_at_the_ends(tmp_path):
    # A transpose, three convolutions with their epilogues, and the sum, turned back.
    assert braze.load(block(tmp_path), "cpu").kernel_count == 5


@pytest.mark.parametrize(
    ("dtype", "weight", "scale", "element"),
    [
        (np.float32, 2.0**100, 2.0**100, 2.0**-100),
        (np.float32, 2.0**-100, 2.0**-100, 2.0**100),
        (np.float16, 2.0**-6, 2.0**-30, 1),
        (np.float16, 16, 1024, 16),
    ],
)
def test_a_scale_is_not_folded_beyond_the_range_of_its_type(
    tmp_path, device, dtype, weight, scale, element
):
    text = f"""
    g ({"float" if dtype is np.float32 else "float16"}[n, 1, w] x) => (float[?, ?, ?] y) {{
      a = Conv(x, weights)
      b = Cast<to = 1>(a)
      y = Mul(b, scale)
    }}"""
    path = save_text(
        tmp_path, text, weights=dtype([[[weight, 2 * weight]]]), scale=np.float32(scale)
    )
    y = run(braze.load(path, device), x=np.full((1, 1, 3), element, dtype))[0]
    assert_same(y, np.full((1, 1, 2), 3 * weight * element * scale, np.float32))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_plans_share_their_folded_weights(tmp_path):
    text = """
    g (float[n, 512, h, w] x, int64[1] axis) => (float[?, ?, ?, ?] y) {
      a = Conv(x, weights)
      y = ReduceSum(a, axis)
    }"""
    weights = sample(512, 512, 6, 6)
    program, resident = braze.load(save_text(tmp_path, text, weights=weights), "cpu"), []
    for axis in range(4):
        run(program, x=sample(1, 512, 7, 7), axis=[axis])
        resident.append(resident_bytes())
    assert resident[3] - resident[0] < 2 * weights.nbytes


def has_unnamed_files_on_disk(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        return False
    return subprocess.check_output(["stat", "-f", "-c", "%T", folder]).strip() != b"tmpfs"


@pytest.mark.may_skip
def test_rewritten_weights_leave_memory_once_they_are_packed(tmp_path):
    if not has_unnamed_files_on_disk(tmp_path):
        pytest.skip("needs a temporary folder on a disk, with O_TMPFILE")
    text = "g (float[1, 1024, 9, 9] x) => (float[?, ?, ?, ?] y) { y = Conv(x, weights) }"
    weights, x = sample(512, 1024, 5, 5), sample(1, 1024, 9, 9)
    path = save_text(tmp_path, text, weights=weights)
    # The first program loads the compiler and the kernels.
    expected = run(braze.load(path, "cpu"), x=x)[0]

    before, deadline = resident_bytes(), time.monotonic() + 60
    program = braze.load(path, "cpu")
    assert_same(run(program, x=x)[0], expected)
    while resident_bytes() - before > 1.2 * weights.nbytes:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("op", "attributes", "weights"),
    [
        ("Conv", "group = 2, dilations = [2, 1], pads = [2, 0, 1, 3]", (6, 4, 3, 2)),
        ("Conv", 'auto_pad = "SAME_LOWER", strides = [2, 3]', (6, 8, 4, 4)),
        ("Conv", "strides = [2, 2]", (6, 8, 1, 1)),
        ("Conv", "group = 8", (8, 1, 3, 3)),
        ("ConvTranspose", "strides = [2, 2], pads = [1, 1, 1, 1]", (8, 6, 4, 3)),
        ("ConvTranspose", "group = 2, strides = [3, 1], output_padding = [2, 0]", (8, 3, 2, 2)),
        ("ConvTranspose", "group = 1", (8, 6, 1, 1)),
    ],
)
def test_each_filter_gets_its_own_scale(tmp_path, device, op, attributes, weights):
    text = f"""
    g (float[n, 8, h, w] x) => (float[?, ?, ?, ?] y) {{
      a = {op}<{attributes}>(x, weights)
      b = Mul(scale, a)
      y = Sub(b, scale)
    }}"""
    filters = 8 if weights[1] == 1 else 6
    path = save_text(tmp_path, text, weights=sample(*weights), scale=sample(filters, 1, 1))
    assert_agrees(path, device, {"x": sample(2, 8, 9, 10)}, {"x": sample(1, 8, 6, 7)}, error=1e-4)


@pytest.mark.parametrize(
    ("attributes", "kernel"),
    [("pads = [1, 3, 1, 0]", (4, 6)), ("output_padding = [1, 2]", (2, 3))],
)
def test_a_gpu_interleaves_the_phases_of_a_transposed_convolution(
    tmp_path, opencl, attributes, kernel
):
    text = f"""
    g (float[n, 8, h, w] x) => (float[?, ?, ?, ?] y) {{
      a = ConvTranspose<strides = [2, 3], {attributes}>(x, weights, bias)
      y = Relu(a)
    }}"""
    path = save_text(tmp_path, text, weights=sample(8, 6, *kernel), bias=sample(6))
    assert_agrees(path, opencl, {"x": sample(2, 8, 9, 10)}, {"x": sample(1, 8, 1, 1)}, error=1e-4)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)",
        "y = GlobalAveragePool(a)",
        "y = Softmax<axis = 1>(a)",
        "y = Concat<axis = 1>(a, x)",
        "y = Slice(a, one, three, one)",
        "y = InstanceNormalization(a, scale, scale)",
        "b = Reshape(a, pairs) c = InstanceNormalization(b, two, two) d=Shape(a) y=Reshape(c, d)",
        "b = Reshape(a, whole)  c = Softmax<axis = 2>(b)  d = Shape(a)  y = Reshape(c, d)",
        'y = Resize<mode = "linear">(a, "", twice)',
        "y = DepthToSpace<blocksize = 2>(a)",
        "b = Transpose<perm = [0, 2, 3, 1]>(a)  y = Relu(b)",
    ],
)
def test_what_follows_a_convolution_keeps_its_axes(tmp_path, device, nodes):
    text = f"""
    g (float[n, 2, h, w] x) => (float[?, ?, ?, ?] y) {{
      a = Conv<pads = [1, 1, 1, 1]>(x, weights)
      {nodes}
    }}"""
    constants = {"one": [1], "three": [3], "scale": sample(4), "twice": np.float32([1, 1, 2, 2])}
    constants |= {"pairs": [0, 2, -1], "whole": [0, 1, -1], "two": sample(2)}
    path = save_text(tmp_path, text, weights=sample(4, 2, 3, 3), **constants)
    assert_agrees(path, device, {"x": sample(2, 2, 5, 7)}, error=1e-4)
