"""Small ONNX models, and ways to run things as a user would."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import braze

ROOT = Path(__file__).parents[2]
NUMPY_TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMPY_TYPES += ["float16", "float32", "float64"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + 64 * b"0" + b"\nsize 9\n"


def port(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def save_model(path, nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def add_model(folder):
    """z = x[n, 4] + y[2, 4]"""
    nodes = [helper.make_node("Add", ["x", "y"], ["z"])]
    inputs = [port("x", ["n", 4]), port("y", [2, 4])]
    return save_model(folder / "add.onnx", nodes, inputs, [port("z", None)])


def copy_model(folder, arrays):
    """Has an input of each array's name, type and rank, which it copies to NAME_out."""
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in arrays]
    inputs = [port(name, [None] * array.ndim, array.dtype.type) for name, array in arrays.items()]
    outputs = [port(f"{name}_out", None, array.dtype.type) for name, array in arrays.items()]
    return save_model(folder / "copy.onnx", nodes, inputs, outputs)


def sample(*shape, dtype=np.float32, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    if np.dtype(dtype).kind in "biu":
        values = np.asarray(values * 30).astype(np.int64) * (values > -0.5)
    return np.asarray(values).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@contextmanager
def fails(*phrases, kind=braze.ErrorKind.invalid_argument):
    with pytest.raises(braze.Error) as caught:
        yield
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == [], caught.value
    assert caught.value.kind == kind, caught.value


def run_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout
