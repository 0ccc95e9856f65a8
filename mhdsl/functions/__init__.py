"""Scalar functions, a record each. Every module here is loaded, so a new record needs only its own file."""

import importlib
import pkgutil

from mhdsl.functions.elementary import (
    Difference,
    Expm1,
    ExpRemainder,
    InverseSoftplus,
    Log1mExp,
    Log1mExpExp,
    Log1p,
    Log1pRatio,
    Log1pSquare,
    LogAddExp,
    LogSoftplus,
    LogSubtractExp,
    Magnitude,
    OverOnePlusSquare,
    Sigmoid,
    Softplus,
)
from mhdsl.functions.gamma import Digamma, DigammaStep, LogGamma, LogRising, Polygamma, StirlingError
from mhdsl.functions.normal import CauchyCdf, Erf, InverseMills, LogPhi, LogTiltedPhi, Phi, Probit

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "CauchyCdf",
    "Difference",
    "Digamma",
    "DigammaStep",
    "Erf",
    "ExpRemainder",
    "Expm1",
    "InverseMills",
    "InverseSoftplus",
    "Log1mExp",
    "Log1mExpExp",
    "Log1p",
    "Log1pRatio",
    "Log1pSquare",
    "LogAddExp",
    "LogGamma",
    "LogPhi",
    "LogRising",
    "LogSoftplus",
    "LogSubtractExp",
    "LogTiltedPhi",
    "Magnitude",
    "OverOnePlusSquare",
    "Phi",
    "Polygamma",
    "Probit",
    "Sigmoid",
    "Softplus",
    "StirlingError",
]
