"""The primitives that densities and transforms are written in."""

from mhdsl.functions.elementary import (
    Difference,
    Expm1,
    InverseSoftplus,
    Log1mExp,
    Log1mExpExp,
    Log1p,
    Log1pSquare,
    LogAddExp,
    LogSoftplus,
    LogSubtractExp,
    Magnitude,
    OverOnePlusSquare,
    Sigmoid,
    Softplus,
)
from mhdsl.functions.gamma import Digamma, DigammaStep, LogGamma, LogRising, Polygamma
from mhdsl.functions.normal import Erf, InverseMills, LogPhi, Phi, Probit

__all__ = [
    "Difference",
    "Digamma",
    "DigammaStep",
    "Erf",
    "Expm1",
    "InverseMills",
    "InverseSoftplus",
    "Log1mExp",
    "Log1mExpExp",
    "Log1p",
    "Log1pSquare",
    "LogAddExp",
    "LogGamma",
    "LogPhi",
    "LogRising",
    "LogSoftplus",
    "LogSubtractExp",
    "Magnitude",
    "OverOnePlusSquare",
    "Phi",
    "Polygamma",
    "Probit",
    "Sigmoid",
    "Softplus",
]
