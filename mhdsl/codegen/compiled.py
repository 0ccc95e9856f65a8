"""What the compiler makes of a model and its data. It needs no SymPy, so a cached model starts quickly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.codegen.refit import Refit
from mhdsl.machine.loading import Code, Library
from mhdsl.sampling.evaluate import values
from mhdsl.sampling.target import Floats, Proposal, Spikes, Target

DENSITY_FUNCTION = "density"


def proposal_function(number: int) -> str:
    return f"propose{number}"


@dataclass(frozen=True, repr=False)
class CompiledModel:
    source: str  # a Python module, whose functions have the signature in `mhdsl.sampling.target`
    code: Code
    data: Floats
    settings: Floats  # for sampling; all zeros give the coordinates that `derive` prints
    dimension: int
    integers: int
    scratch_size: int
    cost: float
    values: dict[str, slice]  # where the mode VALUES leaves each quantity
    starts: Floats
    mode_starts: Floats | None = None
    spikes: Spikes | None = None
    has_walls: bool = False
    log_concave: bool = False
    proposals: tuple[tuple[str, NDArray[np.int64]], ...] = ()  # a name, and its coordinates
    refit: Refit | None = None
    collapses: tuple[str, ...] = ()

    def shown(self, target: Target, settings: Floats, positions: Floats) -> dict[str, Floats]:
        """Each of the `values` on the user's scale, with a flat row for each position."""
        found = values(target, settings, positions, max((at.stop for at in self.values.values()), default=0))
        return {name: found[:, at] for name, at in self.values.items()}

    def target(self, explain: Callable[[Floats], Exception] | None = None) -> Target:
        library = Library(self.code)
        proposals = (
            Proposal(name, library.function(proposal_function(number)), coordinates)
            for number, (name, coordinates) in enumerate(self.proposals)
        )
        density = library.function(DENSITY_FUNCTION)
        bare = Target(
            density, self.dimension, self.data, self.settings, self.scratch_size, self.starts, self.integers
        )
        return replace(
            bare,
            cost=self.cost,
            has_walls=self.has_walls,
            log_concave=self.log_concave,
            mode_starts=self.mode_starts,
            spikes=self.spikes,
            proposals=tuple(proposals),
            recentring=self.refit and self.refit.bound_to(bare),
            explain=explain,
        )
