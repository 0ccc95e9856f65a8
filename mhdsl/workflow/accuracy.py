"""Sampling with a solver of differential equations, whose error must not bias the draws.

The chains run at a loose tolerance, which is the last of the settings. Some of their draws are then solved
again far more tightly. The change in the log density is the log of a draw's importance weight, and its
root mean square bounds the bias of any estimate, in posterior sds.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from mhdsl.sampling.evaluate import densities
from mhdsl.sampling.run import Options, Run
from mhdsl.sampling.target import Floats, Target

CHECKED_DRAWS = 100
TIGHTER = 1e-3  # the tolerance of the check, over that of the run
TIGHTEST_RUN, TIGHTEST_CHECK = 1e-10, 1e-12  # rounding would defeat any less
REACH = 0.5  # of the way from one draw to another, by which a point lies beyond the first
BIAS_SHARE = 0.5  # of the Monte Carlo error of independent draws
INACCURATE = (
    "The differential equations cannot be solved accurately enough: at a tolerance of {tolerance:.0e} "
    "their error still {effect}. If the system is chaotic, fit a shorter stretch of time."
)


def sample_accurately(target: Target, options: Options, sample: Callable[[Target, Options], Run]) -> Run:
    run = sample(target, options)
    while not run.interrupted and run.positions.size:
        tolerance, error = run.settings[-1], solver_error(target, run)
        allowed = BIAS_SHARE / math.sqrt(math.prod(run.positions.shape[:2]))
        if error <= allowed:
            break
        if tolerance <= TIGHTEST_RUN:
            effect = f"moves the log density by {error:.2g}" if error < math.inf else "decides the density"
            problem = INACCURATE.format(tolerance=tolerance, effect=effect)
            return replace(run, problems=(*run.problems, (None, problem)))
        # The error is about in proportion to the tolerance.
        digits = math.ceil(math.log10(min(3 * error / allowed, 1 / TIGHTER)))
        tolerance = max(10.0 ** (round(math.log10(tolerance)) - digits), TIGHTEST_RUN)
        checkpoint, resume = _own_checkpoint(options, tolerance)
        again = replace(options, seed=run.seed, checkpoint=checkpoint, resume=resume)
        run = sample(replace(target, settings=_with_tolerance(target.settings, tolerance)), again)
        note = f"The solver's error mattered, so the run was made again at a tolerance of {tolerance:.0e}."
        run = replace(run, notes=(*run.notes, note))
    return run


def solver_error(target: Target, run: Run) -> float:
    draws = run.positions.reshape(-1, run.positions.shape[-1])
    chosen = draws[:: math.ceil(len(draws) / CHECKED_DRAWS), : target.size]
    tighter = _with_tolerance(run.settings, max(TIGHTER * run.settings[-1], TIGHTEST_CHECK))
    # No draw would show a region that the error has emptied, so points beyond the draws are solved too.
    beyond = chosen + REACH * (chosen - np.roll(chosen, len(chosen) // 2, axis=0))
    beyond[:, target.dimension :] = chosen[:, target.dimension :]
    points = np.concatenate([chosen, beyond])
    tight, loose = (densities(target, own, points).reshape(2, -1) for own in (tighter, run.settings))
    with np.errstate(invalid="ignore"):
        log_weights, gains = tight - loose
    if not np.isfinite(log_weights).all() or np.any((tight[1] > tight[0].min()) & (gains > 1)):
        return math.inf
    return float(np.sqrt(np.mean(log_weights**2)))


def _with_tolerance(settings: Floats, tolerance: float) -> Floats:
    return np.append(settings[:-1], tolerance)


def _own_checkpoint(options: Options, tolerance: float) -> tuple[Path | None, bool]:
    """A resumed run takes up the first run's draws, finds again that they will not do, and comes here."""
    if options.checkpoint is None:
        return None, False
    path = Path(f"{options.checkpoint}.{tolerance:.0e}")
    return path, options.resume and path.exists()
