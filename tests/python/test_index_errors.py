"""An index out of range is blamed on the node that has it."""

import numpy as np
import pytest

import braze
from onnx_support import save_text
from support import sample

# The first two share a kernel, and the last two would have equal ones.
TABLES = """
g (int64[n] a, int64[n] b, int64[m] c, int64[k] d) => (float[n, 4] y, float[4] u, float[4] v) {
  words = Gather(long, a)
  kinds = Gather(short, b)
  y = Add(words, kinds)
  third = Gather(long, c)
  u = ReduceSum<keepdims = 0>(third, zero)
  fourth = Gather(long, d)
  v = ReduceSum<keepdims = 0>(fourth, zero)
}"""


@pytest.mark.parametrize("is_bundle", [False, True], ids=["model", "bundle"])
def test_each_gather_is_told_from_the_others(tmp_path, device, is_bundle):
    path = save_text(tmp_path, TABLES, long=sample(9, 4), short=sample(2, 4), zero=np.int64([0]))
    program = braze.load(path, device)
    if is_bundle:
        program.save(tmp_path / "model.brz")
        program = braze.load(tmp_path / "model.brz", device)

    for name, node in zip("abcd", ["words", "kinds", "third", "fourth"], strict=True):
        inputs = {each: np.int64([0, 20 if each == name else 1]) for each in "abcd"}
        with pytest.raises(
            braze.Error, match=rf"index 20 .* size \d, at node '{node}' \(Gather\)$"
        ):
            program.run(inputs)["y"].numpy()
