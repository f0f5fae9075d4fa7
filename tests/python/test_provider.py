"""onnxruntime with Braze's execution provider, against onnxruntime alone."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

from bert import INPUTS, VOCABULARY, save_bert
from onnx_support import save_text
from support import port, run_python, sample, save_model

NAME = "BrazeExecutionProvider"
RELU = "g (float[n] x) => (float[n] y) { y = Relu(x) }"


@pytest.fixture(scope="module")
def provider(provider_path):
    onnxruntime.register_execution_provider_library("tested", provider_path)
    yield [each for each in onnxruntime.get_ep_devices() if each.ep_name == NAME][-1:]
    onnxruntime.unregister_execution_provider_library("tested")


def session_with(provider, path, **settings):
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(provider, settings)
    options.enable_profiling = True
    options.profile_file_prefix = str(path)
    return onnxruntime.InferenceSession(path, options, enable_fallback=False)


def compare(provider, path, *feeds, tolerance=1e-5, **settings):
    """Gives how many of Braze's programs a run has, and what onnxruntime runs itself."""
    ours, theirs = session_with(provider, path, **settings), onnxruntime.InferenceSession(path)
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)

    events = json.loads(Path(ours.end_profiling()).read_text())
    steps = {each["name"]: each["args"] for each in events if "provider" in each["args"]}
    return Counter("Braze" if x["provider"] == NAME else x["op_name"] for x in steps.values())


def test_a_transformer_is_one_program(provider, tmp_path, device):
    random = np.random.default_rng(0)
    feeds = [
        dict(zip(INPUTS, [ids, np.ones_like(ids), np.zeros_like(ids)], strict=True))
        for ids in (random.integers(VOCABULARY, size=shape) for shape in [(1, 5), (3, 17)])
    ]
    path = save_bert(tmp_path / "bert.onnx")
    assert compare(provider, path, *feeds, tolerance=1e-4, device=device.name) == {"Braze": 1}


def test_large_weights_are_read_back_from_the_disk(provider, tmp_path):
    text = "g (int64[n] i) => (float[n, 3] y) { rows = Gather(table, i) y = MatMul(rows, w) }"
    path = save_text(tmp_path, text, table=sample(1 << 16, 7), w=sample(7, 3))
    assert compare(provider, path, {"i": np.array([0, 5, -1])}) == {"Braze": 1}


def test_strings_stay_with_onnxruntime(provider, tmp_path):
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        helper.make_node("Cast", ["positive"], ["text"], to=TensorProto.STRING),
        helper.make_node("StringNormalizer", ["text"], ["words"], locale="C"),
        helper.make_node("Cast", ["words"], ["parsed"], to=TensorProto.FLOAT),
        helper.make_node("Add", ["parsed", "positive"], ["y"]),
    ]
    outputs = [port("y", ["n"]), port("words", ["n"], object)]
    path = save_model(tmp_path / "strings.onnx", nodes, [port("x", ["n"])], outputs)
    steps = compare(provider, path, {"x": sample(7)}, {"x": sample(2)})
    assert steps == {"Braze": 2, "Cast": 2, "StringNormalizer": 1}


def test_a_loop_is_taken_whole_with_its_attributes(provider, tmp_path):
    text = """g (float[n, 4] x, int64 count) => (float[n, 4] y, float[?] ones) {
      y = Loop(count, , x) <body = f (int64 i, bool go, float[n, 4] a) => (bool on, float[n, 4] b) {
        on = Identity(go)
        product = Einsum<equation = "ij,jk->ik">(a, w)
        b = LeakyRelu<alpha = 0.25>(product)
      }>
      sizes = Shape<end = 1>(x)
      ones = ConstantOfShape<value = float[1] {1.5}>(sizes)
    }"""
    feeds = [{"x": sample(n, 4), "count": np.array(n)} for n in (1, 3)]
    assert compare(provider, save_text(tmp_path, text, w=sample(4, 4)), *feeds) == {"Braze": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "f8"}, "'precision' is f16 or bf16, not 'f8'"),
        ({"threads": "two"}, "'threads' is a number from 0 on, not 'two'"),
        ({"thread": "2"}, "no option 'thread'"),
    ],
)
def test_an_option_that_makes_no_sense_is_named(provider, tmp_path, settings, message):
    path = save_text(tmp_path, RELU)
    with pytest.raises(Exception, match=message):
        session_with(provider, path, **settings)


@pytest.mark.parametrize("threads", [1, 2])
def test_no_more_threads_start_than_it_is_given(provider_path, tmp_path, threads, monkeypatch):
    monkeypatch.setenv("BRAZE_THREADS", "4")
    script = f"""if True:
        import pathlib, numpy as np, onnxruntime as ort
        ort.register_execution_provider_library("tested", {provider_path!r})
        devices = [each for each in ort.get_ep_devices() if each.ep_name == "{NAME}"]
        options = ort.SessionOptions()
        options.add_provider_for_devices(devices, dict(device="cpu", threads="{threads}"))
        session = ort.InferenceSession({str(save_text(tmp_path, RELU))!r}, options)
        for _ in range(50):
            session.run(None, dict(x=np.ones(1 << 22, "f")))
        print(*(name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")))"""
    assert run_python("-c", script).count("braze-worker") == threads - 1
