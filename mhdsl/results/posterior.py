"""What a fit asks of the model that was sampled."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.dataset import Dataset, Label
from mhdsl.sampling.run import Run

# A parameter has coordinates and is always summarised. The others are computed when asked for.
Definitions = tuple[tuple[str, str], ...]  # the name and text of an expression, after those that it reads
Role = Literal["parameter", "expression", "summed out", "observed"]
Chosen = slice | NDArray[np.intp]  # some draws, by their places in each chain
EVERY = slice(None)


@dataclass(frozen=True)
class Axis:
    length: int
    name: str | None = None  # the size that it runs over, such as "J"
    labels: tuple[Label, ...] | None = None  # None: 1..length


@dataclass(frozen=True)
class Quantity:
    name: str
    role: Role
    axes: tuple[Axis, ...] = ()
    integer: bool = False
    period: float | None = None  # the length of one turn, if it is an angle
    labels: tuple[Label, ...] | None = None  # what the values 1, 2, ... stand for, if it is a grouping column
    part_of: str | None = None  # what it helps to make up: a function, a field, or a parameter with a spike
    is_incidental: bool = False  # left out of a summary unless it is named, as a constant is
    definitions: Definitions = ()  # if a question gave it

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_text(self) -> bool:
        return any(isinstance(label, str) for label in self.labels or ())

    def labelled(self, positions: NDArray[Any]) -> NDArray[Any]:
        """Labels in place of their positions. A missing one is NaN among numbers, and None among text."""
        if self.labels is None:
            return positions
        missing = np.isnan(positions)
        gap = [None if self.is_text else np.nan] if missing.any() else []
        return np.array([*self.labels, *gap])[np.where(missing, -1, positions - 1).astype(np.intp)]


@dataclass(frozen=True)
class Inputs:
    """The data that was fitted, and the axes of each of its arrays."""

    dataset: Dataset = field(default_factory=Dataset)
    axes: Mapping[str, tuple[Axis, ...]] = field(default_factory=dict)


class Observations(NamedTuple):
    """The parts of a response that have a term each in the pointwise log likelihood."""

    places: NDArray[np.intp]  # at which they begin, in the flattened array
    are_vectors: bool  # or matrices; otherwise they are elements
    cost: int  # of the terms of one draw, as a number of simple terms


class Page(Protocol):
    """A derivation, as text from `str`."""

    def latex(self) -> str: ...

    def latex_blocks(self) -> Sequence[tuple[str, Sequence[str]]]:
        """Headings in plain text, each with its lines of display mathematics."""


class Posterior(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def quantities(self) -> Mapping[str, Quantity]: ...

    @property
    def notes(self) -> tuple[str, ...]:
        """What a run should tell the user about the model and its data."""

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        """(chains, draws, *shape) on the user's scale, for any quantity that is not observed."""

    def observed(self, name: str) -> NDArray[Any]:
        """The data of an observed quantity, with NaN where it is missing."""

    def censoring(self, name: str) -> NDArray[Any] | None:
        """If any are censored, each observation's interval (low, high] on a last axis. Exact ends agree."""

    def inputs(self) -> Inputs:
        """Everything on the model's `data` lines."""

    def observations(self, name: str) -> Observations: ...

    def log_likelihood(self, name: str, run: Run, chosen: Chosen = EVERY) -> NDArray[Any]:
        """(chains, draws, observations) for an observed quantity."""

    def bounding(self, name: str, run: Run) -> NDArray[np.intp]:
        """The places, in the flattened array, of observations that bound the parameters."""

    def log_priors(self, run: Run) -> Mapping[str, NDArray[Any]]:
        """(chains, draws) for each parameter, on the user's scale."""

    def predict(self, run: Run, seed: int | None, chosen: Chosen = EVERY) -> Mapping[str, NDArray[Any]]:
        """Replicates of each observed quantity, (chains, draws, *shape)."""

    def coordinate_names(self) -> tuple[str, ...]:
        """For each coordinate of a position, the element that it stands for: `theta[2]`."""

    def unconstrained(self, name: str, run: Run) -> tuple[str, NDArray[Any]]:
        """A parameter's coordinate as `derive` prints it (`log tau`), and its draws on that scale."""

    def missing_moments(self) -> Mapping[str, int]:
        """For each parameter known to lack one, the lowest moment that does not exist (1 to 4)."""

    def impropriety(self) -> str | None:
        """The proof that there is no posterior, if one is known."""

    def has_mixture(self) -> bool:
        """Whether components could trade labels."""

    def derivation(self, run: Run) -> Page:
        """The derivation, with whatever the sampler added."""
