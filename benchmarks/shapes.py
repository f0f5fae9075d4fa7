"""Runs a BERT-like model at random shapes, and counts the compiles and the calls that waited.

Each input of the model is an integer tensor of [batch, length]. The disk cache is off. A compile in
the background counts for the calls that asked for it, even if it ends after them.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import braze

Shape = tuple[int, int]
Figures = dict[str, float]

NUMPY_TYPES = {braze.i64: np.int64, braze.i32: np.int32}
# Within the vocabulary of any model.
TOKENS = 100


def make_inputs(program: braze.Program, shape: Shape) -> dict[str, np.ndarray]:
    tokens = np.arange(shape[0] * shape[1]).reshape(shape) % TOKENS
    inputs = {}
    for port in program.inputs:
        values = np.ones(shape) if "mask" in port.name else tokens * ("type" not in port.name)
        inputs[port.name] = values.astype(NUMPY_TYPES[port.dtype])
    return inputs


def measure(program: braze.Program, patient: braze.Program, shapes: list[Shape]) -> Figures:
    """`patient` is the same model, and waits for the variants that `program` only asks for."""
    before = braze.stats()
    milliseconds = []
    for shape in shapes:
        inputs = make_inputs(program, shape)
        start = time.perf_counter()
        for output in program.run(inputs).values():
            output.wait()
        milliseconds.append(1e3 * (time.perf_counter() - start))

    compile_waits = braze.stats().compile_waits - before.compile_waits
    for shape in shapes:
        patient.run(make_inputs(patient, shape))

    return {
        "calls": len(milliseconds),
        "compiles": braze.stats().compiles - before.compiles,
        "compile_waits": compile_waits,
        "median_ms": round(float(np.median(milliseconds)), 3),
        "slowest_ms": round(max(milliseconds), 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", help="by default, the best")
    parser.add_argument("--shapes", type=int, default=200, help="after the first call")
    parser.add_argument("--more", type=int, default=1000, help="shapes after those")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    options = braze.options()
    options.cache_size = 0
    braze.set_options(options)

    start = time.perf_counter()
    program = braze.load(arguments.model, arguments.device)
    load_seconds = time.perf_counter() - start

    options.variants = braze.Variants.wait
    braze.set_options(options)
    patient = braze.load(arguments.model, arguments.device)

    generator = np.random.default_rng(arguments.seed)
    phases = {}
    for phase, count in {"first": 1, "next": arguments.shapes, "more": arguments.more}.items():
        shapes = generator.integers((1, 8), (32, 256), size=(count, 2), endpoint=True)
        phases[phase] = measure(program, patient, list(map(tuple, shapes.tolist())))

    if arguments.json:
        print(json.dumps({"device": str(program.device), "load_seconds": load_seconds, **phases}))
        return

    print(f"{arguments.model} on {program.device}: loaded in {load_seconds:.2f} s")
    print(f"{program.operation_count} operations as {program.kernel_count} kernels\n")
    print(" " * 5, *(f"{column:>14}" for column in phases["first"]))
    for phase, figures in phases.items():
        print(f"{phase:5}", *(f"{figure:14}" for figure in figures.values()))


if __name__ == "__main__":
    main()
