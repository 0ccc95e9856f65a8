"""How well a fit predicts observations, or groups of them, that are left out of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import DataError, Error, counted
from mhdsl.results import extras
from mhdsl.results.inference import FAILED_RUN, Inference
from mhdsl.results.naming import UnknownName, element_names, listed
from mhdsl.results.posterior import EVERY, Quantity
from mhdsl.results.progress import progress_bar
from mhdsl.results.psis import largest_good_k, leave_one_out
from mhdsl.results.table import Table, Tabular
from mhdsl.sampling.target import Floats

if TYPE_CHECKING:  # rows of a saved fit need neither the model nor SymPy
    from mhdsl.questions.grouping import Grouping
    from mhdsl.questions.refit import LeftOut
    from mhdsl.workflow.bound import BoundModel

FEWEST_DRAWS = 100  # in all, for the tail of the importance ratios to be fitted
FEWEST_THINNED, MOST_FOR_GROUPS = 400, 2000  # draws
MOST_REFITTED_GROUPS = 20  # unasked
MOST_LISTED = 10
# Where a group alone decides an effect that is not integrated out, k is near 1, but is estimated much lower.
STRICT_K = 0.5
NEW_EFFECTS = "Its own part of {} then comes from the prior."
BOUNDED = "The draws press against a bound that is set by {}, so k counts as infinite there."


@dataclass(frozen=True, repr=False, eq=False)
class Loo(Tabular):
    """`names`, `pointwise` and `pareto_k` have an entry for each observation or group."""

    names: Sequence[str]
    pointwise: Floats  # the log predictive density of each, when it is left out
    pareto_k: Floats
    largest_good_k: float
    log_fitted: float  # the same densities in all, with nothing left out
    unit: str = "observation"
    refitted: Sequence[str] = ()
    notes: Sequence[str] = ()
    faults: Sequence[str] = ()

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return math.sqrt(self.pointwise.size * self.pointwise.var())

    @property
    def p_loo(self) -> float:
        return self.log_fitted - self.elpd

    @property
    def high_k(self) -> dict[str, float]:
        """The Pareto k of each estimate that is not reliable, by its name, with the worst first."""
        high = np.flatnonzero(self.pareto_k > self.largest_good_k)
        worst_first = high[np.argsort(-self.pareto_k[high], kind="stable")]
        return {
            self.names[i]: float(self.pareto_k[i]) for i in worst_first if self.names[i] not in self.refitted
        }

    @property
    def problems(self) -> list[str]:
        if not (high := self.high_k):
            return list(self.faults)
        count, names = counted(len(high), self.unit), listed(list(high), MOST_LISTED)
        cure = "" if self.refitted else " `--refit` or `refit=True` fits again without each."
        doubt = f"The elpd may be too high, as the Pareto k is over {self.largest_good_k:.2g} for {count}"
        return [*self.faults, f"{doubt}: {names}.{cure}"]

    def table(self) -> Table:
        rows = [["elpd", f"{self.elpd:.1f}", f"{self.se:.1f}"]]
        rows += [] if math.isnan(self.p_loo) else [["p_loo", f"{self.p_loo:.1f}", ""]]
        notes = [f"Each of {counted(len(self.names), self.unit)} was left out in turn.", *self.notes]
        if self.refitted:
            notes.append(f"The model was fitted again without {listed(self.refitted, MOST_LISTED)}.")
        return Table(["", "estimate", "se"], rows, [" ".join(notes), *self.problems])

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON: None stands for whatever is not finite."""

        def finite(value: float) -> float | None:
            return value if math.isfinite(value) else None

        rows = zip(self.names, self.pointwise.tolist(), self.pareto_k.tolist(), strict=True)
        return {
            **{key: finite(getattr(self, key)) for key in ("elpd", "se", "p_loo")},
            "high_k": list(self.high_k),
            "refitted": list(self.refitted),
            "problems": self.problems,
            "pointwise": {name: {"elpd": finite(elpd), "pareto_k": finite(k)} for name, elpd, k in rows},
        }


class _Parts(NamedTuple):
    """What is left out in turn."""

    names: list[str]
    log_likelihoods: list[NDArray[Any]]  # (chains, draws, parts), side by side
    left_out: Callable[[int], LeftOut]
    bounding: list[int]  # the parts that bound the parameters
    notes: Sequence[str] = ()
    unit: str = "observation"
    largest_good_k: float = math.inf


def responses_of(fit: Inference, variable: str | None, holder: str = "the fit") -> list[Quantity]:
    """One with gaps that are imputed may be named as it is in the model."""
    responses = sorted(extras.observed_quantities(fit), key=lambda quantity: quantity.name)
    if not responses:
        raise DataError(f"{holder} has no observations to predict")
    chosen = [q for q in responses if variable is None or q.name in (variable, f"{variable}_observed")]
    if not chosen:
        raise UnknownName.among(variable, (quantity.name for quantity in responses), f"the data of {holder}")
    return chosen


def loo(
    fit: Inference,
    model: Callable[[], BoundModel],
    responses: Sequence[Quantity],
    grouping: Grouping | None,
    refit: bool | None,
) -> Loo:
    if (total := fit.chains * fit.draws) < FEWEST_DRAWS:
        raise Error(f"the fit has {counted(total, 'draw')}, and PSIS-LOO needs at least {FEWEST_DRAWS}")
    parts = _rows(fit, responses) if grouping is None else _groups(fit, model(), responses, grouping)
    if not parts.names:
        raise DataError("every observation is missing")
    result = _smoothed(fit, parts)
    if grouping is None and result.high_k:
        with suppress(Error):  # the first estimate stands, with its problems
            if integrated := _without_effects(fit, model(), responses, parts):
                result = min(result, _smoothed(fit, integrated), key=lambda found: len(found.high_k))
    if refit is None:
        refit = grouping is not None and len(result.high_k) <= MOST_REFITTED_GROUPS
    if refit and result.high_k:
        result = _refitted(result, parts, model(), fit)
    if unknown := [result.names[i] for i in np.flatnonzero(np.isnan(result.pointwise)).tolist()]:
        hint = " ".join(result.faults) if refit else "`--refit` or `refit=True` fits again without each"
        raise Error(f"importance sampling cannot leave out {listed(unknown)}", hint=hint)
    return result


def _smoothed(fit: Inference, parts: _Parts) -> Loo:
    total, count = fit.chains * fit.draws, math.prod(parts.log_likelihoods[0].shape[:2])
    sizes = np.concatenate([fit.estimates(parameter).ess_bulk for parameter in fit.parameters])
    effective = float(np.nan_to_num(sizes, nan=total).mean())
    efficiency = min(effective / count, max(effective / total, 1))  # thinning makes draws independent at best
    with progress_bar() as progress:
        elpd, fitted, pareto_k = leave_one_out(parts.log_likelihoods, efficiency, progress)
    limit, faults = min(largest_good_k(count), parts.largest_good_k), [] if fit.ok else [FAILED_RUN]
    pareto_k[parts.bounding], notes = math.inf, list(parts.notes)  # beyond the bound, so are the weights
    if parts.bounding:
        notes.append(BOUNDED.format(listed([parts.names[part] for part in parts.bounding], MOST_LISTED)))
    return Loo(parts.names, elpd, pareto_k, limit, float(fitted.sum()), parts.unit, (), notes, faults)


def _rows(fit: Inference, responses: Sequence[Quantity]) -> _Parts:
    observations = [fit.posterior.observations(quantity.name) for quantity in responses]
    cost = max(1, sum(each.cost for each in observations))
    chosen = extras.thinned(fit, max(extras.MOST_VALUES // cost, FEWEST_THINNED))
    terms = [fit.posterior.log_likelihood(quantity.name, fit.run, chosen) for quantity in responses]
    names: list[str] = []
    owners, bounding = [], []
    for quantity, own in zip(responses, observations, strict=True):
        at_bound = np.isin(own.places, fit.posterior.bounding(quantity.name, fit.run))
        bounding += (len(names) + np.flatnonzero(at_bound)).tolist()
        axes = tuple(extras.axes_of_observations(quantity, own))
        names += element_names(replace(quantity, name=quantity.name.removesuffix("_observed"), axes=axes))
        owners += [(quantity, place) for place in own.places.tolist()]

    def left_out(part: int) -> LeftOut:
        quantity, place = owners[part]
        return {quantity.name: np.arange(quantity.size).reshape(quantity.shape) == place}

    used = f"That is much to compute, so {counted(math.prod(terms[0].shape[:2]), 'draw')} were used."
    return _Parts(names, terms, left_out, bounding, [] if chosen is EVERY else [used])


def _without_effects(
    fit: Inference, model: BoundModel, responses: Sequence[Quantity], rows: _Parts
) -> _Parts | None:
    """With the effects that follow single observations integrated out: Gaussian ones, or each row's own."""
    from mhdsl.questions import leverage
    from mhdsl.questions.groups import groups_of

    if (terms := leverage.log_likelihoods(fit, model, responses)) is not None:
        return rows._replace(log_likelihoods=[terms], notes=["The Gaussian effects were integrated out."])
    places = {quantity: fit.posterior.observations(quantity.name).places for quantity in responses}
    if max(fit.quantity(name).size for name in fit.parameters) < min(map(len, places.values())):
        return None
    numbers, count = {}, 0
    for quantity, own in places.items():
        # The rest of a vector goes with its first element.
        following = np.searchsorted(own, np.arange(quantity.size), "right")
        numbers[quantity.name], count = (count + following - 1).reshape(quantity.shape), count + len(own)
    groups = groups_of(fit, model, numbers, count, extras.thinned(fit, MOST_FOR_GROUPS))
    notes = [NEW_EFFECTS.format(listed(groups.integrated))]
    return rows._replace(log_likelihoods=[groups.log_likelihoods], notes=notes) if groups.integrated else None


def _groups(fit: Inference, model: BoundModel, responses: Sequence[Quantity], grouping: Grouping) -> _Parts:
    from mhdsl.questions.groups import groups_of

    numbers, chosen = grouping.of_elements(responses), extras.thinned(fit, MOST_FOR_GROUPS)
    terms, used, integrated, may_keep_effects = groups_of(fit, model, numbers, len(grouping.labels), chosen)

    def left_out(part: int) -> LeftOut:
        return {name: own == used[part] for name, own in numbers.items()}

    names, limit = [grouping.labels[group] for group in used], STRICT_K if may_keep_effects else math.inf
    notes = [NEW_EFFECTS.format(listed(integrated))] if integrated else []
    at_bound = [own.flat[fit.posterior.bounding(name, fit.run)] for name, own in numbers.items()]
    bounding = np.flatnonzero(np.isin(used, np.concatenate(at_bound))).tolist()
    return _Parts(names, [terms[..., used]], left_out, bounding, notes, "group", limit)


def _refitted(result: Loo, parts: _Parts, model: BoundModel, fit: Inference) -> Loo:
    from mhdsl.questions.refit import Refitter

    refitter, pointwise, refitted, faults = Refitter(model, fit), result.pointwise.copy(), [], []
    high = np.flatnonzero(result.pareto_k > result.largest_good_k).tolist()
    with progress_bar() as progress:
        for done, part in enumerate(high):
            progress("Fitting again", done, len(high))
            try:
                pointwise[part] = refitter.log_probability(parts.left_out(part))
                refitted.append(result.names[part])
            except Error as error:
                faults.append(f"Fitting again without {listed([result.names[part]])} failed: {error.message}")
    return replace(result, pointwise=pointwise, refitted=refitted, faults=[*result.faults, *faults])
