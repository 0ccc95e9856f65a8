"""Nodes that exist to be printed: the matrix forms of a textbook, and functions known by their names."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
from sympy import Expr, Symbol

from mhdsl.ir.indexed import Node
from mhdsl.ir.operations import Cholesky, Operation


class LogDeterminant(Operation):
    on_arrays = staticmethod(lambda matrix: np.linalg.slogdet(matrix)[1])


class Quadratic(Operation):
    """vᵀ A⁻¹ v, for a symmetric A and a column v."""

    on_arrays = staticmethod(lambda matrix, v: (v * np.linalg.solve(matrix, v)).sum((-1, -2)))


class CholeskySlope(Operation):
    """`CholeskySlope(A, i, j, a, b)` is ∂chol(A)[i, j] / ∂A[a, b], for changes that keep A symmetric."""

    @staticmethod
    def on_arrays(*operands: Any) -> Any:
        factor = Cholesky.on_arrays(*operands)
        inverse, size = np.linalg.inv(factor), factor.shape[-1]
        lower = np.tri(size) - np.eye(size) / 2
        return np.einsum("...im,mj,...ma,...jb->...ijab", factor, lower, inverse, inverse)


class Named(Node):
    """`Named(name, *arguments)`: a special function that is printed and never evaluated."""


class Holds(Node):
    """A condition stated as a fact, where a bare one would print as its indicator."""


class Listed(Node):
    """A vector that is written out, as `[a, b]`."""


class Signed(Node):
    """A sum that goes on from the line before, so it starts with its sign."""


class Prime(Node):
    """The proposed value of an element."""


class Slope(Symbol):  # type: ignore[misc]
    """The array of the log density's derivatives with respect to another."""

    of: Symbol

    @staticmethod
    def along(array: Symbol) -> Slope:
        slope: Slope = Slope(f"∂{array.name}#{getattr(array, 'dummy_index', '')}", real=True)
        slope.of = array
        return slope


def is_index(symbol: Symbol) -> bool:
    return bool(symbol.is_Dummy and symbol.is_integer)


def named(name: str, *arguments: Expr) -> Expr:
    return Named(sympy.Symbol(name), *arguments)


# What a reader may not know, by the name that is printed.
GLOSSARY = {
    "Φ": "the standard normal distribution function",
    "φ": "the standard normal density",
    "Φ⁻¹": "the standard normal quantile function",
    "logit⁻¹": "the logistic function, 1/(1 + exp(-x))",
    "ψ": "the digamma function, the derivative of log Gamma",
    "P": "P(a, x) is the regularised lower incomplete gamma function",
    "Q": "Q(a, x) is the regularised upper incomplete gamma function",
    "I": "I(a, b, x) is the regularised incomplete beta function",
    "T": "T(df, z) is Student's distribution function",
    "I₀": "a modified Bessel function of the first kind",
    "I₁": "a modified Bessel function of the first kind",
    "SkewCdf": "SkewCdf(z, shape) is the standard skew-normal distribution function",
    "BetaBinomialCdf": "BetaBinomialCdf(k, n, a, b) is the probability of at most k successes",
    "Arc": "Arc(c, a, b) is the integral of exp(c cos t) from a to b",
    "chol": "the lower-triangular Cholesky factor",
    "root": "the one solution of an equation with no closed form, found numerically",
    "[…]": "1 where the condition in the brackets holds, and 0 elsewhere",
    "∂₁": "the derivative with respect to a function's first argument (likewise for the others)",
}
