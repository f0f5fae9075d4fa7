"""The CPU time that loading a graph takes, at 5,000 operations and at ten times as many.

Loading reads, rewrites, fuses and plans. It compiles no kernel.
"""

import argparse
import time
from collections.abc import Callable, Iterator

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import braze

Lines = Iterator[str]


def chain(count: int) -> Lines:
    yield "dim n input x0: f32[n]"
    for i in range(count // 2):
        yield f"x{i + 1} = tanh(x{i}) + x{i // 2}"
    yield f"output x{count // 2}"


def layers(count: int) -> Lines:
    yield "dim b, s input x0: f32[b, s, 64] input w: f32[64, 64]"
    for i in range(count // 40):
        yield f"q{i} = matmul(layer_norm(x{i}), w)"
        yield f"p{i} = softmax(matmul(q{i}, transpose(x{i}, [0, 2, 1])))"
        yield f"x{i + 1} = x{i} + gelu(matmul(p{i}, x{i}))"
    yield f"output x{count // 40}"


def optimiser(count: int) -> Lines:
    """Many inputs and outputs, each with sizes of its own."""
    for i in range(count // 10):
        yield f"dim n{i}, k{i} input p{i}: f32[n{i}] input g{i}: f32[k{i}]"
        yield f"output q{i} = p{i} - g{i} * rsqrt(g{i} * g{i} + 1e-8) * 0.1"


def custom(count: int) -> Lines:
    yield 'operation f { name "f" inputs "x: f32[n]" outputs "y: f32[n]"'
    yield '  kernel "llvm" "f" "elements(n)" "" "" } dim n input x0: f32[n]'
    for i in range(count):
        yield f"x{i + 1} = custom(f, [x{i}])"
    yield f"output x{count}"


def wide_concatenation(count: int) -> Lines:
    yield "dim m, n input x: f32[m, n]"
    yield f"output y = concatenate([{', '.join(f'x * {i}' for i in range(count // 2))}], 1)"


def growing_concatenation(count: int) -> Lines:
    yield "dim m, n input x0: f32[m] input y: f32[n]"
    for i in range(count // 3):
        yield f"x{i + 1} = concatenate([x{i}, y * {i}])"
    yield f"output x{count // 3}"


def as_text(lines: Callable[[int], Lines]) -> Callable[[int], bytes]:
    return lambda count: "\n".join(["braze graph 1", *lines(count)]).encode()


def onnx_convolutions(count: int) -> bytes:
    """Residual blocks, each with its own weights and with arithmetic on sizes."""
    nodes, weights = [], []
    for i in range(count // 6):
        for name, shape in ((f"w{i}", (4, 4, 3, 3)), (f"c{i}", (4,))):
            values = np.random.default_rng(i).random(shape, np.float32)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"a{i}"], pads=[1] * 4),
            helper.make_node("BatchNormalization", [f"a{i}", *[f"c{i}"] * 4], [f"b{i}"]),
            helper.make_node("Relu", [f"b{i}"], [f"r{i}"]),
            helper.make_node("Shape", [f"x{i}"], [f"s{i}"]),
            helper.make_node("Reshape", [f"r{i}", f"s{i}"], [f"t{i}"]),
            helper.make_node("Add", [f"t{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 4, "h", "w"])
        for name in ("x0", f"x{count // 6}")
    )
    graph = helper.make_graph(nodes, "blocks", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


TEXTS = [chain, layers, optimiser, custom, wide_concatenation, growing_concatenation]
GRAPHS = {lines.__name__: as_text(lines) for lines in TEXTS} | {"onnx": onnx_convolutions}


def seconds_to_load(model: bytes) -> tuple[float, int]:
    start = time.process_time()
    program = braze.load(model, "cpu")
    return time.process_time() - start, program.operation_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS, help=", ".join(GRAPHS))
    parser.add_argument("--operations", type=int, default=5000, help="of the smaller graph")
    parser.add_argument("--runs", type=int, default=3, help="of which the quickest counts")
    arguments = parser.parse_args()

    print("| Graph | Operations | Seconds | Operations | Seconds | Ratio |\n|---|" + "--:|" * 5)
    for name in arguments.graphs:
        models = [GRAPHS[name](arguments.operations * scale) for scale in (1, 10)]
        runs = [[seconds_to_load(model) for model in models] for _ in range(arguments.runs)]
        (small, few), (large, many) = map(min, zip(*runs, strict=True))
        print(f"| {name} | {few:,} | {small:.3f} | {many:,} | {large:.2f} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
