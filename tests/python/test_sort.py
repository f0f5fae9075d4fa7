"""Sorts, and what is built on them, against NumPy."""

import numpy as np
import pytest

import braze
from onnx_support import on_every_device

pytestmark = pytest.mark.usefixtures("no_spare_variants")

TYPES = [np.float32, np.float16, np.float64, np.int8, np.uint32, np.int64, np.bool_]


def argsort(x, axis, descending, count):
    """Stable in both directions, with NaN greatest."""
    ranks = np.unique(x, return_inverse=True, equal_nan=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if descending else ranks, axis, kind="stable")
    return order.take(range(count), axis)


def awkward(dtype, *shape):
    """With many ties, and the type's extremes."""
    random = np.random.default_rng(shape)
    x = (30 * random.standard_normal(shape)).astype(np.int64).astype(dtype)
    if x.dtype.kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, np.finfo(dtype).tiny]
    else:
        special = [0, 1] if dtype == np.bool_ else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x.flat[random.integers(x.size, size=len(special) * 2)] = np.array(special * 2, dtype)
    return x


def sorter(device, dtype, axis, descending):
    """The length of its second input is the count."""
    name = braze.Device("cpu").tensor(np.zeros(1, dtype)).dtype
    text = f"""braze graph 1 dim m, n, k input x: {name}[m, n] input wanted: u8[k]
        output order = argsort(x, {axis}, {"descending" if descending else "false"}, k)"""
    program = braze.load(text.encode(), device)

    def check(x, count):
        order = program.run({"x": x, "wanted": np.zeros(count, np.uint8)})["order"].numpy()
        expected = argsort(x, axis, descending, count)
        np.testing.assert_array_equal(order, expected, f"{count} of {x.shape}", strict=True)

    return check


@on_every_device
def test_rows_of_any_length_are_sorted_stably(device):
    check = sorter(device, np.float32, 1, descending=False)
    for length in 1, 2, 8, 9, 32, 33, 100, 257, 1024, 4096, 4097, 8192, 40001:
        check(awkward(np.float32, 3, length), length)
    check(awkward(np.float32, 500, 7), 7)


@on_every_device
def test_any_number_of_the_greatest_is_found(device):
    check = sorter(device, np.float32, 1, descending=True)
    for length in 20, 200, 3000, 32000, 50257:
        x = awkward(np.float32, 4, length)
        x[1] = np.arange(length)
        x[2] = 0
        for count in 0, 1, 8, 9, 50, 200, length // 3:
            check(x, min(count, length))


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("dtype", TYPES[1:])
def test_every_type_keeps_its_own_order(device, dtype):
    check = sorter(device, dtype, 1, descending=TYPES.index(dtype) % 2 == 1)
    for length, count in (50, 50), (9000, 9000), (9600, 5):
        check(awkward(dtype, 2, length), count)


def test_columns_and_strided_inputs_are_sorted(device):
    check = sorter(device, np.float32, 0, descending=True)
    x = awkward(np.float32, 5000, 6)
    for view in x, x[::-2, 1::2], x[:40].T:
        check(view, 3)
        check(view, len(view))


def test_a_computed_operand_is_sorted_in_the_same_kernel(device):
    function = braze.jit(lambda x: braze.call_op("sort", -abs(x), count=3))
    x = awkward(np.float32, 5, 70)
    np.testing.assert_array_equal(function(device.tensor(x)).numpy(), np.sort(-abs(x))[:, :3])


def test_more_than_there_are_is_an_error():
    with pytest.raises(braze.Error, match=r"cannot take the first \[4\] along an axis of \[3\]"):
        braze.jit(lambda x: braze.call_op("argsort", x, count=4))(np.zeros(3))


@on_every_device
def test_suppression_keeps_what_no_earlier_kept_candidate_conflicts_with(device):
    text = """braze graph 1 dim s, n, k input x: f32[s, n, n] input wanted: u8[k]
        output kept = suppress(x < 0.02, k)"""
    program = braze.load(text.encode(), device)
    for count, limit in (1, 1), (17, 0), (100, 7), (700, 700):
        x = np.random.default_rng(count).random((3, count, count), np.float32)
        expected = np.zeros((3, count), bool)
        for marks, conflicts in zip(expected, x < np.float32(0.02), strict=True):
            for j in range(count):
                marks[j] = marks.sum() < limit and not (marks & conflicts[:, j]).any()
        kept = program.run({"x": x, "wanted": np.zeros(limit, np.uint8)})["kept"].numpy()
        np.testing.assert_array_equal(kept, expected)
