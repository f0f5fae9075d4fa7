"""Quantised files on the CPU: their speed beside onnxruntime and OpenVINO, and how far each result
lies from an evaluation in float64. It draws inputs for encoders, decoders and images."""

import argparse
import contextlib
import functools
import os
import statistics
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino

import braze
import float64
from cpu_timing import Call, best_seconds, open_session

Inputs = dict[str, np.ndarray]


def draw(session: onnxruntime.InferenceSession, settings: argparse.Namespace, seed: int) -> Inputs:
    random = np.random.default_rng(seed)
    batch, length = settings.tokens
    inputs: Inputs = {}
    for port in session.get_inputs():
        if port.name == "input_ids":
            inputs[port.name] = random.integers(1000, 9000, (batch, length))
        elif port.name == "attention_mask":
            inputs[port.name] = np.ones((batch, settings.past + length), np.int64)
        elif port.name == "token_type_ids":
            inputs[port.name] = np.zeros((batch, length), np.int64)
        else:
            is_past = port.name.startswith("past")
            sizes = (batch, port.shape[1], settings.past) if is_past else (1, 3, 224)
            inputs[port.name] = random.standard_normal((*sizes, port.shape[3]), np.float32)
    return inputs


def measure(path: Path, settings: argparse.Namespace) -> float:
    """Prints a line, and returns the speed-up over the better peer."""
    program, session = braze.load(path, "cpu"), open_session(path, settings.threads)
    inputs = draw(session, settings, 0)
    calls: dict[str, Call] = {
        "braze": functools.partial(program.run, inputs),
        "onnxruntime": functools.partial(session.run, None, inputs),
    }
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": settings.threads}
    # It refuses some of onnxruntime's operators.
    with contextlib.suppress(RuntimeError):
        request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
        calls["openvino"] = functools.partial(request.infer, inputs, True, True)
    times = best_seconds(calls, settings)
    ours, *theirs = times.values()
    line = ", ".join(f"{name} {1e3 * seconds:.2f} ms" for name, seconds in times.items())
    print(f"{path.name}: {line}: {min(theirs) / ours:.2f}x", flush=True)

    if settings.seeds > 0:
        model, output = onnx.load(path), session.get_outputs()[0].name
        errors = []
        for inputs in (draw(session, settings, seed) for seed in range(settings.seeds)):
            exact = float64.evaluate(model, inputs)[output]
            results = program.run(inputs)[output].numpy(), session.run([output], inputs)[0]
            errors.append([np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in results])
        print("  from float64: braze {:.4f}, onnxruntime {:.4f}".format(*np.mean(errors, 0)))
    return min(theirs) / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tokens", nargs=2, type=int, default=(2, 100), help="batch and length")
    parser.add_argument("--past", type=int, default=0, help="the tokens in a decoder's cache")
    parser.add_argument("--seeds", type=int, default=8, help="the inputs to compare in float64")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=8)
    settings = parser.parse_args(namespace=argparse.Namespace(cpu_time=False))

    os.environ["BRAZE_THREADS"] = str(settings.threads)
    options = braze.options()
    options.variants = braze.Variants.wait
    braze.set_options(options)
    ratios = [measure(path, settings) for path in settings.files]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
