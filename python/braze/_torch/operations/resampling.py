"""F.interpolate as the registry's resize, whose coordinates are whole numbers.

PyTorch takes it apart before a back end sees it, into gathers at indices that are computed in
floats. So it is replaced in Dynamo's graph, wherever no gradient is wanted.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ..._tracing import Size, Value, call_op
from ..fakes import order_of, same
from ..table import LOWERINGS, Call, Kind, Lowering, arrange, restore

_MODES = {"nearest": "nearest", "nearest-exact": "nearest", "bicubic": "cubic"}
_MODES |= dict.fromkeys(["linear", "bilinear", "trilinear"], "linear")
# Of a scale factor, as a fraction.
_LARGEST_DENOMINATOR = 1000


def _in_eager(
    x: Tensor, sizes: Sequence[int], factors: Sequence[float] | None, mode: str, corners: bool
) -> Tensor:
    given: Any = {"scale_factor": factors} if factors else {"size": sizes}
    return _like(x, sizes).copy_(
        F.interpolate(x, mode=mode, align_corners=corners or None, **given)
    )


def _like(x: Tensor, sizes: Sequence[int], *others: Any) -> Tensor:
    shape = [*x.shape[:2], *sizes]
    return torch.empty_permuted(shape, order_of(x), dtype=x.dtype, device=x.device)


_resize = torch.library.custom_op("braze::resize", _in_eager, mutates_args=())
_resize.register_fake(_like)


def _as_fraction(factor: float) -> Fraction:
    return Fraction(factor).limit_denominator(_LARGEST_DENOMINATOR)


def _is_exact(factor: Any, mode: str) -> bool:
    """Eager finds the nearest element in f32, which rounds unless the factor is a power of 2."""
    if not isinstance(factor, int | float) or float(fraction := _as_fraction(factor)) != factor:
        return False
    return _MODES[mode] != "nearest" or (fraction.numerator * fraction.denominator).bit_count() == 1


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """PyTorch's own result gives the sizes and the errors, and is then dead code."""
    x, options = input, (mode, align_corners, recompute_scale_factor, antialias)
    y = F.interpolate(x, size, scale_factor, *options)
    is_plain = x.is_floating_point() and x.dtype == y.dtype and mode in _MODES and not antialias
    if y.requires_grad or unpack_dual(y).tangent is not None or not is_plain:
        return y

    sizes, factors = y.shape[2:], None
    if scale_factor is not None and not recompute_scale_factor:
        is_list = isinstance(scale_factor, Sequence)
        factors = list(scale_factor) if is_list else [scale_factor] * len(sizes)

    # Where a size stays as it is, eager may ignore the factor.
    ratios = factors or [n / m for n, m in zip(sizes, x.shape[2:], strict=True)]
    is_exact = all(_is_exact(each, mode) and not 1 < each < 2 for each in ratios)
    is_continuous = factors is None and _MODES[mode] != "nearest"
    if not (is_exact or is_continuous) or order_of(x) != order_of(y) or same(x.numel(), 0):
        return y
    return _resize(x, sizes, factors and list(map(float, factors)), mode, bool(align_corners))


def _lower(
    call: Call, x: Value, sizes: Any, factors: Sequence[float] | None, mode: str, corners: bool
) -> Value:
    def line(axis: int) -> tuple[Any, Any, Any]:
        """The result's element i lies at (slope * i + offset) / unit."""
        old: Size | int = x.shape[axis]
        new = call.shape[axis]
        if corners:
            # Of a single element, the unit is 1.
            return old - 1, 0, new - 1 + 1 // new
        if factors:
            new, old = _as_fraction(factors[axis - 2]).as_integer_ratio()
        if mode == "nearest":
            return old, 0, new
        return 2 * old, old if mode == "nearest-exact" else old - new, 2 * new

    order, axes = call.result_order, range(2, x.ndim)
    places, lines = [order.index(axis) for axis in axes], zip(*map(line, axes), strict=True)
    y = call_op("resize", arrange(x, order), places, call.shape[2:], *lines, _MODES[mode])
    return restore(y, order)


LOWERINGS[torch.ops.braze.resize.default] = Lowering(_lower, Kind.work)
