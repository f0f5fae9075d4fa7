"""Matmuls with a bias, at the shapes of real models, against cuBLASLt."""

import argparse
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor

import braze
from measure import capture, median_microseconds, rotation_count, wait_for_best_variants

Shape = tuple[int, int, int]
Linear = Callable[[Tensor, Tensor, Tensor], Tensor]

# Each model's layers as (k, n), and the numbers of rows that it is called with.
MODELS = {
    "minilm": ([(384, 1152), (384, 1536), (1536, 384)], [17, 200, 2039, 16384]),
    "bert": ([(768, 2304), (768, 768), (768, 3072), (3072, 768)], [1, 32, 197, 1031, 8192, 32768]),
    "t5": ([(512, 2048), (2048, 512), (512, 32128)], [8, 509, 4096]),
    "llama-1b": ([(2048, 3072), (2048, 16384), (8192, 2048)], [1, 16, 127, 1024, 8191]),
    "llama-8b": ([(4096, 6144), (4096, 4096), (14336, 4096)], [1, 64, 331, 2048]),
    "smollm": ([(576, 960), (576, 3072), (1536, 576)], [4, 128, 3001]),
    "whisper": ([(1280, 1280), (1280, 5120), (5120, 1280)], [5, 1500, 12000]),
    "convnext": ([(96, 384), (384, 96), (192, 768), (768, 192)], [784, 3136, 65536]),
    "swin": ([(128, 384), (256, 256), (1024, 1000)], [49, 6272, 65521]),
}
ROUNDS = 3
# Of a result's 2-norm, for one rounding to bf16.
TOLERANCE = 2**-8


def shapes() -> Iterator[Shape]:
    """As m, k, n."""
    for layers, rows in MODELS.values():
        yield from ((m, k, n) for k, n in layers for m in rows)


def linear(k: int | str, n: int | str) -> Linear:
    """A size that is a name stays symbolic, as the rows always do."""
    names = ", ".join(size for size in ("m", k, n) if isinstance(size, str))
    text = f"""braze graph 1 dim {names}
        input x: bf16[m, {k}] input w: bf16[{n}, {k}] input b: bf16[{n}]
        output y = matmul(x, w, b_transposed) + b"""
    program = braze.load(text.encode(), "cuda")

    def call(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        y = x.new_empty(len(x), len(w))
        program.run({"x": x, "w": w, "b": b}, {"y": y})
        return y

    return call


def operands(m: int, k: int, n: int) -> list[Tensor]:
    tensors = [torch.randn(shape, device="cuda") for shape in ((m, k), (n, k), n)]
    tensors[1] /= k**0.5
    return [tensor.bfloat16() for tensor in tensors]


def microseconds(functions: list[Linear], shape: Shape) -> list[float]:
    """Of each, in graphs that are replayed in random order, on inputs that are not in the cache."""
    inputs = [operands(*shape)]
    inputs += [[x.clone() for x in inputs[0]] for _ in range(rotation_count(inputs[0]) - 1)]
    exact = F.linear(*(x.float() for x in inputs[-1]))

    graphs = [capture(function, inputs) for function in functions]
    for _, _, (result,) in graphs:
        if not (result - exact).norm() <= TOLERANCE * exact.norm():
            raise SystemExit(f"a result at {shape} is wrong")

    times: list[list[float]] = [[] for _ in graphs]
    for _ in range(ROUNDS):
        for index in random.sample(range(len(graphs)), len(graphs)):
            graph, calls, _ = graphs[index]
            times[index].append(median_microseconds(graph.replay, 3) / calls)
    return [statistics.median(each) for each in times]


def prepare() -> dict[tuple[int, int], Linear]:
    """Compiles side by side."""
    wait_for_best_variants()
    layers = {(k, n): linear(k, n) for _, k, n in shapes()}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda shape: layers[shape[1:]](*operands(*shape)).shape, shapes()))
    return layers


def report(layers: dict[tuple[int, int], Linear]) -> None:
    print(f"{'m':>6} {'k':>6} {'n':>6} {'Braze':>8} {'cuBLASLt':>9}  speed-up")
    ratios = []
    for m, k, n in shapes():
        ours, theirs = microseconds([layers[k, n], F.linear], (m, k, n))
        ratios.append(theirs / ours)
        print(f"{m:6} {k:6} {n:6} {ours:8.1f} {theirs:9.1f}  {ratios[-1]:.2f}")
    print(
        f"{len(ratios)} shapes: {statistics.geometric_mean(ratios):.3f} in geometric mean, "
        f"{min(ratios):.2f} at worst, {sum(ratio < 0.95 for ratio in ratios)} under 0.95"
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    report(prepare())
