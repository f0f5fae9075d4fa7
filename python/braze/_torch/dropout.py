"""Dropout on attention's probabilities, whose mask is too large to store or to draw bit by bit.

Each row and each column draws a word, and an element is kept if the product of its two words is at
least a threshold. That is Dietzfelbinger's multiply-shift hash: along any row or column the
products are independent and uniform. The backward pass saves only the words.
"""

from typing import Any

import torch
from torch import fx

from .fakes import fake_of
from .statistics import add_call, converted, sizes_of

aten = torch.ops.aten

_WORDS = 2**32


def _random_words(like: fx.Node, shape: list[Any]) -> fx.Node:
    graph, options = like.graph, {"dtype": torch.float64, "device": fake_of(like).device}
    fractions = add_call(graph, aten.rand.default, shape, **options)
    centred = add_call(graph, aten.sub.Tensor, fractions, 0.5)
    return converted(add_call(graph, aten.mul.Tensor, centred, _WORDS), torch.int32)


def draw_words(rows: fx.Node, columns: fx.Node, axis: int) -> tuple[fx.Node, fx.Node]:
    """For all but the last axis of one tensor, and for that axis of another."""
    shapes = [*sizes_of(rows)[:-1], 1], [sizes_of(columns)[axis]]
    return _random_words(rows, shapes[0]), _random_words(columns, shapes[1])


def threshold(chance: float) -> int:
    """Of a signed product, below which its element is dropped."""
    return min(round(chance * _WORDS), _WORDS - 1) - _WORDS // 2
