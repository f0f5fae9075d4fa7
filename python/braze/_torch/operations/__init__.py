"""Importing this fills the table of lowerings."""

from . import (
    convolutions,
    creation,
    indexing,
    matmuls,
    norms,
    pointwise,
    pools,
    reductions,
    views,
    windows,
)

__all__ = [
    "convolutions",
    "creation",
    "indexing",
    "matmuls",
    "norms",
    "pointwise",
    "pools",
    "reductions",
    "views",
    "windows",
]
