"""The memory that one contestant takes, from loading to its first result."""

import contextlib
import re
from pathlib import Path

import torch

import braze


def process_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


class Footprint:
    def __init__(self, device: str) -> None:
        self.device = device
        # Resets the peak, where the kernel allows it.
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        self.resident = process_bytes("VmRSS")

    def peaks(self) -> dict[str, int]:
        """In bytes. Only Braze and PyTorch on a GPU count their tensors."""
        tensors = getattr(braze.stats(), "peak_bytes", 0)
        if torch.cuda.is_initialized():
            tensors += torch.cuda.max_memory_allocated()
        growth = process_bytes("VmHWM") - self.resident if self.device == "cpu" else 0
        peaks = {"tensors": tensors, "resident": growth}
        return {kind: count for kind, count in peaks.items() if count > 0}
