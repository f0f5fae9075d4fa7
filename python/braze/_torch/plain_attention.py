"""Trains attention that is written out in plain operations, with no matrix of scores in memory.

Autograd's backward graph reads the probabilities. Here it computes them again, from the queries,
the keys and each row's statistics, so that all its work on them lies between matmuls and becomes
the compiler's kernels for attention's gradients. The formula on the scores stays autograd's own.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from . import dropout, internals
from .fakes import example_of, fake_of, from_tangents, reachable, same
from .operations.attention import LARGEST_HEAD, has_heads_up_to, has_quick_gradients
from .partition import is_accepted, is_size_query, is_wanted
from .statistics import add_call, add_row_statistics, converted, sizes_of
from .table import CASTS, LOWERINGS, Kind, Lowering, overloads

aten = torch.ops.aten

_SOFTMAXES = overloads("_softmax _safe_softmax")
_MATMULS = overloads("bmm baddbmm")
_COPIES = [*CASTS, *overloads("clone")]
_VIEWS = overloads("view expand alias permute unsqueeze squeeze.dim squeeze.dims")
_PRODUCTS = overloads("mul.Tensor mul.Scalar")
_CHOICES = overloads("masked_fill.Scalar where.self")

# In heads' sizes. On a CPU, shorter rows of scores are quicker to store than to compute again.
_LONG_ROW = 12


def after(x: torch.Tensor, earlier: torch.Tensor) -> torch.Tensor:
    """The first operand. Nothing that is computed from it can come before the second."""
    return x


LOWERINGS[after] = Lowering(lambda call, x, earlier: x, Kind.view)


def _is_generated(node: fx.Node) -> bool:
    return node.target in LOWERINGS and LOWERINGS[node.target].kind is Kind.generated


def _is_elementwise(node: fx.Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    is_known = is_pointwise or _is_generated(node) or node.target in (*_COPIES, *_VIEWS, *_CHOICES)
    return is_known and is_accepted(node)


def _moves_elements(node: fx.Node) -> bool:
    """Whether it is a view in which they do not keep their order."""
    if node.target not in _VIEWS:
        return False
    view, x = fake_of(node), fake_of(node.args[0])
    if node.target is not aten.permute.default:
        return not same(view.numel(), x.numel())
    axes = [axis % x.dim() for axis in list[int](node.args[1]) if not same(x.shape[axis], 1)]
    return axes != sorted(axes)


def _original(node: Any) -> Any:
    """From before any casts and reshapes."""
    while getattr(node, "target", None) in (*_COPIES, *_VIEWS) and not _moves_elements(node):
        node = node.args[0]
    return node


def _has_shape_of(x: fx.Node, other: fx.Node) -> bool:
    first, second = fake_of(x).shape, fake_of(other).shape
    return len(first) == len(second) and all(map(same, first, second))


def _number_in(argument: Any) -> Any:
    argument = _original(argument)
    is_scalar = getattr(argument, "target", None) is aten.scalar_tensor.default
    return argument.args[0] if is_scalar else argument


class _Choice(NamedTuple):
    operand: Any
    condition: Any
    # The condition's value where the operand is chosen.
    shows_where: bool


def _choice(node: Any, filler: float) -> _Choice | None:
    """If it chooses between an operand and that number."""
    if getattr(node, "target", None) not in _CHOICES:
        return None
    condition, chosen, otherwise = node.args
    if node.target is aten.masked_fill.Scalar:
        otherwise, condition, chosen = node.args
    if _number_in(chosen) == filler:
        return _Choice(otherwise, condition, False)
    return _Choice(chosen, condition, True) if _number_in(otherwise) == filler else None


def _factors(node: Any) -> Counter[Any]:
    """Nodes, numbers, and the conditions under which it is not 0."""
    node = _original(node)
    if getattr(node, "target", None) in _PRODUCTS:
        return sum(map(_factors, node.args), Counter[Any]())
    if choice := _choice(node, 0):
        return _factors(choice.operand) + Counter([(choice.condition, choice.shows_where)])
    return Counter([node])


@dataclass
class _Attention:
    product: fx.Node
    softmax: fx.Node
    result: fx.Node
    # Each is `rand_like(probabilities) >= chance`.
    masks: list[fx.Node]
    # What is computed from the product or a mask, element for element, in either direction.
    squares: set[fx.Node]
    # In the backward graph: the result's gradient, and each row's sum(gradient * probabilities).
    gradient: fx.Node
    expected: fx.Node


def _product_of(softmax: fx.Node) -> fx.Node | None:
    def as_large(node: fx.Node) -> list[fx.Node]:
        goes_on = node is softmax or (_is_elementwise(node) and not _moves_elements(node))
        operands = node.all_input_nodes if goes_on else []
        tensors = (each for each in operands if isinstance(fake_of(each), torch.Tensor))
        return [each for each in tensors if same(fake_of(each).numel(), fake_of(softmax).numel())]

    products = [each for each in reachable([softmax], as_large) if each.target in _MATMULS]
    return products[0] if len(products) == 1 else None


def _scored(product: fx.Node, softmax: fx.Node, *others: fx.Node) -> set[fx.Node]:
    """What is computed from it or from the others, element for element or by the softmax."""
    return reachable(
        [product, *others],
        lambda node: (user for user in node.users if user is softmax or _is_elementwise(user)),
    )


def matmuls_around(softmax: fx.Node) -> tuple[fx.Node, fx.Node] | None:
    """The one that gives its scores, and the first that takes its probabilities."""
    product = _product_of(softmax) if softmax.target in _SOFTMAXES else None
    readers = (user for node in _scored(softmax, softmax) for user in node.users) if product else ()
    results = [each for each in readers if each.target is aten.bmm.default]
    return (product, min(results)) if product and results else None


def _gradient_of(result: fx.Node, expected: fx.Node) -> fx.Node | None:
    """If the sum is of the weights times their gradient, which is a matmul of the result's."""
    weights, terms = _factors(result.args[0]), _factors(expected.args[0])
    others = list((terms - weights).elements())
    is_matmul = len(others) == 1 and getattr(others[0], "target", None) is aten.bmm.default
    return others[0].args[0] if is_matmul and weights <= terms else None


def _find(softmax: fx.Node, backward: Collection[fx.Node]) -> _Attention | None:
    """Nothing if anything but the matmuls and the softmax's own gradient needs all the scores."""
    scores = fake_of(softmax)
    product = _product_of(softmax)
    if product is None or softmax.args[1] not in (-1, scores.dim() - 1):
        return None

    scored = _scored(product, softmax)
    draws = {user for x in scored for user in x.users if user.target is aten.rand_like.default}
    masks = sorted(user for draw in draws for user in draw.users)
    squares = _scored(product, softmax, *masks)
    readers = {user for x in squares for user in x.users if not is_size_query(user)}
    readers -= squares | draws
    results = [each for each in readers if each not in backward]
    sums = [each for each in readers if each.target is aten.sum.dim_IntList]
    if len(results) != 1 or len(sums) != 1 or softmax not in scored:
        return None

    (result,), (expected,) = results, sums
    gradient = _gradient_of(result, expected)
    fits = (
        gradient in backward
        and scores.dtype != torch.float64
        and has_heads_up_to(LARGEST_HEAD, *fake_of([product.args[-2], result]))
        and all(x.target is aten.bmm.default and is_wanted(x) for x in readers - {expected})
        and all(x.target is aten.ge.Scalar and type(x.args[1]) is float for x in masks)
        and result.args[1] not in squares
        and same(fake_of(result.args[0]).shape[-1], scores.shape[-1])
        and [x for x in _factors(result.args[0]).elements() if x in scored] == [softmax]
    )
    if gradient and fits and all(gradient < x for x in squares | readers if x in backward):
        return _Attention(product, softmax, result, masks, squares, gradient, expected)
    return None


def _made_of_positions(graph: fx.Graph) -> set[fx.Node]:
    """The tensors that are computed from no other, as a causal mask is."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        tensors = (x for x in node.all_input_nodes if isinstance(fake_of(x), torch.Tensor))
        if _is_elementwise(node) and (_is_generated(node) or found.issuperset(tensors)):
            found.add(node)
    return found


def _is_worth_it(attention: _Attention) -> bool:
    queries, keys, values = fake_of([*attention.product.args[-2:], attention.result.args[1]])
    if keys.is_cpu:
        return example_of(keys.shape[-1]) >= _LONG_ROW * example_of(keys.shape[-2])
    return values.itemsize == 2 or has_quick_gradients(queries, values)


class _Rewriter:
    def __init__(self, attention: _Attention, backward: Collection[fx.Node]) -> None:
        self._attention, self._graph = attention, attention.softmax.graph
        self._readers = sorted(
            {user for node in attention.squares for user in node.users if user in backward}
        )
        self._backward = backward
        self._scores = attention.softmax.all_input_nodes[0]
        self._is_safe = attention.softmax.target is aten._safe_softmax.default
        self._statistics = add_row_statistics(attention.softmax)
        self._hashes = {self._draw(mask) for mask in attention.masks}
        self._copies: dict[fx.Node, fx.Node] = {}

    def run(self) -> None:
        self._sum_over_the_result()
        for reader in self._readers:
            with self._graph.inserting_before(reader):
                reader.args = fx.node.map_arg(reader.args, self._again)
                if reader.target is aten.bmm.default and reader.args[0] not in self._squares():
                    self._put_weights_first(reader)

    def _add(self, target: Any, *arguments: Any) -> fx.Node:
        return add_call(self._graph, target, *arguments)

    def _squares(self) -> set[fx.Node]:
        return self._attention.squares | set(self._copies.values())

    def _draw(self, mask: Any) -> fx.Node:
        draw, chance = mask.args
        like = draw.args[0]
        with self._graph.inserting_before(mask):
            words = dropout.draw_words(like, like, -1)
            mask.args = self._add(aten.mul.Tensor, *words), dropout.threshold(chance)
        hashes: fx.Node = mask.args[0]
        return hashes

    def _sum_over_the_result(self) -> None:
        """sum(dP * P) along the keys is sum(dO * O) along a head."""
        old = self._attention.expected
        with self._graph.inserting_before(old):
            factors = (self._attention.gradient, self._attention.result)
            terms = self._add(aten.mul.Tensor, *(converted(x, fake_of(old).dtype) for x in factors))
            total = self._add(aten.sum.dim_IntList, terms, [-1], True)
            shape = sizes_of(self._statistics[0])
            old.replace_all_uses_with(self._add(aten.view.default, total, shape))

    def _again(self, node: fx.Node) -> fx.Node:
        """A copy in the backward graph, if the node is as large as the scores."""
        is_square = node in self._attention.squares or node in self._hashes
        if not is_square or node in self._backward:
            return node
        if node not in self._copies:
            is_softmax = node is self._attention.softmax
            self._copies[node] = self._probabilities() if is_softmax else self._copy(node)
        return self._copies[node]

    def _copy(self, node: fx.Node) -> fx.Node:
        arguments = list(fx.node.map_arg(node.args, self._again))
        if node is self._attention.product or node in self._hashes:
            arguments[-1] = self._add(after, arguments[-1], self._attention.gradient)
        copy = self._graph.call_function(node.target, tuple(arguments), node.kwargs)
        copy.meta["val"] = fake_of(node)
        return copy

    def _probabilities(self) -> fx.Node:
        row_max, total = self._statistics
        share = self._add(aten.reciprocal.default, total)
        if self._is_safe:
            is_blind = self._add(aten.eq.Scalar, row_max, -math.inf)
            row_max, share = (
                self._add(aten.masked_fill.Scalar, x, is_blind, 0) for x in (row_max, share)
            )
        powers = self._add(
            aten.exp.default, self._add(aten.sub.Tensor, self._again(self._scores), row_max)
        )
        probabilities = self._add(aten.mul.Tensor, powers, share)

        # To choose 0 again where a mask has chosen -inf lets kernels skip those tiles.
        masked = _original(self._scores)
        while (mask := _choice(masked, -math.inf)) and _has_shape_of(masked, probabilities):
            hides = self._again(mask.condition)
            hides = self._add(aten.logical_not.default, hides) if mask.shows_where else hides
            probabilities = self._add(aten.masked_fill.Scalar, probabilities, hides, 0)
            masked = _original(mask.operand)
        return converted(probabilities, fake_of(self._attention.softmax).dtype)

    def _put_weights_first(self, matmul: fx.Node) -> None:
        """The keys' gradient is q' dS, and the compiler looks for dS' q."""
        left, right = (self._add(aten.permute.default, x, [0, 2, 1]) for x in matmul.args)
        turned = self._add(
            aten.permute.default, self._add(aten.bmm.default, right, left), [0, 2, 1]
        )
        matmul.target, matmul.args = aten.clone.default, (turned,)
        matmul.kwargs = {"memory_format": torch.contiguous_format}


def recompute_scores(graph: fx.Graph, *, takes_all: bool) -> None:
    backward = from_tangents(graph)
    softmaxes = [each for each in graph.nodes if each.target in _SOFTMAXES and each not in backward]
    found = filter(None, [_find(each, backward) for each in softmaxes if is_accepted(each)])
    wanted = [each for each in found if takes_all or _is_worth_it(each)]
    if not wanted:
        return

    positional = _made_of_positions(graph)
    squares = set[fx.Node]().union(*(each.squares for each in wanted))
    masks = reachable(squares, lambda node: positional.intersection(node.all_input_nodes))
    for node in masks & positional:
        internals.require_recomputing(node)
    for attention in wanted:
        _Rewriter(attention, backward).run()
    graph.eliminate_dead_code()
