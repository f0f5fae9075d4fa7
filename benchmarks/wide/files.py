"""Models on disk. Each is made when it is first needed, and then kept in $BRAZE_MODELS."""

import fcntl
import os
import shutil
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from torch import Tensor

from workloads import Shape

Inputs = Callable[..., Sequence[Tensor]]

OPSET = 21


@dataclass(frozen=True)
class File:
    """Has a folder to itself, for external data. Delete that folder to have it written again."""

    name: str
    write: Callable[[Path], object]
    # One that costs nothing to write is not kept, so that it follows its definition.
    kept: bool = True
    base_name: str = "model.onnx"

    def path(self) -> Path:
        return Path(os.environ["BRAZE_MODELS"], self.name.replace(" ", "-"), self.base_name)

    def made(self) -> Path:
        folder = self.path().parent
        draft = folder.with_name(folder.name + ".draft")
        with open(folder.with_name(folder.name + ".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self.kept and self.path().exists()):
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                self.write(draft / self.base_name)
                folder.mkdir(exist_ok=True)
                # The model comes last, since it stands for all of them.
                for each in sorted(draft.iterdir(), key=lambda x: x.name == self.base_name):
                    each.replace(folder / each.name)
                draft.rmdir()
        return self.path()


def stored(name: str, build: Callable[[], torch.nn.Module]) -> Callable[[], torch.nn.Module]:
    """Drawing a large module's weights takes seconds, which only its first user then spends."""

    def write(path: Path) -> None:
        torch.manual_seed(0)
        torch.save(build(), path)

    file = File(name, write, base_name="module.pt")
    return lambda: torch.load(file.made(), mmap=True, weights_only=False)


def open_axes(inputs: Inputs, shape: Shape) -> list[dict[int, str]]:
    """For each input, the axes that depend on the shape, with a name for each one's size."""
    with torch.device("meta"):
        tensors = inputs(*shape)
        axes: list[dict[int, str]] = [{} for _ in tensors]
        for index, size in enumerate(shape):
            others = inputs(*shape[:index], 2 * size, *shape[index + 1 :])
            for names, x, other in zip(axes, tensors, others, strict=True):
                for axis in (each for each in range(x.ndim) if x.shape[each] != other.shape[each]):
                    names[axis] = f"n{index}_{x.shape[axis]}"
    return axes


def export(
    module: torch.nn.Module, inputs: Inputs, shape: Shape, dtype: torch.dtype, path: Path
) -> None:
    """Traces at that shape, whose sizes all stay open."""
    axes = dict(zip(string.ascii_lowercase, open_axes(inputs, shape), strict=False))
    example = inputs(*shape)
    # Images and sound take a CPU minutes in f16, and the exporter crashes on a decoder on a GPU.
    is_slow = dtype == torch.float16 and example[0].is_floating_point()
    device = "cuda" if is_slow and torch.cuda.is_available() else "cpu"
    with torch.no_grad():
        torch.onnx.export(
            module.to(device, dtype),
            tuple(x.to(device, dtype if x.is_floating_point() else None) for x in example),
            path,
            input_names=list(axes),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def save(graph: onnx.GraphProto, path: Path, opset: int = OPSET) -> None:
    others = sorted({"com.microsoft", *(node.domain for node in graph.node)} - {""})
    opsets = [
        onnx.helper.make_opsetid("", opset),
        *(onnx.helper.make_opsetid(x, 1) for x in others),
    ]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def port(name: str, dtype: Any, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, kind, shape)


def from_text(
    name: str, nodes: str, inputs: Inputs, shape: Shape, opset: int = OPSET, /, **constants: Any
) -> File:
    """Nodes in ONNX's text form, with the inputs a, b, c and so on, and the output y.

    A constant is a number, a list, or a function that makes a tensor.
    """

    def write(path: Path) -> None:
        torch.manual_seed(0)
        graph = onnx.parser.parse_graph(f"g () => (y) {{ {nodes} }}")
        for letter, x, axes in zip(
            string.ascii_lowercase, inputs(*shape), open_axes(inputs, shape), strict=False
        ):
            sizes = [axes.get(axis, size) for axis, size in enumerate(x.shape)]
            graph.input.append(port(letter, x.numpy().dtype, sizes))
        for key, value in constants.items():
            tensor = value() if callable(value) else torch.tensor(value)
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), key))
        save(graph, path, opset)
        onnx.save(onnx.shape_inference.infer_shapes(onnx.load(path)), path)

    return File(name, write, kept=False)


def published(
    name: str, repository: str, file: str, edit: Callable[[onnx.GraphProto], None] | None = None
) -> File:
    """From Hugging Face, so it needs the network once."""

    def write(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        model = onnx.load(hf_hub_download(repository, file))
        if edit:
            edit(model.graph)
        onnx.save(model, path)

    return File(name, write)
