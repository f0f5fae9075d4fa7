"""Kokoro's published files, which BRAZE_TEST_PRETRAINED=1 downloads.

The model amplifies rounding errors until two runtimes' waveforms have little in common. So it is
cut wherever it does that, and each piece gets the input that it had in onnxruntime.
"""

import os

import numpy as np
import onnx
import pytest

import braze
from onnx_support import open_session, run
from support import port

PHASE = "/decoder/decoder/generator/Where_1_output_0"
LIMITS = {
    # Its sign at a negative real bin is rounding noise in onnxruntime.
    PHASE: np.inf,
    # Sines of the pitch's running total, which has few digits left.
    "/decoder/decoder/generator/Reshape_3_output_0": 1e-2,
}


@pytest.mark.may_skip
@pytest.mark.skipif(os.environ.get("BRAZE_TEST_PRETRAINED") != "1", reason="it downloads 400 MB")
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_each_piece_agrees_with_onnxruntime(tmp_path, device, file):
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}"))
    graph, path, random = model.graph, tmp_path / file, np.random.default_rng(0)
    inputs = {"input_ids": random.integers(1, 100, (1, 10)), "speed": np.float32([1.5])}
    inputs["style"] = random.standard_normal((1, 256), np.float32) / 10

    amplifiers = (x for x in graph.node if x.op_type.startswith(("DynamicQuantize", "STFT")))
    computed = {name for node in graph.node for name in node.output}
    cuts = sorted({PHASE, *(node.input[0] for node in amplifiers)} & computed)
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, cuts))
    onnx.save(model, path)
    expected = open_session(path).run(None, inputs)

    for node in graph.node:
        node.input[:] = [f"given {name}" if name in cuts else name for name in node.input]
    for name, value in zip(cuts, expected[1:], strict=True):
        graph.input.append(port(f"given {name}", value.shape, value.dtype))
        inputs[f"given {name}"] = value
    onnx.save(model, path)

    results = run(braze.load(path, device), **inputs)
    for output, actual, wanted in zip(graph.output, results, expected, strict=True):
        error = np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)
        assert error < LIMITS.get(output.name, 1e-4), output.name
