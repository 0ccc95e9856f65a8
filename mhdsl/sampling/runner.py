"""A whole run: starts, warm-up, draws until there are enough, and another try after divergences."""

from __future__ import annotations

import math
import os
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mhdsl.errors import Error
from mhdsl.machine.threads import one_blas_thread
from mhdsl.sampling import limits, report
from mhdsl.sampling.checkpoint import Checkpoint
from mhdsl.sampling.ensemble import Draws, Ensemble
from mhdsl.sampling.frames import DenseFrame, Frame, ScaledFrame
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.native.entries import announcing
from mhdsl.sampling.native.state import DIMINISHING, FROZEN
from mhdsl.sampling.roughness import rough_coordinates
from mhdsl.sampling.run import COMPILING, Options, Progress, Run, Shortfall
from mhdsl.sampling.spikes import couple_spikes
from mhdsl.sampling.starts import Outset, at_positions, find_outset, require_finite
from mhdsl.sampling.target import Floats, Target
from mhdsl.sampling.warmup import MOST_FOR_WALKS, WarmUp
from mhdsl.sampling.workers import Workers

FIRST_BATCH = 2000  # draws in each chain; R-hat and ESS are then too precise to pass by luck
FIRST_BATCH_IF_COSTLY = 1000
DRAWS_IF_IMPROPER = 200  # enough to see where they go
COSTLY_STEP = 20_000  # nanoseconds
OPEN_ENDED_EFFORT = 4.0  # a run of no set length is prepared as one of this many thousand draws
MOST_RETRIES = 2
HOPELESS = 2.5  # times the budget


def sample(
    target: Target, options: Options, shortfall: Shortfall | None = None, progress: Progress | None = None
) -> Run:
    """Sample the target. With no `draws`, go on until `shortfall` is content or the budget is spent."""
    limits.validate(target, options)
    sampler = _Sampler(target, options, shortfall, progress or (lambda stage, done, planned: None))
    try:
        # Warm-up meets overflow on improper and wild targets, and checks its results instead.
        with (
            announcing(lambda: sampler.progress(COMPILING, 0, 0)),
            np.errstate(all="ignore"),
            one_blas_thread(),
        ):
            return sampler.run()
    except KeyboardInterrupt:
        return replace(sampler.result(), interrupted=True)
    finally:
        sampler.workers.close()
        if sampler.checkpoint is not None:
            sampler.checkpoint.flush()


class _Diverged(Exception):
    """Soon enough for another try."""


class _Sampler:
    def __init__(
        self, target: Target, options: Options, shortfall: Shortfall | None, progress: Progress
    ) -> None:
        self.target, self.options, self.shortfall, self.progress = target, options, shortfall, progress
        self.workers = Workers(options.threads)
        self.checkpoint = (
            None if options.checkpoint is None else Checkpoint(options.checkpoint, options.resume)
        )
        seed = self.checkpoint.seed if options.seed is None and self.checkpoint else options.seed
        self.seed = int.from_bytes(os.urandom(4)) if seed is None else int(seed)
        if self.checkpoint is not None:
            self.checkpoint.begin(self.seed)
        self.warm: WarmUp | None = None
        self.draws = Draws.empty(options.chains, 0, target.size)
        self.thin = options.thin
        self.began = self.warmed = time.perf_counter()

    def run(self) -> Run:
        options = self.options
        if (
            not self.target.size
        ):  # every unknown is summed out, and is drawn exactly from these empty positions
            positions = np.empty((options.chains, options.draws or FIRST_BATCH, 0))
            require_finite(self.target, positions[0, :1], "the density is not finite")
            return Run(positions, self.target.settings, {}, "exact sampling", self.seed, 0)
        effort = OPEN_ENDED_EFFORT if self.target.cost < COSTLY_STEP else 1.0
        effort = effort if options.draws is None else options.draws * options.thin / 1000
        self.warm = warm = WarmUp(*self._begin(effort), options, self.progress)
        warm.run(effort)
        self.warmed = time.perf_counter()
        if options.draws is None and options.thin == 1:
            self.thin = warm.tuning.pace(warm.ensemble)
        for attempt in range(MOST_RETRIES + 1):
            may_retry = attempt < MOST_RETRIES and options.warmup is None and warm.tails.improper is None
            start = warm.ensemble.snapshot()
            if self.checkpoint is None or attempt >= self.checkpoint.attempt:
                run = self._draw_enough(warm, attempt, may_retry)
                if run is not None:
                    return run
            # From where warm-up ended, so that a resumed run need not repeat the draws that were given up.
            self.draws = Draws.empty(options.chains, 0, self.target.size)
            warm.ensemble.restore(start)
            warm.again_more_carefully()
        raise Error(f"the checkpoint {options.checkpoint} is damaged")

    def _begin(self, effort: float) -> tuple[Ensemble, Outset]:
        target, options = self.target, self.options
        initial = self._initial_positions()
        if isinstance(options.morph, Morph) and options.morpher is not None:
            target = morphed = options.morpher(target, options.morph)
            initial = None if initial is None else morphed.maps.from_original(initial)
        ensemble = Ensemble(target, options.chains, np.random.default_rng(self.seed), self.workers)
        if options.scale is not None:
            frame = _fixed_frame(options.scale, ensemble.free_count)
            return ensemble, Outset(
                find_outset(ensemble, effort).positions if initial is None else initial, frame
            )
        outset = find_outset(ensemble, effort) if initial is None else at_positions(ensemble, initial)
        return _with_single_moves(ensemble, outset) if options.kernel == "auto" else (ensemble, outset)

    def _initial_positions(self) -> Floats | None:
        if self.options.initial is None:
            return None
        target, chains, size = self.target, self.options.chains, self.target.size
        shapes = [(size,), (1, size), (chains, size), *([()] if size == 1 else [])]
        initial = np.broadcast_to(
            limits.finite_array("initial", self.options.initial, shapes), (chains, size)
        ).copy()
        if (initial[:, target.dimension :] % 1).any():
            raise Error("`initial` must give whole numbers for the integer parameters")
        require_finite(target, initial, "the density at the `initial` values is not finite")
        return initial

    def _draw_enough(self, warm: WarmUp, attempt: int, may_retry: bool) -> Run | None:
        """The finished run, or None if it diverged and is worth another try."""
        options, ensemble = self.options, warm.ensemble
        most = min(limits.MOST_DRAWS, limits.draws_that_fit(self.target, options.chains))
        first = options.draws or min(
            FIRST_BATCH if ensemble.step_cost < COSTLY_STEP else FIRST_BATCH_IF_COSTLY, most
        )
        if options.draws is None and warm.tails.improper is not None:
            first = min(first, DRAWS_IF_IMPROPER)
        purpose = repr((options.draws, self.thin, options.adaptation))
        saved = self.checkpoint and self.checkpoint.take_up(ensemble, attempt, purpose)
        self.draws = saved or Draws.empty(options.chains, first, self.target.size)
        adaptation = DIMINISHING if options.adaptation == "diminishing" else FROZEN
        budget = limits.step_budget(ensemble.step_cost)
        while True:
            try:
                ensemble.fill(
                    self.draws, self.thin, adaptation, partial(self._after_block, budget / 8 * may_retry)
                )
            except _Diverged:
                return None
            done, spent = self.draws.done, float(self.draws.statistic("n_steps").sum())
            run = self.result()
            if options.draws is not None or self.shortfall is None or run.problems:
                return run
            needed = self.shortfall(run)
            if needed <= 1:
                return run
            allowed = min(most, int(done * budget / spent))
            if allowed < 1.1 * done:
                spent_note = f"The run stopped at its budget, after {done:,} draws and {spent:,.0f} steps."
                return replace(run, notes=(*run.notes, spent_note))
            if done >= 4 * first and done * needed > HOPELESS * allowed:
                early = (
                    f"The run stopped after {done:,} draws: the budget of {allowed:,} would not be enough."
                )
                return replace(run, notes=(*run.notes, early))
            growth = max(1.3 * needed, 1.5) if needed < 3 else 4.0
            self.draws = self.draws.resized(min(100 * math.ceil(done * growth / 100), allowed))

    def _after_block(self, steps_to_spare: float, draws: Draws) -> None:
        # Counted up to the first divergence, since where a block ends depends on the clock.
        diverged = np.flatnonzero(draws.statistic("diverging").any(0))
        if len(diverged) and draws.statistic("n_steps")[:, : diverged[0]].sum() < steps_to_spare:
            raise _Diverged
        if self.checkpoint is not None and self.warm is not None:
            self.checkpoint.note(self.warm.ensemble, draws)
        self.progress("Sampling", draws.done, draws.planned)

    def result(self) -> Run:
        seconds = {"warmup": self.warmed - self.began, "sampling": time.perf_counter() - self.warmed}
        if self.warm is None:
            nothing = self.draws.positions
            return Run(nothing, self.target.settings, {}, self.options.kernel, self.seed, 0, seconds=seconds)
        return report.describe_run(self.warm, self.draws, self.thin, self.seed, seconds)


def _with_single_moves(ensemble: Ensemble, outset: Outset) -> tuple[Ensemble, Outset]:
    """Take the coordinates that have spikes, walls or jumps from the kernel, to be moved one at a time."""
    target, free, rough = ensemble.target, ensemble.order[: ensemble.free_count], []
    couplings = couple_spikes(target, free, outset.positions[0], outset.frame)
    spiked = np.intersect1d(couplings.spikes.coordinates, free).tolist() if couplings else []
    if target.has_gradient and not ensemble.is_smooth and ensemble.free_count > MOST_FOR_WALKS:
        rough = rough_coordinates(ensemble, outset.positions, outset.frame).tolist()
    if not (spiked or rough):
        return ensemble, outset
    divided = Ensemble(
        target, len(ensemble.chains), ensemble.generator, ensemble.workers, sorted({*spiked, *rough})
    )
    divided.coordinate_steps[:] = ensemble.coordinate_steps
    divided.is_smooth = ensemble.is_smooth or bool(rough)
    if couplings:
        divided.use_spikes(couplings)
    return divided, replace(at_positions(divided, outset.positions), landmarks=outset.landmarks)


def _fixed_frame(scale: Any, free: int) -> Frame:
    given = limits.finite_array("scale", scale, [(), (free,), (free, free)])
    if given.ndim < 2 and (given > 0).all():
        return ScaledFrame(np.zeros(free), given * np.ones(free))
    if given.ndim == 2 and np.linalg.matrix_rank(given) == free:
        return DenseFrame(np.zeros(free), given, np.asarray(np.linalg.inv(given), float))
    raise Error("`scale` must be positive, or an invertible matrix")
