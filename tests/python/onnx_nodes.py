"""Runs the onnx package's node tests through braze.onnx_backend, on BRAZE_DEVICE.

It counts those whose inputs and outputs are tensors of Braze's types. Each must pass or be refused
as unsupported, unless its expected values are disputed. The exit status is 1 if one is wrong.
"""

import argparse
import collections
import functools
import multiprocessing
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import braze
import braze.onnx_backend

TYPE_NAMES = ["BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"]
TYPE_NAMES += [f"{sign}INT{bits}" for sign in ("", "U") for bits in (2, 4, 8, 16, 32, 64)]
TYPE_NAMES += [f"FLOAT8{kind}" for kind in ("E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0")]
TYPE_NAMES += ["FLOAT4E2M1"]
TYPES = {code for name, code in TensorProto.DataType.items() if name in TYPE_NAMES}

# By a pattern for their names. They do not count as passed.
DISPUTED = {
    "bernoulli": "it expects the random numbers that NumPy drew",
    "cast(like)?_FLOAT(16)?_to_U?INT[24]": "out of range is undefined, and older versions wrap",
    "logsoftmax_small_log_probability_.*_expanded": "it expects log(1 + x) where 1 + x rounds to 1",
    "dft_inverse(_opset19)?$": "it expects rounding noise of 2e-7 where the exact result is 0",
    "attention_4d_causal_fp16_expanded": "it expects a rounding to f16 after every operator",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts taps beyond the padding, as onnxruntime does not"
    ),
}


def read_files(case):
    """Older versions of the package have their cases as files."""
    folder = Path(case.model_dir)
    case.model = onnx.load(folder / "model.onnx")
    if has_plain_tensors(case):
        case.data_sets = [
            [
                [onnx.load_tensor(path) for path in sorted(each.glob(f"{side}_*"), key=number_of)]
                for side in ("input", "output")
            ]
            for each in folder.glob("test_data_set*")
        ]
    return case


def number_of(path):
    return int(path.stem.split("_")[1])


def has_plain_tensors(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    return all(port.type.tensor_type.elem_type in TYPES for port in ports)


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [case if case.model else read_files(case) for case in load_model_tests(kind="node")]
    return {case.name: case for case in found if has_plain_tensors(case)}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def compare(actual, expected, case):
    """As the package's own runner does."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    )
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)


def outcome(name):
    """Gives "passed", "refused", "disputed" or "wrong", and the reason."""
    case = cases()[name]
    try:
        prepared = braze.onnx_backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run([as_array(each) for each in inputs])
            for actual, expected in zip(results, outputs, strict=True):
                compare(actual, as_array(expected), case)
    except braze.Error as error:
        return "refused" if error.kind == braze.ErrorKind.unsupported else "wrong", str(error)
    except AssertionError as error:
        for pattern, reason in DISPUTED.items():
            if re.search(pattern, name):
                return "disputed", reason
        return "wrong", " ".join(str(error).split())[:400]
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    names = [name for name in cases() if re.search(arguments.pattern, name)]
    counts = collections.Counter()
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        for name, (result, reason) in zip(names, pool.map(outcome, names), strict=True):
            counts[result] += 1
            if result != "passed":
                print(f"{result}: {name}: {reason}", flush=True)

    totals = ", ".join(
        f"{counts[result]} {result}" for result in ("passed", "refused", "disputed", "wrong")
    )
    print(f"onnx {onnx.__version__}: of {len(names)} tests, {totals}")
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
