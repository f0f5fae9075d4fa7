"""The examples of README.md and docs/, and the files and values that they take for granted."""

import doctest
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import braze
from onnx_support import save_text
from support import ROOT, sample

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CONTEXT = Path(__file__).with_name("context.h")


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file(self):
        """What a first line such as "// app.cpp" names: a file to save, or one that is quoted."""
        found = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.text)
        return found and found[1]

    @property
    def needs_pytorch(self):
        return "torch." in self.text


def examples(*languages, whole_files=False):
    """OpenCL stands in for CUDA, so that they run without a GPU."""
    found = []
    for page in PAGES:
        text = page.read_text()
        for fence in FENCE.finditer(text):
            line = text.count("\n", 0, fence.start()) + 2
            found.append(Example(page, line, fence[1], fence[2].replace("cuda:0", "opencl:0")))
    return [
        each
        for each in found
        if bool(each.file) == whole_files and (each.language in languages or not languages)
    ]


ENCODER = """
g (int64[batch, length] input_ids, int64[batch, length] attention_mask)
    => (float[batch, length, 8] last_hidden_state) {
  ids = Mul(input_ids, attention_mask)
  last_hidden_state = Gather(table, ids)
}"""
DECODER = """
g (int64[1, n] input_ids, int64[1, t] attention_mask, float[1, p, 8] past)
    => (float[1, ?, 8] logits, float[1, ?, 8] present) {
  x = Gather(table, input_ids)
  present = Concat<axis = 1>(past, x)
  logits = Softmax(present)
}"""
SUM = "g (float[batch, n] x, float[batch, n] y) => (float[batch, n] z) { z = Add(x, y) }"


def furnish(folder, example):
    """Makes it the folder of a reader who has a model, and has saved the files of this page."""
    table, ids = sample(10, 8), np.ones((2, 5), np.int64)
    save_text(folder, DECODER, table=table).rename(folder / "decoder.onnx")
    save_text(folder, SUM if "x.npy" in example.text else ENCODER, table=table)
    np.savez(folder / "inputs.npz", input_ids=ids, attention_mask=ids)
    np.save(folder / "x.npy", table)
    np.savez(folder / "rest.npz", y=table)

    (folder / "examples").symlink_to(ROOT / "examples")
    for each in examples(whole_files=True):
        if each.page == example.page and "/" not in each.file:
            (folder / each.file).write_text(each.text)


def run_python_example(example, **names):
    """Returns the names that it leaves."""
    ids, xs = np.ones((2, 5), np.int64), sample(4)
    source = re.search(r'source = R"\((.*?)\)"', CONTEXT.read_text(), re.DOTALL)[1]
    names |= {"braze": braze, "np": np, "ids": ids, "mask": ids}
    names |= {"source": source, "xs": xs, "ys": xs, "n": len(xs)}

    if example.text.startswith(">>>"):
        session = doctest.DocTestParser().get_doctest(example.text, names, str(example), None, 0)
        assert doctest.DocTestRunner(verbose=False).run(session).failed == 0
    else:
        exec(compile("\n" * (example.line - 1) + example.text, example.page, "exec"), names)
    return names
