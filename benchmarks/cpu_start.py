"""The first result of MiniLM in a new process, with an empty cache and a warm one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import torch

from cpu_timing import Ratios
from networks import hidden_states

# Prints the seconds from before the import to the first result, and the peak memory in MB.
FIRST_RESULT = """
import json, re, sys, time
import numpy as np
engine, path, threads = sys.argv[1:]
inputs = {name: np.ones((1, 16), np.int64) for name in ("input_ids", "attention_mask")}
start = time.perf_counter()
if engine == "braze":
    import braze
    braze.load(path, device="cpu").run(inputs)["output"].numpy()
else:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    onnxruntime.InferenceSession(path, options).run(None, inputs)
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())
print(json.dumps([seconds, int(peak[1]) / 1024]))
"""


def exported(folder: Path) -> Path:
    path = folder / "minilm.onnx"
    if not path.exists():
        names = ["input_ids", "attention_mask"]
        torch.onnx.export(
            hidden_states("minilm"),
            tuple(torch.ones(2, 16, dtype=torch.int64) for _ in names),
            path,
            input_names=names,
            output_names=["output"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in [*names, "output"]},
            opset_version=20,
            dynamo=False,
        )
    return path


def run(settings: Namespace) -> Ratios:
    path = exported(settings.folder)

    def first_result(engine: str, cache: str) -> list[float]:
        command = [sys.executable, "-c", FIRST_RESULT, engine, str(path), str(settings.threads)]
        environment = os.environ | {"BRAZE_CACHE_DIR": cache}
        return list(json.loads(subprocess.check_output(command, env=environment)))

    runs: dict[str, list[list[float]]] = {
        "braze, empty cache": [],
        "braze, warm": [],
        "onnxruntime": [],
    }
    for _ in range(settings.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, figures in runs.items():
                figures.append(first_result(name.partition(",")[0], cache))

    print("minilm 1x16 in a new process, import included; medians")
    for name, figures in runs.items():
        seconds, megabytes = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:28}{seconds:7.2f} s {megabytes:7.0f} MB at the peak")
    return {}
