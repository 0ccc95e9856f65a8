"""Looking for mass that the chains lack, in one independent part of a target.

Wide regions show in draws from the priors and from broader references. Narrow ones are reached by climbing.
"""

from __future__ import annotations

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import tuning
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.explore.ridges import along_ridges
from mhdsl.sampling.explore.starts import start_count
from mhdsl.sampling.explore.survey import Place, Survey, are_uncovered, log_sum
from mhdsl.sampling.kernels.jumps import ModeMixture, log_student
from mhdsl.sampling.metric import Metric, ScaledMetric, restricted
from mhdsl.sampling.plan import Plan
from mhdsl.sampling.target import Floats, Indices

VALLEY = 3.0  # in log density, below the lower of two peaks: chains seldom cross a deeper one


class Proposal(NamedTuple):
    mixture: ModeMixture
    efficiency: float  # the effective size of an importance sample from it, for each point


def _is_rugged(optimiser: Optimiser, metric: Metric, ends: Floats, log_densities: Floats) -> bool:
    """Good and Turing: the modes that were reached only once are about as many as were not reached at all."""
    finite = np.flatnonzero(log_densities > -math.inf)
    _, firsts, counts = np.unique(log_densities[finite].round(1), return_index=True, return_counts=True)
    lonely, few = ends[finite[firsts[counts == 1]]], 3 + len(finite) / 10
    if len(lonely) <= few:
        return False
    # A climb that stalls on a plain or a ridge also ends alone, but not at a mode.
    probed = lonely[:: math.ceil(len(lonely) / tuning.LONELY_PROBES)]
    curvatures = (optimiser.curvature(end, metric.as_dense()) for end in probed)
    are_modes = [c is not None and c.eigenvalues.min() > 0 and c.distance < 1 for c in curvatures]
    return bool(len(lonely) * np.mean(are_modes) > few)


class Audit:
    """`known` describes where the chains are, and `visited` holds some of their draws there."""

    def __init__(self, plan: Plan, coordinates: Indices, known: Metric, visited: Floats) -> None:
        self.plan, self.survey = plan, Survey(plan, coordinates)
        self.is_small = len(coordinates) <= tuning.MOST_FOR_WALKS
        self.is_mixed = bool(len(plan.target.mixed) and np.isin(coordinates, plan.target.mixed).any())
        self._visited, levels = visited, self.survey.at(visited)
        self._typical = float(np.median(levels))
        self.known = Place(known, float(np.median(levels - log_student(known, visited))))
        self.places = [self.known]
        self.peaks: list[Place] = []  # the places that climbs have found
        self._top = known.center  # where a climb from the first chain ends
        is_few = len(coordinates) <= tuning.MOST_FOR_LAPLACE
        self._most_peaks = tuning.MOST_MODES if is_few else tuning.MOST_LARGE_PLACES

        self._is_free = np.ones(len(coordinates), bool)
        if plan.target.recentring is not None:  # these are about standard normal, whatever the others are
            self._is_free = ~np.isin(coordinates, plan.target.recentring.coordinates)
        self.references = self._references(known)
        self.survey.sample([known, *self.references], tuning.FIRST_POINTS)
        if plan.target.has_gradient and not self.survey.is_integer.all():
            self._climb()
        self._cover(self._along_axes(visited, tuning.FIRST_POINTS), tuning.SHELF_DROP, 2)
        if self.is_mixed:
            self._look_for_wide_states()

    def _references(self, known: Metric) -> list[Metric]:
        """One like the priors, and wider ones for data that conflict with those or have none."""
        starts = self.plan.target.starts[:, self.survey.coordinates]
        starts = np.sort(starts if len(starts) else self.plan.positions[:, self.survey.coordinates], axis=0)
        tail, sds = len(starts) // 16, np.sqrt(known.variances)
        center = np.where(self._is_free, starts[len(starts) // 2], known.center)
        scale = np.fmax(np.fmax(starts[-1 - tail] - center, center - starts[tail]) / 1.5, sds)
        scale = np.where(self._is_free, scale, 1.0)
        return [ScaledMetric(center, np.where(self._is_free, k * scale, scale)) for k in tuning.WIDENINGS]

    def _dispersed(self, count: int) -> Floats:
        """Half from the first reference, and the rest from the wider ones."""
        first, *wider = self.references
        each = -(-count // (2 * len(wider)))
        rows = [self.survey.draw(first, count // 2), *(self.survey.draw(metric, each) for metric in wider)]
        return np.concatenate(rows)[:count]

    def _along_axes(self, origins: Floats, count: int) -> Floats:
        """Points with one coordinate redrawn: a shelf, a state or a mode often differs in just one."""
        points, axes = np.resize(origins, (count, len(self._is_free))), np.flatnonzero(self._is_free)
        if len(axes):
            changed = np.arange(count), self.survey.generator.choice(axes, count)
            points[changed] = self._dispersed(count)[changed]
        return points

    def _sample(self, place: Place) -> None:
        """A wider copy is sampled too, since a place may be the edge of something larger."""
        self.survey.sample([place.metric], tuning.POINTS)
        self.survey.sample([self._widened(place.metric)], tuning.FIRST_POINTS)

    def _widened(self, metric: Metric) -> Metric:
        return metric.widened(np.where(self._is_free, 1 + tuning.FAR_OFF / max(self._is_free.sum(), 1), 1.0))

    @property
    def _heaviest(self) -> float:
        return max(place.log_mass for place in self.places)

    def _cover(self, points: Floats, drop: float, most: int) -> list[Place]:
        """New places for the points that are high enough and have none, the likeliest first."""
        levels, new = self.survey.at(points), list[Place]()
        lowest = max(self._typical, levels.max() - drop) - drop
        is_open = are_uncovered(self.places, points, levels) & (levels > lowest)
        # Of two points that are as high, the further one has more room around it.
        promise = levels + np.log1p(np.abs(self.known.metric.whiten(points)).max(1))
        while is_open.any() and len(new) < most:
            best = np.where(is_open, promise, -math.inf).argmax()
            new.append(self.survey.place_at(points[best], self.known.metric, self.places))
            self.places.append(new[-1])
            if new[-1].log_mass > self._heaviest - tuning.NEGLIGIBLE_DROP:
                self._sample(new[-1])
            is_open &= ~new[-1].covers(points, levels)
            is_open[best] = False
        return new

    def _heavy(self, places: list[Place], share: float) -> int:
        """How many have this share of the heaviest one's mass."""
        lowest = self._heaviest + math.log(share)
        return sum(place.log_mass > lowest for place in places)

    @property
    def has_too_many(self) -> bool:
        """Peaks, to list them all."""
        return self._heavy(self.peaks, tuning.REAL_SHARE) >= self._most_peaks

    @property
    def has_spike(self) -> bool:
        """A peak that is far narrower than where the chains are, and no lower."""
        widest = self.known.metric.log_volume - tuning.FAR_OFF
        narrow = [peak.metric.center for peak in self.peaks if peak.metric.log_volume < widest]
        return bool(narrow and self.survey.at(np.array(narrow)).max() > self._typical)

    def _climb(self) -> None:
        """From twice as many starts each time, while they keep ending in new places."""
        survey, target = self.survey, self.survey.target
        coordinates, continuous = survey.coordinates, np.flatnonzero(~survey.is_integer)
        optimiser = Optimiser(target, coordinates[continuous], self.plan.context.workers)
        metric, count = restricted(self.known.metric, continuous), start_count(self.plan)
        iterations = tuning.ITERATIONS if self.is_small else tuning.AUDIT_ITERATIONS
        suggested = []
        if target.mode_starts is not None and self.is_mixed:
            suggested.append(target.mode_starts[: tuning.MOST_STARTS, coordinates])
        starts = np.concatenate((self.plan.positions[:, coordinates], self._dispersed(count), *suggested))
        reached, heights = np.empty((0, target.size)), np.empty(0)
        drop = tuning.NEGLIGIBLE_DROP + 2 * len(coordinates)
        while (
            count <= tuning.MOST_CLIMBS and len(self.peaks) < 3 * self._most_peaks and not self.has_too_many
        ):
            ends, levels = optimiser.optimise(survey.whole(starts), metric, iterations)
            if not len(heights):
                self._top = ends[0, coordinates]
            new = self._cover(ends[:, coordinates], drop, self._most_peaks)
            self.peaks += new
            if len(coordinates) <= tuning.MOST_FOR_GAPS:
                self._add_peaks_behind_valleys(ends[:, coordinates], levels)
            reached, heights = np.concatenate((reached, ends)), np.concatenate((heights, levels))
            is_cheap = self.is_small and optimiser.evaluations * target.step_cost < tuning.LONG_SEARCH_COST
            has_new = self._heavy(new, tuning.SMALLEST_SHARE) > 0
            if not (has_new or (is_cheap and _is_rugged(optimiser, metric, reached, heights))):
                return
            count *= 2
            starts = np.concatenate((self._dispersed(count), self._along_axes(self._visited, count // 2)))

    def follow_ridges(self) -> None:
        """A place for each stretch of them that no place accounts for."""
        survey, known = self.survey, self.known

        def accounted(points: Floats) -> Floats:
            fits = [place.log_mass + log_student(place.metric, points) for place in self.places]
            return np.asarray(np.max(fits, axis=0) + self._largest_excess)

        workers, bulk = self.plan.context.workers, known.metric.as_dense()
        ridges = along_ridges(survey, workers, bulk, self._typical, accounted)
        if shapes := list[Metric](islice(ridges, tuning.MOST_RIDGE_PARTS)):
            self.places += map(survey.placed, shapes)
            survey.sample(shapes, tuning.FIRST_POINTS)

    @property
    def _largest_excess(self) -> float:
        """Of the log density over a place's fit, in a tail that a chain still reaches by itself."""
        return min(1.0 + len(self._is_free), tuning.LARGEST_EXCESS)

    def _look_for_wide_states(self) -> None:
        """A climb leaves a wide state for the spike of a narrow one, but Newton's step finds its centre."""
        if len(self._is_free) <= tuning.EVER_DENSE:
            self._cover(self.survey.draw(self.references[0], tuning.FIRST_POINTS), math.inf, 1)

    def are_outside(self, place: Place, points: Floats, levels: Floats) -> NDArray[np.bool_]:
        """Whether each point is at another peak, or too unlike the place for a chain there to reach."""
        size, sds = points.shape[1], np.sqrt(place.metric.variances)
        excess = place.excess(points, levels)
        are_outside = excess > self._largest_excess
        if not self.is_mixed:  # a chain goes down a skewed tail by itself
            are_far = (np.abs(points - place.metric.center) > tuning.REACH * sds).any(1)
            are_outside &= are_far | (levels > self._typical + 1 + size)
        top = self._top if place is self.known else place.metric.center
        for peak in self.peaks:
            center = peak.metric.center
            if np.abs(peak.metric.whiten(top)).max() > tuning.FAR_OFF:
                is_far = np.abs((center - place.metric.center) / sds).max() > tuning.FAR_OFF
                least = -math.inf if self._dips(top, center) else 1.0 if is_far else math.inf
                are_outside |= peak.covers(points, levels) & (
                    excess > np.fmax(peak.excess(points, levels), least)
                )
        return are_outside

    def _dips(self, first: Floats, second: Floats) -> bool:
        """Whether a valley lies between two points. Long ridges can be that far apart within a few sds."""
        levels = self.survey.at(np.linspace(first, second, 9))
        return bool(levels.min() < min(levels[0], levels[-1]) - VALLEY)

    def _add_peaks_behind_valleys(self, ends: Floats, levels: Floats) -> None:
        """A fit's tail may account for a lesser peak that the chains still cannot reach."""
        distinct = np.unique(-levels.round(1), return_index=True)[1][: tuning.LONELY_PROBES]
        for end in ends[distinct[levels[distinct] > levels.max() - tuning.SHELF_DROP]]:
            others = [self._top, *(peak.metric.center for peak in self.peaks)]
            if all(self._dips(other, end) for other in others):
                self.peaks.append(self.survey.place_at(end, self.known.metric, self.places))
                self.places.append(self.peaks[-1])
                self._sample(self.peaks[-1])

    def share_outside(self, place: Place) -> float:
        """Of the mass."""
        log_weights = self.survey.log_weights
        is_outside = self.are_outside(place, self.survey.points, self.survey.log_densities)
        outside, inside = (
            log_sum(np.where(each, log_weights, -math.inf)) for each in (is_outside, ~is_outside)
        )
        if place is self.known:  # in many dimensions, importance sampling underrates what the chains know
            inside = np.fmax(inside, place.log_mass - 1)
        return float(np.exp(outside - np.logaddexp(outside, inside)))

    def share_beyond_peaks(self) -> float:
        survey = self.survey
        return float(
            survey.weights @ are_uncovered([self.known, *self.peaks], survey.points, survey.log_densities)
        )

    def weighed(self) -> ModeMixture:
        """The places, with their shares of the mass."""
        return self.survey.mixture([place.metric for place in self.places])

    def separate_places(self) -> Indices:
        """The heaviest, and by their mass those that a chain there would not reach."""
        survey, places = self.survey, self.weighed()
        order = np.argsort(-places.shares)
        are_outside = self.are_outside(self.places[order[0]], survey.points, survey.log_densities)
        outside = np.bincount(places.owners(survey.points), survey.weights * are_outside, len(order))
        is_separate = (outside > places.shares / 2) | [place in self.peaks for place in self.places]
        is_real = is_separate & (places.shares > tuning.SMALLEST_SHARE)
        separate: Indices = order[is_real[order] | (order == order[0])]
        return separate

    def modes(self) -> Floats:
        """The peaks of real mass as whole positions, the heaviest first."""
        peaks = self.survey.mixture([place.metric for place in self.peaks or [self.known]])
        return peaks.modes[np.argsort(-peaks.shares)[: np.count_nonzero(peaks.shares > tuning.REAL_SHARE)]]

    def add_own_peak(self) -> None:
        """So that the chains' mode is described as well as the others, before they are weighed."""
        if not self.peaks:
            return
        own = next((peak for peak in self.peaks if np.abs(peak.metric.whiten(self._top)).max() < 1), None)
        if own is None:
            own = self.survey.place_at(self._top, self.known.metric, self.places)
            self.peaks.append(own)
            self.places.append(own)
            self._sample(own)
        if own.covers(self._visited, self.survey.at(self._visited)).all():
            self.places.remove(self.known)

    def proposal(self) -> Proposal:
        """A mixture for all of the mass, grown at the heaviest point until none is (Raftery and Bao)."""
        survey = self.survey
        survey.sample([self.known.metric], tuning.POINTS)
        survey.sample(self.references, tuning.MORE_POINTS)
        for _ in range(tuning.NEIGHBOURINGS if len(self._is_free) > 1 else 0):
            neighbours = self._along_axes(survey.resampled(survey.weights, tuning.POINTS), tuning.MORE_POINTS)
            self._cover(neighbours, tuning.SHELF_DROP, len(self._is_free))
        metrics = [place.metric for place in self.places]
        for _ in range(self._most_peaks // 2):
            if (weights := survey.weights).max() < tuning.HEAVY_POINT:
                break
            heaviest = [weights.argmax()]
            place = survey.place_at(survey.points[heaviest][0], self.known.metric, self.places)
            if are_uncovered(self.places, survey.points[heaviest], survey.log_densities[heaviest])[0]:
                self.places.append(place)
            metrics.append(place.metric)
            self._sample(place)
        mixture = survey.mixture([*metrics, *map(self._widened, metrics), *self.references], len(metrics))
        is_kept = mixture.shares > tuning.SMALLEST_SHARE / 10
        is_kept[-len(self.references) :] = True
        mixture = mixture.only(is_kept)
        # Fresh points, since those that it was fitted to flatter it.
        survey.sample(list(mixture.only(mixture.shares > tuning.REAL_SHARE).metrics), tuning.POINTS)
        return Proposal(mixture, survey.efficiency(lambda points: log_sum(mixture.log_claims(points))))
