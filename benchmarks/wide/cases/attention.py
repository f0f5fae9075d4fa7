"""Attention in plain tensor operations, beside PyTorch's fused kernels and FlexAttention.

A shape is the batch and the length.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from wide.case import Case, Function, program, type_name


@dataclass(frozen=True)
class Form:
    name: str
    # Of the query's index and the key's.
    visible: Callable[[Tensor, Tensor], Tensor] | None = None
    # Of the score, the head's index, the query's and the key's.
    modified: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None = None

    def written_out(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        head, query, key = (
            torch.arange(size, device=q.device) for size in (q.shape[1], q.shape[2], k.shape[2])
        )
        scores = q @ k.mT * q.shape[-1] ** -0.5
        if self.modified:
            scores = self.modified(scores, head[:, None, None], query[:, None], key).to(q.dtype)
        if self.visible:
            scores = torch.where(self.visible(query[:, None], key), scores, -torch.inf)
        return scores.softmax(-1) @ v

    def fused(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=self.visible is not None)

    def cudnn(self, *qkv: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return self.fused(*qkv)

    def flex(self, q: Tensor, k: Tensor, *_: Tensor) -> Function:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        def mask(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return self.visible(query, key)

        def score(x: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return self.modified(x, head, query, key)

        blocks = create_block_mask(mask, None, None, q.shape[2], k.shape[2], q.device)
        options = {"score_mod": score if self.modified else None, "block_mask": blocks}
        return functools.partial(torch.compile(flex_attention, dynamic=False), **options)


PLAIN = Form("plain")
CAUSAL = Form("causal", lambda query, key: key <= query)
VARIATIONS = [
    Form(
        "soft_cap_window",
        lambda query, key: (key <= query) & (query - key < 1024),
        lambda score, head, query, key: 50 * torch.tanh(score / 50),
    ),
    Form(
        "alibi",
        CAUSAL.visible,
        lambda score, head, query, key: score + torch.exp2(-0.5 * (head + 1)) * (key - query),
    ),
    Form("window", lambda query, key: (key - query < 256) & (query - key < 256)),
    Form("documents", lambda query, key: (key <= query) & (query // 600 == key // 600)),
    Form("prefix", lambda query, key: (key <= query) | (key < 100)),
]


def gradients(function: Function, _: Function) -> Function:
    def call(*inputs: Tensor) -> Any:
        *qkv, gradient = inputs
        return torch.autograd.grad(function(*(x.requires_grad_() for x in qkv)), qkv, gradient)

    return call


def cases(device: str) -> Iterator[Case]:
    on_gpu = device == "cuda"
    usual = torch.bfloat16 if on_gpu else torch.float32

    def case(
        form: Form, heads: int, size: int, dtype: torch.dtype = usual, queries: int | None = None
    ) -> Case:
        def inputs(batch: int, length: int) -> list[Tensor]:
            return [torch.randn(batch, heads, n, size) for n in (queries or length, length, length)]

        rivals = {"flex": form.flex} if on_gpu else {}
        if form in (PLAIN, CAUSAL):
            rivals = {"sdpa": lambda *_: form.fused}
            rivals |= {"cudnn": lambda *_: form.cudnn} if dtype == torch.bfloat16 else {}
        name = f"{form.name} {heads}h{size}{f' q{queries}' if queries else ''} {type_name(dtype)}"
        return program("attention", name, form.written_out, inputs, dtype, rivals=rivals)

    def through_sdpa(heads: int, size: int) -> Case:
        written = case(CAUSAL, heads, size)
        name = written.name.replace("causal", "sdpa")
        rivals = {key: rival for key, rival in written.rivals.items() if key != "sdpa"}
        return replace(written, name=name, function=lambda: CAUSAL.fused, rivals=rivals)

    def with_backward(forward: Case) -> Case:
        return replace(
            forward,
            name=forward.name.replace("sdpa", "backward").replace("causal", "written_backward"),
            inputs=lambda *shape: [*forward.inputs(*shape), forward.inputs(*shape)[0]],
            step=gradients,
            replayed=False,
        )

    long = (2, 4096) if on_gpu else (1, 2048)
    yield from case(PLAIN, 12, 64).at((1, 128), (16 if on_gpu else 1, 1500))
    yield from case(PLAIN, 3, 32).at((8192 if on_gpu else 64, 49))
    yield from case(PLAIN, 32, 128, queries=1).at((8 if on_gpu else 1, 4096))
    yield from case(CAUSAL, 32 if on_gpu else 8, 128).at((1, 128), long)
    yield from case(CAUSAL, 8, 256).at(long)
    for form in VARIATIONS:
        yield from case(form, 16 if on_gpu else 4, 128).at(long)
    yield from through_sdpa(12, 64).at((16 if on_gpu else 1, 1024))
    for forward in through_sdpa(12, 64), case(CAUSAL, 12, 64):
        yield from with_backward(forward).at((16 if on_gpu else 1, 1024))
    if on_gpu:
        yield from with_backward(through_sdpa(32, 128)).at(long)
        yield from case(PLAIN, 12, 64, torch.float32).at((16, 1024))
