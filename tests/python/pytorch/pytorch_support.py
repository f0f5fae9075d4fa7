"""Comparisons of compiled functions with eager PyTorch."""

from contextlib import contextmanager

import torch
from torch._dynamo.utils import counters
from torch.utils import _pytree


def compiled(function, *, fallback=False, dynamic=True):
    options = {"fallback": fallback}
    settings = {"dynamic": dynamic, "fullgraph": True, "options": options}
    return torch.compile(function, backend="braze", **settings)


@contextmanager
def count_traces():
    before = counters["aot_autograd"]["ok"]
    yield lambda: counters["aot_autograd"]["ok"] - before


def saved_by(function, *arguments):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(function, dynamic=False)(*arguments)
    return saved


def assert_same_results(function, *arguments, fallback=False, **tolerances):
    results = compiled(function, fallback=fallback)(*arguments)
    torch.testing.assert_close(results, function(*arguments), equal_nan=True, **tolerances)


def assert_same_gradients(function, *arguments, fallback=False, dynamic=True, **tolerances):
    """And results. Each is weighted at random, so that no error cancels."""
    parameters = function.parameters() if isinstance(function, torch.nn.Module) else ()
    leaves = [x for x in (*arguments, *parameters) if getattr(x, "requires_grad", False)]

    def run(function):
        results = _pytree.tree_leaves(function(*arguments))
        torch.manual_seed(1)
        weights = [torch.randn(y.shape, dtype=y.dtype, device=y.device) for y in results]
        return results, torch.autograd.grad(results, leaves, weights, materialize_grads=True)

    ours = run(compiled(function, fallback=fallback, dynamic=dynamic))
    torch.testing.assert_close(ours, run(function), **tolerances)


def assert_same_updates(update, *ours):
    """In what it returns, and in what it leaves in its arguments."""
    theirs = tuple(x.clone() for x in ours)
    torch.testing.assert_close(compiled(update, fallback=True)(*ours), update(*theirs))
    torch.testing.assert_close(ours, theirs)
