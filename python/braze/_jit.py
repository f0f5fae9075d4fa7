"""The first call of a @braze.jit function with each signature. src/dispatch.cpp does the rest."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from . import _core
from ._core import Tensor
from ._error import Error
from ._tracing import Value, building, is_tracing


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function of arrays into fused kernels that serve every shape.

    The function is traced once for each combination of its arrays' ranks, types and devices and
    its other arguments' values. It returns a Value, or tuples, lists and dicts of them, and the
    caller gets the kind of array that it passed in.
    """
    cache: dict[object, _core.Traced] = {}
    trace = functools.partial(_trace, function)

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        if is_tracing():
            return function(*positional, **named)
        return _core.dispatch(cache, trace, positional, named)

    return call


def _trace(
    function: Callable[..., Any],
    positional: tuple[Any, ...],
    named: dict[str, Any],
    tensors: list[Tensor],
) -> _core.Traced:
    arguments = _name_arguments(function, positional) | named
    names = [name for name, argument in arguments.items() if _core.is_array(argument)]
    if not names:
        raise Error("a @braze.jit function needs an array among its arguments")
    if len(arguments) < len(positional) + len(named):
        raise TypeError("an argument is given both by position and by name")

    graph = _core.Graph()
    stand_ins = dict(arguments)
    for name, tensor in zip(names, tensors, strict=True):
        shape = [graph.dim(f"{name}_{axis}") for axis in range(len(tensor.shape))]
        stand_ins[name] = Value(graph.input(name, tensor.dtype, shape))

    with building(graph):
        returned = function(
            *list(stand_ins.values())[: len(positional)],
            **{name: stand_ins[name] for name in named},
        )

    results: list[Value] = []
    assemble = _take_apart(returned, results)
    if type(returned) in (tuple, list) and all(isinstance(item, Value) for item in returned):
        assemble = type(returned)  # The same, with no Python in it.
    for index, result in enumerate(results):
        graph.output(f"result_{index}", result._node)

    # An array on a GPU decides over one on the CPU, and any other array over a scalar.
    exemplar = max(
        range(len(names)),
        key=lambda index: (tensors[index].device.name != "cpu", tensors[index].shape != ()),
    )
    return _core.Traced(
        program=_core.compile(graph, tensors[exemplar].device),
        exemplar=exemplar,
        convert=_converter(arguments[names[exemplar]]),
        assemble=None if isinstance(returned, Value) else assemble,
    )


def _name_arguments(function: Callable[..., Any], positional: tuple[Any, ...]) -> dict[str, Any]:
    """Errors about an input then use its parameter's name."""
    names = [
        parameter.name
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    names += [f"_argument{index + 1}" for index in range(len(names), len(positional))]
    return dict(zip(names, positional, strict=False))


def _take_apart(returned: Any, results: list[Value]) -> Callable[[list[Any]], Any]:
    """Appends the Values in `returned`, and gives what puts arrays back in their places."""
    if isinstance(returned, Value):
        position = len(results)
        results.append(returned)
        return lambda arrays: arrays[position]
    if isinstance(returned, dict):
        fields = {key: _take_apart(item, results) for key, item in returned.items()}
        return lambda arrays: {key: field(arrays) for key, field in fields.items()}
    if isinstance(returned, tuple | list):
        make = getattr(type(returned), "_make", type(returned))
        items = [_take_apart(item, results) for item in returned]
        return lambda arrays: make([item(arrays) for item in items])
    raise Error(f"a @braze.jit function must return traced arrays, not {returned!r}")


def _converter(array: object) -> Callable[[Tensor], object] | None:
    """What makes the same kind of array from a Tensor, by a framework that is already imported."""
    if hasattr(array, "__array_namespace__"):
        frameworks = [array.__array_namespace__()]
    else:
        frameworks = [sys.modules.get(base.__module__.split(".")[0]) for base in type(array).mro()]

    for framework in filter(None, frameworks):
        if framework.__name__ == "numpy":
            return Tensor.numpy
        if (convert := getattr(framework, "from_dlpack", None)) is not None:
            return convert  # type: ignore[no-any-return]
    return None
