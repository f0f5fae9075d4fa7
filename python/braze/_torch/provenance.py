"""The line of the user's source that an operation comes from, for profiles and errors."""

import functools
import os
import re

import torch
from torch import fx

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


@functools.lru_cache(maxsize=4096)
def _innermost_line(stack_trace: str) -> str:
    """A line of PyTorch's own, such as nn.Linear's, serves only if there is no other."""
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else ""


def line_of(node: fx.Node) -> str:
    """Such as "model.py:12", or empty if PyTorch has lost it."""
    return _innermost_line(node.meta.get("stack_trace") or "")


def provenance_of(node: fx.Node) -> str:
    """Such as "model.py:12 (addmm)"."""
    operation = getattr(node.target, "__name__", str(node.target)).split(".")[0]
    return f"{line_of(node)} ({operation})" if line_of(node) else operation
