"""Attention and its gradients, as matmuls in which the compiler finds its own kernels."""

import math
from typing import Any

import torch
from torch import Tensor, fx

from ... import _functions as bz
from ..._tracing import Value
from ..fakes import expression_of, fake_of, same
from ..table import (
    LOWERINGS,
    Call,
    Kind,
    Lowering,
    arrange,
    convert,
    lowers,
    named_arguments,
    overloads,
    positions,
    stretch,
    wide,
)
from .matmuls import is_on_hopper, matmul

_NAMES = (
    "_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention "
    "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention"
)
FORWARD = overloads(_NAMES)
BACKWARD = overloads(" ".join(f"{name}_backward" for name in _NAMES.split()))

# For other heads, the compiler would store the scores.
LARGEST_HEAD = 256
# In f32, the gradients beat PyTorch's up to these.
_LARGEST_CPU_HEAD = 128
_LARGEST_GPU_HEAD = 64


def operands_of(operation: Any, positional: Any, named: Any) -> tuple[Any, ...]:
    """The query, the key, the value, the bias, whether it is causal, and the scale."""
    given = named_arguments(operation, positional, named)
    bias = given.get("attn_mask", given.get("attn_bias"))
    options = bool(given.get("is_causal")), given.get("scale")
    return given["query"], given["key"], given["value"], bias, *options


def dropout_of(node: fx.Node) -> float:
    return float(named_arguments(node.target, node.args, node.kwargs).get("dropout_p", 0))


def is_inference(node: fx.Node) -> bool:
    """Whether it has no dropout, and only its first result is read."""
    return not dropout_of(node) and not any(user.args[1] != 0 and user.users for user in node.users)


def _transposed(x: Value) -> Value:
    return arrange(x, (0, 1, 3, 2))


class _Attention:
    """In f32 at least, with a key and a value for each head of the query."""

    def __init__(
        self,
        query: Value,
        key: Value,
        value: Value,
        bias: Value | None,
        causal: bool,
        scale: Any,
        dropout: tuple[Value, Value, int, float] | None = None,
    ) -> None:
        """Dropout is the words of the rows and the columns, a threshold, and the chance."""
        dtype = wide(query.dtype)
        self.query = convert(query, dtype)
        self.key, self.value = (self._for_each_head(convert(x, dtype)) for x in (key, value))
        width = convert(query.shape[-1], dtype)
        self.scale = bz.rsqrt(width) if scale is None else convert(scale, dtype)

        scores = matmul(self.query, _transposed(self.key)) * self.scale
        if bias is not None:
            scores += stretch(convert(bias, dtype), scores.shape)
        self.scores, self._is_causal, self._dropout = scores, causal, dropout

    def dropped(self, x: Value) -> Value:
        if self._dropout is None:
            return x
        rows, columns, threshold, chance = self._dropout
        is_kept = stretch(rows, x.shape) * stretch(columns, x.shape) >= threshold
        return x * bz.where(is_kept, convert(1 / (1 - chance) if chance < 1 else 0, x.dtype), 0)

    def masked(self, x: Value, hidden: float) -> Value:
        """Kernels skip the tiles that this hides."""
        if not self._is_causal:
            return x
        rows, columns = (stretch(positions(x.shape, axis), x.shape) for axis in (2, 3))
        return bz.where(columns <= rows, x, hidden)

    def _for_each_head(self, x: Value) -> Value:
        batch, heads = self.query.shape[:2]
        shape = [batch, x.shape[1], heads // x.shape[1], *x.shape[2:]]
        return stretch(bz.expand_dims(x, 2), shape).reshape([batch, heads, *x.shape[2:]])


def _attention(call: Call, *operands: Any) -> list[Value]:
    """A row that sees no key gives zeros."""
    attention = _Attention(*operands)
    scores = attention.masked(attention.scores, -math.inf)
    row_max = bz.max(scores, -1, keepdims=True)
    total = bz.sum(bz.exp(scores - row_max), -1, keepdims=True)

    is_blind = row_max == -math.inf
    result = matmul(attention.dropped(bz.where(is_blind, 0, bz.softmax(scores))), attention.value)
    return [result, bz.where(is_blind, 0, -(row_max + bz.log(total)))]


def _gradients(
    call: Call, gradient: Value, result: Value, shift: Value, *operands: Any
) -> list[Value]:
    """Each row's terms are added to a multiple of a matmul, which is one instruction."""
    attention = _Attention(*operands)
    scores, dtype = attention.scores, attention.scores.dtype
    shape = [*scores.shape[:3], attention.value.shape[3]]
    gradient, result = (stretch(convert(x, dtype), shape) for x in (gradient, result))

    probabilities = attention.masked(bz.exp(scores + stretch(shift, scores.shape)), 0)
    expected = bz.sum(gradient * result * -attention.scale, -1, keepdims=True)
    dweights = stretch(matmul(gradient, _transposed(attention.value)), scores.shape)
    dscores = probabilities * (attention.dropped(dweights) * attention.scale + expected)

    def summed_over_sharers(weights: Value, x: Value, shared: Value) -> Value:
        each = convert(matmul(_transposed(weights), x), call.dtype)
        batch, heads, *matrix = each.shape
        grouped = each.reshape([batch, shared.shape[1], heads // shared.shape[1], *matrix])
        return bz.sum(grouped, 2)

    _, key, value, *_ = operands
    return [
        matmul(dscores, attention.key),
        summed_over_sharers(dscores, attention.query, key),
        summed_over_sharers(attention.dropped(probabilities), gradient, value),
    ]


def has_heads_up_to(limit: int, *tensors: Tensor) -> bool:
    sizes = (expression_of(x.shape[-1]) for x in tensors)
    return all(size.is_Integer and size <= limit for size in sizes)


def _is_slower(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *others: Any
) -> bool:
    """On other GPUs, PyTorch has tuned kernels for all but a mask."""
    if query.dtype == torch.float64 or not has_heads_up_to(LARGEST_HEAD, query, value):
        return True
    is_masked = bias is not None and query.itemsize == 2
    return not (query.is_cpu or is_on_hopper(query) or is_masked)


def has_quick_gradients(query: Tensor, value: Tensor) -> bool:
    """Where they are known to beat PyTorch's."""
    if query.is_cpu:
        return query.itemsize == 4 and has_heads_up_to(_LARGEST_CPU_HEAD, query, value)
    if query.itemsize == 2:
        return is_on_hopper(query) and has_heads_up_to(LARGEST_HEAD, query, value)
    is_aligned = all(same(x.shape[-1] % 8, 0) for x in (query, value))
    is_small = has_heads_up_to(_LARGEST_GPU_HEAD, query, value)
    return query.itemsize == 4 and is_on_hopper(query) and is_aligned and is_small


def trains_quicker(node: fx.Node) -> bool:
    query, _, value, *_ = operands_of(node.target, *fake_of((node.args, node.kwargs)))
    return has_quick_gradients(query, value)


def _register(operation: Any, name: str) -> None:
    """For inference. It has only the first result, and no dropout."""

    def lower(call: Call, *positional: Any, **named: Any) -> list[Value]:
        return _attention(call, *operands_of(operation, positional, named))[:1]

    def is_plain(result: Any, *positional: Any, **named: Any) -> bool:
        given = named_arguments(operation, positional, named)
        # This kernel alone puts a causal mask in the lower right corner.
        is_shifted = name.endswith("flash_attention") and given.get("is_causal")
        is_square = same(given["query"].shape[-2], given["key"].shape[-2])
        return is_square or not is_shifted

    def is_slower(result: Any, *positional: Any, **named: Any) -> bool:
        return _is_slower(*operands_of(operation, positional, named))

    lowers(name, when=is_plain, is_slower=is_slower)(lower)


for _operation, _name in zip(FORWARD, _NAMES.split(), strict=True):
    _register(_operation, _name)


# PyTorch's kernels each save their statistics in a form of their own. So a joint graph gets these
# two in place of a forward and a backward one. They are always compiled.


def attention_with_statistics(*operands: Any) -> None:
    """Stands for the result, and minus the logarithm of each row's sum of exponentials."""


def attention_gradients(gradient: Tensor, result: Tensor, shift: Tensor, *operands: Any) -> None:
    """Stands for those of the query, the key and the value."""


LOWERINGS[attention_with_statistics] = Lowering(_attention, Kind.work)
LOWERINGS[attention_gradients] = Lowering(_gradients, Kind.work)
