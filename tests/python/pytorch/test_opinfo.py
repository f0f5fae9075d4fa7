"""PyTorch's own samples of its operators, forward and backward, beside eager PyTorch.

An entry of OpInfo is claimed if all that its first sample dispatches is lowered or decomposed.
BRAZE_TEST_SAMPLES=N tests every claimed entry, on up to N samples of each type; without it, a
seeded part of them is tested.
"""

import itertools
import os
import random

import pytest
import torch
from functorch.compile import aot_function, min_cut_rematerialization_partition
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from braze._torch import Compiler, decompositions
from braze._torch.table import LOWERINGS

SAMPLES = int(os.environ.get("BRAZE_TEST_SAMPLES", 0))
SEEDED_ENTRIES, SEEDED_SAMPLES = 40, 2
OTHER_TYPES = [torch.bool, torch.uint8, torch.int32, torch.int64]
OTHER_TYPES += [torch.float16, torch.bfloat16, torch.float64]
TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-9}

UNDEFINED = "its elements are undefined"
RANDOM = "it is random: test_backend.py checks the distributions"
EXCLUDED = {
    **dict.fromkeys(["empty", "empty_like", "empty_permuted", "new_empty"], UNDEFINED),
    **dict.fromkeys(["rand_like", "randn", "randn_like"], RANDOM),
    **dict.fromkeys([f"nn.functional.dropout{rank}" for rank in ("", "2d", "3d")], RANDOM),
    "as_strided.partial_views": "it reads memory outside its input",
}
# Some samples of these cannot be compared. Each function says which.
LEFT_OUT = {
    # A size comes from a tensor, which only Dynamo can trace.
    "narrow": lambda sample: any(map(torch.is_tensor, sample.args)),
    "tensor_split": lambda sample: any(map(torch.is_tensor, sample.args)),
    # It has dropout.
    "nn.functional.multi_head_attention_forward": lambda sample: sample.args[9] > 0,
    "nn.functional.scaled_dot_product_attention": lambda sample: sample.kwargs.get("dropout_p"),
    # An integer is divided by zero.
    "__rmod__": lambda sample: not (sample.input.is_floating_point() or sample.input.all()),
}
# Without Dynamo, PyTorch itself fails to trace these with symbolic sizes.
FIXED_SIZES = {"native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"}
FIXED_SIZES |= {f"nn.functional.{name}" for name in ("batch_norm", "instance_norm")}
FIXED_SIZES |= {"nn.functional.cross_entropy", "nn.functional.binary_cross_entropy"}
# Eager PyTorch loses digits in 16 bits that Braze keeps, so the comparison is with eager in f32.
ROUND_EACH_STEP = {"cross", "linalg.cross"}
# A size in their gradients depends on data, which only Dynamo can trace.
FORWARD_ONLY = {"index_fill", "index_put"}


class Spy(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.add(operation)
        return operation(*args, **(kwargs or {}))


def functional(operation):
    """Tracing turns add_ into add."""
    name, _, overload = operation.__name__.partition(".")
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None)
    return getattr(packet, overload, operation)


def samples_of(entry, device, dtype, gradients=False):
    """OpInfo.sample_inputs gives the same, but inspects the whole stack each time."""
    return iter(entry.sample_inputs_func(entry, device, dtype, gradients))


def is_claimed(entry):
    dtypes = [each for each in (torch.float32, torch.int64) if each in entry.dtypes]
    if not dtypes or entry.full_name in EXCLUDED or entry.name.startswith("jiterator"):
        return False
    sample = next(samples_of(entry, "cpu", dtypes[0]), None)
    if sample is None or getattr(sample.input, "layout", torch.strided) != torch.strided:
        return False
    with Spy() as spy:
        entry(sample.input, *sample.args, **sample.kwargs)
    known = LOWERINGS.keys() | decompositions.table().keys()
    seen = {each if each in known else functional(each) for each in spy.seen}
    return bool(seen) and seen <= known


def choose_entries():
    entries = random.Random(0).sample(op_db, len(op_db))
    claimed = filter(is_claimed, entries)
    return list(claimed) if SAMPLES else [next(claimed) for _ in range(SEEDED_ENTRIES)]


def is_differentiable(x):
    return isinstance(x, torch.Tensor) and x.requires_grad


def check_sample(entry, sample, dtype, *, dynamic):
    """With symbolic sizes or else with gradients: only Dynamo gives a backward graph its sizes."""
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, positional, named = _pytree.tree_unflatten(filled, structure)
        results = _pytree.tree_leaves(entry(first, *positional, **named))
        return [result for result in results if isinstance(result, torch.Tensor)]

    def run(function, tensors=tensors):
        inputs = [
            x.detach().clone().requires_grad_(x.requires_grad and not dynamic) for x in tensors
        ]
        results = function(*inputs)
        outputs, sources = (list(filter(is_differentiable, each)) for each in (results, inputs))
        if not (outputs and sources):
            return results
        torch.manual_seed(0)
        weights = [torch.randn(y.shape, dtype=y.dtype, device=y.device) for y in outputs]
        return results, torch.autograd.grad(outputs, sources, weights, materialize_grads=True)

    ours = aot_function(
        function,
        Compiler().compile_graph,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions.table(),
        keep_inference_input_mutations=True,
        dynamic=dynamic,
    )
    expected, actual = map(_pytree.tree_leaves, (run(function), run(ours)))
    if entry.name in ROUND_EACH_STEP and dtype.is_floating_point and dtype.itemsize == 2:
        expected = [y.to(dtype) for y in run(function, [x.float() for x in tensors])]
    for mine, theirs in zip(actual, expected, strict=True):
        tolerance = max(TOLERANCES.get(each, 0) for each in (dtype, theirs.dtype))
        tolerance *= theirs.is_floating_point() or theirs.is_complex()
        torch.testing.assert_close(mine, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("entry", choose_entries(), ids=lambda entry: entry.full_name)
def test_samples(device, entry):
    """In f32 with gradients, and in one other type."""
    chooser = random.Random(entry.full_name)
    supported = entry.supported_dtypes(device.name.partition(":")[0])
    others = [each for each in OTHER_TYPES if each in supported]
    dtypes = [torch.float32] * (torch.float32 in supported) + chooser.sample(others, bool(others))

    for dtype in dtypes:
        gradients = entry.supports_autograd and dtype == torch.float32
        gradients &= entry.full_name not in FORWARD_ONLY
        samples = samples_of(entry, device.name, dtype, gradients)
        samples = list(itertools.filterfalse(LEFT_OUT.get(entry.name, lambda _: False), samples))
        count = min(SAMPLES or SEEDED_SAMPLES, len(samples))
        for index, sample in enumerate(chooser.sample(samples, count)):
            dynamic = index % 2 == gradients and entry.name not in FIXED_SIZES
            check_sample(entry, sample, dtype, dynamic=dynamic)
