"""The ways to run a case. Each is made in a process of its own."""

import functools
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import braze
from cpu import keep_freed_memory
from measure import as_list, capture, median_microseconds, rotation_count
from wide import timing
from wide.case import Case, Function, converted
from wide.files import open_axes
from wide.settings import Settings
from wide.sketch import Sketch
from wide.timing import Call

# Gives the seconds of a call.
Turn = Callable[[], float]

# So many replays of a graph make a turn.
REPLAYS = 3
# A decoding goes back to its prompt after so many tokens.
DECODED_TOKENS = 32


class Contestant:
    """The first result is timed from `load`, through `bind`, to the end of the call."""

    takes_fresh_shapes = True
    is_in_process = True

    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self.settings, self.device = case, settings, settings.device

    def place(self, inputs: list[Tensor]) -> list[Any]:
        """The inputs as it likes them best."""
        return [x.numpy() for x in inputs]

    def load(self) -> None:
        pass

    def bind(self, inputs: list[Any]) -> Call:
        """A call, which waits for its results."""
        raise NotImplementedError

    def tensors(self, results: Any) -> list[Tensor]:
        return [torch.from_numpy(np.array(y)) for y in results]

    def warm(self, call: Call) -> None:
        call()

    def repeat(self, inputs: list[Any], call: Call) -> tuple[Turn, Any]:
        """Once it is warm: how it takes a turn, and the results of a call that is made that way."""
        return functools.partial(timing.turn, call, self.device), call()

    def sketches(self, results: Any) -> list[Sketch]:
        return [Sketch.of(y) for y in self.case.checked(self.tensors(results))]


# PyTorch's functions


class Eager(Contestant):
    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings)
        torch.set_grad_enabled(case.step is not None)
        # Everyone computes f32 in f32.
        torch.backends.cudnn.allow_tf32 = False
        if self.device == "cpu":
            keep_freed_memory()

        self.function = self.written = self.source()
        self.is_module = isinstance(self.written, torch.nn.Module)
        if self.is_module:
            self.written.to(self.device, case.dtype, memory_format=torch.channels_last)

    def source(self) -> Function:
        return self.case.function()

    def wait(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def place(self, inputs: list[Tensor]) -> list[Tensor]:
        placed = [x.to(self.device) for x in converted(inputs, self.case.dtype)]
        if self.is_module:
            layout = torch.channels_last
            placed = [x.contiguous(memory_format=layout) if x.ndim == 4 else x for x in placed]
        self.wait()
        return placed

    def bind(self, inputs: list[Tensor]) -> Call:
        function = self.function
        if self.case.autocast:
            function = torch.autocast(self.device, torch.bfloat16)(function)
        if self.case.step:
            function = self.case.step(function, self.written)

        def call() -> Any:
            results = function(*inputs)
            self.wait()
            return results

        return call

    def tensors(self, results: Any) -> list[Tensor]:
        return as_list(results)

    def repeat(self, inputs: list[Tensor], call: Call) -> tuple[Turn, Any]:
        if not (self.case.replayed and self.device == "cuda"):
            return super().repeat(inputs, call)
        copies = ([x.clone() for x in inputs] for _ in range(rotation_count(inputs) - 1))
        # A graph does not keep its inputs alive.
        self.input_sets = [inputs, *copies]
        graph, calls, results = capture(self.function, self.input_sets)
        return lambda: 1e-6 * median_microseconds(graph.replay, REPLAYS) / calls, results


class Rival(Eager):
    def __init__(self, name: str, case: Case, settings: Settings) -> None:
        self.name = name
        super().__init__(case, settings)

    def source(self) -> Function:
        return self.case.rivals[self.name](*self.case.draw(self.case.shape, self.device))


class Inductor(Eager):
    """Compiled for the one shape, and on a GPU in a CUDA graph: its own, or the case's."""

    takes_fresh_shapes = False

    def load(self) -> None:
        from torch._inductor import config

        self.has_graphs = self.device == "cuda" and not self.case.replayed
        config.freezing = self.device == "cpu" and self.case.step is None
        config.triton.enable_pdl = self.device == "cuda" and self.case.replayed
        mode = "reduce-overhead" if self.has_graphs else None
        self.function = torch.compile(self.written, dynamic=False, mode=mode)

    def place(self, inputs: list[Tensor]) -> list[Tensor]:
        placed = super().place(inputs)
        # Otherwise each call copies them into its graph's memory.
        for x in placed if self.device == "cuda" and not self.case.replayed else ():
            torch._dynamo.mark_static_address(x, guard=False)
        return placed

    def bind(self, inputs: list[Tensor]) -> Call:
        call = super().bind(inputs)

        def step() -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            return call()

        return step if self.has_graphs else call

    def warm(self, call: Call) -> None:
        # It records its graphs in the second call, or for a backward pass the third.
        for _ in range(3 if self.has_graphs else 1):
            call()


class DynamicInductor(Eager):
    """Every size of the case's shape is symbolic."""

    backend = "inductor"

    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings)
        self.axes = open_axes(case.inputs, case.shape)
        # PyTorch takes a size of 1 for a constant, and would trace again.
        steps = zip(case.shape, case.fresh_step or (), strict=False)
        self.takes_fresh_shapes = not any(size == 1 and step for size, step in steps)
        # cuDNN's attention plans each new length for tens of milliseconds.
        torch.backends.cuda.enable_cudnn_sdp(not case.fresh_step)

    def place(self, inputs: list[Tensor]) -> list[Tensor]:
        placed = super().place(inputs)
        for x, axes in zip(placed, self.axes, strict=True):
            torch._dynamo.maybe_mark_dynamic(x, list(axes))
        return placed

    def load(self) -> None:
        self.function = torch.compile(self.written, backend=self.backend)


class BrazeTorch(DynamicInductor):
    backend = "braze"
    warm = staticmethod(timing.settle)


class BrazeJit(Eager):
    warm = staticmethod(timing.settle)

    def load(self) -> None:
        self.function = braze.jit(functools.partial(self.case.arrays, braze))


# ONNX files


class Session(Contestant):
    """A runtime that takes a decoder's KV cache as inputs, and gives it back as outputs."""

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        raise NotImplementedError

    def bind(self, inputs: list[np.ndarray]) -> Call:
        if not self.case.decodes:
            return functools.partial(self.run, inputs)
        ids, mask, *empty = inputs
        _, *cache = self.run([ids[:, :-1].copy(), mask[:, :-1].copy(), *empty])
        step = [ids[:, -1:].copy(), mask, *map(np.array, cache)]
        return lambda: self.run(step)[:1]


class OnnxRuntime(Session):
    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings)
        from cpu_timing import open_session

        self.open = open_session

    def load(self) -> None:
        self.session = self.open(self.case.file.path(), self.settings.threads)
        self.names = [port.name for port in self.session.get_inputs()]

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return self.session.run(None, dict(zip(self.names, inputs, strict=True)))


class OpenVino(Session):
    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings)
        import openvino

        self.core = openvino.Core()

    def load(self) -> None:
        options = {
            # Left to itself, it computes an f32 file in bf16.
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.settings.threads,
        }
        model = self.core.compile_model(self.case.file.path(), "CPU", options)
        self.request = model.create_infer_request()

    def run(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return list(self.request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple())


class BrazeOnnx(Contestant):
    warm = staticmethod(timing.settle)

    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings)
        self.target = self.open_device()
        self.stream = self.target.default_stream

    def open_device(self) -> braze.Device:
        return braze.Device(self.device)

    def place(self, inputs: list[Tensor]) -> list[Any]:
        placed = [self.target.tensor(x) for x in super().place(inputs)]
        self.stream.synchronize()
        return placed

    def load(self) -> None:
        self.program = braze.load(self.case.file.path(), self.target)
        self.names = [port.name for port in self.program.inputs]

    def bind(self, inputs: list[Any]) -> Call:
        if self.case.decodes:
            inputs = self.after_prompt(inputs)
        named = dict(zip(self.names, inputs, strict=True))

        def call() -> Any:
            results = self.program.run(named)
            self.stream.synchronize()
            return results

        return call

    def tensors(self, results: Any) -> list[Tensor]:
        outputs = list(results.values())[: 1 if self.case.decodes else None]
        return super().tensors([y.numpy() for y in outputs])

    def after_prompt(self, inputs: list[Any]) -> list[Any]:
        """The inputs of a decoder's last step, with the KV cache of the tokens before it."""
        ids, mask, *empty = inputs
        first = [self.target.tensor(x.numpy()[:, :-1]) for x in (ids, mask)]
        _, *cache = self.program.run(dict(zip(self.names, first + empty, strict=True))).values()
        return [self.target.tensor(ids.numpy()[:, -1:]), mask, *cache]


class BrazeOpenCl(BrazeOnnx):
    def open_device(self) -> braze.Device:
        """The same GPU."""
        gpu = torch.cuda.get_device_name()
        for device in braze.devices():
            if device.name.startswith("opencl") and gpu in device.description:
                return device
        raise LookupError(f"OpenCL does not offer the {gpu}")


class BrazeDecoding(BrazeOnnx):
    """The length grows from step to step, as it does when text is generated."""

    def place(self, inputs: list[Tensor]) -> list[Any]:
        ids, mask, *_ = inputs
        batch, length = ids.shape
        masks = (mask.new_ones(batch, length + step) for step in range(DECODED_TOKENS))
        return super().place([ids[:, :-1], mask[:, :-1], ids[:, -1:], *masks])

    def bind(self, inputs: list[Any]) -> Call:
        prompt, prompt_mask, token, *masks = inputs
        batch, self.past = prompt.shape
        self.request = request = self.program.decoding(self.past + DECODED_TOKENS, batch)
        request.run({"input_ids": prompt, "attention_mask": prompt_mask})
        steps = [{"input_ids": token, "attention_mask": mask} for mask in masks]

        def call() -> Any:
            if request.length == self.past + DECODED_TOKENS:
                request.truncate(self.past)
            results = request.run(steps[request.length - self.past])
            self.stream.synchronize()
            return results

        return call

    def warm(self, call: Call) -> None:
        timing.settle(lambda: [call() for _ in range(DECODED_TOKENS)])

    def repeat(self, inputs: list[Any], call: Call) -> tuple[Turn, Any]:
        self.request.truncate(self.past)
        return super().repeat(inputs, call)


class BrazeCommand(Contestant):
    """C++ on the public API: `braze run` gives the results, and `braze bench` the time."""

    takes_fresh_shapes = False
    is_in_process = False

    def command(self, verb: str, *arguments: str) -> Any:
        line = [self.settings.command or "braze", verb, self.case.file.path(), *arguments]
        done = subprocess.run([*line, "--device", self.device, "--json"], capture_output=True)
        if done.returncode != 0:
            raise RuntimeError(f"status {done.returncode}: {done.stderr.decode()}")
        return json.loads(done.stdout)

    def place(self, inputs: list[Tensor]) -> list[Any]:
        # files.export and files.from_text name the inputs by letter.
        named = dict(zip("abcdefgh", super().place(inputs), strict=False))
        self.folder = Path(tempfile.mkdtemp())
        np.savez(self.folder / "inputs.npz", **named)
        return [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in named.items()]

    def bind(self, inputs: list[Any]) -> Call:
        files = f"--input={self.folder / 'inputs.npz'}", f"--output={self.folder / 'outputs'}"
        return functools.partial(self.command, "run", *files)

    def tensors(self, results: Any) -> list[Tensor]:
        return super().tensors([np.load(output["file"]) for output in results["outputs"]])

    def repeat(self, inputs: list[Any], call: Call) -> tuple[Turn, Any]:
        def turn() -> float:
            return 1e-3 * self.command("bench", *inputs, "--seconds=0.1")["milliseconds"]["p50"]

        turn()
        return turn, call()

    def warm(self, call: Call) -> None:
        """`braze bench` warms itself."""


ROUTES: dict[str, type[Contestant]] = {
    "onnx": BrazeOnnx,
    "opencl": BrazeOpenCl,
    "decoding": BrazeDecoding,
    "c++": BrazeCommand,
    "torch": BrazeTorch,
    "jit": BrazeJit,
}
PEERS: dict[str, type[Contestant]] = {
    "eager": Eager,
    "inductor": Inductor,
    "dynamic": DynamicInductor,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}


def reads_file(name: str) -> bool:
    return not issubclass((ROUTES | PEERS).get(name, Rival), Eager)


def make(name: str, case: Case, settings: Settings) -> Contestant:
    if name in case.rivals:
        return Rival(name, case, settings)
    return (ROUTES | PEERS)[name](case, settings)
