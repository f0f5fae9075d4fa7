"""Writes the inputs from which the fuzzers start, into a folder for each below the one given."""

import io
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS / "python"))

import braze  # noqa: E402
from onnx_nodes import cases  # noqa: E402

# Larger models are slow to plan, and most of their bytes are weights.
MOST_MODEL_BYTES = 2000
CASES_OF_AN_OPERATOR = 3


def with_settings_inside(case, open_sizes):
    """The small inputs but the first become constants, whose values a fuzzer can then change."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in list(zip(model.graph.input, case.data_sets[0][0], strict=False))[1:]:
        array = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        if array.size <= 8:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
            model.graph.input.remove(port)
    for port in model.graph.input if open_sizes else []:
        for size in port.type.tensor_type.shape.dim[:1]:
            size.dim_param = "n"
    for port in model.graph.output:
        port.ClearField("type")
    return model.SerializeToString()


def models():
    by_operator = {}
    for name, case in sorted(cases().items()):
        if "expanded" not in name:
            by_operator.setdefault(case.model.graph.node[-1].op_type, []).append(case)
    for group in by_operator.values():
        for index, case in enumerate(group[:: -(-len(group) // CASES_OF_AN_OPERATOR)]):
            if len(model := with_settings_inside(case, index % 2)) <= MOST_MODEL_BYTES:
                yield model


def arrays():
    for dtype, order, version in itertools.product(["?", ">i2", "<f8"], "CF", [(1, 0), (3, 0)]):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones((2, 1, 3), dtype, order), version)
        yield file.getvalue()


def bundles_and_cache_entries(folder):
    options = braze.options()
    options.cache_dir = str(folder)
    braze.set_options(options)
    path = folder / "saved.brz"
    for text in [
        "dim n input x: f32[n] output y = x + 1",
        "input x: i8[3] output y = cumsum(x, 0)",
    ]:
        braze.load(f"braze graph 1 {text}".encode(), "cpu").save(path)
    checksum_bytes = 32
    return (
        [file.read_bytes() for file in [path, *TESTS.glob("python/bundles/*.brz")]],
        [file.read_bytes()[checksum_bytes:] for file in folder.glob("*/*.entry")],
    )


def main(root):
    with tempfile.TemporaryDirectory() as folder:
        bundles, entries = bundles_and_cache_entries(Path(folder))
    seeds = {
        "onnx": models(),
        "graph_text": [file.read_bytes() for file in sorted(TESTS.glob("fuzz/graphs/*"))],
        "npy": arrays(),
        "bundle": bundles,
        "cache_entry": entries,
    }
    for fuzzer, contents in seeds.items():
        (root / fuzzer).mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(contents):
            (root / fuzzer / f"seed{index}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
