"""Writes the Python function that runs a partitioned graph, as an FX graph of its own."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import fx

from . import internals, overlap
from .fakes import SYMBOLIC, expression_of, fake_of, is_dense, same, tensors_in
from .in_place import find_updates
from .partition import Partition, Region, device_of, is_host_number, is_size_query
from .region import Settings, compile_region, contents
from .table import Kind

_SEED_LIMIT = 2**63 - 1


def _trace_uses(
    results: set[fx.Node], partition: Partition
) -> tuple[dict[Region, list[fx.Node]], dict[Region | fx.Node, list[fx.Node]]]:
    """The tensors of each region that something outside it reads, and what each step reads."""
    needed, outputs = set(results), {}
    reads: dict[Region | fx.Node, list[fx.Node]] = {}
    for step in reversed(partition.steps):
        if isinstance(step, Region):
            outputs[step] = [node for node in step.nodes if node in needed]
            reads[step] = contents(partition, step, outputs[step])[0]
        else:
            reads[step] = partition.reads(step)
        needed.update(map(partition.root, reads[step]))
    return outputs, reads


def _function_of(expression: sympy.Basic, symbols: list[sympy.Symbol]) -> Callable[..., Any]:
    body = internals.PythonPrinter().doprint(expression)
    source = f"lambda {', '.join(map(str, symbols))}: {body}"
    function: Callable[..., Any] = eval(source, {"math": math, "torch": torch})
    function.__name__, function.__module__ = "evaluate", __name__
    return function


def _to_device(number: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """The number travels as a kernel's argument: nothing waits, and a CUDA graph can hold it."""
    value = number.item() if isinstance(number, torch.Tensor) else number
    return torch.full((), value, dtype=dtype, device=device)


def _gpu_allocator(index: int) -> Any:
    """PyTorch's shortcut skips the dispatcher, but serves only the current GPU."""
    if index == internals.current_gpu():
        return internals.empty_strided_cuda
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=index
    )


class _Writer:
    def __init__(self, module: fx.GraphModule, partition: Partition, settings: Settings) -> None:
        self._settings = settings
        self._module = module
        self._partition = partition

        self.graph = fx.Graph()
        self.attributes: dict[str, Any] = {}
        # What stands in the new graph for a node of the old, or for a size.
        self._values: dict[fx.Node, Any] = {}
        self._numbers: dict[sympy.Basic, Any] = {}
        self._askable: dict[sympy.Basic, tuple[fx.Node, str, tuple[int, ...]]] = {}
        self._allocated: set[fx.Node] = set()
        self._on_device: dict[tuple[fx.Node, torch.device], fx.Node] = {}
        self._seeds: dict[torch.device, fx.Node] = {}
        self._allocators: dict[int, fx.Node] = {}

        random = [node for node, kind in partition.kinds.items() if kind is Kind.random]
        self._seed_places = {node: sympy.Dummy(integer=True, nonnegative=True) for node in random}
        self._numbers.update({self._seed_places[node]: i for i, node in enumerate(random)})

    def copy(self, node: fx.Node) -> Any:
        copied = self.graph.node_copy(node, self._value)
        copied.meta, copied.type = {}, None
        if node.op == "get_attr":
            assert isinstance(node.target, str)
            self.attributes[node.target] = operator.attrgetter(node.target)(self._module)
        self._learn_sizes(copied, fake_of(node))
        self._values[node] = copied
        return copied

    def check_overlap(self, written: list[fx.Node], others: list[fx.Node]) -> None:
        if written and len(written + others) > 1:
            self._call(overlap.check, tuple(map(self._value, written + others)), len(written))

    def call_region(
        self, region: Region, outputs: list[fx.Node], updates: Mapping[fx.Node, fx.Node]
    ) -> None:
        if all(same(fake_of(node).numel(), 0) for node in outputs):
            self._destinations(outputs, updates)
            return

        compiled = compile_region(
            self._partition, region, outputs, self._seed_places, self._settings
        )
        inputs = [self._input(node, region.device) for node in compiled.inputs]
        if compiled.takes_seeds:
            inputs.append(self._seeds_on(region.device))
        sizes = [self._number(size) for size in compiled.sizes]
        results = self._destinations(outputs, updates)

        name = f"program_{len(self.attributes)}"
        self.attributes[name] = self._settings.wrap(compiled.program)
        arguments = (self.graph.get_attr(name), tuple(inputs), tuple(sizes), tuple(results))
        self.graph.call_method("run", arguments)

    def _learn_sizes(self, value: fx.Node, fake: Any) -> None:
        if isinstance(fake, SYMBOLIC):
            self._numbers.setdefault(expression_of(fake), value)
        elif isinstance(fake, torch.Tensor) and fake.layout == torch.strided:
            questions: list[tuple[str, tuple[int, ...], Any]]
            questions = [("storage_offset", (), fake.storage_offset())]
            questions += (("size", (axis,), size) for axis, size in enumerate(fake.shape))
            questions += (("stride", (axis,), size) for axis, size in enumerate(fake.stride()))
            for method, arguments, answer in questions:
                if expression_of(answer).is_Symbol:
                    self._askable.setdefault(expression_of(answer), (value, method, arguments))

    def _number(self, expression: sympy.Basic) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._numbers:
            self._numbers[expression] = self._evaluate(expression)
        return self._numbers[expression]

    def _evaluate(self, expression: sympy.Basic) -> Any:
        if expression.is_Symbol:
            tensor, method, arguments = self._askable[expression]
            return self.graph.call_method(method, (tensor, *arguments))

        symbols = sorted(expression.free_symbols, key=str)
        return self._call(_function_of(expression, symbols), *map(self._number, symbols))

    def _numbers_of(self, sizes: Any) -> tuple[Any, ...]:
        return tuple(self._number(expression_of(size)) for size in sizes)

    def _value(self, node: fx.Node) -> Any:
        """Views and sizes are written when they are first needed."""
        if node in self._values:
            return self._values[node]
        fake = fake_of(node)
        if is_size_query(node):
            return self._number(expression_of(fake))

        root = self._partition.root(node)
        if root not in self._allocated or not isinstance(fake, torch.Tensor):
            return self.copy(node)

        # Its strides are known, so any chain of views is one step.
        offset = expression_of(fake.storage_offset()) - expression_of(
            fake_of(root).storage_offset()
        )
        layout = (self._numbers_of(fake.shape), self._numbers_of(fake.stride()))
        arguments = (self._values[root], *layout, self._number(offset))
        self._values[node] = self._call(internals.reinterpret_tensor, *arguments)
        return self._values[node]

    def _input(self, node: fx.Node, device: torch.device) -> Any:
        fake = fake_of(node)
        if not is_host_number(node) and device_of(node) == device:
            return self._value(node)
        if (node, device) not in self._on_device:
            dtype = torch.bool if isinstance(fake, torch.SymBool) else torch.float64
            arguments = (self._value(node), getattr(fake, "dtype", dtype), device)
            self._on_device[node, device] = self._call(_to_device, *arguments)
        return self._on_device[node, device]

    def _seeds_on(self, device: torch.device) -> fx.Node:
        """One draw from PyTorch's generator serves the whole graph."""
        if device not in self._seeds:
            shape = (len(self._seed_places),)
            self._seeds[device] = self._call(torch.randint, _SEED_LIMIT, shape, device=device)
        return self._seeds[device]

    def _destinations(
        self, outputs: list[fx.Node], updates: Mapping[fx.Node, fx.Node]
    ) -> list[Any]:
        return [
            self._update(updates[node]) if node in updates else self._allocate(node)
            for node in outputs
        ]

    def _update(self, copy: fx.Node) -> Any:
        target, result = copy.all_input_nodes
        self._values[result] = self._values[copy] = self._values[target]
        return self._values[target]

    def _allocate(self, node: fx.Node) -> fx.Node:
        fake = next(tensors_in(fake_of(node)))
        shape = self._numbers_of(fake.shape)
        if is_dense(fake):
            self._allocated.add(node)
            tensor = self._empty(fake.device, shape, self._numbers_of(fake.stride()), fake.dtype)
        else:
            tensor = self._call(torch.empty, shape, dtype=fake.dtype, device=fake.device)
        self._values[node] = tensor
        return tensor

    def _empty(self, device: torch.device, *layout: Any) -> fx.Node:
        if device.type == "cpu":
            return self._call(internals.empty_strided_cpu, *layout)
        if device.index not in self._allocators:
            self._allocators[device.index] = self._call(_gpu_allocator, device.index)
        return self.graph.call_method("__call__", (self._allocators[device.index], *layout))

    def _call(self, function: Callable[..., Any], *positional: Any, **named: Any) -> fx.Node:
        return self.graph.call_function(function, positional, named)


def write(
    module: fx.GraphModule, partition: Partition, settings: Settings, *, is_inference: bool
) -> Callable[[list[Any]], Any]:
    """The function empties the list of its arguments, so each is freed after its last use."""
    results = set(map(partition.root, partition.reads(module.graph.output_node())))
    outputs, reads = _trace_uses(results, partition)
    # What is saved for the backward graph must not change with an input.
    updates = find_updates(partition, reads, protected=set() if is_inference else results)
    spared = set(updates.values())

    writer = _Writer(module, partition, settings)
    for node in module.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            writer.copy(node)
    writer.check_overlap(*overlap.written_and_other_inputs(module.graph))
    for step in partition.steps:
        if isinstance(step, Region):
            writer.call_region(step, outputs[step], updates)
        elif step not in spared:
            writer.copy(step)
    writer.copy(module.graph.output_node())
    return internals.boxed_function(writer.attributes, writer.graph)
