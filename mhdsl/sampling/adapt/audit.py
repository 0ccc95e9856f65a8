"""The stage that audits each independent part, and has the chains sample what it finds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.adapt.crossing import allow_overtaking, may_temper, note_labels, switches_labels
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.audit import Audit, Proposal
from mhdsl.sampling.explore.survey import Survey
from mhdsl.sampling.explore.switches import refit_switches, switched_pieces
from mhdsl.sampling.kernels.independence import Independence
from mhdsl.sampling.metric import Metric, ScaledMetric, restricted, unit_metric
from mhdsl.sampling.plan import Block, Finding, Plan
from mhdsl.sampling.target import Floats, Indices

TOO_MANY = (
    "The posterior has more modes of real mass than could be listed, so the draws cover only some. "
    "If they come from a symmetry of the model, break it with `ordered` or `positive`."
)


def audit(plan: Plan, draws: Draws | None = None) -> Plan:
    """With no draws, the plan's metrics must already describe where the chains are."""
    target = plan.target
    if plan.is_hopeless:
        return plan
    plan, visited = refit_switches(plan), plan.positions[:, None]
    if draws is not None and draws.done:
        visited = draws.positions[:, :: -(-draws.done // tuning.FEWEST_TO_FIT)]
    if target.labelled is not None or target.neighbours:
        spread = _spread(plan, visited)
        plan = allow_overtaking(note_labels(plan, spread), spread)
        if switches_labels(plan):
            return plan
    parts = sorted(target.unproved_parts, key=len, reverse=True)
    for part in parts[: _affordable(plan)]:
        # Among many integers, neither a climb nor a proposal for all at once finds anything.
        if len(part) > tuning.MOST_FOR_WALKS and part[-1] >= target.dimension:
            plan = _by_pieces(plan, part) or plan
        else:
            plan = _audited(plan, part, visited[..., part])
    if skipped := len(parts[_affordable(plan) :]):
        plan = plan.noting(f"Independent parts that were too many to audit for missed mass: {skipped:,}.")
    return plan


def _spread(plan: Plan, visited: Floats) -> Floats:
    """The chains' draws, or if they are too few to show a spread, draws from the metrics around them."""
    if visited.shape[1] >= tuning.OPENING:
        return visited
    rows = np.repeat(plan.positions, tuning.TRIAL_DRAWS, axis=0)
    for block in plan.joint_blocks:
        noise = plan.context.generator.standard_normal((len(rows), len(block.coordinates)))
        rows[:, block.columns] += block.metric.offsets(noise)
    return rows.reshape(len(plan.positions), -1, plan.target.size)


def _affordable(plan: Plan) -> int:
    """How many audits."""
    return max(int(tuning.AUDIT_COST / (plan.target.step_cost + tuning.PART_OVERHEAD)), tuning.FEWEST_PARTS)


def _home(plan: Plan, part: Indices) -> Block | None:
    """The joint block that holds the whole part."""
    return next((b for b in plan.joint_blocks if np.isin(part, b.coordinates, kind="table").all()), None)


def _known(plan: Plan, part: Indices, visited: Floats) -> Metric:
    """The shape of where the chains are."""
    block, options = _home(plan, part), plan.context.options
    if block is not None and options.scale is None and options.shape != "scalar":
        return restricted(block.metric, np.searchsorted(block.coordinates, part))
    center = visited.mean((0, 1))
    least = np.where(part < plan.target.dimension, 1e-12 * (1 + np.abs(center)), 0.5)
    return ScaledMetric(center, np.fmax(np.sqrt(visited.var(1).mean(0)), least))


def _are_apart(metric: Metric, visited: Floats) -> NDArray[np.bool_]:
    """Whether each chain keeps far from the metric's centre."""
    offsets = np.abs(visited.mean(1) - metric.center) / np.sqrt(metric.variances)
    return np.asarray(offsets.max(1) > tuning.FAR_OFF * (1 + 2 / visited.shape[1]))


def _keep_to_themselves(visited: Floats) -> bool:
    """Whether the chains differ by more than they move, as across a narrow gap in one fit."""
    if min(visited.shape[:2]) < 2 or visited.shape[2] > tuning.MOST_FOR_GAPS:
        return False
    return bool((visited.mean(1).var(0, ddof=1) > 2 * visited.var(1).mean(0)).any())


def _audited(plan: Plan, part: Indices, visited: Floats) -> Plan:
    known, rows = _known(plan, part, visited), visited.reshape(-1, len(part))
    if _are_apart(known, visited).any():  # the others are then judged from the first
        known, rows = replace(known, center=visited[0].mean(0)), visited[0]
    found, positions = Audit(plan, part, known, rows), plan.positions[:, part]
    survey = found.survey
    if found.is_small and not found.is_mixed and plan.misfit > tuning.EXACT_MISFIT:
        found.follow_ridges()
    # A spike is worth a proposal even with little mass, since trajectories that strike it are rejected.
    has_spike = found.is_small and found.is_mixed and found.has_spike
    least = tuning.SMALLEST_SHARE**2 if has_spike else tuning.SMALLEST_SHARE
    if not found.share_outside(found.known) > least:
        are_stranded = found.are_outside(found.known, positions, survey.at(positions))
        if found.is_small:  # among many coordinates, a chain may be where the audit underrates the mass
            are_stranded |= _are_apart(known, visited)
        if are_stranded.any():
            positions[are_stranded] = np.resize(rows, positions.shape)[are_stranded]
            return _moved(plan, part, positions)
        if not _keep_to_themselves(visited):
            return plan
    found.add_own_peak()
    return _remedied(plan, found)


def _remedied(plan: Plan, found: Audit) -> Plan:
    """By the first that suits: a good proposal for the part, one for each piece, a poor one, or jumps."""
    part, proposal = found.survey.coordinates, None
    if found.is_small and not found.has_too_many:
        proposal = found.proposal()
        if proposal.efficiency > tuning.GOOD_EFFICIENCY:
            return _with_proposal(plan, found, proposal)
    if len(part) > 1 and (pieced := _by_pieces(plan, part)):
        return _shared(pieced, found, found.separate_places())
    if found.has_too_many:
        peaks = np.array([peak.metric.center for peak in sorted(found.peaks, key=lambda p: -p.log_mass)])
        plan = _moved(plan, part, np.resize(peaks, (len(plan.positions), len(part))))
        problems = [] if may_temper(plan, part) else [(None, TOO_MANY)]
        return replace(plan, apart=found.survey.whole(peaks), problems=(*plan.problems, *problems))
    if proposal is None and len(part) <= tuning.EVER_DENSE and found.share_beyond_peaks() > tuning.REAL_SHARE:
        proposal = found.proposal()
    if proposal is not None and proposal.efficiency > tuning.LEAST_EFFICIENCY:
        return _with_proposal(plan, found, proposal)
    return _with_jumps(plan, found)


def _pieces(plan: Plan, part: Indices) -> list[Indices]:
    """Single coordinates, but a category goes with the one whose slope it changes most.

    Those that are switched have jumps already, unless they have further modes.
    """
    target, (switched, pieces) = plan.target, switched_pieces(plan, part)
    continuous, integers = np.split(
        rest := np.setdiff1d(part, switched), [np.searchsorted(rest, target.dimension)]
    )
    starts = np.concatenate((target.starts, plan.positions))
    categories = integers[np.ptp(starts[:, integers], axis=0) <= tuning.FEW_VALUES]

    def log_slopes(positions: Floats) -> Floats:
        return np.log(np.abs(evaluate.gradients(target, target.settings, positions)[1][:, continuous]))

    for integer in categories[: _affordable(plan)] if len(continuous) else ():
        moved = plan.positions.copy()
        moved[:, integer] += np.where(moved[:, integer] > starts[:, integer].min(), -1, 1)
        changes = np.nan_to_num(np.abs(log_slopes(moved) - log_slopes(plan.positions)), posinf=0).mean(0)
        if changes.max() > math.log(tuning.FAR_OFF):
            pieces.append(np.array([continuous[changes.argmax()], integer]))
    singles = np.setdiff1d(continuous, [piece[0] for piece in pieces])
    return [*pieces, *singles[:, None]][: _affordable(plan)]


def _piece_audits(plan: Plan, part: Indices) -> Iterator[Audit]:
    """Each is given the first chain's other coordinates."""
    for piece in _pieces(plan, part):
        point = plan.positions[0, piece]
        known = Survey(plan, piece).place_at(point, unit_metric(len(piece)), []).metric
        yield Audit(plan, piece, known, point[None])


def _by_pieces(plan: Plan, part: Indices) -> Plan | None:
    """With a proposal for each piece that has mass out of reach, given the rest. None if none has."""
    if not plan.may_add_moves:
        return None
    changed = plan
    for found in _piece_audits(plan, part):
        # A peak's share is that for one state of the rest, and may be far larger for another.
        least = tuning.SMALLEST_SHARE**2 if found.peaks else tuning.REAL_SHARE
        if found.share_outside(found.known) > least:
            changed = _proposing(changed, found.survey.coordinates, found.proposal())
    return None if changed is plan else _kept(changed, part)


def _moved(plan: Plan, part: Indices, points: Floats) -> Plan:
    """Unless the user has placed the chains."""
    if plan.context.options.initial is not None:
        return plan
    positions = plan.positions.copy()
    positions[:, part] = np.where(part < plan.target.dimension, points, points.round())
    return replace(plan, positions=positions, is_rearranged=True)


def _kept(plan: Plan, part: Indices) -> Plan:
    return replace(plan.keeping(part), is_rearranged=True)


def _with_finding(plan: Plan, found: Audit, modes: Floats) -> Plan:
    part, places = found.survey.coordinates, found.weighed()
    finding = Finding(part, places, found.survey.sure_shares(places), modes)
    return replace(_kept(plan, part), findings=(*plan.findings, finding))


def _proposing(plan: Plan, coordinates: Indices, proposal: Proposal) -> Plan:
    """The proposal takes the place of a joint block's kernel, unless the user chose that."""
    if plan.context.options.kernel == "auto":
        plan = plan.without(coordinates)
    tries = math.ceil(tuning.TRIES / max(proposal.efficiency, tuning.LEAST_EFFICIENCY))
    kernel = Independence(coordinates=coordinates, mixture=proposal.mixture, tries=tries)
    plan = replace(plan, blocks=(Block(coordinates, kernel, unit_metric(len(coordinates))), *plan.blocks))
    return plan.noting("The audit found mass that the chains lacked, and fitted a proposal to all of it.")


def _with_proposal(plan: Plan, found: Audit, proposal: Proposal) -> Plan:
    part, options = found.survey.coordinates, plan.context.options
    plan = _with_finding(plan, found, found.modes()) if options.kernel == "auto" else _with_jumps(plan, found)
    if not plan.may_add_moves:
        return plan
    if found.is_mixed and len(part) > 2:  # these reach the states that the proposal underrates
        for each in _piece_audits(plan, part):
            plan = _proposing(plan, each.survey.coordinates, each.proposal())
    return _moved(
        _proposing(plan, part, proposal),
        part,
        found.survey.resampled(found.survey.weights, len(plan.positions)),
    )


def _shared(plan: Plan, found: Audit, chosen: Indices) -> Plan:
    """With the chains shared among the chosen places."""
    survey, places = found.survey, found.weighed()
    owners, weights = places.owners(survey.points), survey.weights
    points = plan.positions[:, survey.coordinates]
    wanted = np.resize(chosen, len(points))
    for chain in np.flatnonzero(wanted != places.owners(points)):
        if (own := weights * (owners == wanted[chain])).any():
            points[chain] = found.survey.resampled(own, 1)
    return _moved(plan, survey.coordinates, points)


def _with_jumps(plan: Plan, found: Audit) -> Plan:
    """The kernel runs in each peak's own metric, with jumps between. Other places only get chains."""
    part, separate = found.survey.coordinates, found.separate_places()
    plan, home = _shared(plan, found, separate), _home(plan, part)
    peaks = [k for k in separate if found.places[k] in found.peaks or k == separate[0]]
    is_elsewhere = len(peaks) > 1 or found.places[peaks[0]] is not found.known
    if home is not None and plan.context.options.scale is None and is_elsewhere:
        mixture, kernel = found.weighed().only(np.array(peaks)), replace(home.kernel, step=None)
        jumps = mixture if len(peaks) > 1 else None
        own_block = replace(home, coordinates=part, kernel=kernel, metric=mixture.metrics[0], mixture=jumps)
        plan = plan.without(part)
        plan = replace(plan, blocks=(*plan.blocks, own_block))
    return _with_finding(plan, found, plan.positions[:0]) if len(separate) > 1 else plan
