"""Where the chains begin, and a first frame for them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from mhdsl.errors import Error
from mhdsl.sampling import evaluate
from mhdsl.sampling.ensemble import Draws, Ensemble
from mhdsl.sampling.fitting import ALWAYS_DENSE, fit_frame
from mhdsl.sampling.frames import Frame, ScaledFrame, diagonal_of, unit_frame
from mhdsl.sampling.modes import SOUND_MISFIT, Mode, ModeSearch
from mhdsl.sampling.native.entries import scouting_sweep
from mhdsl.sampling.native.state import WARMING
from mhdsl.sampling.roughness import is_rough
from mhdsl.sampling.target import Floats, Target

BOXES = (2.0, 0.5, 0.0, 10.0, 1e-2, 1e2, 1e4)  # half-widths, tried in turn
MOST_FOR_LAPLACE = 100  # coordinates
SEARCH_NANOSECONDS = 1e6  # for each 1,000 draws that are wanted
FEWEST_STARTS, MOST_STARTS = 6, 64
CLIMB_STEPS = 40  # roughly
# When the first climbs end in different places, the search goes on within these limits.
LONG_SEARCH_NANOSECONDS = 4e7
FEWEST_CLIMBS, MOST_CLIMBS, MOST_DOUBLINGS = 40, 1000, 8
SHORT_CLIMB = 30  # iterations; going to the top would lead into the neck of any funnel
NEARBY = 0.01  # of a scale
SCOUTING_SWEEPS = 80
SCOUT_STEP_IN_SDS = 5.0


@dataclass(frozen=True)
class Outset:
    positions: Floats
    frame: Frame
    modes: list[Mode] = field(default_factory=list)  # if they were looked for, and found
    landmarks: Floats | None = None  # dispersed points that tempering should be able to reach
    has_more_modes: bool = False  # of real mass, than the search could find

    @property
    def is_nearly_normal(self) -> bool:
        return len(self.modes) == 1 and self.modes[0].misfit < SOUND_MISFIT


def find_outset(ensemble: Ensemble, effort: float) -> Outset:
    """By gradients, unless the density turns out to have walls or jumps near its mass."""
    target = ensemble.target
    if ensemble.is_smooth and ensemble.free_count:
        outset = _uphill(ensemble, effort)
        if outset.is_nearly_normal and not target.has_walls:
            return outset
        if not is_rough(ensemble, outset.positions, outset.frame):
            return outset
        ensemble.is_smooth = False
    starts = _finite_starts(ensemble, _start_count(ensemble, effort, SCOUTING_SWEEPS * target.size))
    ends, heights = _scout(ensemble, starts)
    outset = at_positions(ensemble, _spread_out(ends, heights, len(ensemble.chains)))
    return replace(outset, landmarks=np.concatenate((starts, ends)))


def _start_count(ensemble: Ensemble, effort: float, steps: int) -> int:
    """As many as the cost of the density allows."""
    count = round(effort * SEARCH_NANOSECONDS / (steps * (ensemble.step_cost + 600)))
    return min(max(count, FEWEST_STARTS), MOST_STARTS)


def _uphill(ensemble: Ensemble, effort: float) -> Outset:
    target, free = ensemble.target, ensemble.free_count
    count = FEWEST_STARTS if target.log_concave else _start_count(ensemble, effort, CLIMB_STEPS)
    starts = _finite_starts(ensemble, count)
    if free == target.size <= MOST_FOR_LAPLACE:
        search = ModeSearch(ensemble)
        search.add(starts[:1] if target.log_concave else starts)
        for _ in range(0 if target.log_concave else MOST_DOUBLINGS):
            is_spent = ensemble.climbing_steps * ensemble.step_cost > LONG_SEARCH_NANOSECONDS
            if (
                search.climbs >= MOST_CLIMBS
                or (is_spent and search.climbs >= FEWEST_CLIMBS)
                or not search.wants_more()
            ):
                break
            search.add(_recombined(ensemble, search.climbs, search.modes))
        if search.modes:
            return replace(
                _around_modes(ensemble, search.modes, starts), has_more_modes=search.has_missed_some
            )
    ensemble.use_frame(unit_frame(free))
    ends, heights = ensemble.climb(starts, SHORT_CLIMB)
    positions = _spread_out(ends, heights, len(ensemble.chains))
    frame = _local_scales(ensemble, positions[0])
    return Outset(_dispersed(ensemble, positions, frame), frame, landmarks=np.concatenate((starts, ends)))


def _recombined(ensemble: Ensemble, count: int, modes: list[Mode]) -> Floats:
    """New starts, in which each coordinate falls between two neighbouring ones of the target's own.

    Modes often differ in a coordinate or two, so among several, half of the starts stay that near the best.
    """
    target, generator = ensemble.target, ensemble.generator
    starts = _in_box(ensemble, target.starts, count, BOXES[0])
    if len(known := np.sort(target.starts, axis=0)) > 1:
        shape = count - count // 4, target.size
        below = generator.integers(len(known) - 1, size=shape)
        low, high = (np.take_along_axis(known, below + k, axis=0) for k in (0, 1))
        starts[: shape[0]] = low + (high - low) * generator.random(shape)
    if len(modes) > 1:
        near = starts[::2]
        is_kept = generator.random(near.shape) > 0.5 / target.size
        is_kept[np.arange(len(near)), np.arange(len(near)) % target.size] = False
        np.copyto(near, modes[0].frame.center, where=is_kept)
    finite: Floats = starts[np.isfinite(evaluate.densities(target, ensemble.settings, starts))]
    return finite


def at_positions(ensemble: Ensemble, positions: Floats) -> Outset:
    """Start exactly here, with scales measured nearby."""
    if not ensemble.free_count:
        return Outset(positions, unit_frame(0))
    if ensemble.is_smooth:
        frame = _local_scales(ensemble, positions[0])
        ensemble.is_smooth = bool(ensemble.rough) or not is_rough(ensemble, positions, frame)
        if ensemble.is_smooth:
            return Outset(positions, frame)
    _scout(ensemble, positions)
    steps = np.exp(np.log(ensemble.coordinate_steps[:, ensemble.free]).mean(0))
    return Outset(positions, ScaledFrame(positions[0, ensemble.free], steps / SCOUT_STEP_IN_SDS))


def require_finite(target: Target, positions: Floats, message: str) -> None:
    finite = np.isfinite(evaluate.densities(target, target.settings, positions))
    if not finite.all():
        raise target.explain(positions[finite.argmin()]) if target.explain else Error(message)


def _finite_starts(ensemble: Ensemble, count: int) -> Floats:
    """Starts with a finite density, the highest first: suggested ones, prior draws, and points near 0."""
    target, generator = ensemble.target, ensemble.generator
    priors = target.starts[generator.permutation(len(target.starts))]
    suggested = [] if target.mode_starts is None else [target.mode_starts[:MOST_STARTS]]
    near_zero = _in_box(ensemble, priors, max(count // 4, count - len(priors)), BOXES[0])
    first = starts = np.concatenate((*suggested, near_zero, priors[: count - len(near_zero)]))
    for half_width in BOXES:
        densities = evaluate.densities(target, ensemble.settings, starts)
        finite = np.isfinite(densities + starts.sum(1))
        if finite.any():
            best: Floats = starts[finite][np.argsort(-densities[finite], kind="stable")]
            return best[: count + MOST_STARTS]
        starts = _in_box(ensemble, priors, MOST_STARTS, half_width)
        # Bounds that no transform removes most often keep coordinates positive.
        starts = np.concatenate((priors, starts, np.abs(starts)))
    require_finite(target, first[::-1], "no start with a finite density was found; give `initial` values")
    raise Error("no finite start was found; give `initial` values")


def _in_box(ensemble: Ensemble, priors: Floats, count: int, half_width: float) -> Floats:
    target = ensemble.target
    box = ensemble.generator.uniform(-half_width, half_width, (count, target.size))
    if target.integers:
        integers = slice(target.dimension, None)
        box[:, integers] = box[:, integers].round()
        box[: len(priors), integers] = priors[:count, integers]
    return box


def _around_modes(ensemble: Ensemble, modes: list[Mode], starts: Floats) -> Outset:
    """Each chain starts from a draw of a mode's approximation, the heavier modes first."""
    heaviest, count = modes[0], len(ensemble.chains)
    frame: Frame = heaviest.frame
    if len(frame.center) > ALWAYS_DENSE:
        correlations = heaviest.frame.matrix / np.sqrt(frame.variances)[:, None]
        if np.linalg.cond(correlations) < 3:
            frame = diagonal_of(frame)
    centers = np.array([modes[k % len(modes)].frame.center for k in range(count)])
    trials = np.array([modes[k % len(modes)].trials[k % len(heaviest.trials)] for k in range(count)])
    return Outset(_drawn_back(ensemble, centers, trials - centers), frame, modes, starts)


def _dispersed(ensemble: Ensemble, positions: Floats, frame: Frame) -> Floats:
    offsets = np.zeros_like(positions)
    whitened = ensemble.generator.standard_normal((len(positions), ensemble.free_count))
    offsets[:, ensemble.free] = frame.offsets(whitened)
    return _drawn_back(ensemble, positions, offsets)


def _drawn_back(ensemble: Ensemble, centers: Floats, offsets: Floats) -> Floats:
    """center + offset, with the offset shortened until the density is no lower than a typical draw's."""
    target, settings = ensemble.target, ensemble.settings
    lowest = evaluate.densities(target, settings, centers) - (5 + ensemble.free_count)
    for _ in range(30):
        densities = evaluate.densities(target, settings, centers + offsets)
        is_fine = (lowest < densities) & (densities < math.inf)
        if is_fine.all():
            return centers + offsets
        offsets[~is_fine] /= 4
    return centers


def _local_scales(ensemble: Ensemble, position: Floats) -> Frame:
    """Scales from how the gradient changes over short random steps, however unlike they are."""
    frame: Frame = ScaledFrame(position[ensemble.free], np.ones(ensemble.free_count))
    points = np.tile(position, (8, 1))
    for _ in range(12):
        signs = ensemble.generator.standard_normal((len(points) // 2, ensemble.free_count))
        offsets = frame.offsets(np.concatenate((signs, -signs)))
        points[:, ensemble.free] = position[ensemble.free] + NEARBY * offsets
        gradients = evaluate.gradients(ensemble.target, ensemble.settings, points)[1][:, ensemble.free]
        # Magnified to whole steps, or a coordinate with a constant slope would get the short step's scale.
        old, frame = frame, fit_frame(frame, frame.center + offsets, gradients / NEARBY, "diagonal")
        if np.abs(np.log(frame.variances / old.variances)).max() < math.log(25):
            break
    return frame


def _scout(ensemble: Ensemble, starts: Floats) -> tuple[Floats, Floats]:
    """Where a short walk from each start ends, and the log density there."""
    count, ends, heights = len(ensemble.chains), [], []
    ensemble.use_moves([scouting_sweep] if ensemble.free_count else [])
    ensemble.use_frame(unit_frame(ensemble.free_count))
    for first in range(0, len(starts), count):
        ensemble.move_to(starts[np.arange(first, first + count) % len(starts)])
        ensemble.coordinate_steps[:] = 1.0
        draws = Draws.empty(count, 8, ensemble.target.size)
        ensemble.fill(draws, SCOUTING_SWEEPS // draws.planned, WARMING, lambda _: None)
        ends.append(ensemble.positions.copy())
        heights.append(ensemble.densities)
    return np.concatenate(ends), np.concatenate(heights)


def negligible_drop(size: int) -> float:
    """A point this much lower in log density than another is in a negligible place, or not yet settled."""
    return 15.0 + 2.0 * size


def _spread_out(ends: Floats, heights: Floats, count: int) -> Floats:
    """The highest end, and then each time the one furthest from those chosen, so that R-hat sees modes."""
    worthy = heights >= heights.max() - negligible_drop(ends.shape[1])
    ends, chosen = ends[worthy], [int(heights[worthy].argmax())]
    scaled = ends / np.fmax(ends.std(0), 1e-300)
    distances = np.full(len(ends), np.inf)
    while len(chosen) < min(count, len(ends)):
        distances = np.minimum(distances, ((scaled - scaled[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distances.argmax()))
    return np.take(ends, np.resize(chosen, count), axis=0)
