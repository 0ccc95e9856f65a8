"""One entry for each distribution. Importing a module of families registers them."""

from mhdsl.distributions import bounded, categorical, discrete, extremes, multivariate, positive, real_line
from mhdsl.distributions.base import REGISTRY

__all__ = [
    "REGISTRY",
    "bounded",
    "categorical",
    "discrete",
    "extremes",
    "multivariate",
    "positive",
    "real_line",
]
