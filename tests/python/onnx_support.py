"""Models written in ONNX's text form, and their comparison with onnxruntime."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import braze
from support import port

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "local": 1]>\n'

on_every_device = pytest.mark.parametrize("device", ["cpu", "cuda", "opencl"], indirect=True)


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.pick(None, value)

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def integers(self, low, high, *shape, dtype=np.int32):
        """Both ends are included."""
        return self.random.integers(low, high + 1, shape).astype(dtype)

    def codes(self, dtype, *shape):
        """onnxruntime's sums of two full-range products may saturate in 16 bits."""
        return self.integers(-60 * (dtype == np.int8), 60, *shape, dtype=dtype)

    def scales(self, *shape):
        return self.random.uniform(0.01, 0.03, shape).astype(np.float32)


def save_text(folder, text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def save_node(folder, op, inputs, outputs=1, opset=21, **attributes):
    """An input is None, an array for a constant, or a name and an array for one of the call.
    `outputs` is their count, or the positions of those that are wanted."""
    ports, weights, names = [], [], []
    for index, each in enumerate(inputs):
        if isinstance(each, tuple):
            name, array = each[0], np.asarray(each[1])
            ports.append(port(name, [None] * array.ndim, array.dtype))
        elif name := "" if each is None else f"constant{index}":
            weights.append(onnx.numpy_helper.from_array(np.asarray(each), name))
        names.append(name)

    domain, _, op = op.rpartition(".")
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    node = helper.make_node(op, names, results, **attributes)
    node.domain = domain
    outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "test", ports, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "node.onnx")
    return folder / "node.onnx"


def run(program, **inputs):
    results = program.run({name: np.asarray(value) for name, value in inputs.items()})
    return [tensor.numpy() for tensor in results.values()]


def run_node(folder, device, op, *arrays, constants=(), **options):
    """The first result, for inputs of open sizes. `constants` are the inputs after those."""
    inputs = {f"x{i}": x for i, x in enumerate(arrays)}
    path = save_node(folder, op, [*inputs.items(), *constants], **options)
    return run(braze.load(path, device), **inputs)[0]


def open_session(path, optimizes=True):
    options = onnxruntime.SessionOptions()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(path, options)


def assert_agrees(path, device, *calls, error=1e-5):
    """Each call is a dict of arrays. Returns the program."""
    program, session = braze.load(path, device), open_session(path)
    for call in calls:
        inputs = {name: np.asarray(value) for name, value in call.items()}
        for actual, expected in zip(run(program, **inputs), session.run(None, inputs), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, error, error, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
    return program


def summary_of(model):
    """The model as text, with the values of only its small weights."""
    short = onnx.ModelProto()
    short.CopyFrom(model)
    del short.graph.initializer[:]
    lines = [onnx.printer.to_text(short)]
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        values = array.tolist() if array.size <= 8 else "..."
        lines.append(f"{tensor.name}: {array.dtype}{list(array.shape)} = {values}")
    return "\n".join(lines)


def assert_no_seed_fails(usual, fault_of):
    """For the seeds of BRAZE_TEST_SEEDS, if it is set. A fault is a message and its model."""
    first, _, count = os.environ.get("BRAZE_TEST_SEEDS", "").partition(":")
    reports = []
    for seed in range(int(first), int(first) + int(count)) if first else usual:
        try:
            fault = fault_of(seed)
        except Exception as error:
            error.add_note(f"BRAZE_TEST_SEEDS={seed}:1")
            raise
        if fault:
            reports.append(f"BRAZE_TEST_SEEDS={seed}:1: {fault[0]}\n{summary_of(fault[1])}")
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)
