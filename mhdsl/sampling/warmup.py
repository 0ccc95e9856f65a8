"""Warm-up: stages of draws, pooled across chains, after each of which something is learnt.

Every choice follows from counts and from the target's stated cost, so a seed fixes the outcome.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mhdsl.sampling import evaluate
from mhdsl.sampling.crossing import Atlas, are_alike, are_separated, have_mixed, install_ladder
from mhdsl.sampling.ensemble import Draws, Ensemble
from mhdsl.sampling.fitting import EVER_DENSE, fit_frame, slowest_spread
from mhdsl.sampling.following import follow_held
from mhdsl.sampling.frames import diagonal_of, in_shape
from mhdsl.sampling.modes import USELESS_MISFIT, ModeSearch
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.native.state import WARMING
from mhdsl.sampling.registry import HMC, NUTS, RANDOM_WALK, TEMPERING, WALK_AND_LEAP, Kernel, kernel_named
from mhdsl.sampling.run import Options, Progress
from mhdsl.sampling.starts import Outset, negligible_drop
from mhdsl.sampling.tails import Tails, fitted_morph, probe_tails, runaway
from mhdsl.sampling.target import Floats
from mhdsl.sampling.tuning import Tuning

EXACT_MISFIT = 0.15  # a normal approximation this good cannot be improved by a few draws
WELL_FITTED, STALE_SPREAD = 2.0, 3.0  # the slowest coordinate's sd, in the frame's units
BOLD_STEP = 1.8
SETTLED_CHANGE = 3.0  # a stage that changes a scale by more is repeated
MOST_REPEATS = 20
MOST_DOUBLINGS = 3  # of the last fitting stage, while the chains have not mixed in it
MOST_STAGE_NUMBERS = 1 << 19
MOST_FOR_WALKS = 16  # coordinates; beyond them a gradient helps even with walls
MOST_FOR_TEMPERING = 32
LONGEST_FOR_HMC = 8.0  # the slowest coordinate's sd, in the frame's units; beyond it NUTS copes better
LADDER_STEPS = 30  # for each rung
FEWEST_TO_FIT = 12
LONGEST_STAGE = 500  # draws kept from each chain; a longer stage is thinned

# How many fairly new draws, and what to learn from them. That may ask for a repeat, of some number of steps.
Stage = tuple[int, Callable[[Draws], int | None]]


class WarmUp:
    def __init__(self, ensemble: Ensemble, outset: Outset, options: Options, progress: Progress) -> None:
        self.ensemble, self.options, self.progress, self.outset = ensemble, options, progress, outset
        self.steps = self._planned = self._latest = 0
        self.tails = Tails()
        # Jumps among only some of the modes would make the chains agree on a wrong answer.
        self.is_lost = outset.has_more_modes and not are_alike(outset.modes)
        has_atlas = len(outset.modes) > 1 and outset.modes[0].typical_misfit < USELESS_MISFIT
        self.atlas = Atlas(outset.modes) if has_atlas and not self.is_lost else None
        self.is_lost |= self.atlas is None and len(outset.modes) > len(ensemble.chains)
        self.scattered: Floats | None = None  # where the chains stayed, if that was apart
        self.tuning = Tuning(self._first_kernel())
        self._is_settled, self._last_spread = True, 1.0
        self._doublings, self._has_repeated = 0, False
        frame = in_shape(outset.frame, options.shape) if ensemble.free_count else outset.frame
        ensemble.use_frame(frame, outset.positions)

    def _first_kernel(self) -> Kernel:
        target, name, free = self.ensemble.target, self.options.kernel, self.ensemble.free_count
        if name not in ("auto", TEMPERING.name):
            return kernel_named(name)
        if self.options.scale is not None or not free:
            return RANDOM_WALK
        if self.ensemble.is_smooth or (target.has_gradient and free > MOST_FOR_WALKS):
            return HMC
        return WALK_AND_LEAP if free <= MOST_FOR_WALKS else RANDOM_WALK

    def run(self, effort: float) -> None:
        """Leave the ensemble tuned, with its kernel frozen."""
        stages = self._plan()
        if self.options.warmup is None:
            # Cheap steps are worth more of them, and so is a long run.
            stretch = min(max(min(1.0 + 200 / self.ensemble.step_cost, 2.0), math.sqrt(effort)), 4.0)
            stretch *= self.tuning.pace(self.ensemble)
            lengths = [round(stretch * length) for length, _ in stages]
        else:
            ends = np.cumsum([0] + [length for length, _ in stages]) / sum(length for length, _ in stages)
            lengths = np.diff(np.round(ends * self.options.warmup)).astype(int).tolist()
        self._planned = sum(lengths)
        for length, (_, learn) in zip(lengths, stages, strict=True):
            for _ in range(1 + MOST_REPEATS):
                length = learn(self._draw(length)) or 0
                if not length or self.options.warmup is not None:
                    break
                self._planned, self._has_repeated = self._planned + length, True

    def again_more_carefully(self) -> None:
        """After divergences: a smaller step, and a last stage to tune it."""
        tuning = self.tuning
        if tuning.kernel is NUTS and tuning.caution and self.options.kernel != NUTS.name:
            # HMC shortens its steps just where it must.
            longer = Tuning.for_trajectories(self._last_spread)
            self.tuning = replace(longer, step=tuning.step, rungs=tuning.rungs, caution=tuning.caution)
        else:
            self.tuning = tuning.more_careful()
        length = self.steps // 2
        self._planned = self.steps + length
        self._freeze(self._draw(length))

    def _plan(self) -> list[Stage]:
        ensemble, outset = self.ensemble, self.outset
        if self.options.scale is not None or not ensemble.free_count:
            self.tuning = replace(self.tuning, is_fixed=True)
            return [(60, self._choose), (40, self._freeze)]
        if outset.is_nearly_normal and ensemble.target.recentring is None:
            self.tails = probe_tails(ensemble)
            if not self.tails.some_heavy and self.tuning.kernel.needs_gradient:
                if self.tuning.kernel is HMC:
                    self.tuning = replace(Tuning.for_trajectories(1.0), step=BOLD_STEP)
                    if outset.modes[0].misfit < EXACT_MISFIT and self.options.kernel == "auto":
                        return [(12, self._freeze)]
                return [(25, self._choose), (25, self._freeze)]
        if self.tuning.kernel is HMC:
            self.tuning = Tuning(NUTS, max_depth=5)  # until a length is known
        return [
            (10, self._rescale),
            (15, self._recentre),
            (25, self._settle),
            (25, self._look_at_tails),
            (50, self._choose),
            (40, self._freeze),
        ]

    @property
    def _is_random_walk(self) -> bool:
        return self.tuning.kernel.move is RANDOM_WALK.move

    def _draw(self, steps: int) -> Draws:
        ensemble = self.ensemble
        self.tuning.apply(ensemble, self.atlas)
        longest = min(max(MOST_STAGE_NUMBERS // ensemble.positions.size, 15), LONGEST_STAGE)
        thin = max(min(self.tuning.pace(ensemble), steps // 25), -(-steps // longest), 1)
        with_gradients = ensemble.target.has_gradient and ensemble.free_count > 0
        draws = Draws.empty(len(ensemble.chains), steps // thin, ensemble.target.size, with_gradients)
        if steps % thin:
            ensemble.fill(
                Draws.empty(len(ensemble.chains), 1, ensemble.target.size), steps % thin, WARMING, self._quiet
            )
        before = self.steps + steps % thin
        ensemble.fill(
            draws,
            thin,
            WARMING,
            lambda made: self.progress("Warm-up", before + made.done * thin, self._planned),
        )
        self.steps, self._latest = self.steps + steps, steps
        return draws

    @staticmethod
    def _quiet(_: Draws) -> None:
        pass

    def _pooled(self, draws: Draws) -> tuple[Floats, Floats | None]:
        """All chains' free coordinates, one draw a row, with their gradients if those can be trusted."""
        size, free = self.ensemble.target.size, self.ensemble.free
        rows = draws.positions.reshape(-1, size)
        if draws.gradients is None or not self.ensemble.is_smooth:
            return rows[:, free], None
        return follow_held(self.ensemble, rows), draws.gradients.reshape(-1, size)[:, free]

    def _refit(self, draws: Draws, within_chains: bool = False) -> None:
        ensemble, (positions, gradients) = self.ensemble, self._pooled(draws)
        if len(positions) < FEWEST_TO_FIT or self.tuning.is_fixed:
            return
        if self.atlas is not None and gradients is not None:
            self.atlas.refit(positions, gradients)
            return
        if within_chains:
            positions = _about_own_means(positions, len(ensemble.chains))
            gradients = None if gradients is None else _about_own_means(gradients, len(ensemble.chains))
        old = ensemble.frame
        ensemble.use_frame(fit_frame(old, positions, gradients, self.options.shape))
        change = np.abs(np.log(ensemble.frame.variances / old.variances)).max()
        self._is_settled = change < 2 * math.log(SETTLED_CHANGE)

    def _rescale(self, draws: Draws, within_chains: bool = True) -> None:
        """Early on the chains may be far apart, and some may be stuck where there is no mass."""
        if draws.done > 1 and self.atlas is None:
            heights = draws.statistic("lp")[:, draws.done // 2 :].mean(1)
            best = heights.argmax()
            stranded = heights < heights[best] - negligible_drop(self.ensemble.target.size)
            if stranded.any() and self.options.initial is None:
                for array in (draws.positions, draws.gradients):
                    if array is not None:
                        array[stranded] = array[best]
                self.ensemble.move_to(draws.positions[:, -1])
        self._refit(draws, within_chains)

    def _recentre(self, draws: Draws, within_chains: bool = True) -> None:
        ensemble, target = self.ensemble, self.ensemble.target
        if self.atlas is None and target.recentring and draws.gradients is not None and draws.done >= 5:
            rows = draws.positions.reshape(-1, target.size)
            settings, rows = target.recentring.refit(
                ensemble.settings.copy(), rows, draws.gradients.reshape(rows.shape)
            )
            densities, gradients = evaluate.gradients(target, settings, rows)
            if math.isfinite(densities.sum() + gradients.sum()):
                ensemble.settings[:] = settings
                shape = draws.positions.shape
                draws.positions, draws.gradients = rows.reshape(shape), gradients.reshape(shape)
                draws.statistic("lp")[:] = densities.reshape(shape[:2])
                frame = fit_frame(diagonal_of(ensemble.frame), *self._pooled(draws), "diagonal")
                ensemble.use_frame(frame, draws.positions[:, -1])
        self._rescale(draws, within_chains)

    def _settle(self, draws: Draws) -> int:
        """Repeated until the scales stop changing and the density stops climbing."""
        heights = draws.statistic("lp").copy()
        self._recentre(draws)
        third = draws.done // 3
        if third and heights[:, -third:].mean() - heights[:, :third].mean() > 3 + 2 * math.sqrt(
            self.ensemble.target.size
        ):
            self._is_settled = False
        self.tuning = replace(self.tuning, max_depth=7)
        return 0 if self._is_settled else self._latest

    def _look_at_tails(self, draws: Draws) -> None:
        self._recentre(draws)
        self.tuning = self.tuning.at_full_depth()
        self._leave_nuts_early(draws)
        self.tails = probe_tails(self.ensemble)
        wanted = self._wanted_morph() if draws.done * len(self.ensemble.chains) >= FEWEST_TO_FIT else None
        if wanted is None or self.options.morpher is None:
            return
        old = self.ensemble
        morph = fitted_morph(wanted, old.frame, self._pooled(draws)[0], self.tails.df)
        target = self.options.morpher(replace(old.target, settings=old.settings), morph)
        self.ensemble = Ensemble(target, len(old.chains), old.generator, old.workers)
        self.ensemble.is_smooth = old.is_smooth
        self.ensemble.move_to(target.maps.from_original(old.positions))
        self.outset = Outset(self.ensemble.positions.copy(), self.ensemble.frame)
        self.tails = Tails()

    def _spread(self, draws: Draws) -> float:
        """The slowest coordinate's sd in the frame's units, or 1 if that cannot be measured."""
        positions, gradients = self._pooled(draws)
        if gradients is None or len(positions) < FEWEST_TO_FIT or self.atlas is not None:
            return 1.0
        return slowest_spread(self.ensemble.frame, positions, gradients)

    def _leave_nuts_early(self, draws: Draws) -> None:
        """In a frame that fits, a trajectory of set length takes half the steps."""
        if self._first_kernel() is HMC and self.ensemble.is_smooth:
            spread = self._spread(draws)
            if spread < WELL_FITTED:
                self.tuning = Tuning.for_trajectories(spread)
            elif self.tuning.kernel is HMC:
                self.tuning = Tuning(NUTS)

    def _wanted_morph(self) -> Morph | None:
        options, target = self.options, self.ensemble.target
        is_possible = options.morpher and not (target.proposals or self.ensemble.rough) and self.atlas is None
        if options.morph != "auto" or not is_possible or self.tails.improper is not None:
            return None
        if self._is_random_walk and options.morph_advice is not None:
            advice = options.morph_advice()
            if advice is not None and (advice.is_exponential or advice.is_polynomial):
                return advice
        if not self.tails.all_heavy:
            return None
        return Morph(b=1, p=3) if self._is_random_walk else Morph(b=1)

    def _choose(self, draws: Draws) -> int:
        """Fit the last frame, or ask for a longer stage if the chains did not mix in this one."""
        if self.atlas is None and draws.done * len(self.ensemble.chains) >= FEWEST_TO_FIT:
            is_apart, is_slow = are_separated(draws.positions), not have_mixed(draws.positions)
            may_go_on = self.options.warmup is None and self.tails.improper is None and not self.is_lost
            # The last recentring may have come before its scales had settled.
            is_stale = (
                bool(self.ensemble.target.recentring)
                and not self._doublings
                and self._spread(draws) > STALE_SPREAD
            )
            if may_go_on and self._doublings < MOST_DOUBLINGS and (is_slow or is_stale):
                self._doublings += 1
                self._recentre(draws, within_chains=is_apart)
                return 2 * self._latest
            is_apart |= is_slow and self._doublings == MOST_DOUBLINGS
            self.scattered = np.median(draws.positions, axis=1) if is_apart else None
        self._refit(draws, within_chains=self.scattered is not None)
        if self.scattered is not None and self._finds_modes_late():
            return self._latest // 4
        if self._has_repeated and self.tails.improper is None and self.ensemble.free_count:
            self.tails = replace(self.tails, improper=runaway(self.ensemble, self.outset.positions))
        self._choose_kernel(draws)
        return 0

    def _finds_modes_late(self) -> bool:
        """With too many coordinates to temper, look for a mode near each chain, to jump between."""
        ensemble, positions, frame = self.ensemble, self.ensemble.positions.copy(), self.ensemble.frame
        is_possible = ensemble.is_smooth and self.options.warmup is None and not self.is_lost
        if not (
            is_possible and MOST_FOR_TEMPERING < ensemble.free_count == ensemble.target.size <= EVER_DENSE
        ):
            return False
        search = ModeSearch(ensemble)
        search.add(positions)
        ensemble.use_frame(frame, positions)
        if len(search.modes) > 1 and not search.has_missed_some:
            self.atlas, self.scattered = Atlas(search.modes), None
        return self.atlas is not None

    def _choose_kernel(self, draws: Draws) -> None:
        ensemble, name = self.ensemble, self.options.kernel
        has_draws = draws.done * len(ensemble.chains) >= FEWEST_TO_FIT
        if self._first_kernel() is HMC:
            spread = self._last_spread = self._spread(draws)
            suits_hmc = spread < LONGEST_FOR_HMC and not self.tails.some_heavy and ensemble.is_smooth
            self.tuning = Tuning.for_trajectories(spread) if name == HMC.name or suits_hmc else Tuning(NUTS)
            if self.tuning.kernel is HMC and not ensemble.is_smooth:  # only a short one stays off a near wall
                self.tuning = replace(self.tuning, length=1.0, jitter=0.95)
        is_stuck = (
            self.is_lost
            or self.scattered is not None
            or (self.atlas is not None and has_draws and self.atlas.unvisited(draws.positions))
        )
        if name == TEMPERING.name or (
            name == "auto"
            and is_stuck
            and self.tails.improper is None
            and ensemble.target.size <= MOST_FOR_TEMPERING
        ):
            covered = [ensemble.positions, draws.positions.reshape(-1, ensemble.target.size)]
            covered += [mode.frame.center[None] for mode in self.outset.modes]
            rungs = install_ladder(ensemble, np.concatenate(covered), self.outset.landmarks)
            self.tuning = replace(self.tuning, rungs=rungs)
            if self.options.warmup is None:  # the replicas all begin in one place
                self._planned += LADDER_STEPS * rungs
                self._draw(LADDER_STEPS * rungs)

    def _freeze(self, draws: Draws) -> None:
        if draws.done:
            steps = draws.statistic("step_size")[:, draws.done // 3 :]
            self.tuning = replace(self.tuning, step=math.exp(np.log(steps).sum() / steps.size))
        self.tuning.freeze(self.ensemble)


def _about_own_means(rows: Floats, chains: int) -> Floats:
    """Pooled draws with the differences between the chains' means taken out."""
    by_chain = rows.reshape(chains, -1, rows.shape[1])
    means = by_chain.sum(1, keepdims=True) / by_chain.shape[1]
    moved: Floats = by_chain - (means - means.sum(0) / chains)
    return moved.reshape(rows.shape)
