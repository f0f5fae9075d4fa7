"""All that the back end uses of PyTorch beyond its public interface. No other file may.

Any release may change these names, so each is looked up when this file is loaded. The messages
then name the release.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from .._core import ErrorKind
from .._error import Error

__all__ = [
    "CleanDiv",
    "FloorDiv",
    "Max",
    "Mod",
    "OpOverload",
    "OperatorBase",
    "PowByNatural",
    "PythonMod",
    "PythonPrinter",
    "aot_autograd",
    "detect_fake_mode",
    "empty_strided_cpu",
    "empty_strided_cuda",
    "free_unbacked_symbols",
    "get_decompositions",
    "must_recompute",
    "reinterpret_tensor",
    "reset_code",
    "statically_known_true",
    "tree_leaves",
    "tree_map",
]

OLDEST, NEWEST_TESTED = "2.11", "2.16"


def _refusal(cause: str) -> Error:
    tested = f"Braze is tested with {OLDEST} to {NEWEST_TESTED}"
    return Error(f"PyTorch {torch.__version__} {cause}: {tested}", ErrorKind.unsupported)


@contextlib.contextmanager
def _needed() -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError, KeyError) as error:
        raise _refusal(f"lacks something that the back end needs ({error})") from error


# Only the first two numbers count, so that a nightly build passes for its release.
if torch.torch_version.TorchVersion(".".join(torch.__version__.split(".")[:2])) < OLDEST:
    raise _refusal("is too old for the back end")

with _needed():
    from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list, reset_code
    from torch._C._dynamo.guards import _empty_strided_cpu as empty_strided_cpu
    from torch._C._dynamo.guards import _empty_strided_cuda as empty_strided_cuda
    from torch._C._dynamo.guards import _reinterpret_tensor as reinterpret_tensor
    from torch._decomp import get_decompositions
    from torch._dynamo import config as dynamo_config
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.convert_frame import input_codes
    from torch._functorch import config as functorch_config
    from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput, PlainAOTInput
    from torch._functorch.compile_utils import fx_graph_cse
    from torch._functorch.partitioners import (
        cleanup_recompute_tags,
        min_cut_rematerialization_partition,
        must_recompute,
    )
    from torch._guards import TracingContext, detect_fake_mode
    from torch._ops import OperatorBase, OpOverload
    from torch.fx.experimental import _config as shapes_config
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
    from torch.fx.graph import _BoxedCodeGen
    from torch.utils._python_dispatch import _disable_current_modes
    from torch.utils._pytree import tree_leaves, tree_map
    from torch.utils._sympy.functions import CleanDiv, FloorDiv, Max, Mod, PowByNatural, PythonMod
    from torch.utils._sympy.printers import PythonPrinter

    # Otherwise sizes that are equal by chance in the first call become one symbol, and the first
    # call in which they differ waits for a new trace and new kernels. PyTorch reads this before it
    # calls a back end, so it cannot be set for our traces alone. An assignment to the setting would
    # hold for one thread, so its default changes.
    shapes_config._config["use_duck_shape"].default = False

    # Skips the checks of torch.cuda.current_device. A build without CUDA has none.
    current_gpu: Any = torch._C._cuda_getDevice if torch.backends.cuda.is_built() else None


def find_operation(*path: str) -> Any:
    """By its namespace, its name and perhaps its overload."""
    found = torch.ops
    with _needed():
        for name in path:
            found = getattr(found, name)
    return found


def schema_of(operation: Any) -> Any:
    return operation._schema


def symbolic_expression(number: Any) -> sympy.Basic:
    return number.node.expr


def traced_values(number: Any) -> dict[sympy.Symbol, sympy.Integer]:
    """Of the symbols in the number's trace, but for those that depend on data."""
    with _needed():
        values: dict[sympy.Symbol, sympy.Integer] = number.node.shape_env.backed_var_to_val
    return values


def outside_of_tracing() -> Any:
    """Operations then take real tensors, and are not recorded."""
    return _disable_current_modes()


def boxed_function(attributes: dict[str, Any], graph: fx.Graph) -> Callable[[list[Any]], Any]:
    """It takes a list of the graph's arguments and empties it, as AOTAutograd prefers."""
    graph.set_codegen(_BoxedCodeGen())
    return boxed(functools.partial(fx.GraphModule(attributes, graph).forward))


def boxed(function: Any) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd that it is such a function."""
    function._boxed_call = True
    return function  # type: ignore[no-any-return]


def places_of_weights(graph: fx.Graph) -> set[int]:
    """Among the inputs of Dynamo's graph: the parameters and buffers of modules."""
    names = (str(node.target) for node in graph.find_nodes(op="placeholder"))
    return {place for place, name in enumerate(names) if re.search("_(parameters|buffers)_", name)}


def example_value(node: fx.Node) -> Any:
    """The fake value of a node in Dynamo's graph, or None."""
    return node.meta.get("example_value")


def gives_plain_tensor(node: fx.Node) -> bool:
    """In Dynamo's graph: no subclass, and nothing that vmap or its kin have wrapped."""
    with _needed():
        return type(example_value(node)) is torch._subclasses.FakeTensor


def place_among_inputs(placeholder: fx.Node) -> int | None:
    """Of Dynamo's graph, for an input of AOTAutograd's that is one of them as it is."""
    origin = placeholder.meta.get("desc")
    return origin.idx if isinstance(origin, PlainAOTInput) else None


def prepare_to_partition(joint: fx.GraphModule) -> None:
    """The partitioner's first steps, which merge nodes and settle what checkpoints repeat."""
    joint.graph.eliminate_dead_code()
    joint.graph = fx_graph_cse(joint.graph)
    cleanup_recompute_tags(joint, is_default_partition=False)


def cut_joint(joint: fx.GraphModule, inputs: Any, **settings: Any) -> Any:
    """Into a forward and a backward graph. A saved view would keep its whole tensor anyway."""
    with functorch_config.patch(recompute_views=True):
        return min_cut_rematerialization_partition(joint, inputs, **settings)


def forbid_recomputing(node: fx.Node) -> None:
    """The partitioner then saves it, or what the backward graph computes from it."""
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def specialize(size: torch.SymInt) -> None:
    """Guards the trace on its value, unless it depends on data or is marked as dynamic."""
    symbols = symbolic_expression(size).free_symbols
    for tracked in size.node.shape_env.tracked_fakes or ():
        marks = getattr(tracked.symbolic_context, "constraint_sizes", None) or ()
        for mark, other in zip(marks, getattr(tracked.fake, "shape", ()), strict=False):
            is_marked = mark is not None and not mark.warn_only and isinstance(other, torch.SymInt)
            if is_marked and symbolic_expression(other).free_symbols & symbols:
                return
    if not free_unbacked_symbols(size):
        int(size)


def unify(first: Any, second: Any) -> None:
    """Guards the trace on whether the sizes are equal, unless that depends on data."""
    if not free_unbacked_symbols([first, second]):
        bool(first == second)


def require_recomputing(node: fx.Node) -> None:
    """The partitioner then never saves it."""
    node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE


def updated_afterwards(graph: fx.Graph) -> list[fx.Node]:
    """The inputs to which AOTAutograd copies a result, once the graph has run."""
    results = graph.output_node().meta.get("desc") or ()
    updated = [each.mutated_input for each in results if isinstance(each, InputMutationAOTOutput)]
    return [node for node in graph.find_nodes(op="placeholder") if node.meta.get("desc") in updated]


def share_symbols(tensor: torch.Tensor, substitute: torch.Tensor) -> None:
    """AOTAutograd then traces the substitute with the sizes that Dynamo gave the tensor."""
    with _needed():
        contexts = TracingContext.get().tensor_to_context
    if tensor in contexts:
        contexts[substitute] = contexts[tensor]


def trace_counts() -> dict[int, tuple[CodeType, int]]:
    """By identity, since the code of different functions may be equal."""
    with _needed():
        codes = filter(None, (reference() for reference in input_codes.seen))
    return {id(code): (code, len(_debug_get_cache_entry_list(code))) for code in codes}


def doubled_recompile_limit() -> Any:
    with _needed():
        return dynamo_config.patch(recompile_limit=2 * dynamo_config.recompile_limit)


def backward_compiled_at_once() -> Any:
    with _needed():
        return functorch_config.patch(force_non_lazy_backward_lowering=True)
