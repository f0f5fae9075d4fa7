from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._core import Program


@dataclass(frozen=True)
class Explanation:
    """What torch.compile(backend="braze") makes of a function."""

    graphs: int
    """Those that PyTorch traced, forward and backward."""
    programs: int
    """The compiled parts of those graphs, each one call into Braze."""
    operations: int
    """The operations in those parts, views aside."""
    fallbacks: dict[str, int]
    """The operations that run in PyTorch instead, and how often each occurs."""

    def __str__(self) -> str:
        compiled = f"{self.graphs} graphs: {self.operations} operations in {self.programs} programs"
        left = [f"{count:6}  {name}" for name, count in self.fallbacks.items()]
        return "\n".join([compiled, f"Left to PyTorch:{'' if left else ' nothing'}", *left])


def _require_pytorch(function: object, command: str) -> None:
    if isinstance(function, Program) or not callable(function):
        raise TypeError(
            f"this takes a PyTorch function or module, not a {type(function).__name__}; "
            f"for a model's file, run '{command} FILE'"
        )


def explain(function: Callable[..., Any], /, *positional: Any, **named: Any) -> Explanation:
    """Compiles a PyTorch function or module and calls it once, to say what runs where."""
    _require_pytorch(function, "braze explain")
    from . import _torch

    return _torch.explain(function, *positional, **named)


def profile(function: Callable[..., Any], /, *positional: Any, **named: Any) -> str:
    """Compiles and calls it likewise, and gives one screen on where Braze's kernels spend time."""
    _require_pytorch(function, "braze explain --profile")
    from . import _torch

    return _torch.profile(function, *positional, **named)
