"""Arguments and formulas that several families share."""

from __future__ import annotations

from typing import Any

from sympy import Expr, S, log, pi

from mhdsl.distributions.base import POSITIVE, Argument


def _root(value: Any) -> Any:
    """The square root of a SymPy expression or of an array."""
    return value ** (S.Half if isinstance(value, Expr) else 0.5)


LOCATION = Argument("location")
SCALE = Argument("scale", POSITIVE)
SHAPE = Argument("shape", POSITIVE)
DF = Argument("df", POSITIVE)
RATE = Argument("rate", POSITIVE, {"scale": lambda scale: 1 / scale})
SD = Argument("sd", POSITIVE, {"variance": _root, "precision": lambda precision: 1 / _root(precision)})
BETA_SHAPES = (Argument("alpha", POSITIVE), Argument("beta", POSITIVE))


def exact_log(value: Expr) -> Expr:
    """The logarithm, with -oo at 0, where SymPy gives complex infinity."""
    return S.NegativeInfinity if value == 0 else log(value)


def log_normal_density(x: Expr, mean: Expr, sd: Expr) -> Expr:
    return -log(2 * pi) / 2 - log(sd) - ((x - mean) / sd) ** 2 / 2
