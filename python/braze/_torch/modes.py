"""The modes of torch.compile, as Braze's options."""

import threading
from typing import Any

from .. import _core

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"replay": True},
    "max-autotune": {"replay": True, "tune": _core.Tune.fast},
    "max-autotune-no-cudagraphs": {"tune": _core.Tune.fast},
}

_changing_options = threading.Lock()


def compile_in(mode: str, graph: _core.Graph, device: _core.Device) -> _core.Program:
    """A program keeps the options that hold while it is made."""
    with _changing_options:
        if not MODES[mode]:
            return _core.compile(graph, device)

        before, changed = _core.options(), _core.options()
        for name, value in MODES[mode].items():
            setattr(changed, name, value)
        _core.set_options(changed)
        try:
            return _core.compile(graph, device)
        finally:
            _core.set_options(before)
