"""braze.InferenceSession beside onnxruntime's, and what a program offers for it."""

import os
import pickle
import signal
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import braze
from onnx_support import save_text
from support import assert_same, fails, run_python, sample

CPU = ["CPUExecutionProvider"]
UNSUPPORTED = braze.ErrorKind.unsupported
TEXT = """scorer (float[batch, 4] x, int64[batch, ?] ids, float[4] scale)
    => (float[batch, 4] scaled, float[batch, ?] picked) {
  scaled = Mul(x, scale)
  picked = Gather(table, ids)
}"""


@pytest.fixture
def path(tmp_path):
    path = save_text(tmp_path, TEXT, scale=sample(4), table=sample(10))
    model = onnx.load(path)
    model.producer_name, model.domain, model.model_version = "tests", "org.example", 7
    model.doc_string, model.graph.doc_string = "Scores ids", "Its graph"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch size"
    onnx.helper.set_model_props(model, {"labels": "café"})
    onnx.save(model, path)
    return path


@pytest.fixture
def feed():
    return {"x": sample(2, 4), "ids": np.array([[1, 2, 3], [9, 0, 0]])}


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def test_a_session_describes_a_model_as_onnxruntime_does(path):
    ours, theirs = braze.InferenceSession(path, providers=CPU), onnxruntime.InferenceSession(path)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert (ours.get_providers(), ours.get_provider_options()) == (CPU, {CPU[0]: {}})


@pytest.mark.parametrize("names", [None, [], ["picked"], ["picked", "scaled", "picked"]])
@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"scale": sample(4, seed=1)},
        {"scale": None},
        {"ids": [[1], [2]]},
        {"x": np.frombuffer(b"\0" + sample(8).tobytes(), np.float32, offset=1).reshape(2, 4)},
    ],
)
def test_a_session_gives_what_onnxruntime_does(path, feed, names, extra):
    ours = braze.InferenceSession(path.read_bytes(), onnxruntime.SessionOptions(), CPU)
    expected = onnxruntime.InferenceSession(path).run(names, feed | extra)
    for actual, each in zip(ours.run(names, feed | extra), expected, strict=True):
        assert_same(actual, each)


def test_an_output_that_is_not_asked_for_is_not_computed(path, feed, device):
    program = braze.load(path, device)
    path.unlink()
    feed["ids"][0, 0] = 99
    (scaled,) = program.select(["scaled"]).run(feed).values()
    assert_same(scaled.numpy(), feed["x"] * sample(4))
    with fails("99"):
        program.run(feed)["picked"].numpy()
    with fails("no output 'scale'", "scaled, picked"):
        program.select(["scale"])
    with fails("no overridable input 'table'", "scale"):
        program.select(overrides=["table"])


def test_a_bundle_keeps_a_selection(path, feed, tmp_path):
    braze.load(path, "cpu").select(["scaled"], ["scale"]).save(tmp_path / "part.brz")
    program = braze.load(tmp_path / "part.brz", "cpu")
    assert program.metadata.properties == {"labels": "café"}
    (scaled,) = program.run(feed | {"scale": [2, 2, 2, 2]}).values()
    assert_same(scaled.numpy(), 2 * feed["x"])


def test_graph_text_has_selections_too():
    text = b"braze graph 1 dim n input x: f32[n] output a = x + 1 output b = x * 3"
    results = braze.load(text, "cpu").select(["b"]).run({"x": [1, 2]})
    assert {name: y.numpy().tolist() for name, y in results.items()} == {"b": [3, 6]}


@pytest.mark.parametrize(
    ("ids", "phrase"),
    [([[1.5], [2]], "cannot hold 1.5"), ([[1], [2, 3]], "lengths"), ([["a"], ["b"]], "numbers")],
)
def test_a_list_that_the_input_cannot_hold_is_refused(path, feed, ids, phrase):
    with fails("input 'ids'", phrase):
        braze.load(path, "cpu").run(feed | {"ids": ids})


def test_the_first_provider_that_is_there_serves(path):
    absent = "CUDAExecutionProvider", {"device_id": 99, "gpu_mem_limit": 1}
    providers = ["CoreMLExecutionProvider", absent, *CPU]
    assert braze.InferenceSession(path, providers=providers).get_providers() == CPU
    with fails("CoreML", "CUDA", kind=braze.ErrorKind.unavailable):
        braze.InferenceSession(path, providers=providers[:2])


def test_the_first_provider_that_onnxruntime_lists_serves(path):
    assert braze.InferenceSession(path, None, ["AzureExecutionProvider"]).get_providers() == CPU


def test_every_available_provider_serves(path, feed):
    providers = braze.get_available_providers()
    assert providers[-1:] == CPU
    assert (braze.get_device() == "CPU") == (braze.Device.best().name == "cpu")
    for provider in providers:
        assert braze.InferenceSession(path, providers=[provider]).get_providers() == [provider]
    with fails("'terminate'", kind=UNSUPPORTED):
        braze.InferenceSession(path).run(None, feed, braze.RunOptions(terminate=True))


def test_an_option_that_cannot_be_honoured_is_named(path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    with fails("'enable_profiling'", kind=UNSUPPORTED):
        braze.InferenceSession(path, options)
    with fails("'gpu_mem_limit' of CPUExecutionProvider", kind=UNSUPPORTED):
        braze.InferenceSession(path, None, CPU, [{"gpu_mem_limit": 1}])


def test_a_model_that_braze_lacks_is_pointed_to_the_provider(tmp_path):
    path = save_text(tmp_path, "g (string[n] x) => (string[n] y) { y = Identity(x) }")
    with fails("input 'x'", "string", "onnxruntime_provider", kind=UNSUPPORTED):
        braze.InferenceSession(path)


def test_a_file_in_onnxruntimes_own_format_is_named(path, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(path, options)
    with fails("onnxruntime's own format"):
        braze.InferenceSession(tmp_path / "model.ort")


def test_a_scalar_may_have_one_axis(tmp_path):
    path = save_text(tmp_path, "g (float[n] x, float by) => (float[n] y) { y = Mul(x, by) }")
    feed = {"x": sample(3), "by": sample(1)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    assert_same(braze.InferenceSession(path).run(None, feed)[0], expected)


def test_a_missing_input_is_named_beside_an_override(path, feed):
    with fails("input 'ids' is missing"):
        braze.load(path, "cpu").run({"x": feed["x"], "scale": sample(4)})


def test_a_size_that_is_fixed_shows_in_the_ports(path):
    shapes = []
    for package in (braze, onnxruntime):
        options = package.SessionOptions()
        options.add_free_dimension_override_by_name("batch size", 3)
        shapes.append(package.InferenceSession(path, options).get_inputs()[0].shape)
    assert shapes == [[3, 4], [3, 4]]


def test_an_output_of_a_branch_on_an_input_has_its_declared_shape(tmp_path):
    text = """g (float[2] x, bool[1] doubles) => (float[k] y) {
      y = If(doubles) <then_branch = a () => (float[4] twice) { twice = Concat<axis = 0>(x, x) },
                       else_branch = b () => (float[2] once) { once = Neg(x) }>
    }"""
    assert list(braze.load(save_text(tmp_path, text), "cpu").outputs[0].shape) == ["k"]


def test_a_binding_writes_into_buffers_and_leaves_results_on_the_device(path, feed, device):
    kind, _, index = device.name.partition(":")
    place = kind, int(index or 0)
    session = braze.InferenceSession(
        path, None, ["BrazeExecutionProvider"], [{"device": device.name}]
    )
    scaled, picked = onnxruntime.InferenceSession(path).run(None, feed)
    x = braze.OrtValue.ortvalue_from_numpy(feed["x"], *place)
    y = braze.OrtValue.ortvalue_from_shape_and_type([2, 4], np.float32, *place)

    binding = session.io_binding()
    binding.bind_input("x", *place, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("ids", feed["ids"])
    with fails("no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_output("picked", *place)
    binding.bind_output("scaled", *place, onnx.TensorProto.FLOAT, [2, 4], y.data_ptr())
    session.run_with_iobinding(binding)
    assert_same(y.numpy(), scaled)
    assert [each.device_name() for each in binding.get_outputs()] == [kind, kind]
    assert_same(binding.copy_outputs_to_cpu()[0], picked)

    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", y)
    binding.bind_output("scaled")
    session.run_with_iobinding(binding)
    (twice,) = binding.get_outputs()
    assert (twice.device_name(), twice.data_type()) == ("cpu", "tensor(float)")
    assert_same(twice.numpy(), scaled * sample(4))


def test_onnxruntime_can_make_a_binding_but_a_session_refuses_to_run_it(path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", braze.InferenceSession)
    session = braze.InferenceSession(path, providers=CPU)
    binding = onnxruntime.IOBinding(session)
    with fails("braze.IOBinding", kind=UNSUPPORTED):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_session_starts_no_more_threads_than_it_is_given(path, threads, monkeypatch):
    monkeypatch.setenv("BRAZE_THREADS", "4")
    script = f"""if True:
        import pathlib, numpy as np, braze
        options = braze.SessionOptions(intra_op_num_threads={threads})
        session = braze.InferenceSession({str(path)!r}, options, {CPU})
        session.run(["scaled"], {{"x": np.ones((1 << 20, 4), "f"), "ids": np.zeros((1, 1), int)}})
        for _ in range(50):
            session.run(None, {{"x": np.ones((1 << 20, 4), "f"), "ids": np.zeros((1, 1), int)}})
        print(*(name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")))"""
    assert run_python("-c", script).count("braze-worker") == threads - 1


def test_a_tensor_pickles(device):
    array = sample(3, 5, dtype=np.float16)
    copy = pickle.loads(pickle.dumps(device.tensor(array.T)))
    assert copy.device.name == device.name
    assert_same(copy.numpy(), array.T)


@pytest.fixture
def ctrl_c():
    """Comes soon after it is started."""
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("condition", ["Identity(go)", "GreaterOrEqual(i, i)"])
def test_ctrl_c_ends_an_endless_loop(tmp_path, condition, ctrl_c):
    text = """g (float[1] x, int64 count) => (float[1] y) {
      y = Loop(count, , x) <body = step (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
        on = CONDITION
        b = Neg(a)
      }>
    }"""
    program = braze.load(save_text(tmp_path, text.replace("CONDITION", condition)), "cpu")
    assert program.run({"x": [1], "count": 3})["y"].numpy() == -1
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        program.run({"x": [1], "count": 1 << 62})
    assert program.run({"x": [1], "count": 2})["y"].numpy() == 1


def test_ctrl_c_ends_a_warm_up(ctrl_c):
    text = b"braze graph 1 dim m, n input x: f32[m, n] output y = matmul(x, transpose(x, [1, 0]))"
    program = braze.load(text, "cpu")
    # It has some 400 calls.
    before = braze.stats().launches
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        program.warm_up({"m": (2000, 3000), "n": (2000, 3000)})
    assert braze.stats().launches - before < 200
