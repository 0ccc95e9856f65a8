"""Johnson and Geyer's isotropic changes of variable, named as in R's `mcmc` package."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np

from mhdsl.errors import Error
from mhdsl.sampling.target import Floats, Target

DEFAULT_RADIUS, DEFAULT_POWER = 0.0, 3.0


@dataclass(frozen=True)
class Morph:
    """β = center + scale @ f(|γ|) γ / |γ|: the whole map, which the page prints and the sampler applies.

    `b` asks for the exponential map. `r` or `p` asks for the polynomial one, which is applied first, and
    the other of the two then takes its default. With none of them, f is the identity.
    """

    b: float | None = None
    r: float | None = None
    p: float | None = None
    # Both are kept as floats or tuples, so that morphs can be compared.
    center: Any = 0  # a number, or one for each coordinate
    scale: Any = 1  # the same, or a matrix

    def __post_init__(self) -> None:
        _require("b", self.b, "above 0", 0)
        _require("r", self.r, "of at least 0", math.nextafter(0, -1))
        _require("p", self.p, "above 2", 2)
        center, scale = _numbers(self.center), _numbers(self.scale)
        if center.ndim > 1 or not np.isfinite(center).all():
            raise Error(f"a morph's `center` must be a finite number or a list of them, not {self.center!r}")
        if not _is_invertible(scale):
            raise Error(f"a morph's `scale` must be positive, or an invertible matrix, not {self.scale!r}")
        object.__setattr__(self, "center", _frozen(center))
        object.__setattr__(self, "scale", _frozen(scale))
        if self.is_polynomial:
            object.__setattr__(self, "r", DEFAULT_RADIUS if self.r is None else self.r)
            object.__setattr__(self, "p", DEFAULT_POWER if self.p is None else self.p)

    @property
    def is_exponential(self) -> bool:
        return self.b is not None

    @property
    def is_polynomial(self) -> bool:
        return self.r is not None or self.p is not None

    def center_in(self, dimension: int) -> Floats:
        if not dimension:
            raise Error("a morph acts on continuous parameters, and the model has none")
        return _fitted_to(dimension, "center", self.center)

    def scale_in(self, dimension: int) -> Floats:
        """A matrix, or a vector for a diagonal one."""
        return _fitted_to(dimension, "scale", self.scale)

    def log_volume(self, dimension: int) -> float:
        """The log Jacobian of the scale."""
        scale = self.scale_in(dimension)
        return float(np.linalg.slogdet(scale)[1] if scale.ndim == 2 else np.log(scale).sum())

    def __str__(self) -> str:
        constants = {"b": self.b, "r": self.r, "p": self.p}
        return ", ".join(f"{name}={value:.3g}" for name, value in constants.items() if value is not None)


def _numbers(given: Any) -> Floats:
    """NaN if there are none."""
    try:
        numbers = np.asarray(given, float)
    except (TypeError, ValueError):
        return np.array(math.nan)
    return numbers if numbers.size else np.array(math.nan)


def _is_invertible(scale: Floats) -> bool:
    if not np.isfinite(scale).all():
        return False
    if scale.ndim < 2:
        return bool((scale > 0).all())
    return scale.shape == (len(scale), len(scale)) and np.linalg.slogdet(scale).sign != 0


def _frozen(numbers: Floats) -> float | tuple[Any, ...]:
    return tuple(map(_frozen, numbers)) if numbers.ndim else float(numbers)


def _fitted_to(dimension: int, name: str, given: Any) -> Floats:
    numbers = np.array(given, ndmin=1)
    if numbers.size == 1 and numbers.ndim == 1:
        return np.full(dimension, numbers[0])
    if len(numbers) != dimension:
        raise Error(f"the morph's `{name}` has {len(numbers)} coordinates, but the model has {dimension}")
    return numbers


def _require(name: str, value: object, wording: str, bound: float) -> None:
    if value is not None and not (isinstance(value, Real) and bound < float(value) < math.inf):
        raise Error(f"a morph's `{name}` must be a finite number {wording}, not {value!r}")


class Morpher(Protocol):
    """Compiles morphs. That takes SymPy, so the samplers are handed one."""

    def __call__(self, target: Target, morph: Morph) -> MorphedTarget: ...


@dataclass(frozen=True, kw_only=True)
class MorphedTarget(Target):
    """The density of γ, which the morph takes to the original position β. Integers are unchanged."""

    morph: Morph
    maps: Maps


class Maps(Protocol):
    def to_original(self, gammas: Floats) -> tuple[Floats, Floats]:
        """For each row γ: β, and the log Jacobian that the morphed density includes."""

    def from_original(self, betas: Floats) -> Floats:
        """For each row β: γ."""
