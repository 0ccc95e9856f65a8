"""The distributions of block maxima and of excesses over a threshold. A positive shape gives a heavy tail.

With z = (x - location) / scale, both are written in y = log(1 + shape z) / shape, which is z at a shape of 0.
Then y is a standard Gumbel or exponential variable.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sympy import Expr, S, exp, log, oo

from mhdsl.distributions.base import Argument, Family, register
from mhdsl.distributions.formulas import LOCATION, SCALE
from mhdsl.functions import Expm1, Log1mExp, Log1mExpExp, Log1p, Log1pRatio
from mhdsl.functions.primitive import Equal, Less, Where

_ARGUMENTS = LOCATION, SCALE, Argument("shape")


def _standard(x: Expr, location: Expr, scale: Expr, shape: Expr) -> Expr:
    z = (x - location) / scale
    return z * Log1pRatio(shape * z)


def _from_standard(y: Expr, location: Expr, scale: Expr, shape: Expr) -> Expr:
    return location + scale * Where(Equal(shape, 0), y, Expm1(shape * y) / shape)


def _simulated(y: Any, location: Any, scale: Any, shape: Any) -> Any:
    return location + scale * np.where(shape == 0, y, np.expm1(shape * y) / np.where(shape == 0, 1, shape))


def _log_excess_density(x: Expr, location: Expr, scale: Expr, shape: Expr) -> Expr:
    return -log(scale) - (1 + shape) * _standard(x, location, scale, shape)


def _upper_end(location: Expr, scale: Expr, shape: Expr) -> Expr:
    return Where(Less(shape, 0), location - scale / shape, oo)


def _lower_end(location: Expr, scale: Expr, shape: Expr) -> Expr:
    return Where(Less(0, shape), location - scale / shape, -oo)


def _moments_below(location: Expr, scale: Expr, shape: Expr) -> Expr:
    return Where(Less(0, shape), S.One / shape, oo)


register(
    Family(
        "GeneralizedExtremeValue",
        _ARGUMENTS,
        lambda *given: _log_excess_density(*given) - exp(-_standard(*given)),
        lambda *arguments: (_lower_end(*arguments), _upper_end(*arguments)),
        log_cdf=lambda *given: -exp(-_standard(*given)),
        log_ccdf=lambda *given: Log1mExpExp(-_standard(*given)),
        quantile=lambda p, *arguments: _from_standard(-log(-log(p)), *arguments),
        simulate=lambda generator, size, *arguments: _simulated(generator.gumbel(size=size), *arguments),
        moments_below=_moments_below,
    )
)

register(
    Family(
        "GeneralizedPareto",
        _ARGUMENTS,
        _log_excess_density,
        lambda location, scale, shape: (location, _upper_end(location, scale, shape)),
        log_cdf=lambda *given: Log1mExp(-_standard(*given)),
        log_ccdf=lambda *given: -_standard(*given),
        quantile=lambda p, *arguments: _from_standard(-Log1p(-p), *arguments),
        simulate=lambda generator, size, *arguments: _simulated(generator.exponential(size=size), *arguments),
        moments_below=_moments_below,
        mean=lambda location, scale, shape: location + scale / (1 - shape),
    )
)
