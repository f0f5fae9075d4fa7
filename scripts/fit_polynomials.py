#!/usr/bin/env python3
"""Prints the coefficients of src/codegen/llvm/math.cpp, constant term first.

Each polynomial minimises the greatest relative error of the function that it is part of. The
coefficients are rounded to f32 one at a time, and those that remain are fitted again to make up.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]

SAMPLES = 2000
ITERATIONS = 300

erf = np.vectorize(math.erf)
erfc = np.vectorize(math.erfc)


def minimax(basis: Array, goal: Array) -> Array:
    """Lawson's algorithm: least squares, with more weight each time where the error is large."""
    emphasis = np.ones_like(goal)
    for _ in range(ITERATIONS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], goal * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - goal)
        emphasis /= emphasis.sum()
    return solution


def fit(name: str, terms: int, low: float, high: float, goal: Function, weight: Function) -> None:
    """`weight` is the function's relative error for a unit of error in the polynomial."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(SAMPLES) + 0.5) / SAMPLES)
    basis = np.vander(x, terms, increasing=True) * weight(x)[:, None]
    rest = goal(x) * weight(x)

    coefficients = []
    for term in range(terms):
        coefficients.append(np.float32(minimax(basis[:, term:], rest)[0]))
        rest -= float(coefficients[-1]) * basis[:, term]

    print(f"{name}: relative error {np.abs(rest).max():.1e}")
    print("  {" + ", ".join(f"{value!s}F" for value in coefficients) + "}")


def main() -> None:
    # expm1(r) = r + r^2 P(r), a little beyond ln(2) / 2 since the reduction rounds.
    fit(
        "expm1",
        5,
        -0.347,
        0.347,
        lambda r: (np.expm1(r) - r) / r**2,
        lambda r: r**2 / np.abs(np.expm1(r)),
    )
    # log1p(f) = f + f^2 P(f)
    fit(
        "log1p",
        8,
        math.sqrt(0.5) - 1,
        math.sqrt(2) - 1,
        lambda f: (np.log1p(f) - f) / f**2,
        lambda f: f**2 / np.abs(np.log1p(f)),
    )
    # erf(x) = -expm1(-x - x P(x))
    fit(
        "erf",
        8,
        0,
        4,
        lambda x: -np.log(erfc(x)) / x - 1,
        lambda x: x * erfc(x) / erf(x),
    )
    # sin(r) = r + r^3 P(s), with s = r^2
    fit(
        "sin",
        4,
        0,
        (math.pi / 2) ** 2,
        lambda s: (np.sin(np.sqrt(s)) / np.sqrt(s) - 1) / s,
        lambda s: s * np.sqrt(s) / np.sin(np.sqrt(s)),
    )
    # atan(t) = t + t^3 P(s), with s = t^2
    fit(
        "atan",
        8,
        0,
        1,
        lambda s: (np.arctan(np.sqrt(s)) / np.sqrt(s) - 1) / s,
        lambda s: s * np.sqrt(s) / np.arctan(np.sqrt(s)),
    )


if __name__ == "__main__":
    main()
