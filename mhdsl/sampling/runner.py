"""A whole run: initialisation, warm-up, draws until there are enough, and another try after divergences."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from mhdsl.errors import Error
from mhdsl.machine.threads import one_blas_thread
from mhdsl.sampling import evaluate, limits, report, tuning
from mhdsl.sampling.adapt.diminishing import fill_adapting
from mhdsl.sampling.adapt.warmup import AFTER_DIVERGENCES, run_windows, warm_up
from mhdsl.sampling.chains import Chains, Draws
from mhdsl.sampling.checkpoint import Checkpoint
from mhdsl.sampling.explore.initialise import initialise
from mhdsl.sampling.explore.starts import require_finite
from mhdsl.sampling.length import Length
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.native.entries import announcing
from mhdsl.sampling.native.state import DIMINISHING, FROZEN
from mhdsl.sampling.plan import Context, Plan
from mhdsl.sampling.run import COMPILING, Options, Progress, Run, Shortfall
from mhdsl.sampling.target import Floats, Target
from mhdsl.sampling.workers import Workers

TRANSIENT = (
    "A chain began in a region that no chain came back to, so its first draws may distort the estimates. "
    "Try a longer warm-up, or more informative priors."
)


def sample(
    target: Target, options: Options, shortfall: Shortfall | None = None, progress: Progress | None = None
) -> Run:
    """Sample the target. With no `draws`, go on until `shortfall` is content or the budget is spent."""
    limits.validate(target, options)
    runner = _Runner(target, options, shortfall, progress or (lambda stage, done, planned: None))
    try:
        # Warm-up meets overflow on improper and wild targets, and checks its results instead.
        with (
            announcing(lambda: runner.progress(COMPILING, 0, 0)),
            np.errstate(all="ignore"),
            one_blas_thread(),
        ):
            return runner.run()
    except KeyboardInterrupt:
        return replace(runner.result(), interrupted=True)
    finally:
        runner.workers.close()
        if runner.checkpoint is not None:
            runner.checkpoint.flush()


def _noting(run: Run, note: str) -> Run:
    return replace(run, notes=(*run.notes, note))


def _has_transient(draws: Draws) -> bool:
    """Whether some chain began where no chain has been in the second half of the run."""
    if draws.done < tuning.DRAWS_IF_IMPROPER:
        return False
    for values in draws.statistic("lp")[..., None], draws.positions:
        opening, later = values[:, : tuning.OPENING], values[:, draws.done // 2 :]
        # A few draws bound most coordinates, so only the rest are looked at in full.
        for step in (draws.done // 50, 1):
            lowest, highest = later[:, ::step].min((0, 1)), later[:, ::step].max((0, 1))
            is_beyond = ((opening.max(1) < lowest) | (opening.min(1) > highest)).any(0)
            opening, later = opening[..., is_beyond], later[..., is_beyond]
        if is_beyond.any():
            return True
    return False


class _Diverged(Exception):
    """Soon enough for another try."""


class _Runner:
    def __init__(
        self, target: Target, options: Options, shortfall: Shortfall | None, progress: Progress
    ) -> None:
        self.options, self.shortfall, self.progress = options, shortfall, progress
        self.workers = Workers(options.threads, evaluate.seconds_per_step(target))
        self.target = replace(target, threads=self.workers.threads)
        self.checkpoint = (
            None if options.checkpoint is None else Checkpoint(options.checkpoint, options.resume)
        )
        seed = self.checkpoint.seed if options.seed is None and self.checkpoint else options.seed
        self.seed = int.from_bytes(os.urandom(4)) if seed is None else int(seed)
        if self.checkpoint is not None:
            self.checkpoint.begin(self.seed)
        self.kept: tuple[Plan, Draws] | None = None
        self.thin = options.thin
        self.began = self.warmed = time.perf_counter()

    def run(self) -> Run:
        target, options = self.target, self.options
        if not target.size:  # every unknown is summed out, and is drawn exactly from these empty positions
            positions = np.empty((options.chains, options.draws or tuning.FIRST_BATCH, 0))
            require_finite(target, positions[0, :1], "the density is not finite")
            return Run(positions, target.settings, {}, "exact sampling", self.seed, 0)
        plan = warm_up(self._first_plan(), self.progress)
        self.warmed = time.perf_counter()
        if options.draws is None and options.thin == 1:
            self.thin = plan.pace
        for attempt in range(tuning.MOST_RETRIES + 1):
            chains = Chains(plan, DIMINISHING if options.adaptation == "diminishing" else FROZEN)
            if self.checkpoint is None or attempt >= self.checkpoint.attempt:
                with suppress(_Diverged):
                    return self._draw_enough(chains, attempt)
            # From where warm-up ended, so that a resumed run need not repeat the draws that were given up.
            self.kept = None
            plan = run_windows(plan, AFTER_DIVERGENCES, self.progress)
        raise Error(f"the checkpoint {options.checkpoint} is damaged")

    def _first_plan(self) -> Plan:
        target, options, initial = self.target, self.options, self._initial_positions()
        if isinstance(options.morph, Morph) and options.morpher is not None:
            target = morphed = options.morpher(target, options.morph)
            initial = None if initial is None else morphed.maps.from_original(initial)
        # A run of no set length may go on, so a cheap one is prepared for more steps than its first batch.
        steps = 4000 if self.target.step_cost < tuning.COSTLY_DRAW else 1000
        if options.draws is not None:
            steps = options.draws * options.thin
        context = Context(options, np.random.default_rng(self.seed), self.workers, steps / 1000)
        return initialise(context, target, initial)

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

    def _draw_enough(self, chains: Chains, attempt: int) -> Run:
        options, plan = self.options, chains.plan
        purpose = repr((options.draws, self.thin, options.adaptation))
        saved = self.checkpoint and self.checkpoint.take_up(chains, attempt, purpose)
        length = Length(plan, self.thin)
        draws = saved or chains.room(options.draws or length.first, self.thin)
        fill = fill_adapting if options.adaptation == "diminishing" else Chains.fill
        may_retry = attempt < tuning.MOST_RETRIES and options.warmup is None and not plan.is_hopeless
        steps_to_spare, restarts = length.budget * tuning.EARLY_SHARE if may_retry else 0, 0
        expected = 0  # draws in the end, as far as is known
        while True:
            self.kept = plan, draws
            fill(chains, draws, draws.thin, partial(self._after_batch, chains, steps_to_spare, expected))
            # More draws would only dilute a transient. A warm-up of set length may leave one on purpose.
            is_transient = options.warmup is None and not plan.is_hopeless and _has_transient(draws)
            if is_transient and restarts < tuning.MOST_RETRIES:
                draws, restarts = chains.room(draws.planned, draws.thin), restarts + 1
                continue
            run = self.result()
            if (
                options.draws is not None
                or self.shortfall is None
                or plan.is_hopeless
                or run.problems
                or run.missed
            ):
                return run
            needed = self.shortfall(run)
            if needed <= 1:
                return replace(run, problems=((None, TRANSIENT),)) if is_transient else run
            if reason := length.reason_to_stop(draws, needed):
                return _noting(run, reason)
            draws, planned = length.extended(draws, needed)
            expected = min(round(draws.done * needed), length.allowed(draws))
            draws = chains.room(planned, draws.thin).after(draws)

    def _after_batch(self, chains: Chains, steps_to_spare: float, expected: int, draws: Draws) -> None:
        # Counted up to the first divergence, since where a batch ends depends on the clock.
        diverged = [] if draws.constants else np.flatnonzero(draws.statistic("diverging").any(0)).tolist()
        if diverged and draws.statistic("n_steps")[:, : diverged[0]].sum() < steps_to_spare:
            raise _Diverged
        if self.checkpoint is not None:
            self.checkpoint.note(chains, draws)
        self.progress("Sampling", draws.done, max(draws.planned, expected))

    def result(self) -> Run:
        seconds = {"warmup": self.warmed - self.began, "sampling": time.perf_counter() - self.warmed}
        if self.kept is None:
            nothing = np.empty((self.options.chains, 0, self.target.size))
            return Run(nothing, self.target.settings, {}, self.options.kernel, self.seed, 0, seconds=seconds)
        return report.describe_run(*self.kept, self.seed, seconds)
