"""Turning the chains' draws into a `Run`, with what was chosen and what is known to be wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling.ensemble import Draws
from mhdsl.sampling.morph import MorphedTarget
from mhdsl.sampling.run import Run
from mhdsl.sampling.tails import IMPROPER
from mhdsl.sampling.target import Floats
from mhdsl.sampling.warmup import WarmUp

RUNAWAY = 1e100
MOST_SHOWN = 4  # coordinates of a morph's centre
COMMON_STATISTICS = ("lp", "acceptance_rate", "diverging", "n_steps", "n_invalid", "step_size")
TYPES = {"diverging": np.bool_, "n_steps": np.int64, "n_invalid": np.int64, "tree_depth": np.int64}


def describe_run(warm: WarmUp, draws: Draws, thin: int, seed: int, seconds: dict[str, float]) -> Run:
    ensemble, target = warm.ensemble, warm.ensemble.target
    positions = np.ascontiguousarray(draws.positions[:, : draws.done])
    names = COMMON_STATISTICS + (warm.tuning.kernel.statistics if ensemble.free_count else ())
    statistics: dict[str, NDArray[Any]] = {
        name: draws.statistic(name).astype(TYPES.get(name, np.float64), copy=False) for name in names
    }
    modes = warm.scattered if warm.atlas is None else warm.atlas.real_peaks
    morph = None
    if isinstance(target, MorphedTarget):
        morph = target.morph
        rows, log_jacobians = target.maps.to_original(positions.reshape(-1, target.size))
        positions = rows.reshape(positions.shape)
        statistics["lp"] = statistics["lp"] - log_jacobians.reshape(positions.shape[:2])
        modes = None if modes is None else target.maps.to_original(modes)[0]
    return Run(
        positions,
        ensemble.settings,
        statistics,
        warm.tuning.name(ensemble),
        seed,
        warm.steps,
        notes=tuple(_notes(warm, thin, statistics)),
        problems=tuple(_problems(warm, draws, positions)),
        modes=modes,
        seconds=seconds,
        morph=morph,
    )


def _notes(warm: WarmUp, thin: int, statistics: dict[str, NDArray[Any]]) -> Iterator[str]:
    target, tuning = warm.ensemble.target, warm.tuning
    if isinstance(target, MorphedTarget):
        reason = f" to lighten its tails, {_placing(target)}" if warm.options.morph == "auto" else ""
        yield f"The target was morphed ({target.morph or 'shifted'}){reason}."
    if warm.atlas is not None and warm.atlas.real_peaks is not None:
        modes = "modes of the morphed density" if isinstance(target, MorphedTarget) else "modes"
        yield f"{len(warm.atlas.real_peaks)} separate {modes} were found, and the chains jump between them."
    if tuning.rungs:
        reason = "" if warm.options.kernel == "tempering" else "The chains stayed apart in warm-up. "
        yield f"{reason}Each chain was tempered over {tuning.rungs} rungs."
    if rough := len(warm.ensemble.rough):
        yield f"The density has walls, jumps or spikes along {rough:,} of the coordinates, each moved singly."
    if tuning.caution:
        yield "Divergences led to a smaller step and another warm-up."
    if thin != warm.options.thin:
        yield f"One step in {thin} was kept, as successive steps are much alike."
    if invalid := np.sum(statistics["n_invalid"]):
        yield f"Proposals rejected because the density there was NaN or infinite: {invalid:,}."


def _placing(target: MorphedTarget) -> str:
    if target.dimension > MOST_SHOWN:
        return "centred and scaled in warm-up"
    scale = target.morph.scale_in(target.dimension)
    widths = scale if scale.ndim == 1 else np.linalg.norm(scale, axis=1)
    center, width = (", ".join(f"{x:.4g}" for x in row) for row in (target.morph.center, widths))
    return f"with centre ({center}) and scale ({width}) from warm-up"


def _problems(warm: WarmUp, draws: Draws, positions: Floats) -> Iterator[tuple[int | None, str]]:
    if warm.outset.has_more_modes and warm.atlas is not None:
        yield (
            None,
            (
                "A symmetry of the model gives more equal modes than could be found, so the draws cover only "
                "some. Break it with `ordered` or `positive`."
            ),
        )
    if warm.tails.improper is not None:
        yield warm.tails.improper, IMPROPER
    elif positions.size and not max(positions.max(), -positions.min()) < RUNAWAY:
        coordinate = int(np.abs(positions).max((0, 1)).argmax())
        yield coordinate, "The chains ran off, so the posterior is probably improper. Give it a proper prior."
