"""Models written in ONNX's text form, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnxruntime

import braze

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "local": 1]>\n'


def save_text(folder, text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def run(program, **inputs):
    results = program.run({name: np.asarray(value) for name, value in inputs.items()})
    return [tensor.numpy() for tensor in results.values()]


def open_session(path):
    options = onnxruntime.SessionOptions()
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
