"""The right results of a case, and how far from them a contestant's may be.

With a PyTorch function, they are its results in a wider type, and a contestant may be twice as
far off as eager PyTorch is in the case's own type. For a quantised file, it may be twice as far
off as onnxruntime is. A file without a function is compared with onnxruntime's results. In each
case, the case's `tolerance` is allowed, and so is one rounding of the result.

The exporter folds batch norms into convolutions in the model's own type, so a file in f16 has other
weights than its function. Those who read it are compared with the file in f32, by the same limit.
"""

import functools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import torch

from measure import byte_count
from wide import files, rewrites
from wide.case import Case
from wide.contestants import Contestant, Eager, OnnxRuntime
from wide.settings import Settings
from wide.sketch import Expected, Sketch
from workloads import Shape


@dataclass(frozen=True)
class Truth:
    # For the case's shape, and for the last of its fresh ones.
    of_function: dict[Shape, list[Expected]]
    of_file: dict[Shape, list[Expected]]
    # Each input read once and each result written once; for a decoder, its weights.
    moved_bytes: int


def widened(case: Case) -> Case:
    if case.autocast:
        return replace(case, autocast=False)
    first = next((x for x in case.draw(case.shape, "meta") if x.is_floating_point()), None)
    dtype = case.dtype or first.dtype
    return replace(case, dtype=torch.float32 if dtype.itemsize < 4 else torch.float64)


def has_rounded_folds(case: Case) -> bool:
    if not (case.file and case.function and case.dtype == torch.float16):
        return False
    return any(isinstance(each, torch.nn.BatchNorm2d) for each in case.function().modules())


def with_widened_file(case: Case) -> Case:
    file = files.File(f"{case.file.name} widened", functools.partial(rewrites.widened, case))
    file.made()
    return replace(case, file=file)


def results_of(
    contestant: Contestant, case: Case, shapes: list[Shape]
) -> dict[Shape, list[Sketch]]:
    contestant.load()
    inputs = {shape: contestant.place(case.draw(shape, contestant.device)) for shape in shapes}
    return {shape: contestant.sketches(contestant.bind(inputs[shape])()) for shape in shapes}


def expect(case: Case, exact: Sketch, peer: Sketch) -> Expected:
    error = peer.distance(exact)
    if not math.isfinite(error):
        raise ValueError("the expected results are not finite")
    rounding = torch.finfo(peer.dtype).eps / 2 if peer.dtype.is_floating_point else 0
    return Expected(exact, peer.dtype, max(2 * error, case.tolerance, rounding))


def weight_bytes(path: Path) -> int:
    """Of the file's matmuls."""
    graph = onnx.load(path, load_external_data=False).graph
    read = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
    return sum(
        math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
        for each in graph.initializer
        if each.name in read
    )


def moved_bytes(case: Case, results: list[Sketch]) -> int:
    if case.decodes:
        return weight_bytes(case.file.path())
    written = sum(math.prod(each.shape) * each.dtype.itemsize for each in results)
    return byte_count(case.draw(case.shape, "meta")) + written


def find_truth(case: Case, settings: Settings) -> Truth:
    if case.file:
        case.file.made()
    shapes = [case.shape, *case.fresh_shapes[-1:]]
    peer = Eager if case.function and not case.quantized else OnnxRuntime
    exact = usual = results_of(peer(case, settings), case, shapes)
    if case.function:
        exact = results_of(Eager(widened(case), settings), case, shapes)

    expected = {
        shape: [expect(case, *pair) for pair in zip(exact[shape], usual[shape], strict=True)]
        for shape in shapes
    }
    of_file = expected
    if has_rounded_folds(case):
        folded = results_of(OnnxRuntime(with_widened_file(case), settings), case, shapes)
        of_file = {
            shape: [replace(x, exact=y) for x, y in zip(expected[shape], each, strict=True)]
            for shape, each in folded.items()
        }
    return Truth(expected, of_file, moved_bytes(case, usual[case.shape]))
