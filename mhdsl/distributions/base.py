"""What a distribution declares, and the registry of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sympy import Expr, S

Formula = Callable[..., Expr]


@dataclass(frozen=True)
class Domain:
    """The values that an argument may take."""

    description: str
    low: Expr = S.NegativeInfinity
    high: Expr = S.Infinity
    closed: bool = False  # the finite ends are included
    integer: bool = False
    structure: str | None = None  # of a whole vector or matrix: "simplex", "ordered" or "covariance"


REAL = Domain("a finite number")
POSITIVE = Domain("positive", S.Zero)
NON_NEGATIVE = Domain("at least 0", S.Zero, closed=True)
PROBABILITY = Domain("between 0 and 1", S.Zero, S.One, closed=True)
COUNT = Domain("a whole number, at least 0", S.Zero, closed=True, integer=True)
INTEGER = Domain("a whole number", integer=True)


@dataclass(frozen=True)
class Argument:
    name: str
    domain: Domain = REAL
    # Other conventions, by name: each converts its value to this argument's. `{"variance": sqrt}`.
    alternatives: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    rank: int = 0  # 1 for a vector, 2 for a matrix


@dataclass(frozen=True)
class Family:
    """The mathematics of one family. Each formula takes the arguments in order, as SymPy expressions."""

    name: str
    arguments: tuple[Argument, ...]
    log_density: Formula  # (x, *arguments), with all constants; called only for x in the support
    support: Callable[..., tuple[Any, Any]] = lambda *_: (S.NegativeInfinity, S.Infinity)
    discrete: bool = False
    log_cdf: Formula | None = None  # log P(X <= x), for x in the support
    log_ccdf: Formula | None = None  # log P(X > x)
    quantile: Formula | None = None  # (probability, *arguments), where it has a closed form
    simulate: Callable[..., Any] | None = None  # (generator, size, *NumPy arguments)
    # (location, scale) of x, or of log x if the support is (0, inf): what non-centring divides out.
    location_scale: Callable[..., tuple[Any, Any]] | None = None
    moments_below: Formula = lambda *_: S.Infinity  # E|X|^k is finite for k under this
    mean: Callable[..., Any] | None = None  # where it exists; without this, it is summed or integrated
    # For unbounded counts: the name and arguments of the one whose mass is (k + 1) p(k + 1) / mean.
    size_biased: Callable[..., tuple[Any, ...]] | None = None
    rank: int = 0  # of one value
    structure: str | None = None  # of one value: "simplex", "correlation", "covariance" or "counts"


REGISTRY: dict[str, Family] = {}


def register(family: Family) -> Family:
    REGISTRY[family.name] = family
    return family
