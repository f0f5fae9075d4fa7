"""braze explain, and braze run --check."""

import json
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import braze
from onnx_support import save_text
from support import ROOT, sample
from test_command import command, succeed
from test_onnx_stages import HALVING, POSITIVE

LAYER = """braze graph 1
dim m, n
input x: f32[m, n]
input w: f32[n, n]
output y = softmax(matmul(layer_norm(x), w))
"""


@pytest.fixture(autouse=True)
def _work_in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BRAZE_DEVICE", "cpu")
    Path("layer.braze").write_text(LAYER)
    np.savez("layer.npz", x=sample(37, 50), w=sample(50, 50))


def test_the_text_has_each_step_with_its_reason():
    text = succeed("explain layer.braze")
    kinds = re.findall(r"^step \d \(([a-z ]+)", text, re.MULTILINE)
    assert kinds == ["reduction", "matmul", "reduction"]
    assert "a step of its own reads it" in text
    assert "it is the output 'y'" in text
    assert "define " not in text
    assert "define " in succeed("explain layer.braze --source")


def test_without_a_call_the_kernels_for_other_sizes_are_shown_too():
    Path("both.braze").write_text(
        "braze graph 1 dim m, n input x: f32[m, n] output y = softmax(x) output z = sum(x, [0])"
    )

    def titles(line):
        return re.findall(r"^kernel .*", succeed(f"explain both.braze {line}"), re.MULTILINE)

    others = [f"kernel {each}, which only other calls run" for each in (1, 2)]
    assert titles("") == ["kernel 0", *others]
    assert titles("--shape 5x7") == ["kernel 1", "kernel 2"]
    succeed("explain both.braze --html page.html")
    assert others[1] in Page("page.html").text


def test_kernels_are_named_for_what_they_do():
    names = re.findall(r"^define .*@(\w+)\(", succeed("explain layer.braze --source"), re.MULTILINE)
    assert {"rows_sum_div_rsqrt", "rows_max_exp_sum_div"} <= set(names)


def assert_reads_follow_stores(report):
    operations = report["operations"]
    stored = {index for index, each in enumerate(operations) if not each["definition"]}
    for step in report["steps"]:
        assert set(step["reads"]) <= stored
        assert all(operations[result]["boundary"] for result in step["results"])
        stored |= set(step["results"])
        if "kernel" in step:
            assert step["variant"] < len(report["kernels"][step["kernel"]])


def test_a_step_reads_only_inputs_and_what_earlier_steps_store():
    assert_reads_follow_stores(json.loads(succeed("explain layer.braze --input layer.npz --json")))


def test_a_profile_counts_bytes_and_exports_a_trace():
    report = json.loads(succeed("explain layer.braze -i layer.npz --trace trace.json --json"))
    x, w = 37 * 50 * 4, 50 * 50 * 4
    assert [step["bytes"] for step in report["steps"]] == [2 * x, 2 * x + w, 2 * x]

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["kind"] for step in report["steps"]]
    assert [event["dur"] for event in events] == [step["seconds"] * 1e6 for step in report["steps"]]
    assert events[1]["ts"] == events[0]["dur"] > 0


NETWORK = """
g (float[n, 8, 9, 9] x) => (float[n, 648] y, float[n, 648] z) {
  convolved = Conv<pads = [1, 1, 1, 1]>(x, w)
  normal = BatchNormalization(convolved, v, v, v, v)
  active = Relu(normal)
  flat = Flatten(active)
  y = Softmax(flat)
  z = MatMul(y, square)
}"""


def test_a_profile_opens_with_the_slowest_steps_and_their_nodes():
    save_text(Path(), NETWORK, w=sample(8, 8, 3, 3), v=sample(8) ** 2, square=sample(648, 648))
    report = json.loads(succeed("explain model.onnx --shape 64x8x9x9 --profile --json"))
    steps = {step["provenance"][0]: step for step in report["steps"]}
    convolution, softmax = steps["node 'convolved' (Conv)"], steps["node 'y' (Softmax)"]
    assert "node 'normal' (BatchNormalization)" in convolution["provenance"]
    assert convolution["flops"] == 2 * (64 * 8 * 9 * 9) * (8 * 3 * 3)
    assert (softmax["flops"], softmax["bound"]) == (0, "memory")

    matmul = steps["node 'z' (MatMul)"]
    assert matmul["flops"] == 2 * 64 * 648 * 648
    bounds = {
        "arithmetic": matmul["flops"] / report["matmul_rates"]["f32"],
        "memory": matmul["bytes"] / report["copy_rate"],
    }
    assert matmul["share_of_bound"] == pytest.approx(bounds[matmul["bound"]] / matmul["seconds"])

    screen = "\n".join(succeed("explain model.onnx --shape 64x8x9x9 --profile").splitlines()[:24])
    assert all(name in screen for name in steps) and "share of its bound" in screen


def test_both_steps_of_a_scatter_are_from_its_node():
    text = "g (float[n] x, int64[m] i, float[m] u) => (float[n] y) { y = ScatterElements(x,i,u) }"
    save_text(Path(), text)
    steps = json.loads(succeed("explain model.onnx --json"))["steps"]
    assert [step["provenance"] for step in steps] == 2 * [["node 'y' (ScatterElements)"]]


def test_attention_is_from_both_matmuls_and_the_softmax():
    text = """
    g (float[2, n, 16] q, float[2, 16, n] k, float[2, n, 16] v) => (float[2, n, 16] y) {
      scores = MatMul(q, k)
      weights = Softmax(scores)
      y = MatMul(weights, v)
    }"""
    save_text(Path(), text)
    steps = json.loads(succeed("explain model.onnx --json"))["steps"]
    (names,) = (step["provenance"] for step in steps if step["kind"] == "attention")
    assert names == ["node 'scores' (MatMul)", "node 'weights' (Softmax)", "node 'y' (MatMul)"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_shows_names_as_text():
    name = "<script>alert('&lt;')</script><img/src=x>"
    Path("<b>.braze").write_text(LAYER.replace(" x:", f' "{name}":').replace("(x)", f'("{name}")'))
    succeed("explain <b>.braze --shape 8x8 --profile --html page.html")

    page = Page("page.html")
    assert name in page.text and "<b>.braze" in page.text and "of the copy rate" in page.text
    assert not page.tags & {"script", "img", "b", "link"}
    links = {value for key, value in page.attributes if key in ("href", "src")}
    assert links and links <= {f"#{value}" for key, value in page.attributes if key == "id"}


def test_control_flow_is_outlined_around_its_stages():
    save_text(Path(), HALVING)
    report = json.loads(succeed("explain model.onnx --json"))
    first, read, loop, body = report["control_flow"]
    assert (first, body) == ("stage 0", "  stage 1")
    assert "read start" in read and "node 'y' (Loop): loop" in loop
    assert {step["stage"] for step in report["steps"]} == {0, 1}
    assert loop in succeed("explain model.onnx")


def test_a_model_without_inputs_shows_how_often_its_loop_runs():
    text = """
    g () => (float[2] y) {
      y = Loop(three, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c)
        w = Exp(v)
      }>
    }"""
    save_text(Path(), text, three=3, x=sample(2))
    assert "run 3 times" in succeed("explain model.onnx")


@pytest.mark.parametrize("steps", [1, 6])
def test_a_loop_is_explained_once_however_often_it_runs(steps):
    save_text(Path(), HALVING).rename("loop.onnx")
    np.savez("loop.npz", x=np.float32([3, 100, -7]), most=np.int64(steps))
    report = json.loads(succeed("explain loop.onnx -i loop.npz --profile --json"))
    assert_reads_follow_stores(report)

    def stages_with(operation):
        return [
            step["stage"]
            for step in report["steps"]
            if any(operation in report["operations"][at]["definition"] for at in step["operations"])
        ]

    before, body = stages_with("max(")
    assert before != body and set(stages_with("mul(")) == {body}
    assert {step["runs"] for step in report["steps"] if step["stage"] == body} == {steps}
    assert all(step["seconds"] > 0 for step in report["steps"])


def test_a_loop_shows_the_kernels_that_only_its_later_steps_run():
    text = """
    g (float[n] x) => (float[n] y) {
      y = Loop(three, "", x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
        d = Identity(c)
        later = Greater(i, zero)
        w = If(later) <then_branch = t () => (float[n] a) { a = Exp(v) },
                       else_branch = e () => (float[n] b) { b = Neg(v) }>
      }>
    }"""
    save_text(Path(), text, zero=0, three=3)
    report = json.loads(succeed("explain model.onnx --shape 5 --json"))
    runs = {
        report["operations"][at]["definition"]: step["runs"]
        for step in report["steps"]
        for at in step["operations"]
    }
    assert (runs["neg(v)"], runs["exp(v)"]) == (1, 2)


@pytest.mark.parametrize("x", [sample(5, 3), -np.ones((2, 3), np.float32)], ids=["some", "none"])
def test_each_stage_is_checked(x):
    save_text(Path(), POSITIVE).rename("staged.onnx")
    np.save("x.npy", x)
    check = json.loads(succeed("run staged.onnx -i x.npy --check --json"))["check"]
    assert check["matching"] == check["steps"] > 0
    assert check["errors"].keys() == {"y", "at"}
    assert max(check["errors"].values()) < 1e-6


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_check_passes_right_results(backend, request):
    if backend != "cpu":
        request.getfixturevalue(backend)
    line = f"run layer.braze -i layer.npz --check --json -d {backend}"
    check = json.loads(succeed(line))["check"]
    assert check["matching"] == check["steps"] >= 3
    assert 0 < check["errors"]["y"] < 1e-4


@pytest.mark.parametrize(
    "total",
    ["sum(x, [0])", "cumsum(x, 0)", "scatter(fill(f64[1], 0), fill(i64[n], 0), x, 0, sum)"],
)
def test_a_check_passes_a_long_sum_of_like_terms(total):
    Path("long.braze").write_text(f"braze graph 1 dim n input x: f64[n] output y = {total}")
    np.savez("long.npz", x=np.full(300_000, 0.1))
    succeed("run long.braze --input long.npz --check")


def test_a_check_fails_on_an_overflow_that_the_reference_does_not_have():
    Path("far.braze").write_text("braze graph 1 dim n input x: f32[n] output y = exp(x) / exp(x)")
    np.save("x.npy", np.float32([100]))
    result = command("run far.braze -i x.npy --check")
    assert result.returncode == 1 and "reference" in result.stderr


def test_a_check_names_the_kernel_that_a_device_gets_wrong(tmp_path, monkeypatch):
    compiler = ["cc", "-shared", "-fPIC", "-std=gnu2x", "-D_GNU_SOURCE", f"-I{ROOT}/include"]
    subprocess.run([*compiler, *ROOT.glob("examples/plugin/*.c"), "-o", "toy.so"], check=True)
    faulty = [ROOT / "tests/drivers/plugin/faulty.c", f'-DTOY_PLUGIN="{tmp_path}/toy.so"']
    subprocess.run([*compiler, *faulty, "-o", "faulty.so"], check=True)
    monkeypatch.setenv("BRAZE_PLUGINS", f"{tmp_path}/faulty.so")
    monkeypatch.setenv("FAULT", "number")

    Path("two.braze").write_text("""braze graph 1
        dim n input x: i32[n, n]
        output y = matmul(matmul(x + 1, x) + 77, x) + 2""")
    np.save("x.npy", sample(5, 5, dtype=np.int32))
    result = command("run two.braze -i x.npy --check -d faulty")
    assert result.returncode == 1
    assert "2 of 3 steps match" in result.stdout
    assert "step 1 (matmul and epilogue" in result.stderr
    assert "is the first that differs" in result.stderr


def test_the_functions_for_pytorch_point_a_file_to_the_command():
    program = braze.load(b"braze graph 1 input x: f32[2] output y = exp(x)", "cpu")
    with pytest.raises(TypeError, match=r"not a Program.*'braze explain FILE'"):
        braze.explain(program)
    with pytest.raises(TypeError, match=r"not a str.*'braze explain --profile FILE'"):
        braze.profile("model.onnx")
