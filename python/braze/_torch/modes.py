"""The modes of torch.compile, as Braze's options."""

from typing import Any

from .. import _core

MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"replay": True},
    "max-autotune": {"replay": True, "tune": _core.Tune.fast},
    "max-autotune-no-cudagraphs": {"tune": _core.Tune.fast},
}


def compile_in(mode: str, graph: _core.Graph, device: _core.Device) -> _core.Program:
    options = _core.options()
    for name, value in MODES[mode].items():
        setattr(options, name, value)
    return _core.compile(graph, device, options)
