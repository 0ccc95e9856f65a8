"""The likelihood of each group of observations, with the group's own effects integrated out.

A group that is left out is a new group, whose effects come from their prior. The posterior has fitted them
to that very group, so weighting its draws by 1 / p(group | effects) has a far too heavy tail. The weights
should be 1 / p(group | shared parameters). That integral is estimated at each draw from a normal fitted by
Newton's method. The draw's own effects are among its points, which makes the reciprocal exactly unbiased
however rough the normal is.
"""

from __future__ import annotations

import math

import numpy as np

from mhdsl.codegen.arrays import CompiledArrays
from mhdsl.ir.indexed import new_index
from mhdsl.ir.steps import Rows, Step
from mhdsl.passes.workspace import Workspace, substituted
from mhdsl.questions.ownership import Ownership
from mhdsl.sampling import evaluate
from mhdsl.sampling.explore.survey import log_sum
from mhdsl.sampling.target import Floats
from mhdsl.simulation.blocks import block_generator, over_draws, stride_for
from mhdsl.workflow.draws import Draws

STREAM = 17  # beside the seed
POINTS = 8  # for each integral
NEWTON_STEPS = 3
# These are in units of the effects' posterior sds.
NUDGE, LONGEST_STEP, WIDEST = 1e-4, 5.0, 5.0


def log_likelihoods(draws: Draws, owned: Ownership, count: int) -> Floats:
    """(draws, groups)."""
    positions, terms = draws.positions(), _Terms(draws, owned, count)
    effects = _Effects(draws, owned, count, positions) if np.any(owned.coordinates >= 0) else None

    def block(some: slice) -> dict[str, Floats]:
        if effects is None:
            return {"": terms(positions[some])}
        return {"": effects.integrated(terms, positions[some], block_generator([draws.seed, STREAM], some))}

    width = terms.width + (count * effects.size**2 if effects else 0)
    return over_draws(block, draws.count, stride_for(draws.count, width), "Likelihoods of groups")[""]


class _Terms:
    """The sum of each group's terms, at positions in the coordinates that `derive` prints."""

    def __init__(self, draws: Draws, owned: Ownership, count: int) -> None:
        self._coordinates = coordinates = draws.model.pipeline.outline.coordinates
        workspace, group = Workspace(coordinates.joint.evaluator), new_index("group")
        self._totals = workspace.temporary([count])
        for term, numbers in owned.rows.items():
            rows = np.flatnonzero(numbers >= 0)
            grid = workspace.evaluator.grid(term.rows).take(rows).with_values({group: numbers[rows] + 1.0})
            step = Step(self._totals, (group,), Rows(), term.body, term.span, accumulates=True)
            workspace.evaluator.define(substituted(step, *workspace.listing(grid)))
        given = {block.coordinate for block in coordinates.places}
        self._arrays = CompiledArrays(workspace.evaluator, [self._totals], given)
        self.width = self._arrays.width

    def __call__(self, positions: Floats) -> Floats:
        return self._arrays(self._coordinates.arrays(positions), len(positions))[self._totals]


class _Effects:
    """They are held as (draws, groups, size), in posterior sds from their posterior means."""

    def __init__(self, draws: Draws, owned: Ownership, count: int, positions: Floats) -> None:
        self.target = draws.model.target
        self.columns = np.argsort(owned.coordinates, kind="stable")[np.count_nonzero(owned.coordinates < 0) :]
        sizes = np.bincount(owned.coordinates[self.columns], minlength=count)
        self.size = int(sizes.max())
        self.is_used = np.arange(self.size) < sizes[:, None]  # a group with fewer effects is padded
        own = np.ma.masked_invalid(positions[:, self.columns])
        self.means, self.sds = np.asarray(own.mean(0)), np.asarray(own.std(0))

    def integrated(self, terms: _Terms, positions: Floats, generator: np.random.Generator) -> Floats:
        modes, precisions, axes = self._normals(positions)
        own = self._padded((positions[:, self.columns] - self.means) / self.sds)
        others = (generator.standard_normal(own.shape) for _ in range(POINTS - 1))
        points = [own, *(modes + _times(axes, normals / np.sqrt(precisions)) for normals in others)]
        log_constants = np.log(precisions).sum(-1) / 2
        log_constants -= self._padded(np.log(self.sds[None] * math.sqrt(math.tau))).sum(-1)
        ratios = []
        for point in points:
            distances = np.vecdot(precisions, _times(axes.mT, (point - modes) * self.is_used) ** 2)
            ratios.append(terms(self._placed(positions, point)) - log_constants + distances / 2)
        ratios[1:] = [np.where(ratio < math.inf, ratio, -math.inf) for ratio in ratios[1:]]
        return log_sum(np.array(ratios)) - math.log(POINTS)

    def _normals(self, positions: Floats) -> tuple[Floats, Floats, Floats]:
        """The centres, and the eigenvalues and eigenvectors of the precisions.

        The groups are independent, so one nudge serves them all. The steps start from the posterior means,
        since the normal must not depend on the draw's own effects.
        """
        modes, padding = (
            np.zeros((len(positions), *self.is_used.shape)),
            ~self.is_used[..., None] * np.eye(self.size),
        )
        for _ in range(NEWTON_STEPS):
            slopes = self._slopes(positions, modes)
            nudged = [self._slopes(positions, modes + NUDGE * unit) for unit in np.eye(self.size)]
            curvatures = (slopes[..., None] - np.stack(nudged, -1)) / NUDGE
            precisions, axes = np.linalg.eigh((curvatures + curvatures.mT) / 2 + padding)
            precisions = np.maximum(np.abs(precisions), WIDEST**-2)
            steps = _times(axes, _times(axes.mT, slopes) / precisions)
            modes = modes + np.clip(steps, -LONGEST_STEP, LONGEST_STEP)
        return modes, precisions, axes

    def _slopes(self, positions: Floats, effects: Floats) -> Floats:
        printed = np.zeros_like(self.target.settings)
        gradients = evaluate.gradients(self.target, printed, self._placed(positions, effects))[1]
        return self._padded(np.nan_to_num(gradients[:, self.columns] * self.sds, posinf=0, neginf=0))

    def _placed(self, positions: Floats, effects: Floats) -> Floats:
        placed = positions.copy()
        placed[:, self.columns] = self.means + self.sds * effects[:, self.is_used]
        return placed

    def _padded(self, values: Floats) -> Floats:
        padded = np.zeros((len(values), *self.is_used.shape))
        padded[:, self.is_used] = values
        return padded


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...ij,...j->...i", matrices, vectors))
