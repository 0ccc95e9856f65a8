"""Whether a run can be trusted, and if not, why and what to do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mhdsl.errors import counted
from mhdsl.results import causes
from mhdsl.results.diagnostics import FEWEST_DRAWS, as_columns, estimate, slowest_scalars
from mhdsl.results.examination import Examination
from mhdsl.results.naming import element_name, listed
from mhdsl.results.posterior import Posterior, Quantity
from mhdsl.sampling.run import Run
from mhdsl.sampling.target import Floats, Indices

R_HAT_LIMIT = 1.01
SMALLEST_ESS = 400
# R-hat is itself noisy: in a healthy array, this share of elements may reach up to this value.
CHANCE_SHARE, CHANCE_R_HAT = 0.05, 1.03
FAR_APART_R_HAT = 1.2
SETTLED_SHARE = 0.95  # an integer that every chain holds at one value this often needs no ESS
LARGEST_SHORTFALL = 1000.0
SLOW_TO_CHECK = 1 << 20  # numbers
SUSPECTS = 16  # elements of such an array, which are checked before the rest


class Verdict(NamedTuple):
    problems: tuple[str, ...]
    notes: tuple[str, ...] = ()


class Mixing(NamedTuple):
    """A parameter's diagnostics by element, with perfect marks where there is nothing to judge."""

    quantity: Quantity
    r_hat: Floats
    ess: Floats  # the least of those for the bulk, the tails and the sd

    @property
    def worst_r_hat(self) -> float:
        return float(self.r_hat.max(initial=1))

    @property
    def worst_ess(self) -> float:
        return float(self.ess.min(initial=np.inf))

    @property
    def shortfall(self) -> float:
        # ESS grows in proportion to the length, and R-hat - 1 falls in inverse proportion.
        needed = max(SMALLEST_ESS / self.worst_ess, (self.worst_r_hat - 1) / (R_HAT_LIMIT - 1))
        return min(needed, LARGEST_SHORTFALL)

    @property
    def disagrees(self) -> bool:
        high = np.count_nonzero(self.r_hat >= R_HAT_LIMIT)
        return bool(high > CHANCE_SHARE * len(self.r_hat) or self.worst_r_hat >= CHANCE_R_HAT)


def shortfall(posterior: Posterior, run: Run) -> float:
    """How many times its length the run probably needs. At most 1 means that it is long enough."""
    chains, draws = run.positions.shape[:2]
    if posterior.impropriety():
        return 0.0
    if draws < FEWEST_DRAWS:
        return max(SMALLEST_ESS / chains, FEWEST_DRAWS) / max(draws, 1)
    examined, needed = Examination(posterior, run), 0.0
    large = [q for q in examined.parameters if chains * draws * q.size > SLOW_TO_CHECK and q.size > SUSPECTS]
    for quantity in examined.parameters:
        columns = slowest_scalars(examined.draws(quantity.name), SUSPECTS) if quantity in large else None
        needed = max(needed, _mixing(examined, quantity, columns).shortfall)
    for quantity in large:
        if needed <= 1:  # or else the run goes on in any case
            needed = max(needed, _mixing(examined, quantity).shortfall)
    return needed


def judge(examined: Examination) -> Verdict:
    run = examined.run
    chains, draws = run.positions.shape[:2]
    problems, notes = [*_reported_by_sampler(examined)], []
    if proof := examined.posterior.impropriety():
        return Verdict((f"The posterior is improper. {proof}", *problems))
    if draws < FEWEST_DRAWS:
        problems.append(f"With {counted(draws, 'draw')} in a chain, nothing can be checked. Take more draws.")
        return Verdict(tuple(problems))
    with np.errstate(all="ignore"):
        mixings = [_mixing(examined, quantity) for quantity in examined.parameters]
        is_improper = any(coordinate is not None for coordinate, _ in run.problems)
        if not is_improper:  # or else these are only its symptoms
            problems += [*_divergences(examined), *_overflow(examined)]
        known_causes = [] if is_improper else [*_frozen(examined), *_label_switching(examined, mixings)]
        problems += known_causes
        if not (known_causes or run.problems):  # or else more draws would be the wrong advice
            problems += [*_poor_mixing(examined, mixings), *_hidden_drift(examined)]
    by_chance = [m.quantity.name for m in mixings if m.worst_r_hat >= R_HAT_LIMIT and not m.disagrees]
    if by_chance and not problems:
        notes.append(
            f"A few elements of {listed(by_chance)} have an R-hat just over {R_HAT_LIMIT}, "
            "as chance gives among so many."
        )
    if chains == 1:
        notes.append("With one chain, R-hat compares only its two halves and cannot reveal a missed mode.")
    return Verdict(tuple(problems), tuple(notes))


def _mixing(examined: Examination, quantity: Quantity, columns: Indices | None = None) -> Mixing:
    """Of all its elements, or of some."""
    if columns is None:
        estimates = examined.estimates(quantity.name)
    else:
        estimates = estimate(as_columns(examined.draws(quantity.name))[..., columns], period=quantity.period)
    exempt = np.isnan(estimates.r_hat)
    if quantity.integer:
        draws = as_columns(examined.draws(quantity.name))[..., slice(None) if columns is None else columns]
        exempt |= (draws == estimates.q50).mean(1).min(0) >= SETTLED_SHARE
    r_hat, ess = estimates.r_hat, np.fmin(estimates.ess_bulk, estimates.ess_tail)
    if quantity.name not in examined.posterior.missing_moments():
        r_hat, ess = np.fmax(r_hat, estimates.r_hat_sd), np.fmin(ess, estimates.ess_sd)
    return Mixing(quantity, np.where(exempt, 1, r_hat), np.where(exempt, np.inf, ess))


def _reported_by_sampler(examined: Examination) -> Iterator[str]:
    run = examined.run
    if run.interrupted:
        kept = counted(run.positions.shape[1], "draw")
        yield f"The run was interrupted, so this result is partial: {kept} in each chain. Run it to the end."
    for coordinate, sentence in run.problems:
        if coordinate is None:
            yield sentence
        else:
            yield f"{listed([examined.posterior.coordinate_names()[coordinate]])}: {sentence}"


def _divergences(examined: Examination) -> Iterator[str]:
    diverging = np.asarray(examined.run.statistics.get("diverging", False), bool)
    if not diverging.any():
        return
    cluster = causes.divergence_cluster(examined, diverging)
    if cluster is None:
        place, subject = "they do not cluster in any one variable", "scale parameters"
    else:
        subject = listed([cluster[0]])
        place = f"they cluster where {subject} is {'low' if cluster[1] < 0.5 else 'high'}"
    yield (
        f"{diverging.sum():,} of {diverging.size:,} transitions diverged, so the estimates may be biased; "
        f"{place}. Try a more informative prior for {subject}, or another parameterisation."
    )


def _overflow(examined: Examination) -> Iterator[str]:
    names = [
        quantity.name
        for quantity in examined.parameters
        if not np.isfinite(examined.estimates(quantity.name).mean).all()
    ]
    if names:
        yield (
            f"Some draws of {listed(names)} are not finite: the posterior is improper, or too wide for "
            "floating point. Use a proper, narrower prior."
        )


def _frozen(examined: Examination) -> Iterator[str]:
    positions = examined.run.positions
    still = positions[:, 0] == positions[:, -1]
    for coordinate in np.flatnonzero(still.any(0)):
        still[:, coordinate] &= (positions[..., coordinate] == positions[:, :1, coordinate]).all(1)
    if not still.any():
        return
    names = examined.posterior.coordinate_names()
    integers = {quantity.name for quantity in examined.parameters if quantity.integer}
    frozen = [int(k) for k in np.flatnonzero(still.any(0)) if names[k].partition("[")[0] not in integers]
    if frozen:
        yield (
            f"{listed([names[k] for k in frozen])} never moved in {still[:, frozen].any(1).sum()} of "
            f"{counted(len(still), 'chain')}: the sampler is frozen. Try a longer warm-up, other starting "
            "values or another kernel, and check that the posterior is proper."
        )


def _label_switching(examined: Examination, mixings: Sequence[Mixing]) -> Iterator[str]:
    if any(sentence.startswith("Label switching") for _, sentence in examined.run.problems):
        return
    far_apart = any(mixing.worst_r_hat > FAR_APART_R_HAT for mixing in mixings)
    swapped = causes.swapped_coordinates(examined, far_apart)
    if swapped is not None:
        names = examined.posterior.coordinate_names()
        yield (
            f"Label switching: {listed([names[k] for k in swapped])} trade places, so their estimates blend "
            "the mixture's components. Declare the locations `ordered`, or give them different priors."
        )


def _poor_mixing(examined: Examination, mixings: Sequence[Mixing]) -> Iterator[str]:
    disagreeing = sorted((m for m in mixings if m.disagrees), key=lambda m: -m.worst_r_hat)
    scarce = sorted((m for m in mixings if m.worst_ess < SMALLEST_ESS), key=lambda m: m.worst_ess)
    longer = f"Take about {math.ceil(max((m.shortfall for m in mixings), default=1))} times as many draws."
    cure = ""
    if disagreeing:
        worst, index = disagreeing[0], int(disagreeing[0].r_hat.argmax())
        cure = _structural_cure(examined, worst, index)
        yield (
            f"The chains disagree about {listed([m.quantity.name for m in disagreeing])}: R-hat is "
            f"{worst.worst_r_hat:.4g} for {listed([element_name(worst.quantity, index)])}, and should be "
            f"under {R_HAT_LIMIT}. {cure or longer}"
        )
    if scarce and not cure:
        worst, index = scarce[0], int(scarce[0].ess.argmin())
        yield (
            f"Too few effective draws of {listed([m.quantity.name for m in scarce])}: the ESS is "
            f"{math.floor(worst.worst_ess)} for {listed([element_name(worst.quantity, index)])}, and should "
            f"be at least {SMALLEST_ESS}. {_structural_cure(examined, worst, index) or longer}"
        )


def _structural_cure(examined: Examination, mixing: Mixing, index: int) -> str:
    """Advice for an element that more draws are unlikely to help; otherwise nothing."""
    chains, draws = examined.run.positions.shape[:2]
    if chains * draws < SMALLEST_ESS or mixing.ess[index] > SMALLEST_ESS / 4:
        return ""
    partner = causes.ridge_partner(examined, mixing.quantity, index)
    if partner is not None:
        return (
            f"It moves in step with {listed([partner])}, so the two are probably not identified separately, "
            "and the posterior may be improper. Remove one, or give them informative priors."
        )
    if causes.runs_away(examined, mixing.quantity, index):
        return "It drifts without settling, so the posterior is probably improper. Give it a proper prior."
    if mixing.r_hat[index] > FAR_APART_R_HAT and causes.is_mirrored(examined, mixing.quantity, index):
        return (
            "The chains sit in separate modes with opposite signs, which the data cannot tell apart. "
            "Declare one element `positive`."
        )
    if any(note.startswith("Some ordered components") for note in examined.run.notes):
        return (
            "The mixture's components overlap, so the data can be shared among them in many ways, which the "
            "chains move between only slowly. Use fewer components, or priors that keep them apart."
        )
    if mixing.r_hat[index] > FAR_APART_R_HAT:
        return (
            "The posterior may have separate modes (try the `tempering` kernel), or be improper or "
            "unidentified (try more informative priors)."
        )
    return ""


def _hidden_drift(examined: Examination) -> Iterator[str]:
    """An element can round to a constant, at a bound, while its coordinate runs off."""
    constants = {
        element_name(quantity, int(index))
        for quantity in examined.parameters
        if not quantity.integer
        for index in np.flatnonzero(examined.estimates(quantity.name).sd == 0)
    }
    if not constants:
        return
    names = examined.posterior.coordinate_names()
    coordinates = [k for k, name in enumerate(names) if name in constants]
    r_hat = estimate(examined.run.positions[..., coordinates]).r_hat
    drifting = [names[k] for k, value in zip(coordinates, r_hat, strict=True) if value > CHANCE_R_HAT]
    if drifting:
        yield (
            f"{listed(drifting)} ran into a bound and stayed there, so the posterior is probably improper. "
            "Use a proper prior."
        )
