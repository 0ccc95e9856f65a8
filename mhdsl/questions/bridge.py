"""The integral of a compiled density, by bridge sampling (Meng and Wong, 1996).

The first half of each chain shapes a proposal q. The second half, and as many draws of q, give the ratios
log(p / q) from which the integral of p follows. If p and q overlap too little, each point is walked from one
to the other through the densities q^(1-β) p^β, and the mean ratio along its way is used instead (Crooks,
2000). A whole number is spread evenly over the unit interval around it, which leaves the integral as it is.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mhdsl.machine.threads import one_blas_thread
from mhdsl.questions.normals import Normals
from mhdsl.results.diagnostics import estimate
from mhdsl.results.extras import spread_draws
from mhdsl.sampling import evaluate
from mhdsl.sampling.explore.survey import log_sum
from mhdsl.sampling.metric import Metric
from mhdsl.sampling.run import Progress
from mhdsl.sampling.target import Floats, Target

STREAM = 16  # beside the seed
MOST_POINTS = 8000  # of the draws, and fewer where they would hold more than
MOST_NUMBERS = 8_000_000
GOOD_ERROR = 0.05  # in the log of the integral
ROUNDING = 1e-10  # relative; it is all the error there is if the posterior is exactly normal
WALKERS = 256  # in each direction
TEMPERATURES = (8, 32, 128, 512)  # on the way, tried in turn until the error is good
LEAPFROGS = 3  # at each temperature
ANGLES = 0.05, 0.7  # the range of their sizes; π / 2 in all would make a draw of q afresh
LONGEST_WALKS = 6e10  # in the units of a target's cost: about a minute


class Integral(NamedTuple):
    log: float
    mcse: float


@one_blas_thread()
@np.errstate(all="ignore")
def integral(target: Target, settings: Floats, positions: Floats, seed: int, progress: Progress) -> Integral:
    """`positions` are draws of the target: (chains, draws, coordinates)."""
    if not target.size:
        return Integral(evaluate.density(target, settings, np.empty(0)), 0.0)
    generator, chains = np.random.default_rng([seed, STREAM]), len(positions)
    most = max(min(MOST_POINTS, MOST_NUMBERS // target.size), 4 * WALKERS)
    points = positions[:, spread_draws(positions.shape[1], max(most // chains, 16))]
    points[..., target.dimension :] += generator.uniform(-0.5, 0.5, (*points.shape[:2], target.integers))
    shaping, held_out = np.array_split(points, 2, axis=1)
    bridge = _Bridge(target, settings, shaping.reshape(-1, target.size), generator, progress)
    found = bridge.crossed(held_out, 0)
    walkers = held_out[:, spread_draws(held_out.shape[1], max(WALKERS // chains, 8))]
    for temperatures in TEMPERATURES:
        cost = 2 * WALKERS * temperatures * LEAPFROGS * (target.step_cost + 50 * target.size)
        if found.mcse <= GOOD_ERROR or cost > LONGEST_WALKS:
            break
        found = min(bridge.crossed(walkers, temperatures), found, key=lambda integral: integral.mcse)
    return found


class _Bridge:
    def __init__(
        self,
        target: Target,
        settings: Floats,
        draws: Floats,
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.target, self.settings, self.generator, self.progress = target, settings, generator, progress
        self.proposal = Normals.fitted(draws, *self._with_gradients(draws))

    def crossed(self, draws: Floats, temperatures: int) -> Integral:
        """From draws of the target, (chains, draws, coordinates), and as many of the proposal."""
        points, proposal = draws.reshape(-1, self.target.size), self.proposal
        # A point keeps one component all the way, and moves in its metric.
        parts = proposal.log_parts(points)
        claimed = (parts + self.generator.gumbel(size=parts.shape)).argmax(0)
        chosen = self.generator.choice(len(proposal.shares), len(points), p=proposal.shares)
        components, is_drawn = np.concatenate([claimed, chosen]), np.arange(2 * len(points)) < len(points)
        ratios = np.empty(len(components))
        for component, metric in enumerate(proposal.metrics):
            new = self.generator.standard_normal((np.count_nonzero(chosen == component), self.target.size))
            whitened = np.concatenate([metric.whiten(points[claimed == component]), new])
            own = components == component
            ratios[own] = self._walked(metric, whitened, is_drawn[own], temperatures)
        return _optimal_bridge(ratios[is_drawn].reshape(draws.shape[:2]), ratios[~is_drawn])

    def _walked(self, metric: Metric, whitened: Floats, is_drawn: Floats, temperatures: int) -> Floats:
        """The mean of log(p / q) on the way: from p to q for the target's draws, and otherwise back."""
        if not temperatures:
            points = metric.center + metric.offsets(whitened)
            log_densities = evaluate.densities(self.target, self.settings, self._rounded(points))
            return self._ratios(points, log_densities)
        ratios, slopes = self._ratios_and_slopes(metric, whitened)
        total = ratios.copy()
        for step in range(1, temperatures + 1):
            self.progress("Annealing", step, temperatures)
            upwards = step / (temperatures + 1)
            powers = np.where(is_drawn, 1 - upwards, upwards)
            self._move(metric, powers, whitened, ratios, slopes)
            total += ratios
        return total / (temperatures + 1)

    def _move(self, metric: Metric, powers: Floats, whitened: Floats, ratios: Floats, slopes: Floats) -> None:
        """One Hamiltonian step in place. The normal part is followed exactly, as a rotation."""
        angles = self.generator.uniform(*ANGLES, (len(whitened), 1))
        cosines, sines, kicks = np.cos(angles), np.sin(angles), angles * powers[:, None] / 2
        moved, momenta, new_slopes = whitened, self.generator.standard_normal(whitened.shape), slopes
        before = powers * ratios - (np.vecdot(moved, moved) + np.vecdot(momenta, momenta)) / 2
        for _ in range(LEAPFROGS):
            momenta = momenta + kicks * new_slopes
            moved, momenta = cosines * moved + sines * momenta, cosines * momenta - sines * moved
            new_ratios, new_slopes = self._ratios_and_slopes(metric, moved)
            momenta += kicks * new_slopes
        after = powers * new_ratios - (np.vecdot(moved, moved) + np.vecdot(momenta, momenta)) / 2
        taken = after - before > -self.generator.exponential(size=len(after))
        whitened[taken], ratios[taken], slopes[taken] = moved[taken], new_ratios[taken], new_slopes[taken]

    def _ratios_and_slopes(self, metric: Metric, whitened: Floats) -> tuple[Floats, Floats]:
        """The slopes of log(p / q) take q for this one component, which can only cost rejections."""
        points = metric.center + metric.offsets(whitened)
        log_densities, gradients = self._with_gradients(points)
        return self._ratios(points, log_densities), metric.whiten_gradients(gradients) + whitened

    def _ratios(self, points: Floats, log_densities: Floats) -> Floats:
        ratios = log_densities - self.proposal.log_density(points)
        return np.where(ratios < math.inf, ratios, -math.inf)  # failed arithmetic, as the sampler takes it

    def _with_gradients(self, points: Floats) -> tuple[Floats, Floats]:
        log_densities, gradients = evaluate.gradients(self.target, self.settings, self._rounded(points))
        return log_densities, np.where(np.isfinite(gradients), gradients, 0.0)

    def _rounded(self, points: Floats) -> Floats:
        if not self.target.integers:
            return points
        return np.hstack([points[:, : self.target.dimension], points[:, self.target.dimension :].round()])


def _optimal_bridge(drawn: Floats, proposed: Floats) -> Integral:
    """From log(p / q) at draws of p, (chains, draws), and at independent draws of q.

    With weights that sum to 1, a point came from p with the probability expit(ratio - log Z + log odds).
    The estimate is the Z at which the two samples are mistaken for each other equally often.
    """
    effective = np.clip(np.nan_to_num(estimate(drawn[..., None]).ess_bulk[0], nan=drawn.size), 1, drawn.size)
    log_odds = math.log(effective / proposed.size)

    def mistakes(log_integral: float) -> tuple[Floats, Floats]:
        shift = log_odds - log_integral
        return -np.logaddexp(0, drawn + shift), -np.logaddexp(0, -(proposed + shift))

    finite = np.concatenate([ratios[np.isfinite(ratios)] for ratios in (drawn, proposed)])
    if not (np.isfinite(drawn).all() and np.isfinite(proposed).any()):
        return Integral(math.nan, math.inf)
    low, high = finite.min() - 50, finite.max() + 50
    while low < (middle := (low + high) / 2) < high and high - low > 1e-12:
        for_proposed, for_drawn = mistakes(middle)
        excess = log_odds + log_sum(for_proposed.ravel()) - log_sum(for_drawn)  # the samples are of one size
        low, high = (low, middle) if excess > 0 else (middle, high)
    # The relative errors of the two means add (Frühwirth-Schnatter, 2004).
    first, second = (np.exp(logs - logs.max()) for logs in mistakes(middle))
    chained = np.nan_to_num(estimate(first[..., None]).mcse[0]) / first.mean()
    independent = second.std() / second.mean() / math.sqrt(second.size)
    return Integral(float(middle), math.hypot(chained, independent, ROUNDING * (1 + abs(middle))))
