"""PyTorch's own samples of its operators, forward and backward, beside eager PyTorch.

An entry of OpInfo is claimed if all that its first sample dispatches is lowered or decomposed.
A sample counts only if Braze runs its whole forward graph, and every claimed entry must have one.
BRAZE_TEST_SAMPLES=N tests every claimed entry, on up to N samples of each type; without it, a
seeded part of them is tested.
"""

import itertools
import os
import random

import pytest
import torch
from functorch.compile import aot_function
from torch.testing._internal import common_methods_invocations as opinfo
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from braze._torch import Compiler, decompositions
from braze._torch.partition import is_attention
from braze._torch.recomputation import partition_joint
from braze._torch.table import LOWERINGS

SAMPLES = int(os.environ.get("BRAZE_TEST_SAMPLES", 0))
SEEDED_ENTRIES, SEEDED_FOR_EACH, SEEDED_SAMPLES = 36, 4, 2
FOR_EACH = [*opinfo.foreach_unary_op_db, *opinfo.foreach_binary_op_db]
FOR_EACH += [*opinfo.foreach_pointwise_op_db, *opinfo.foreach_reduce_op_db]
FOR_EACH += opinfo.foreach_other_op_db
OTHER_TYPES = [torch.bool, torch.uint8, torch.int32, torch.int64]
OTHER_TYPES += [torch.float16, torch.bfloat16, torch.float64]
TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-9}

UNDEFINED = "its elements are undefined"
RANDOM = "it is random: test_backend.py checks the distributions"
EXCLUDED = {
    **dict.fromkeys(["empty", "empty_like", "empty_permuted", "new_empty"], UNDEFINED),
    **dict.fromkeys(["rand_like", "randn", "randn_like"], RANDOM),
    **dict.fromkeys([f"nn.functional.dropout{rank}" for rank in ("", "2d", "3d")], RANDOM),
    **dict.fromkeys(["cdouble", "cfloat", "chalf"], "its result is complex"),
    **dict.fromkeys(
        [f"signal.windows.{name}" for name in ("cosine", "exponential", "gaussian")],
        "unless it is empty, it needs linspace",
    ),
    "as_strided.partial_views": "it reads memory outside its input: test_backend.py has that case",
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu": (
        "its second result is compiled only together with its gradient"
    ),
}
# Some samples of these cannot be compared. Each function says which.
LEFT_OUT = {
    # A size comes from a tensor, which only Dynamo can trace.
    "narrow": lambda sample: any(map(torch.is_tensor, sample.args)),
    "tensor_split": lambda sample: any(map(torch.is_tensor, sample.args)),
    "repeat_interleave": lambda sample: (
        torch.is_tensor(sample.kwargs["repeats"]) and "output_size" not in sample.kwargs
    ),
    # So does a number.
    "_foreach_add": lambda sample: torch.is_tensor(sample.args[0]) and not sample.kwargs,
    # Likewise, or eager PyTorch refuses to subtract True.
    "_foreach_sub": lambda sample: isinstance(sample.args[0], torch.Tensor | bool),
    # The factors are a tensor on the host, for which there is no decomposition.
    **dict.fromkeys(
        ["_foreach_addcdiv", "_foreach_addcmul"],
        lambda sample: torch.is_tensor(sample.kwargs.get("scalars")),
    ),
    # Eager PyTorch fails to differentiate it by one tensor that serves the whole list.
    **dict.fromkeys(
        ["_foreach_div", "_foreach_mul"], lambda sample: is_differentiable(sample.args[0])
    ),
    # It has dropout.
    "nn.functional.scaled_dot_product_attention": lambda sample: sample.kwargs.get("dropout_p"),
    # Likewise, or it is in 16 bits, where eager's own error can be larger than the result.
    "nn.functional.multi_head_attention_forward": lambda sample: (
        sample.args[9] > 0 or sample.input.itemsize == 2
    ),
    # An integer is divided by zero, which both refuse on the CPU.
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
# All its samples for gradients have dropout.
FORWARD_ONLY |= {"nn.functional.multi_head_attention_forward"}
# Eager PyTorch fails on its gradient.
FORWARD_ONLY |= {"_foreach_addcdiv"}
IN_PLACE_ONLY = {"_foreach_copy", "_foreach_zero"}


class NotCompiledError(Exception):
    pass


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
    random.seed(0)
    lengths = {"num_input_tensors": [2]} if entry.name.startswith("_foreach_") else {}
    samples = entry.sample_inputs_func(entry, device, dtype, gradients, **lengths)
    return itertools.filterfalse(LEFT_OUT.get(entry.name, lambda _: False), samples)


def apply(entry, first, positional, named):
    if entry.name not in IN_PLACE_ONLY:
        return entry(first, *positional, **named)
    copies = [x.clone() for x in first]
    entry.inplace_variant(copies, *positional, **named)
    return copies


def is_claimed(entry):
    dtypes = [each for each in (torch.float32, torch.int64) if each in entry.dtypes]
    if not dtypes or entry.full_name in EXCLUDED or entry.name.startswith("jiterator"):
        return False
    sample = next(samples_of(entry, "cpu", dtypes[0]), None)
    if sample is None or getattr(sample.input, "layout", torch.strided) != torch.strided:
        return False
    with Spy() as spy:
        apply(entry, sample.input, sample.args, sample.kwargs)
    known = LOWERINGS.keys() | decompositions.table().keys()
    seen = {each if each in known else functional(each) for each in spy.seen}
    return bool(seen) and seen <= known


def choose(entries, seeded_count):
    claimed = filter(is_claimed, random.Random(0).sample(entries, len(entries)))
    return list(claimed) if SAMPLES else [next(claimed) for _ in range(seeded_count)]


def is_differentiable(x):
    return isinstance(x, torch.Tensor) and x.requires_grad


def check_sample(entry, sample, dtype, *, dynamic):
    """With symbolic sizes or else with gradients: only Dynamo gives a backward graph its sizes.

    Returns the nodes of the forward graph that Braze ran: none if it left any work to PyTorch.
    """
    leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, positional, named = _pytree.tree_unflatten(filled, structure)
        results = _pytree.tree_leaves(apply(entry, first, positional, named))
        # A view is lowered only where something reads it.
        return [result.clone() for result in results if isinstance(result, torch.Tensor)]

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

    compiled = []

    def observe(parts):
        if parts.fallbacks:
            raise NotCompiledError
        compiled.extend(node for region in parts.regions for node in region.nodes)

    ours = aot_function(
        function,
        Compiler(fallback=False, observe=observe).compile_graph,
        Compiler().compile_graph,
        partition_fn=partition_joint,
        decompositions=decompositions.table(),
        keep_inference_input_mutations=True,
        dynamic=dynamic,
    )
    try:
        expected, actual = map(_pytree.tree_leaves, (run(function), run(ours)))
    except NotCompiledError:
        return []

    if entry.name in ROUND_EACH_STEP and dtype.is_floating_point and dtype.itemsize == 2:
        expected = [y.to(dtype) for y in run(function, [x.float() for x in tensors])]
    for mine, theirs in zip(actual, expected, strict=True):
        tolerance = max(TOLERANCES.get(each, 0) for each in (dtype, theirs.dtype))
        tolerance *= theirs.is_floating_point() or theirs.is_complex()
        torch.testing.assert_close(mine, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    return compiled if any(y.numel() for y in actual) else []


ENTRIES = choose(opinfo.op_db, SEEDED_ENTRIES) + choose(FOR_EACH, SEEDED_FOR_EACH)


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.full_name)
def test_samples(device, entry):
    """In f32 with gradients, and in one other type."""
    chooser = random.Random(entry.full_name)
    supported = entry.supported_dtypes(device.name.partition(":")[0])
    others = [each for each in OTHER_TYPES if each in supported]
    if entry.name.startswith("_foreach_"):
        # They list other types that eager PyTorch refuses.
        others = [each for each in others if each.is_floating_point]
    dtypes = [torch.float32] * (torch.float32 in supported) + chooser.sample(others, bool(others))
    wanted, counts = SAMPLES or SEEDED_SAMPLES, dict.fromkeys(dtypes, 0)

    for dtype in dtypes:
        gradients = entry.supports_autograd and dtype == torch.float32
        gradients &= entry.full_name not in FORWARD_ONLY
        samples = list(samples_of(entry, device.name, dtype, gradients))
        chooser.shuffle(samples)
        # The other type may be PyTorch's in every sample, as integers are in a matmul.
        for sample in samples if dtype == dtypes[0] else samples[: 2 * wanted]:
            dynamic = counts[dtype] % 2 == gradients and entry.name not in FIXED_SIZES
            counts[dtype] += bool(check_sample(entry, sample, dtype, dynamic=dynamic))
            if counts[dtype] == wanted:
                break
    assert counts[dtypes[0]] > 0, f"Braze compiled no sample in {dtypes[0]}"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_attention_samples_reach_its_lowering(device, dtype):
    """PyTorch itself takes the attention of other ranks apart."""
    (entry,) = (each for each in opinfo.op_db if each.name.endswith("scaled_dot_product_attention"))
    kinds = {
        (sample.kwargs["is_causal"], "attn_mask" in sample.kwargs): sample
        for sample in samples_of(entry, device.name, dtype)
        if sample.input.dim() == 4
    }
    assert len(kinds) == 3
    for sample in kinds.values():
        compiled = check_sample(entry, sample, dtype, dynamic=dtype == torch.float32)
        assert any(map(is_attention, compiled))
