"""Importing this fills the table of lowerings."""

from . import (
    attention,
    convolutions,
    creation,
    indexing,
    matmuls,
    norms,
    ordering,
    pointwise,
    pools,
    reductions,
    resampling,
    views,
    windows,
)

__all__ = [
    "attention",
    "convolutions",
    "creation",
    "indexing",
    "matmuls",
    "norms",
    "ordering",
    "pointwise",
    "pools",
    "reductions",
    "resampling",
    "views",
    "windows",
]
