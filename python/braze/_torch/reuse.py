"""Finds a program that already serves a region.

The layers of a model are mostly the same region. And PyTorch traces a function again when a size
is 0 or 1, although the program of the first trace is right for those too.
"""

import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from .. import _core
from .fakes import Order, example_of, expression_of, fake_of, order_of, stored_order, tensors_in
from .internals import statically_known_true
from .provenance import line_of

Substitution = dict[sympy.Basic, sympy.Basic]


@dataclass(frozen=True)
class _Number:
    expression: sympy.Expr
    example: int
    # Which of "not negative", "not positive" and "negative" a lowering could rely on.
    signs: frozenset[int] = frozenset()


@dataclass(frozen=True)
class _Layout:
    order: Order
    # The axes whose place in the order matters.
    moving: frozenset[int]

    def serves(self, other: "_Layout") -> bool:
        mine, theirs = ([a for a in each.order if a in other.moving] for each in (self, other))
        return mine == theirs


@dataclass(frozen=True)
class Signature:
    """All that the lowering of a region depends on."""

    # Without any integer: those are in `numbers`.
    structure: Hashable
    numbers: list[_Number]
    layouts: list[_Layout]


# For each program, the region that it was made for and the sizes that a call passes.
_known: weakref.WeakKeyDictionary[_core.Region, tuple[Signature, list[sympy.Expr]]]
_known = weakref.WeakKeyDictionary()


def _layout(tensor: torch.Tensor, order: Order) -> _Layout:
    sizes = [expression_of(size) for size in tensor.shape]
    return _Layout(order, frozenset(a for a, n in enumerate(sizes) if n != 1 and 0 not in sizes))


def describe(
    inputs: Sequence[fx.Node],
    lowered: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    seed_places: Mapping[fx.Node, sympy.Symbol],
    mode: str,
) -> Signature:
    places = {node: place for place, node in enumerate([*inputs, *lowered])}
    numbers: list[_Number] = []

    def argument(given: Any) -> Hashable:
        fake = fake_of(given) if isinstance(given, fx.Node) else given
        if isinstance(fake, int | torch.SymInt) and not isinstance(fake, bool):
            known = map(statically_known_true, (fake >= 0, fake <= 0, fake < 0))
            signs = frozenset(index for index, holds in enumerate(known) if holds)
            numbers.append(_Number(expression_of(fake), example_of(fake), signs))
            return int
        if isinstance(given, list | tuple):
            return tuple(map(argument, given))
        return (places.get(given),) if isinstance(given, fx.Node) else repr(given)

    def results(node: fx.Node) -> Iterator[Hashable]:
        yield type(fake_of(node)).__name__
        for tensor in tensors_in(fake_of(node)):
            numbers.extend(_Number(expression_of(size), example_of(size)) for size in tensor.shape)
            yield tensor.dtype, tensor.dim(), tensor.device
        if node in seed_places:
            numbers.append(_Number(seed_places[node], -len(numbers)))
            yield len(seed_places)

    structure = (
        mode,
        tuple(tuple(results(node)) for node in places),
        tuple((node.target, argument([node.args, *node.kwargs.items()])) for node in lowered),
        tuple(places[node] for node in outputs),
        # A program's errors and profiles name them.
        tuple(map(line_of, lowered)),
    )
    layouts = [_layout(x, order_of(x)) for x in tensors_in(fake_of(inputs))]
    layouts += (_layout(x, stored_order(x)) for x in tensors_in(fake_of(outputs)))
    return Signature(structure, numbers, layouts)


def _match(old: Signature, new: Signature) -> Substitution | None:
    """Values for the old region's symbols that make it the new one."""
    if old.structure != new.structure or not all(map(_Layout.serves, old.layouts, new.layouts)):
        return None

    pairs = dict.fromkeys(zip(old.numbers, new.numbers, strict=True))
    values = {a.expression: b.expression for a, b in pairs if a.expression.is_Symbol}
    for symbol, value in values.items():
        # Any other constant is worth a program that knows it.
        if (value.is_Integer and value > 1) or (symbol.is_nonnegative and not value.is_nonnegative):
            return None

    # Sizes that were equal may have been so by a guard, on which the lowering relied.
    became: dict[int, _Number] = {}
    for a, b in pairs:
        if not (a.signs <= b.signs and a.expression.free_symbols <= values.keys()):
            return None
        if _substitute(a.expression, values) != b.expression:
            return None
        if not a.expression.is_Integer and became.setdefault(a.example, b).example != b.example:
            return None
    return values


def _substitute(expression: sympy.Expr, values: Substitution) -> sympy.Expr:
    try:
        return expression.xreplace(values)
    except ZeroDivisionError:
        return sympy.nan


def find(signature: Signature) -> tuple[_core.Region, list[sympy.Expr]] | None:
    for program, (known, sizes) in list(_known.items()):
        if (values := _match(known, signature)) is not None:
            return program, [_substitute(size, values) for size in sizes]
    return None


def remember(signature: Signature, program: _core.Region, sizes: list[sympy.Expr]) -> None:
    _known[program] = signature, sizes
