"""Divides a graph into regions that Braze compiles, and calls that stay PyTorch's.

The graph's order is kept, since it is what bounds the memory in use, but for one change: a call
that needs a result of the open region waits until something needs its own, so regions grow long.
"""

import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from . import operations
from .control_flow import is_control_flow
from .fakes import SYMBOLIC, fake_of, tensors_in
from .internals import OperatorBase, OpOverload, free_unbacked_symbols, schema_of
from .table import LOWERINGS, Kind, overloads

_MOST_AXES = 8
_TYPES = {
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}
# These have no arithmetic.
_STORAGE_TYPES = {torch.float8_e4m3fn, torch.float8_e5m2}
_MOVES = overloads("clone _to_copy prims.convert_element_type copy cat embedding _scaled_mm")
_SIZE_QUERIES = overloads("sym_size.int sym_stride.int sym_numel sym_storage_offset")
# These leave PyTorch nothing to compute.
_BOOKKEEPING = overloads(
    "copy_ _local_scalar_dense _assert_async.msg _assert_scalar _assert_tensor_metadata "
    "sym_constrain_range sym_constrain_range_for_size"
)


@dataclass(eq=False)
class Region:
    device: torch.device
    nodes: list[fx.Node] = field(default_factory=list)


@dataclass
class Partition:
    """Views and arithmetic on sizes are in no step: they are repeated wherever they are used."""

    steps: list[Region | fx.Node] = field(default_factory=list)
    # The nodes that Braze lowers, and how.
    kinds: dict[fx.Node, Kind] = field(default_factory=dict)
    # The steps in which PyTorch computes tensors.
    fallbacks: list[fx.Node] = field(default_factory=list)

    @property
    def regions(self) -> list[Region]:
        return [step for step in self.steps if isinstance(step, Region)]

    def root(self, node: fx.Node) -> fx.Node:
        """The tensor whose memory it views."""
        while self.kinds.get(node) is Kind.view:
            node = node.all_input_nodes[0]
        return node

    def reads(self, node: fx.Node) -> list[fx.Node]:
        """The tensors and host numbers that it is computed from. Sizes do not count."""
        operands = node.all_input_nodes
        if self.kinds.get(node) in (Kind.generated, Kind.random):
            return [each for each in operands if is_host_number(each)]
        return [each for each in operands if not isinstance(fake_of(each), torch.SymInt | int)]


def is_size_arithmetic(node: fx.Node) -> bool:
    return (
        node.op == "call_function"
        and isinstance(fake_of(node), (*SYMBOLIC, int, float))
        and (node.target in _SIZE_QUERIES or not isinstance(node.target, OperatorBase))
        and node.target is not operator.getitem
        and not is_control_flow(node)
    )


def is_size_query(node: fx.Node) -> bool:
    return node.target in _SIZE_QUERIES


def is_host_number(node: fx.Node) -> bool:
    return isinstance(fake_of(node), torch.SymFloat | torch.SymBool | float)


def _operation_of(node: fx.Node) -> object:
    """Looks inside the wrappers that replay a generator's state or hide a mutation."""
    wrapped = (each for each in node.args if isinstance(each, OpOverload))
    return next(wrapped, node.target)


def name_of(node: fx.Node) -> str:
    operation = _operation_of(node)
    is_aten = isinstance(operation, OpOverload)
    name = str(operation) if is_aten else getattr(operation, "__name__", str(operation))
    return f"{name} in a checkpoint" if _is_replayed(node) else name


def _is_replayed(node: fx.Node) -> bool:
    return getattr(node.target, "__name__", "").endswith("_rng_state")


def describe(node: fx.Node) -> str:
    """Of a call that is left to PyTorch: its name, and the cause if Braze has the operation."""
    name = name_of(node)
    if _is_replayed(node):
        return f"{name} (the backward pass repeats its random numbers from PyTorch's generator)"
    if node.target not in LOWERINGS:
        return name

    tensors = list(tensors_in(fake_of((node.args, node.kwargs, node))))
    if oddity := next(filter(None, (_oddity_of(x, node.target) for x in tensors)), None):
        return f"{name} ({oddity})"
    if len({tensor.device for tensor in tensors if not is_host_scalar(tensor)}) > 1:
        return f"{name} (between devices)"
    mode = ", or in deterministic mode" if torch.are_deterministic_algorithms_enabled() else ""
    return f"{name} (with these types or arguments{mode})"


def is_users_own(node: fx.Node) -> bool:
    operation = _operation_of(node)
    return isinstance(operation, OpOverload) and operation.namespace not in (
        "aten",
        "prims",
    )


def _is_collective(node: fx.Node) -> bool:
    """All ranks must call them in one order, even if their graphs differ."""
    return "c10d" in getattr(node.target, "namespace", "")


def is_attention(node: fx.Node) -> bool:
    return _operation_of(node) in operations.attention.FORWARD + operations.attention.BACKWARD


def _oddity_of(tensor: torch.Tensor, operation: Any) -> str | None:
    """What keeps Braze from taking it."""
    is_moved = operation in _MOVES or LOWERINGS[operation].kind is Kind.view
    if tensor.dtype not in _TYPES and not (is_moved and tensor.dtype in _STORAGE_TYPES):
        return f"of {tensor.dtype}"
    if tensor.dim() > _MOST_AXES:
        return f"with more than {_MOST_AXES} axes"
    if tensor.layout != torch.strided:
        return f"of {tensor.layout}"
    if tensor.device.type not in ("cpu", "cuda"):
        return f"on {tensor.device.type}"
    return "of a negated view" if tensor.is_neg() else None


def is_host_scalar(tensor: torch.Tensor) -> bool:
    return bool(tensor.dim() == 0 and tensor.is_cpu)


def device_of(node: fx.Node) -> torch.device:
    return next(tensors_in(fake_of(node))).device


def is_accepted(node: fx.Node) -> bool:
    """By its operation's lowering."""
    if node.target not in LOWERINGS:
        return False
    positional, named = fake_of(node.args), fake_of(node.kwargs)
    operands, results = list(tensors_in((positional, named))), list(tensors_in(fake_of(node)))
    return (
        len(results) > 0
        and not any(_oddity_of(x, node.target) for x in operands + results)
        and all(x.device == results[0].device or is_host_scalar(x) for x in operands)
        and not any(isinstance(x, complex) for x in (*positional, *named.values()))
        and not named.get("pin_memory")
        and LOWERINGS[node.target].accepts(fake_of(node), *positional, **named)
    )


def is_wanted(node: fx.Node) -> bool:
    """Whether it is accepted, and PyTorch's kernel is not known to be faster."""
    return is_accepted(node) and not LOWERINGS[node.target].is_slower(
        fake_of(node), *fake_of(node.args), **fake_of(node.kwargs)
    )


class _Partitioner:
    def __init__(self, graph: fx.Graph, takes_all: bool) -> None:
        self._takes_all = takes_all
        self._uses_gpu = any(t.is_cuda for node in graph.nodes for t in tensors_in(fake_of(node)))
        self._known_sizes: set[object] = set()

        self.partition = Partition()
        self._region: Region | None = None
        self._in_region: set[fx.Node] = set()
        # The calls that come after the open region, as an ordered set.
        self._waiting: dict[fx.Node, None] = {}

    def add(self, node: fx.Node) -> None:
        is_call = node.op == "call_function"
        fakes = [each for each in (fake_of(node), *tensors_in(fake_of(node))) if _has_sizes(each)]
        new_sizes = free_unbacked_symbols(fakes) - self._known_sizes
        if is_size_arithmetic(node):
            return
        self._known_sizes.update(new_sizes)
        if not is_call:
            return

        kind = None if new_sizes else self._kind_of(node)
        if kind is None:
            self._add_call(node, urgent=bool(new_sizes) or isinstance(fake_of(node), SYMBOLIC))
            return
        self.partition.kinds[node] = kind
        if kind is not Kind.view:
            self._add_to_region(node)

    def close(self) -> None:
        if self._region is not None:
            self.partition.steps.append(self._region)
        self.partition.steps += self._waiting
        self._region, self._in_region, self._waiting = None, set(), {}

    def _kind_of(self, node: fx.Node) -> Kind | None:
        if node.target is operator.getitem:
            return self.partition.kinds.get(node.all_input_nodes[0])

        lowering = LOWERINGS.get(node.target)
        if lowering is None or self._is_host_work(node):
            return None
        if is_attention(node) and not operations.attention.is_inference(node):
            return None
        return lowering.kind if (is_accepted if self._takes_all else is_wanted)(node) else None

    def _is_host_work(self, node: fx.Node) -> bool:
        """Beside a GPU, single numbers are not worth a program on the CPU."""
        tensors = tensors_in(fake_of((node, node.args, node.kwargs)))
        return self._uses_gpu and all(map(is_host_scalar, tensors))

    def _roots(self, node: fx.Node) -> Iterator[fx.Node]:
        return map(self.partition.root, self.partition.reads(node))

    def _add_to_region(self, node: fx.Node) -> None:
        needs_call = any(root in self._waiting for root in self._roots(node))
        is_part = node.target is operator.getitem
        if self._region and not is_part and (needs_call or self._region.device != device_of(node)):
            self.close()
        if is_part and node.args[0] not in self._in_region:
            regions = reversed(self.partition.regions)
            next(each for each in regions if node.args[0] in each.nodes).nodes.append(node)
            return

        self._region = self._region or Region(device_of(node))
        self._region.nodes.append(node)
        self._in_region.add(node)

    def _add_call(self, node: fx.Node, *, urgent: bool) -> None:
        """An urgent call gives numbers on which any later node may depend."""
        is_work = node.target is not operator.getitem and node.target not in _BOOKKEEPING
        if is_work and not (self._is_host_work(node) or is_control_flow(node)):
            self.partition.fallbacks.append(node)

        mutates = isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable
        late = any(root in self._in_region or root in self._waiting for root in self._roots(node))
        if late or mutates or (self._waiting and (node.is_impure() or _is_collective(node))):
            self._waiting[node] = None
            if urgent or mutates:
                self.close()
        else:
            self.partition.steps.append(node)


def _has_sizes(fake: object) -> bool:
    return isinstance(fake, (torch.Tensor, *SYMBOLIC))


def partition(graph: fx.Graph, *, takes_all: bool, cuts: Collection[fx.Node] = ()) -> Partition:
    """With `takes_all`, regions also get the operations that PyTorch runs faster."""
    partitioner = _Partitioner(graph, takes_all)
    for node in graph.nodes:
        if node in cuts:
            partitioner.close()
        partitioner.add(node)
    partitioner.close()
    return partitioner.partition
