"""The wall time of a generated token, its choice included, for Llamas with random weights.

python benchmarks/tokens.py cuda 135m 1b
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import braze
from wide.cases.decoding import LLAMAS

TOKENS = 48
# Rows, the prompt's length, and how a token is chosen.
CASES: list[tuple[int, int, dict[str, Any]]] = [
    (1, 128, {}),
    (1, 128, {"temperature": 1, "top_k": 50, "top_p": 0.9}),
    (1, 4096, {}),
    (16, 128, {}),
]


def milliseconds(model: braze.Program, rows: int, length: int, sampling: dict[str, Any]) -> float:
    """The median in a second generation, whose kernels are compiled and recorded."""
    request = model.decoding(length + TOKENS, rows)
    prompt = {"input_ids": np.random.default_rng(0).integers(500, size=(rows, length))}
    for _ in range(2):
        request.truncate(0)
        times = [time.perf_counter() for _ in request.generate(prompt, TOKENS, **sampling)]
    return 1e3 * float(np.median(np.diff(times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("sizes", nargs="+", choices=LLAMAS)
    settings = parser.parse_args()

    options = braze.options()
    options.variants = braze.Variants.wait
    braze.set_options(options)

    dtype = "float16" if settings.device == "cuda" else "float32"
    for size, four_bits in itertools.product(settings.sizes, (False, True)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            LLAMAS[size].write(dtype, four_bits, path)
            model = braze.load(path, settings.device)
        for rows, length, sampling in CASES:
            name = f"{size} {'int4' if four_bits else dtype}, {rows}x{length}"
            taken = milliseconds(model, rows, length, sampling)
            print(f"{name}, {'sampled' if sampling else 'greedy'}: {taken:.3f} ms")


if __name__ == "__main__":
    main()
