"""The limits that docs/limits.md and docs/onnx.md state."""

import os

import numpy as np
import pytest

import braze
from onnx_support import run, save_text
from support import add_model

HEADER = "braze graph 1\ndim m\ninput x: f32[m]\n"


def assert_refused(path, phrase):
    with pytest.raises(braze.Error, match=phrase):
        run(braze.load(path, "cpu"), x=np.float32([1]))


def test_a_file_of_2_gib_is_refused(tmp_path):
    (tmp_path / "model.braze").write_text(HEADER + "output y = -x")
    for path in (tmp_path / "model.braze", add_model(tmp_path)):
        os.truncate(path, 2**31 + 1)
        assert_refused(path, "2 GiB")


def doubling(count):
    """Each size has the one before it twice."""
    lines = [f"x{i + 1} = concatenate([x{i}, slice(x{i}, 0, 1, 7)], 0)" for i in range(count)]
    return "\n".join(["x0 = -x", *lines, f"output y = x{count}"])


def sum_of_maxima(count):
    return " + ".join(f"max(m, {floor})" for floor in range(2, count))


TEXTS = {
    "2000000 primitives": "output y = x" + "+x" * 2_000_000,
    "10000 operations": doubling(20),
    "16384 terms": f"output y = fill(f32[{sum_of_maxima(40_000)}], 0)",
    "64 factors": "output y = fill(f32[m" + "*m" * 64 + "], 0)",
    "1000 divisions": "output y = fill(f32[m" + "/1" * 1001 + "], 0)",
}


@pytest.mark.parametrize("limit", TEXTS)
def test_graph_text_past_a_limit_is_refused(tmp_path, limit):
    (tmp_path / "model.braze").write_text(HEADER + TEXTS[limit])
    assert_refused(tmp_path / "model.braze", limit)


def test_functions_that_expand_to_too_many_nodes_are_refused(tmp_path):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>\n'
    text = "g (float[n] x) => (float[n] y) { y = local.F20(x) }"
    text += header + "F0 (x) => (y) { y = Neg(x) }"
    for i in range(20):
        text += header + f"F{i + 1} (x) => (y) {{ z = local.F{i}(x)  y = local.F{i}(z) }}"
    assert_refused(save_text(tmp_path, text), "1000000 nodes")


def test_an_operator_that_unrolls_to_too_many_steps_is_refused(tmp_path):
    text = "g (float[1] x) => (float y) { square = Expand(x, shape)  y = Det(square) }"
    assert_refused(save_text(tmp_path, text, shape=[5000, 5000]), "4096")


def test_a_size_that_takes_too_many_elements_to_find_is_refused(tmp_path):
    text = """
    g (float[1] x) => (float[?] y) {
      ones = ConstantOfShape<value = float[1] {1}>(count)
      total = ReduceSum(ones)
      shape = Cast<to = 7>(total)
      y = Expand(x, shape)
    }"""
    assert_refused(save_text(tmp_path, text, count=[10**10]), "4194304 elements")


def test_a_size_of_hundreds_of_terms_is_planned(tmp_path):
    size = sum_of_maxima(300) + " + m - m" * 40_000
    (tmp_path / "model.braze").write_text(HEADER + f"output y = fill(f32[{size}], 0)")
    program = braze.load(tmp_path / "model.braze", "cpu")
    assert run(program, x=np.float32([1]))[0].shape == (sum(range(2, 300)),)
