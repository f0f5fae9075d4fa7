"""Importing this fills the table of lowerings."""

from . import creation, indexing, pointwise, products, reductions, views, windows

__all__ = ["creation", "indexing", "pointwise", "products", "reductions", "views", "windows"]
