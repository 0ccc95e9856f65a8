"""A compiled density: all that the compiler hands to the samplers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling.tuning import STEP_OVERHEAD

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Compiled functions are C functions of five pointers to doubles and one 64-bit integer:
#     double density(position, gradient, data, settings, scratch, mode)
# They write only to `gradient` and `scratch`. A scratch array starts as zeros and belongs to one thread.
# The log density is -inf where the model says zero, and NaN where the arithmetic failed.
VALUES = 0  # leave the parameters, on the user's scale, at the start of `scratch`
DENSITY = 1  # also return the log density; `gradient` is overwritten with no meaning
GRADIENT = 2  # also fill `gradient`
PROBE = 3  # also leave in `scratch` what a target's `recentring` reads


class Compiled(Protocol):
    """Machine code that lives as long as this object does, such as a Numba `cfunc`."""

    @property
    def address(self) -> int: ...


@dataclass(frozen=True)
class Proposal:
    """A user's own proposal for some coordinates.

    `function(position, candidate, data, settings, scratch, 0)` finds uniform (0, 1) variates at
    `coordinates` in `candidate`, and a copy of `position` elsewhere. It replaces the variates with
    the proposed coordinates, and returns the log Hastings ratio.
    """

    name: str
    function: Compiled
    coordinates: NDArray[np.int64]


@dataclass(frozen=True)
class Neighbours:
    """Two components of a mixture, next to each other in the order of their locations."""

    gap: int  # the coordinate that is the log of their distance
    # Rows of two coordinates that they trade, and 0; or in a simplex, how many elements follow the first.
    trades: Indices


def shift_and_spread(
    location: Any, scale: Any, precision: Any, centre: Any, half: Any = 0.5
) -> tuple[Any, Any]:
    """The mean and standard deviation of z (see `passes.recentre`), in SymPy or in NumPy."""
    variance_ratio = 1 + precision * scale**2
    return scale * precision * (centre - location) / variance_ratio, variance_ratio**-half


class Recentring(Protocol):
    """Coordinates of group effects that warm-up may improve, by changing the target's settings."""

    @property
    def coordinates(self) -> Indices: ...

    def keeping(self, coordinates: Indices) -> Recentring:
        """One that leaves these coordinates as they are."""

    def refit(self, settings: Floats, positions: Floats, gradients: Floats) -> Floats:
        """Better settings for these warm-up draws, one a row."""

    def moved(self, old: Floats, new: Floats, positions: Floats) -> Floats:
        """Positions under the old settings, in the coordinates of the new."""


@dataclass(frozen=True)
class Target:
    density: Compiled
    dimension: int  # continuous coordinates
    data: Floats
    settings: Floats  # to begin with; draws have meaning only beside the settings that made them
    scratch_size: int  # enough for the density and for every proposal
    starts: Floats  # dispersed positions, one a row, from the priors where they are proper
    integers: int = 0  # whole-number coordinates after the continuous ones; their gradient is 0
    noise: int = (
        0  # values that are drawn afterwards for each draw, and kept: effects that were integrated out
    )
    cost: float = 100.0  # of one gradient, very roughly in nanoseconds, counted from the code
    value_share: float = 0.5  # of that cost, for the density alone
    threads: int = 1  # that may share a batch of evaluations
    has_gradient: bool = True
    has_solver: bool = False  # of differential equations
    has_hard_constraints: bool = False  # the density is -inf on part of the space, by design
    # Sets of coordinates that are independent of all others. Those in none are proved log-concave.
    parts: tuple[Indices, ...] | None = None  # None if nothing is known
    # Coordinates that a sum over states reads. Any of those states may have mass and no mode.
    mixed: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    indicators: Mapping[int, int] = field(default_factory=dict)  # integers with two values, and the lower
    mode_starts: Floats | None = None  # positions that the model's structure suggests for separate modes
    # If labels can be exchanged: given settings and positions, each parameter as (rows, labels, elements).
    labelled: Callable[[Floats, Floats], dict[str, Floats]] | None = None
    neighbours: tuple[Neighbours, ...] = ()
    proposals: tuple[Proposal, ...] = ()
    recentring: Recentring | None = None
    # The error to raise when no start has a finite density, given one that has not.
    explain: Callable[[Floats], Exception] | None = None
    # Machine code cannot raise. A density that calls Python keeps its exception for this to raise.
    raise_pending: Callable[[], None] = lambda: None

    @property
    def size(self) -> int:
        """The length of a position, and of a gradient."""
        return self.dimension + self.integers

    @property
    def tolerance(self) -> float:
        """Of its differential equations; 0 if it has none.

        It is the last setting. The one before is the share of its limit on steps that the solver may use.
        """
        return float(self.settings[-1]) if self.has_solver else 0.0

    @property
    def unproved_parts(self) -> tuple[Indices, ...]:
        return (np.arange(self.size),) if self.parts is None else self.parts

    @property
    def log_concave(self) -> bool:
        """Proved, in the coordinates that are sampled."""
        return not self.unproved_parts and self.recentring is None

    @property
    def step_cost(self) -> float:
        """Of a gradient, with what a kernel does around it."""
        return self.cost + STEP_OVERHEAD + 2 * self.size
