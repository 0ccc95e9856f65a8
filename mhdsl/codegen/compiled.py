"""What the compiler makes of a model and its data. It needs no SymPy, so a cached model starts quickly."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mhdsl.codegen.refit import Refit
from mhdsl.machine.loading import Code, Library
from mhdsl.machine.threads import one_blas_thread
from mhdsl.results.posterior import Quantity
from mhdsl.sampling.evaluate import values
from mhdsl.sampling.native.memory import aligned_copy
from mhdsl.sampling.target import Floats, Indices, Neighbours, Proposal, Target

DENSITY_FUNCTION = "density"
NOISE_STREAM = 13  # beside the seed, so that no other random numbers of a run are the same
BLOCK_NOISE, FEWEST_ROWS = 1 << 17, 16  # standard normals that fit in the processor's cache, and their rows


def proposal_function(number: int) -> str:
    return f"propose{number}"


@dataclass(frozen=True, repr=False)
class Module:
    """Generated Python, whose functions have the signature in `sampling.target`, and the arrays they take."""

    source: str
    data: Floats
    settings: Floats  # for sampling; all zeros give the coordinates that `derive` prints
    scratch_size: int
    cost: float  # of a gradient, in nanoseconds
    value_cost: float  # of the density alone
    values: dict[str, slice]  # where the mode VALUES leaves each quantity
    proposals: tuple[tuple[str, NDArray[np.int64]], ...]  # a name, and its coordinates
    refit: Refit | None
    collapses: tuple[str, ...]

    @property
    def functions(self) -> tuple[str, ...]:
        return DENSITY_FUNCTION, *map(proposal_function, range(len(self.proposals)))


@dataclass(frozen=True, repr=False)
class CompiledModel:
    """All that sampling needs."""

    module: Module
    code: Code
    dimension: int
    integers: int
    noise: int  # standard normals that the mode VALUES reads after a position, to draw what is integrated out
    quantities: dict[str, Quantity]
    notes: tuple[str, ...]
    missing_moments: dict[str, int]
    has_mixture: bool
    is_samplable: bool  # if not, its density can still be evaluated
    parts: tuple[Indices, ...]  # these four are as in `Target`
    mixed: Indices
    indicators: dict[int, int]
    starts: Floats
    mode_starts: Floats | None = None
    has_hard_constraints: bool = False
    # The parameters of a mixture that is the same under any exchange of labels, with the axis of those.
    label_axes: dict[str, int] = field(default_factory=dict)
    neighbours: tuple[Neighbours, ...] = ()

    @property
    def source(self) -> str:
        return self.module.source

    def shown(self, target: Target, settings: Floats, positions: Floats) -> dict[str, Floats]:
        """Each compiled quantity on the user's scale, with a flat row for each position."""
        places, width = self.module.values, target.size + self.noise
        if positions.shape[1] < width:  # with no noise, effects are at their conditional means
            positions = np.pad(positions, ((0, 0), (0, self.noise)))
        target = replace(target, dimension=target.dimension + self.noise)
        found = values(target, settings, positions, max((at.stop for at in places.values()), default=0))
        return {name: found[:, at] for name, at in places.items()}

    def recovered(self, target: Target, settings: Floats, positions: Floats, seed: int) -> dict[str, Floats]:
        """The same, with a draw of what was integrated out. The noise is made for a few rows at a time."""
        if not self.noise:
            return self.shown(target, settings, positions)
        places, alone = self.module.values, replace(target, threads=1)
        found = {name: np.empty((len(positions), at.stop - at.start)) for name, at in places.items()}
        stride = max(FEWEST_ROWS, BLOCK_NOISE // self.noise)

        def fill(start: int) -> None:
            """Each block has its own stream, so the draws do not depend on the threads."""
            rows = positions[start : start + stride]
            generator = np.random.Generator(np.random.SFC64([seed, NOISE_STREAM, start]))
            noise = generator.standard_normal((len(rows), self.noise))
            for name, part in self.shown(alone, settings, np.hstack([rows, noise])).items():
                found[name][start : start + stride] = part

        fill(0)  # on this thread, in case anything must be compiled
        if len(positions) > stride:
            with one_blas_thread(), ThreadPoolExecutor(target.threads) as pool:
                list(pool.map(fill, range(stride, len(positions), stride)))
        return found

    def target(self, explain: Callable[[Floats], Exception] | None = None) -> Target:
        module, library = self.module, Library(self.code)
        proposals = (
            Proposal(name, library.function(proposal_function(number)), coordinates)
            for number, (name, coordinates) in enumerate(module.proposals)
        )
        target = Target(
            library.function(DENSITY_FUNCTION),
            self.dimension,
            aligned_copy(module.data),
            module.settings,
            module.scratch_size,
            self.starts,
            self.integers,
            noise=min(self.noise, sum(at.stop - at.start for at in module.values.values())),
            cost=module.cost,
            value_share=module.value_cost / module.cost,
            has_solver=bool(module.settings[-1]),
            has_hard_constraints=self.has_hard_constraints,
            parts=self.parts,
            mixed=self.mixed,
            indicators=self.indicators,
            mode_starts=self.mode_starts,
            neighbours=self.neighbours,
            proposals=tuple(proposals),
            explain=explain,
        )
        if self.label_axes:
            target = replace(target, labelled=partial(self._labelled, target))
        return replace(target, recentring=module.refit and module.refit.bound_to(target))

    def _labelled(self, target: Target, settings: Floats, positions: Floats) -> dict[str, Floats]:
        shown, found = self.shown(target, settings, positions), {}
        for name, axis in self.label_axes.items():
            values = np.moveaxis(shown[name].reshape(-1, *self.quantities[name].shape), axis + 1, 1)
            found[name] = values.reshape(*values.shape[:2], -1)
        return found
