"""Matmuls with packed weights and with 8-bit operands, against cuBLASLt's of 16 bits."""

import argparse
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

import braze
from measure import capture, median_microseconds, rotation_count, wait_for_best_variants

BLOCK = 32
ROUNDS = 3
# Of a result's 2-norm, for one rounding to bf16.
TOLERANCE = 2**-8
NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.int8: "i8"}
NAMES |= {torch.float8_e4m3fn: "f8e4m3", torch.uint8: "u8"}


@dataclass(frozen=True)
class Case:
    name: str
    # The result, from the inputs by their names.
    formula: str
    inputs: dict[str, Tensor]
    # What the inputs stand for, in 16 bits.
    x: Tensor
    weights: Tensor

    def compiled(self) -> Callable[..., Tensor]:
        """The rows are symbolic."""
        text = "braze graph 1 dim m\n"
        for name, each in self.inputs.items():
            rows = "m" if name == "x" else len(each)
            text += f"input {name}: {NAMES[each.dtype]}[{rows}, {each.shape[1]}]\n"
        program = braze.load(f"{text}output y = {self.formula}".encode(), "cuda")

        def call(*inputs: Tensor) -> Tensor:
            y = self.x.new_empty(len(self.x), len(self.weights))
            program.run(dict(zip(self.inputs, inputs, strict=True)), {"y": y})
            return y

        return call


def packed(
    rows: list[int], k: int, n: int, bits: int, dtype: torch.dtype = torch.float16
) -> Iterator[Case]:
    codes = torch.randint(256, (n, k * bits // 8), dtype=torch.uint8, device="cuda")
    middle = 1 << (bits - 1)
    scales = ((torch.rand(n, k // BLOCK, device="cuda") + 0.5) / (middle * k**0.5)).to(dtype)
    levels = torch.stack([codes >> shift & 2 * middle - 1 for shift in range(0, 8, bits)], -1)
    weights = ((levels.view(n, -1, BLOCK).to(dtype) - middle) * scales[..., None]).view(n, k)
    formula = f"matmul(x, dequantize([codes, scales], {bits}, {BLOCK}, {k}), b_transposed)"
    for m in rows:
        x = torch.randn(m, k, dtype=dtype, device="cuda")
        yield Case(f"{bits} bits", formula, {"x": x, "codes": codes, "scales": scales}, x, weights)


def eight_bits(m: int, k: int, n: int, dtype: torch.dtype) -> Case:
    x, w = ((torch.randn(rows, k, device="cuda") * 20).to(dtype) for rows in (m, n))
    row_scales, column_scales = (
        2.0 ** -torch.randint(4, 8, shape, device="cuda").bfloat16() for shape in ((m, 1), (1, n))
    )
    sums = "cast(widening_matmul(x, w, b_transposed), f32)"
    formula = f"cast({sums} * cast(narrow(s, 0, 0, m), f32) * cast(t, f32), bf16)"
    inputs = {"x": x, "w": w, "s": row_scales, "t": column_scales}
    return Case(
        NAMES[dtype], formula, inputs, x.bfloat16() * row_scales, w.bfloat16() * column_scales.T
    )


def cases() -> Iterator[Case]:
    for k, n in (8192, 28672), (28672, 8192), (2048, 2048):
        yield from packed([1, 8, 16, 32, 64, 128, 512, 2048], k, n, bits=4)
    for bits in 2, 8:
        yield from packed([16, 64, 512, 2048], 4096, 14336, bits)
    for dtype in torch.float8_e4m3fn, torch.int8:
        for shape in (8192, 8192, 8192), (4096, 4096, 14336), (16384, 1536, 384):
            yield eight_bits(*shape, dtype)


def microseconds(case: Case, function: Callable[..., Tensor]) -> list[float]:
    """Braze's and cuBLASLt's, in graphs that are replayed in random order, on inputs that are not
    in the cache."""
    graphs = []
    for each, first in (function, [*case.inputs.values()]), (F.linear, [case.x, case.weights]):
        copies = [[x.clone() for x in first] for _ in range(rotation_count(first) - 1)]
        graphs.append((*capture(each, [first, *copies]), copies))
    ours, theirs = (results[0].float() for _, _, results, _ in graphs)
    if not (ours - theirs).norm() <= TOLERANCE * theirs.norm():
        raise SystemExit(f"the result of {case.name} at {len(ours)} rows is wrong")

    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for index in random.sample(range(2), 2):
            graph, calls, _, _ = graphs[index]
            times[index].append(median_microseconds(graph.replay, 3) / calls)
    return [statistics.median(each) for each in times]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    wait_for_best_variants()
    print(f"{'':8} {'m':>6} {'k':>6} {'n':>6} {'Braze':>8} {'cuBLASLt':>9}  speed-up")
    for case in cases():
        ours, theirs = microseconds(case, case.compiled())
        (m, k), n = case.x.shape, len(case.weights)
        print(f"{case.name:8} {m:6} {k:6} {n:6} {ours:8.1f} {theirs:9.1f}  {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
