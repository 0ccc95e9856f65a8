"""Turning the chains' draws into a `Run`, with what was chosen and what is known to be wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.survey import log_sum
from mhdsl.sampling.kernels.switches import Switches
from mhdsl.sampling.morph import MorphedTarget
from mhdsl.sampling.plan import Plan
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats, Indices

RUNAWAY = 1e100
FEWEST_VISITS = 20  # chance does not keep the chains from a place that should have so many draws
MOST_SHOWN = 4  # coordinates of a morph's centre
COMMON_STATISTICS = ("lp", "acceptance_rate", "diverging", "n_steps", "n_invalid", "step_size")
TYPES = {"diverging": np.bool_, "n_steps": np.int64, "n_invalid": np.int64, "tree_depth": np.int64}


def describe_run(plan: Plan, draws: Draws, seed: int, seconds: dict[str, float]) -> Run:
    target, positions = plan.target, np.ascontiguousarray(draws.positions[:, : draws.done])
    names = COMMON_STATISTICS + plan.blocks[-1].kernel.statistics
    statistics = {name: _statistic(draws, name) for name in names}
    mixtures = [block.mixture for block in plan.blocks if block.mixture is not None]
    real = [mixture.modes[mixture.shares > tuning.REAL_SHARE] for mixture in mixtures]
    real += [finding.modes for finding in plan.findings]
    real = [modes for modes in real if len(modes) > 1]
    failures = plan.failures
    modes, morph = np.concatenate(real) if real else plan.apart, None
    if isinstance(target, MorphedTarget):
        rows, log_jacobians = target.maps.to_original(positions.reshape(-1, target.size))
        positions, morph = rows.reshape(positions.shape), target.morph
        statistics["lp"] = statistics["lp"] - log_jacobians.reshape(positions.shape[:2])
        modes = None if modes is None else target.maps.to_original(modes)[0]
        failures = None if failures is None else target.maps.to_original(failures)[0]
    failure = None if failures is None else failures[0]
    notes = tuple(_notes(plan, sum(map(len, real)), draws.thin, statistics["n_invalid"]))
    problems = (*plan.problems, *_runaway(plan, positions))
    run = Run(positions, target.settings, statistics, plan.name, seed, plan.warmup, notes, problems, modes)
    run = replace(run, mixed=_of_components(plan))
    return replace(run, missed=tuple(_missed(plan, draws)), failure=failure, seconds=seconds, morph=morph)


def _of_components(plan: Plan) -> Indices:
    """Not those of a part with switches, where rivals trade places too."""
    mixed = plan.target.mixed
    for block in (block for block in plan.blocks if isinstance(block.kernel, Switches)):
        for part in plan.target.unproved_parts:
            if np.isin(part, block.coordinates).any():
                mixed = np.setdiff1d(mixed, part)
    return mixed


def _statistic(draws: Draws, name: str) -> NDArray[Any]:
    """One that is the same for every draw takes no memory."""
    values, kind = draws.statistic(name), TYPES.get(name, np.float64)
    if name in draws.constants or (name == "n_invalid" and not values.max(initial=0)):
        return np.broadcast_to(kind(draws.constants.get(name, 0)), values.shape)
    return values.astype(kind, copy=False)


def _notes(plan: Plan, modes: int, thin: int, invalid: NDArray[Any]) -> Iterator[str]:
    target, options = plan.target, plan.context.options
    if isinstance(target, MorphedTarget):
        reason = f" to lighten its tails, {_placing(target)}" if options.morph == "auto" else ""
        yield f"The target was morphed ({target.morph or 'shifted'}){reason}."
    if modes:
        what = "modes of the morphed density" if isinstance(target, MorphedTarget) else "modes"
        yield f"{modes} separate {what} were found, and the chains jump between them."
    yield from plan.notes
    if thin != options.thin:
        yield f"One step in {thin} was kept, as successive steps are much alike."
    if any(invalid.strides) and invalid.any():
        yield f"Proposals rejected because the density there was NaN or infinite: {invalid.sum():,}."


def _placing(target: MorphedTarget) -> str:
    if target.dimension > MOST_SHOWN:
        return "centred and scaled in warm-up"
    scale = target.morph.scale_in(target.dimension)
    widths = scale if scale.ndim == 1 else np.linalg.norm(scale, axis=1)
    center, width = (", ".join(f"{x:.4g}" for x in row) for row in (target.morph.center, widths))
    return f"with centre ({center}) and scale ({width}) from warm-up"


def _missed(plan: Plan, draws: Draws) -> Iterator[tuple[int, float]]:
    """Where the draws hold under a tenth of what the audit found, by the coordinate that differs most."""
    positions = draws.positions[:, : draws.done : -(-draws.done // tuning.FIRST_BATCH) or 1]
    for finding in plan.findings if draws.done >= tuning.DRAWS_IF_IMPROPER else ():
        rows, mixture = (
            positions[..., finding.coordinates].reshape(-1, len(finding.coordinates)),
            finding.mixture,
        )
        claims = mixture.log_claims(rows)
        is_missed = np.exp(claims - log_sum(claims)).mean(1) < finding.shares / 10
        if (share := float(finding.shares[is_missed].sum())) > min(
            tuning.REAL_SHARE, FEWEST_VISITS / len(rows)
        ):
            metric = mixture.metrics[np.where(is_missed, finding.shares, 0).argmax()]
            distances = (metric.center - rows.mean(0)) ** 2 + metric.variances
            differences = np.abs(np.log(distances / rows.var(0)))
            yield int(finding.coordinates[differences.argmax()]), share


def _runaway(plan: Plan, positions: Floats) -> Iterator[tuple[int, str]]:
    reach = np.abs(positions[:, :: -1 - positions.shape[1] // 100]).max((0, 1), initial=0.0)
    if not plan.is_improper and not reach.max() < RUNAWAY:
        sentence = "The chains ran off, so the posterior is probably improper. Give it a proper prior."
        yield int(reach.argmax()), sentence
