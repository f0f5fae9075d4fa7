"""The ways to run a workload. Each gives what measures one case of it, in microseconds a call."""

import functools
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from measure import Case, as_list, check
from workloads import Workload

Measure = Callable[[Case], float]

PROFILED_CALLS = 20


class NoRowsError(Exception):
    pass


def replayed(function: Callable[..., Any]) -> Measure:
    return lambda case: case.microseconds(function)


def with_gaps(x: torch.Tensor, gap: int) -> torch.Tensor:
    strides = (x.stride(0) + gap, *x.stride()[1:])
    return x.new_empty_strided(x.shape, strides).copy_(x) if x.dim() > 1 else x


def strided(workload: Workload, gap: int) -> Measure:
    """An odd gap after each row leaves Braze only its general variants, for any strides."""
    function = workload.jit()

    def measure(case: Case) -> float:
        sets = [[with_gaps(x, gap) for x in inputs] for inputs in case.input_sets]
        if all(x.is_contiguous() for x in sets[0]):
            raise NoRowsError
        return Case(workload, sets).microseconds(function)

    return measure


def torch_compile(workload: Workload, **settings: Any) -> Measure:
    # Tuning results from a run beside other processes must not be reused.
    from torch._inductor import config

    config.autotune_local_cache = False
    config.triton.enable_pdl = True
    torch.compiler.reset()
    return replayed(torch.compile(workload.pytorch, fullgraph=True, **settings))


def xla(workload: Workload) -> Measure:
    """JAX cannot be captured, so this is the sum of its kernels' durations, without the gaps."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    jax.config.update("jax_enable_x64", True)
    functions = vars(jax.numpy) | {
        "f32": jax.numpy.float32,
        "rsqrt": jax.lax.rsqrt,
        "sigmoid": jax.nn.sigmoid,
        "silu": jax.nn.silu,
        "softmax": jax.nn.softmax,
        "gelu": functools.partial(jax.nn.gelu, approximate=False),
    }
    function = jax.jit(functools.partial(workload.arrays, SimpleNamespace(**functions)))

    def measure(case: Case) -> float:
        torch.cuda.synchronize()
        sets = [[jax.numpy.from_dlpack(x) for x in inputs] for inputs in case.input_sets]
        results = as_list(jax.block_until_ready(function(*sets[0])))
        check(workload, case.input_sets[0], [torch.from_dlpack(result) for result in results])

        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for call in range(PROFILED_CALLS):
                jax.block_until_ready(function(*sets[call % len(sets)]))
        on_gpu = [event for event in profile.events() if event.device_type.name == "CUDA"]
        if not on_gpu:
            raise RuntimeError("the profiler saw no kernel")
        return sum(event.time_range.elapsed_us() for event in on_gpu) / PROFILED_CALLS

    return measure


OURS: dict[str, Callable[[Workload], Measure]] = {
    "braze": lambda workload: replayed(workload.jit()),
    "sliced": functools.partial(strided, gap=64),
    "general": functools.partial(strided, gap=1),
    "backend": functools.partial(
        torch_compile, backend="braze", dynamic=True, options={"fallback": False}
    ),
}
PEERS: dict[str, Callable[[Workload], Measure]] = {
    "eager": lambda workload: replayed(workload.pytorch),
    "dynamic": functools.partial(torch_compile, dynamic=True),
    "static": functools.partial(torch_compile, dynamic=False),
    "xla": xla,
}
