"""Sequences, against onnxruntime."""

import numpy as np
import pytest

import braze
from onnx_support import assert_agrees, run, save_text

pytestmark = pytest.mark.usefixtures("no_spare_variants")


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_list_is_edited_read_and_joined(tmp_path, device):
    text = """g (float[m, 2] a, float[n, 2] b, int64 at) => (float[] one, float[] all, int64 k) {
        e = SequenceEmpty()  s = SequenceInsert(e, a)  t = SequenceInsert(s, b, zero)
        c = Neg(a)  u = SequenceInsert(t, c, last)  v = Identity(u)  w = SequenceErase(v)
        one = SequenceAt(u, at)  all = ConcatFromSequence<axis = 0>(w)  k = SequenceLength(u) }"""
    calls = [{"a": counting(3, 2), "b": counting(1, 2), "at": at} for at in (0, 1, -1)]
    program = assert_agrees(save_text(tmp_path, text, zero=0, last=-1), device, *calls)
    with pytest.raises(braze.Error, match=r"the position \[3\] is outside a sequence of \[3\]"):
        run(program, **calls[0] | {"at": 3})


@pytest.mark.parametrize(
    ("split", "join"),
    [
        ("<axis = 1>(x)", "axis = 1"),
        ("<axis = 1>(x)", "axis = 0, new_axis = 1"),
        ("<axis = 1, keepdims = 0>(x)", "axis = 0"),
        ("<axis = -1, keepdims = 0>(x)", "axis = -1, new_axis = 1"),
        ("<axis = 1>(x, three)", "axis = -1"),
        ("<axis = 0>(x, lengths)", "axis = 0"),
    ],
)
def test_a_tensor_is_split_in_any_number_of_parts(tmp_path, device, split, join):
    text = f"""g (float[m, n] x, int64 at) => (float[] one, float[] all, int64 k) {{
        s = SplitToSequence{split}
        one = SequenceAt(s, at)  all = ConcatFromSequence<{join}>(s)  k = SequenceLength(s) }}"""
    calls = [{"x": counting(5, n), "at": at} for n, at in [(4, 1), (8, -1), (1, 0)]]
    assert_agrees(save_text(tmp_path, text, three=3, lengths=[1, 4]), device, *calls)


REPEAT_INTERLEAVE = """g (float[n, 2] x, int64[n] repeats) => (float[] y) {
    shape = Shape(repeats)  ones = ConstantOfShape<value = int64[1] {1}>(shape)
    counts = SplitToSequence(repeats, ones)  rows = SplitToSequence(x, ones)
    steps = Size(repeats)  none = SequenceEmpty()
    made = Loop(steps, "", none) <body = step (int64 i, bool go, seq(float) before)
        => (bool on, seq(float) after) {
        on = Identity(go)  count = SequenceAt(counts, i)  row = SequenceAt(rows, i)
        size = Concat<axis = 0>(count, two)  copies = Expand(row, size)
        after = SequenceInsert(before, copies) }>
    y = ConcatFromSequence<%s>(made) }"""


@pytest.mark.parametrize(
    ("join", "repeats"), [("axis = 0", [2, 0, 3, 1]), ("axis = 1, new_axis = 1", [2, 2, 2])]
)
def test_a_loop_appends_as_exporters_write_repeat_interleave(tmp_path, device, join, repeats):
    calls = [{"x": counting(n, 2), "repeats": repeats[:n]} for n in (len(repeats), 1)]
    assert_agrees(save_text(tmp_path, REPEAT_INTERLEAVE % join, two=[2]), device, *calls)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SequenceConstruct(x)", "the output 'y' is a sequence"),
        ("y = SequenceLength(x)", "'x' is not a sequence that the model makes"),
        ("s = SequenceConstruct(x)  y = Neg(s)", "a sequence as its input 's'"),
        ("s = SequenceEmpty()  t = SequenceErase(s)  y = SequenceLength(t)", "sequence of 0"),
        ("s = SplitToSequence(x)  t = SequenceErase(s)  y = SequenceLength(t)", "only a list"),
        ("s = SplitToSequence(x, parts)  y = SequenceLength(s)", "do not make up an axis"),
    ],
)
def test_what_cannot_be_done_is_named(tmp_path, nodes, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(
            save_text(tmp_path, f"g (float[4] x) => (float[] y) {{ {nodes} }}", parts=[1, 2])
        )


APPENDING = """g (float[2, n] x, int64 steps) => (float[] y, float[] z, float[] last) {
    none = SequenceEmpty()
    last, made, others = Loop(steps, "", x, none, none) <body = step (int64 i, bool go, float[] a,
        seq(float) b, seq(float) c) => (bool on, float[] next, seq(float) d, seq(float) e) {
        on = Identity(go)  next = Add(a, x)  %s
        d = SequenceInsert(b, part)  e = SequenceInsert(c, a) }>
    y = ConcatFromSequence<axis = -1>(made)
    z = ConcatFromSequence<axis = 1, new_axis = 1>(others) }"""


@pytest.mark.parametrize(
    "part", ["part = Neg(a)", "end = Unsqueeze(i, zero)  part = Slice(x, zero, end, one)"]
)
def test_a_loop_appends_equal_or_ragged_parts_along_any_axis(tmp_path, device, part):
    path = save_text(tmp_path, APPENDING % part, zero=[0], one=[1])
    calls = [{"x": counting(2, n), "steps": steps} for n, steps in [(3, 5), (1, 1), (4, 300)]]
    assert_agrees(path, device, *calls)
