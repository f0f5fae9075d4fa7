"""The back end of torch.compile, which PyTorch finds through the package's entry point.

AOTAutograd traces with `decompositions`, and `recomputation` divides the trace into a forward and a
backward graph. Then, for each graph:

    partition    divides it into regions that Braze compiles and calls that stay PyTorch's
    region       lowers a region to a Braze program, by the table that `operations` fills
    host         writes the Python function that allocates the results and makes those calls
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from .._core import ErrorKind, Profile, Region
from .._error import Error
from .._explain import Explanation
from . import (
    constant_results,
    control_flow,
    decompositions,
    freezing,
    head_start,
    host,
    internals,
    memory,
    overlap,
    traces,
)
from .fakes import fill_in_fakes
from .head_sizes import specialize_heads
from .layouts import keep_rows_contiguous
from .modes import MODES
from .operations.windows import merge_assignments
from .partition import Partition, describe, is_attention, is_users_own, name_of, partition
from .recomputation import partition_joint
from .region import Settings

_OPTIONS = {"fallback": True, "freeze": False}


@dataclasses.dataclass(frozen=True)
class Compiler:
    fallback: bool = True
    freeze: bool = False
    mode: str = "default"
    observe: Callable[[Partition], None] = lambda parts: None
    wrap: Callable[[Region], Any] = lambda program: program

    def __call__(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        return constant_results.compile_without_them(
            module, lambda m: self._trace(m, example_inputs)
        )

    def _trace(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        decompositions.replace_early(module)
        weights = internals.places_of_weights(module.graph) if self.freeze else set()
        trace = internals.aot_autograd(
            fw_compiler=self.compile_graph,
            bw_compiler=functools.partial(self.compile_graph, is_backward=True),
            inference_compiler=functools.partial(
                self.compile_graph, is_inference=True, weights=weights
            ),
            decompositions=decompositions.table(),
            partition_fn=functools.partial(partition_joint, takes_all=not self.fallback),
            keep_inference_input_mutations=True,
        )
        compiled = trace(module, overlap.set_apart(example_inputs))
        return overlap.with_fallback(compiled, module) if self.fallback else compiled

    def compile_graph(
        self,
        module: fx.GraphModule,
        example_inputs: Sequence[Any] = (),
        *,
        is_inference: bool = False,
        is_backward: bool = False,
        weights: Collection[int] = (),
    ) -> Callable[..., Any]:
        """`weights` has the places of those to freeze, among Dynamo's inputs."""
        control_flow.compile_subgraphs(module, self.compile_graph)
        fill_in_fakes(module.graph)
        merge_assignments(module.graph)
        cuts: set[fx.Node] = set()
        if is_inference:
            specialize_heads(module.graph)
            keep_rows_contiguous(module.graph)
        elif is_backward:
            memory.widen_where_needed(module.graph)
            memory.widen_at_the_end(module.graph)
            cuts = memory.find_cuts(module.graph)
            memory.sum_with_the_loss(module.graph, cuts)
        else:
            cuts = head_start.find_cuts(module.graph)
        parts = partition(module.graph, takes_all=not self.fallback, cuts=cuts)
        self.observe(parts)

        lacking = {describe(n) for n in parts.fallbacks if not (is_users_own(n) or is_attention(n))}
        if lacking and not self.fallback:
            names = ", ".join(sorted(lacking))
            raise Error(f"fallback is off, and Braze cannot compile {names}", ErrorKind.unsupported)

        def write(constants: Mapping[fx.Node, torch.Tensor]) -> Callable[..., Any]:
            return host.write(
                module, parts, Settings(constants, self.mode, self.wrap), is_inference=is_inference
            )

        return freezing.frozen(module.graph, weights, write)


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    settings = {**_OPTIONS, **(options or {})}
    if mode not in (None, *MODES):
        raise Error(f"torch.compile: the mode '{mode}' is none of {', '.join(MODES)}")
    if settings.keys() != _OPTIONS.keys() or not all(type(x) is bool for x in settings.values()):
        known = " and ".join(map(repr, _OPTIONS))
        raise Error(f"torch.compile: Braze's options are {known}, True or False: {options}")
    return Compiler(**settings, mode=mode or "default")(module, example_inputs)


def _try_once(
    compiler: Compiler, function: Callable[..., Any], /, *positional: Any, **named: Any
) -> None:
    with (
        internals.backward_compiled_at_once(),
        torch.compiler.set_stance("default"),
        traces.forgotten_afterwards(function),
    ):
        torch.compile(function, backend=compiler)(*positional, **named)


@dataclasses.dataclass(frozen=True)
class _Profiled:
    profile: Profile
    program: Region

    def run(self, *arguments: Any) -> None:
        self.profile.add(self.program, *arguments)
        self.program.run(*arguments)


def profile(function: Callable[..., Any], /, *positional: Any, **named: Any) -> str:
    steps = Profile()
    _try_once(Compiler(wrap=functools.partial(_Profiled, steps)), function, *positional, **named)
    return str(steps)


def explain(function: Callable[..., Any], /, *positional: Any, **named: Any) -> Explanation:
    graphs: list[Partition] = []
    _try_once(Compiler(observe=lambda parts: graphs.append(parts)), function, *positional, **named)

    regions = [region for parts in graphs for region in parts.regions]
    fallbacks = collections.Counter(name_of(node) for parts in graphs for node in parts.fallbacks)
    return Explanation(
        graphs=len(graphs),
        programs=len(regions),
        operations=sum(len(region.nodes) for region in regions),
        fallbacks=dict(fallbacks.most_common()),
    )
