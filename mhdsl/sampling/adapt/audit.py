"""The stage that audits each independent part, and has the chains sample what it finds."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import tuning
from mhdsl.sampling.adapt.crossing import may_temper
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.explore.audit import Audit
from mhdsl.sampling.kernels.independence import Independence
from mhdsl.sampling.kernels.jumps import ModeMixture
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
    visited = plan.positions[:, None]
    if draws is not None and draws.done:
        visited = draws.positions[:, :: -(-draws.done // tuning.FEWEST_TO_FIT)]
    # Among many integers, neither a climb nor a proposal for all at once finds anything.
    parts = [p for p in target.unproved_parts if len(p) <= tuning.MOST_FOR_WALKS or p[-1] < target.dimension]
    affordable = max(int(tuning.AUDIT_COST / (target.step_cost + tuning.PART_OVERHEAD)), tuning.FEWEST_PARTS)
    for part in sorted(parts, key=len, reverse=True)[:affordable]:
        plan = _audited(plan, part, visited[..., part])
    if skipped := len(target.unproved_parts) - min(len(parts), affordable):
        plan = plan.noting(f"Independent parts that were too costly to audit for missed mass: {skipped:,}.")
    return plan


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


def _audited(plan: Plan, part: Indices, visited: Floats) -> Plan:
    known, rows = _known(plan, part, visited), visited.reshape(-1, len(part))
    if _are_apart(known, visited).any():  # the others are then judged from the first
        known, rows = replace(known, center=visited[0].mean(0)), visited[0]
    found, positions = Audit(plan, part, known, rows), plan.positions[:, part]
    survey = found.survey
    if not found.share_outside(found.known) > tuning.SMALLEST_SHARE:
        are_stranded = found.are_outside(found.known, positions, survey.at(positions))
        if found.is_small:  # among many coordinates, a chain may be where the audit underrates the mass
            are_stranded |= _are_apart(known, visited)
        positions[are_stranded] = np.resize(rows, positions.shape)[are_stranded]
        return _moved(plan, part, positions) if are_stranded.any() else plan
    found.add_own_peak()
    if found.has_too_many:
        peaks = np.array([peak.metric.center for peak in sorted(found.peaks, key=lambda p: -p.log_mass)])
        plan = _moved(plan, part, np.resize(peaks, positions.shape))
        problems = [] if may_temper(plan) else [(None, TOO_MANY)]
        return replace(plan, apart=survey.whole(peaks), problems=(*plan.problems, *problems))
    # In many coordinates, jumps between peaks do better than a proposal for all of them.
    if found.is_small or (len(part) <= tuning.EVER_DENSE and found.share_beyond_peaks() > tuning.REAL_SHARE):
        proposal = found.proposal()
        if (efficiency := survey.efficiency(proposal)) > tuning.LEAST_EFFICIENCY:
            return _with_proposal(plan, found, proposal, efficiency)
    return _with_jumps(plan, found)


def _moved(plan: Plan, part: Indices, points: Floats) -> Plan:
    """Unless the user has placed the chains."""
    if plan.context.options.initial is not None:
        return plan
    positions = plan.positions.copy()
    positions[:, part] = np.where(part < plan.target.dimension, points, points.round())
    return replace(plan, positions=positions, is_rearranged=True)


def _resampled(found: Audit, weights: Floats, count: int) -> Floats:
    return found.survey.points[found.survey.generator.choice(len(weights), count, p=weights / weights.sum())]


def _with_finding(plan: Plan, found: Audit, modes: Floats) -> Plan:
    """The part's coordinates must now stay as they are."""
    target, part = plan.target, found.survey.coordinates
    if target.recentring is not None:
        target = replace(target, recentring=target.recentring.keeping(part))
    return replace(plan, target=target, findings=(*plan.findings, Finding(part, found.weighed(), modes)))


def _with_proposal(plan: Plan, found: Audit, proposal: ModeMixture, efficiency: float) -> Plan:
    """The mixture alone moves the part, unless the user has chosen a kernel."""
    part, options = found.survey.coordinates, plan.context.options
    if options.scale is not None:
        return _with_jumps(plan, found)
    if options.kernel == "auto":
        plan = _with_finding(_without(plan, part), found, found.modes())
    else:
        plan = _with_jumps(plan, found)
    kernel = Independence(coordinates=part, mixture=proposal, tries=math.ceil(tuning.TRIES / efficiency))
    plan = replace(plan, blocks=(Block(part, kernel, unit_metric(len(part))), *plan.blocks))
    plan = _moved(plan, part, _resampled(found, found.survey.weights, len(plan.positions)))
    return plan.noting("The audit found mass that the chains lacked, and fitted a proposal to all of it.")


def _without(plan: Plan, part: Indices) -> Plan:
    """With the part's coordinates in no joint block."""
    for block in plan.joint_blocks:
        rest = np.flatnonzero(~np.isin(block.coordinates, part))
        if not len(rest):
            plan = plan.with_block(block)
        elif len(rest) < len(block.coordinates):
            kernel, metric = replace(block.kernel, step=None), restricted(block.metric, rest)
            changes = {"coordinates": block.coordinates[rest], "kernel": kernel, "metric": metric}
            plan = plan.with_block(block, replace(block, **changes, mixture=None))  # type: ignore[arg-type]
    return plan


def _with_jumps(plan: Plan, found: Audit) -> Plan:
    """The chains are shared among the places with mass. The kernel runs in each, with jumps between."""
    survey, part, places = found.survey, found.survey.coordinates, found.weighed()
    owners, weights, points = places.owners(survey.points), survey.weights, plan.positions[:, part]
    order, home = np.argsort(-places.shares), _home(plan, part)
    are_outside = found.are_outside(found.places[order[0]], survey.points, survey.log_densities)
    is_separate = np.bincount(owners, weights * are_outside, len(order)) > places.shares / 2
    is_separate |= [place in found.peaks for place in found.places]
    is_real = is_separate & (places.shares > tuning.SMALLEST_SHARE)
    real = order[is_real[order] | (order == order[0])]
    wanted, present = np.resize(real, len(points)), places.owners(points)
    for chain in np.flatnonzero(wanted != present):
        if (own := weights * (owners == wanted[chain])).any():
            points[chain] = _resampled(found, own, 1)
    plan, mixture = _moved(plan, part, points), places.only(real)
    if home is not None and plan.context.options.scale is None and list(real) != [0]:
        kernel, jumps = replace(home.kernel, step=None), mixture if len(real) > 1 else None
        own_block = replace(home, coordinates=part, kernel=kernel, metric=mixture.metrics[0], mixture=jumps)
        plan = _without(plan, part)
        plan = replace(plan, blocks=(*plan.blocks, own_block))
    return _with_finding(plan, found, places.modes[:0]) if len(real) > 1 else plan
