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
    """β = center + f(|γ|) γ / |γ|.

    `b` asks for the exponential map. `r` or `p` asks for the polynomial one, which is applied first, and
    the other of the two then takes its default. With none of them, f is the identity.
    """

    b: float | None = None
    r: float | None = None
    p: float | None = None
    center: Any = 0  # a number, or one for each coordinate; kept as a float or a tuple of floats

    def __post_init__(self) -> None:
        _require("b", self.b, "above 0", 0)
        _require("r", self.r, "of at least 0", math.nextafter(0, -1))
        _require("p", self.p, "above 2", 2)
        try:
            center = np.asarray(self.center, float)
        except (TypeError, ValueError):
            center = np.array(math.nan)
        if center.ndim > 1 or not center.size or not np.isfinite(center).all():
            raise Error(f"a morph's `center` must be a finite number or a list of them, not {self.center!r}")
        object.__setattr__(self, "center", tuple(center.tolist()) if center.ndim else float(center))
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
        center = np.atleast_1d(np.asarray(self.center, float))
        if len(center) not in (1, dimension):
            raise Error(f"the morph's `center` has {len(center)} coordinates, but the model has {dimension}")
        return np.broadcast_to(center, dimension).copy()

    def __str__(self) -> str:
        constants = {"b": self.b, "r": self.r, "p": self.p}
        return ", ".join(f"{name}={value:.3g}" for name, value in constants.items() if value is not None)


def _require(name: str, value: object, wording: str, bound: float) -> None:
    if value is not None and not (isinstance(value, Real) and bound < float(value) < math.inf):
        raise Error(f"a morph's `{name}` must be a finite number {wording}, not {value!r}")


class Morpher(Protocol):
    """Compiles morphs. That takes SymPy, so the samplers are handed one."""

    def __call__(self, target: Target, morph: Morph, scale: Floats | None = None) -> MorphedTarget: ...


@dataclass(frozen=True, kw_only=True)
class MorphedTarget(Target):
    """The density of γ, where the original position is β = center + scale @ h(γ). Integers are unchanged."""

    morph: Morph
    scale: Floats | None
    maps: Maps


class Maps(Protocol):
    def to_original(self, gammas: Floats) -> tuple[Floats, Floats]:
        """For each row γ: β, and the log Jacobian that the morphed density includes."""

    def from_original(self, betas: Floats) -> Floats:
        """For each row β: γ."""
