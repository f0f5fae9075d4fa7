"""Whole models with random weights, and the quantised and converted forms of their files."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import Module

import networks
from wide import files, rewrites
from wide.case import Case, type_name
from workloads import Shape

f16, f32 = torch.float16, torch.float32
FILE_PEERS = {"cpu": ["onnxruntime", "openvino"], "cuda": []}


def tokens(batch: int, length: int) -> list[Tensor]:
    return [torch.randint(1000, (batch, length))]


def padded_tokens(batch: int, length: int) -> list[Tensor]:
    return [*tokens(batch, length), networks.padding_mask(batch, length)]


def images(batch: int) -> list[Tensor]:
    return [torch.randn(batch, 3, 224, 224)]


def picture(height: int, width: int) -> list[Tensor]:
    return [torch.rand(1, 3, height, width)]


def calibrated(module: Module, inputs: Any) -> Module:
    """Without statistics for its batch norms, a random network's activations die away."""
    module.eval()
    for norm in (each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.train().momentum = 1.0
    if any(each.training for each in module.modules()):
        with torch.no_grad():
            module(inputs)
    return module.eval()


def from_timm(name: str) -> Module:
    import timm

    return calibrated(networks.perturbed(timm.create_model(name)), *images(4))


def wav2vec2() -> Module:
    module = networks.hidden_states("wav2vec2")
    # A convolution with a weight norm cannot be stored.
    positions = module.model.encoder.pos_conv_embed
    positions.conv = torch.nn.Conv1d(768, 768, 128, padding=64, groups=16)
    return module


class Detector(Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        import torchvision

        model = torchvision.models.get_model(name, weights_backbone=None, num_classes=5)
        self.model = calibrated(model, list(torch.rand(4, 3, 320, 320)))
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (found,) = self.model([image[0]])
        return found["boxes"], found["scores"], found["labels"]


def set_attention(module: Module, kind: str) -> Module:
    """To "eager", which is written out; "sdpa"; or "unmasked", which is that with no mask tensor.

    When compiled, transformers makes a mask even where it hides nothing or is causal, and that
    sends PyTorch's attention down its slowest path.
    """
    import transformers
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    def unmasked(layer: Module, q: Tensor, k: Tensor, v: Tensor, *_: Any, **named: Any) -> Any:
        return sdpa_attention_forward(layer, q, k, v, **named | {"attention_mask": None})

    transformers.AttentionInterface.register("unmasked", unmasked)
    for each in module.modules():
        if isinstance(each, transformers.PreTrainedModel):
            each.config._attn_implementation = kind
        if hasattr(each, "fused_attn") and kind == "eager":
            each.fused_attn = False
    return module


@dataclass(frozen=True)
class Model:
    name: str
    inputs: files.Inputs
    # The shape at which it is exported, and what fresh shapes add to another.
    example: Shape
    fresh_step: Shape
    # By default, networks.hidden_states of its name.
    build: Callable[[], Module] | None = None
    # What it has in PyTorch. A file has it written out, which every runtime recognises.
    attention: str = "unmasked"

    def case(self, device: str, dtype: torch.dtype, *routes: str) -> Case:
        name = f"{self.name} {type_name(dtype)}"
        build = self.build or functools.partial(networks.hidden_states, self.name)
        module = files.stored(name + " module", lambda: build().to(dtype))

        def export(path: Path) -> None:
            from transformers import masking_utils

            # Given no mask, it looks for packed sequences, in a way that cannot be exported.
            masking_utils.find_packed_sequence_indices = lambda positions: None
            files.export(set_attention(module(), "eager"), self.inputs, self.example, dtype, path)

        return Case(
            "models",
            name,
            self.inputs,
            routes,
            [*FILE_PEERS[device], "eager", "inductor", "dynamic"],
            function=lambda: set_attention(module(), self.attention),
            file=files.File(name, export),
            dtype=dtype,
            fresh_step=self.fresh_step,
        )


def text(name: str, **fields: Any) -> Model:
    return Model(name, tokens, (2, 9), (0, 3), **fields)


def padded(name: str, architecture: str) -> Model:
    build = functools.partial(networks.hidden_states, architecture)
    return Model(name, padded_tokens, (2, 9), (0, 3), build, "sdpa")


def vision(name: str, timm_name: str) -> Model:
    return Model(name, images, (2,), (1,), functools.partial(from_timm, timm_name))


def any_picture(name: str, **fields: Any) -> Model:
    return Model(name, picture, (168, 224), (14, 14), **fields)


TINY, MINILM = text("bert-tiny"), padded("minilm", "minilm")
BERT, PADDED_BERT = text("bert-base"), padded("bert-padded", "bert-base")
# These attentions have biases or a soft cap, which the unmasked one would drop.
T5, GEMMA = text("t5-small", attention="eager"), text("gemma2-2b", attention="eager")
DEBERTA = text("deberta-v3", attention="eager")
LLAMA, GPT2 = text("llama-1b"), text("gpt2")
WHISPER = Model("whisper-small", lambda clips: [torch.randn(clips, 80, 3000)], (1,), (1,))
WAV2VEC2 = Model("wav2vec2", lambda *shape: [torch.randn(shape)], (1, 8000), (0, 800), wav2vec2)
RESNET18 = vision("resnet18", "resnet18")
VISION = [
    vision("vit-b", "vit_base_patch16_224"),
    vision("swin-t", "swin_tiny_patch4_window7_224"),
    vision("resnet50", "resnet50"),
    vision("convnext-t", "convnext_tiny"),
    vision("efficientnet-b0", "efficientnet_b0"),
    vision("mobilenet-v3", "mobilenetv3_large_100"),
    vision("regnet-y", "regnety_016"),
]
DETECTORS = {
    "faster-rcnn": "fasterrcnn_mobilenet_v3_large_320_fpn",
    "ssdlite": "ssdlite320_mobilenet_v3_large",
}


def file_only(case: Case, device: str, tolerance: float, **fields: Any) -> Case:
    """Judged by onnxruntime, and with no peer in PyTorch."""
    return replace(case, function=None, peers=FILE_PEERS[device], tolerance=tolerance, **fields)


def rewritten(source: Case, device: str, form: str, rewrite: rewrites.Rewrite) -> Case:
    name = f"{source.name.removesuffix(' f32')} {form}"
    file = files.File(name, functools.partial(rewrite, source))
    peers = FILE_PEERS[device]
    return replace(source, group="files", name=name, file=file, peers=peers, quantized=True)


def whole_models(device: str) -> Iterator[Case]:
    routes = "onnx", "torch"
    if device == "cuda":
        for model in LLAMA, GEMMA:
            yield from model.case(device, f16, *routes).at((1, 32), (2, 4096))
        yield from replace(WHISPER.case(device, f16, *routes), fresh_step=None).at((1,), (16,))
        for model in VISION:
            yield from model.case(device, f16, *routes).at((1,), (128,))
        for model in BERT, T5, PADDED_BERT, GPT2:
            yield from model.case(device, f16, *routes).at((1, 32), (64, 512))
        yield from DEBERTA.case(device, f16, "onnx").at((1, 32), (64, 256))
        yield from MINILM.case(device, f16, *routes, "c++", "opencl").at((1, 32), (64, 256))
        yield from RESNET18.case(device, f16, "onnx", "c++", "opencl").at((1,), (64,))
        yield from MINILM.case(device, f32, "onnx", "opencl").at((1, 32), (64, 256))
        yield from RESNET18.case(device, f32, "onnx", "opencl").at((1,), (64,))
    else:
        for model in VISION:
            yield from model.case(device, f32, *routes).at((1,), (8,))
        for model in BERT, T5, GPT2:
            yield from model.case(device, f32, *routes).at((1, 32), (8, 128))
        yield from DEBERTA.case(device, f32, "onnx").at((1, 32), (8, 128))
        yield from MINILM.case(device, f32, *routes, "c++").at((2, 100), (1, 32), (16, 128))
        yield from RESNET18.case(device, f32, *routes, "c++").at((1,), (8,))
    yield from TINY.case(device, f16 if device == "cuda" else f32, *routes, "c++").at((2, 16))

    yield from WAV2VEC2.case(device, f32, "onnx").at((1, 32000))
    for name in "dinov2-small", "detr":
        case = any_picture(name, attention="sdpa").case(device, f32, "onnx")
        yield from file_only(case, device, 1e-4).at((224, 224))
    for name, builder in DETECTORS.items():
        model = any_picture(name, build=functools.partial(Detector, builder))
        # Rounding may swap two boxes of nearly equal score, so only the scores are compared.
        case = file_only(model.case(device, f32, "onnx"), device, 1e-3, checked=lambda y: y[1:2])
        yield from case.at((320, 320))


def other_forms(device: str) -> Iterator[Case]:
    routes = ("onnx", "opencl") if device == "cuda" else ("onnx",)
    minilm, resnet = MINILM.case(device, f32, *routes), RESNET18.case(device, f32, *routes)
    texts = [(1, 32), (64, 256)] if device == "cuda" else [(2, 100), (16, 128)]
    batches = [(1,), (64,)] if device == "cuda" else [(1,), (8,)]

    optimized = replace(rewritten(minilm, device, "optimized", rewrites.optimized), routes=["onnx"])
    for source, form, rewrite, shapes in [
        (minilm, "int8", rewrites.dynamic_int8, texts),
        (minilm, "int4", rewrites.four_bits, texts),
        (optimized, "int8", rewrites.dynamic_int8, texts),
        (resnet, "qdq", rewrites.static_int8("QDQ"), batches),
        (resnet, "qoperator", rewrites.static_int8("QOperator"), batches),
        (TINY.case(device, f32, "onnx"), "int8", rewrites.dynamic_int8, [(2, 16)]),
    ]:
        yield from rewritten(source, device, form, rewrite).at(*shapes)
    yield from optimized.at(*texts)

    # onnxruntime computes these in f32, so its own error says nothing of what f16 allows.
    for source, shapes in (minilm, texts), (resnet, batches):
        case = file_only(rewritten(source, device, "fp16", rewrites.fp16), device, 1e-2)
        yield from replace(case, routes=["onnx"]).at(*shapes)


def phonemes(length: int) -> Tensor:
    return torch.randint(1, 100, (1, length))


def make_comparable(graph: onnx.GraphProto) -> None:
    """Kokoro's waveform follows rounding noise, so the vocoder's input becomes an output too.

    A phoneme's duration is still computed, and then held at 3 frames, so that all do the same work.
    """
    index, rounding = next(pair for pair in enumerate(graph.node) if pair[1].op_type == "Round")
    make = onnx.helper.make_node
    graph.node.insert(index, make("Clip", [rounding.input[0], "frames", "frames"], ["held"]))
    rounding.input[0] = "held"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(3, np.float32), "frames"))

    first = next(node for node in graph.node if node.name == "/decoder/decoder/generator/LeakyRelu")
    graph.output.append(files.port(first.input[0], np.float32, None))


def speech() -> Iterator[Case]:
    """Published files, since there is no configuration to build them from."""

    def case(file: files.File, inputs: files.Inputs, **fields: Any) -> Case:
        common = {"shape": (32,), "file": file, "fresh_step": (2,)}
        return Case("speech", file.name, inputs, ["onnx"], FILE_PEERS["cpu"], **common, **fields)

    def piper_inputs(length: int) -> list[Tensor]:
        """With both scales of noise at 0, its results are repeatable."""
        return [phonemes(length), torch.tensor([length]), torch.tensor([0.0, 1.0, 0.0])]

    def kokoro_inputs(length: int) -> list[Tensor]:
        return [phonemes(length), 0.1 * torch.randn(1, 256), torch.ones(1)]

    def kokoro(name: str, file: str, tolerance: float) -> Case:
        source = files.published(name, "onnx-community/Kokoro-82M-v1.0-ONNX", file, make_comparable)
        return case(source, kokoro_inputs, tolerance=tolerance, checked=lambda y: y[1:])

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    yield case(
        files.published("piper", "rhasspy/piper-voices", voice), piper_inputs, tolerance=1e-3
    )
    yield kokoro("kokoro", "onnx/model.onnx", tolerance=1e-4)
    # Each code that rounds the other way moves those of all later layers.
    yield kokoro("kokoro int8", "onnx/model_quantized.onnx", tolerance=0.3)


def cases(device: str) -> Iterator[Case]:
    yield from whole_models(device)
    yield from other_forms(device)
    if device == "cpu":
        yield from speech()
