"""What a run is asked to do, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mhdsl.sampling.morph import Morph, Morpher
from mhdsl.sampling.target import Floats, Indices


@dataclass(frozen=True)
class Options:
    kernel: str = "auto"
    chains: int = 4
    draws: int | None = None  # None: until the run is long enough, within the budget
    warmup: int | None = None
    seed: int | None = None
    thin: int = 1
    threads: int | None = None
    checkpoint: Path | None = None
    resume: bool = False
    initial: ArrayLike | None = None  # a position for all chains, or one for each; they start exactly there
    scale: ArrayLike | None = None  # fixes a random walk's step, as in R: a number, a vector or a matrix
    shape: str = "auto"  # of the tuned proposal or metric: "scalar", "diagonal" or "full"
    adaptation: str = "two-stage"  # or "diminishing": step and metric go on adapting, ever less
    morph: Morph | str | None = "auto"  # or "none"
    # Which maps the tails call for. It may be slow, so it is asked only for a random walk.
    morph_advice: Callable[[], Morph | None] | None = None
    morpher: Morpher | None = None  # pass `mhdsl.codegen.morph.morphed`; without it there are no morphs


@dataclass(frozen=True)
class Run:
    positions: Floats  # (chains, draws, target.size), in the target's coordinates
    settings: Floats  # of the target, as warm-up left them
    # Each (chains, draws), under ArviZ's names: lp, acceptance_rate, diverging, n_steps, energy...
    statistics: dict[str, NDArray[np.generic]]
    kernel: str  # the one that ran
    seed: int
    warmup: int
    notes: tuple[str, ...] = ()  # what the sampler chose, a sentence each
    # What only the sampler can know to be wrong, with the coordinate at fault if there is one.
    problems: tuple[tuple[int | None, str], ...] = ()
    modes: Floats | None = None  # separate modes of real mass, one a row, if several were found
    missed: tuple[tuple[int, float], ...] = ()  # mass that the draws lack: a coordinate, and its share
    mixed: Indices | None = None  # the coordinates that could be those of a mixture's components, if known
    failure: Floats | None = None  # a position near the mass at which warm-up saw the arithmetic fail
    interrupted: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    morph: Morph | None = None  # the chains ran on γ, which this takes to `positions`


# Given the run so far: how many times its length is probably needed. At most 1 means enough.
Shortfall = Callable[[Run], float]
# Stage, steps done, steps planned. The stage COMPILING has no steps, and comes once per installation.
Progress = Callable[[str, int, int], None]
COMPILING = "Compiling the sampler (first run only)"
