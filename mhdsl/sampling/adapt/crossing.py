"""Stages for chains that stay apart: noting where, and tempering."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.chains import Draws
from mhdsl.sampling.kernels.hamiltonian import HMC
from mhdsl.sampling.kernels.tempering import tempered
from mhdsl.sampling.kernels.walks import RANDOM_WALK
from mhdsl.sampling.metric import unit_metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats, Indices

LABEL_GAP = 5.0  # sds of the difference between two components, which a chain will not cross
CLOSE_GAP = 0.25  # the sd of a log distance: with less, 0 is over four sds away
OVERLAP = "Some ordered components of a mixture overlap, so they were allowed to pass each other."
LABELS = (
    "Label switching: the model is the same when its components trade labels, so it has equal modes that the "
    "chains do not cross. The draws of {names} show just one labelling. Declare the locations `ordered`, or "
    "give the components different priors."
)


def switches_labels(plan: Plan) -> bool:
    return any(sentence.startswith(LABELS.partition(":")[0]) for _, sentence in plan.problems)


def note_labels(plan: Plan, visited: Floats) -> Plan:
    """If labels can be exchanged and no chain does so, nothing is gained by searching or tempering.

    `visited` holds each chain's draws. All chains join the highest, so that they agree on the labels.
    """
    target = plan.target
    if target.labelled is None or switches_labels(plan):
        return plan
    labelled = target.labelled(target.settings, visited.reshape(-1, target.size))
    are_apart = np.zeros(len(visited), bool)
    for values in labelled.values():
        by_chain = values.reshape(*visited.shape[:2], *values.shape[1:])
        ranked = np.take_along_axis(by_chain, by_chain.mean(1, keepdims=True).argsort(2), 2)
        gaps = (ranked[:, :, 1:] - ranked[:, :, :1]).reshape(*visited.shape[:2], -1)
        are_apart |= (np.abs(gaps.mean(1)) > LABEL_GAP * gaps.std(1)).any(1)
    if not are_apart.all():
        return plan
    sentence = LABELS.format(names=", ".join(f"`{name}`" for name in labelled))
    plan = replace(plan, problems=(*plan.problems, (None, sentence)))
    if plan.context.options.initial is not None:
        return plan
    best = visited[evaluate.densities(target, target.settings, plan.positions).argmax()]
    return replace(plan, positions=np.resize(best[::-1], plan.positions.shape), is_rearranged=True)


def allow_overtaking(plan: Plan, visited: Floats) -> Plan:
    """For the ordered components of a mixture whose distance varies enough that they may meet."""
    sds = visited.std((0, 1))
    close = tuple(pair for pair in plan.target.neighbours if sds[pair.gap] > CLOSE_GAP)
    if not (close and plan.may_add_moves) or OVERLAP in plan.notes:
        return plan
    from mhdsl.sampling.kernels.overtaking import Overtaking

    traded = np.concatenate([pair.trades[:, :2] for pair in close])
    moved = np.unique(traded[traded >= 0])
    block = Block(moved, Overtaking(neighbours=close), unit_metric(len(moved)))
    return replace(plan, blocks=(block, *plan.blocks)).noting(OVERLAP)


def have_mixed(draws: Draws) -> bool:
    """Whether, in each coordinate, the chains' means vary less than the draws within them do."""
    positions = draws.positions
    if len(positions) == 1 or len(draws.rows) < tuning.FEWEST_TO_FIT:
        return True
    return not (positions.mean(1).var(0, ddof=1) > positions.var(1).mean(0)).any()


def are_separated(draws: Draws) -> bool:
    """Whether, in some coordinate, the chains do not even overlap."""
    if len(draws.rows) < tuning.FEWEST_TO_FIT:
        return False
    means, sds = draws.positions.mean(1), draws.positions.std(1).mean(0)
    return bool((np.ptp(means, axis=0) > 2 * tuning.FAR_OFF * sds).any())


def _stay_apart(plan: Plan, draws: Draws) -> bool:
    """Even after the longest window; or some chain never entered a mode that seems to hold real mass."""
    if are_separated(draws) or (plan.repeats == tuning.MOST_DOUBLINGS and not have_mixed(draws)):
        return True
    for block in plan.joint_blocks:
        if block.mixture is not None and len(draws.rows) >= tuning.FEWEST_TO_FIT:
            heavy = np.flatnonzero(block.mixture.shares > 5 * tuning.REAL_SHARE)
            owners = block.mixture.owners(draws.rows[:, block.columns]).reshape(draws.positions.shape[:2])
            if not (owners[..., None] == heavy).any(1).all():
                return True
    return False


def note_separation(plan: Plan, draws: Draws) -> Plan:
    """If the chains stay apart, note where."""
    if draws.done >= tuning.FEWEST_TO_FIT:
        plan = note_labels(plan, draws.positions)
    if not _stay_apart(plan, draws):
        return plan
    places = np.median(draws.positions, axis=1)
    return replace(plan, apart=places if plan.apart is None else np.concatenate((plan.apart, places)))


def may_temper(plan: Plan, part: Indices) -> bool:
    kernel, is_futile = plan.context.options.kernel, plan.is_hopeless or switches_labels(plan)
    is_small = len(part) <= tuning.MOST_FOR_TEMPERING
    return kernel == "tempering" or (kernel == "auto" and is_small and not is_futile)


def _to_temper(plan: Plan, draws: Draws) -> Indices:
    """The coordinates of the independent parts that have places which the chains cannot otherwise reach."""
    if plan.context.options.kernel == "tempering":
        return np.arange(plan.target.size)
    parts = [np.empty(0, np.intp)]
    if plan.apart is not None and draws.done:
        is_apart = np.ptp(plan.apart, axis=0) > draws.positions.std(1).mean(0)
        for block in plan.joint_blocks:
            is_apart[block.columns] |= block.mixture is not None
        parts += [p for p in plan.target.unproved_parts if is_apart[p].any() and may_temper(plan, p)]
    # One ladder serves them all, the smallest first, while it stays short.
    parts.sort(key=len)
    count = np.searchsorted(np.cumsum(list(map(len, parts))), tuning.MOST_FOR_TEMPERING, "right")
    return np.sort(np.concatenate(parts[:count]))


def temper(plan: Plan, draws: Draws) -> Plan:
    """Give each chain replicas, in which only some coordinates may move and be exchanged."""
    if not len(chosen := _to_temper(plan, draws)):
        return plan
    sds = np.ones(plan.target.size)
    for block in plan.joint_blocks:
        sds[block.columns] = np.sqrt(block.metric.variances)
    # The reference covers the draws, the modes, and the bulk of the landmarks.
    modes = [block.mixture.modes for block in plan.blocks if block.mixture is not None]
    covered = np.concatenate((plan.positions if plan.apart is None else plan.apart, draws.rows, *modes))
    center = (covered.max(0) + covered.min(0)) / 2
    spread = np.fmax(np.ptp(covered, axis=0), tuning.FAR_OFF * sds)
    if plan.landmarks is not None:
        spread = np.fmax(spread, np.fmin(np.median(np.abs(plan.landmarks - center), axis=0), 30 * spread))
    depth = 2 * math.log(2 * (spread / sds)[chosen].max())  # the hottest target is then flat across it
    count = math.ceil(depth * math.sqrt(len(chosen)) / tuning.LADDER_SPACING) - 1
    count = min(max(count, tuning.FEWEST_REPLICAS), tuning.MOST_REPLICAS)
    others = np.setdiff1d(np.arange(plan.target.size), chosen)
    spread[others], moved = math.inf, plan.without(others)
    moved = replace(moved, blocks=tuple(b for b in moved.blocks if np.isin(b.coordinates, chosen).any()))
    inverse_temperatures = np.exp(np.linspace(0, -depth, count + 1)[1:])
    replicas = tuple(_replica(moved, beta, center, spread, sds) for beta in inverse_temperatures)
    reason = "" if plan.context.options.kernel == "tempering" else "The chains stayed apart in warm-up. "
    return replace(plan, replicas=replicas).noting(f"{reason}Each chain was tempered with {count} replicas.")


def _replica(plan: Plan, inverse_temperature: float, center: Floats, spread: Floats, sds: Floats) -> Plan:
    """A replica needs only to wander, so its trajectories have a set length and few steps."""
    factors = (inverse_temperature + (1 - inverse_temperature) * (sds / spread) ** 2) ** -0.5
    target = tempered(plan.target, inverse_temperature, center, spread)

    def widened(block: Block) -> Block:
        kernel = replace(HMC, smallest_step=tuning.FIRST_ANGLE / 2) if block.is_smooth else RANDOM_WALK
        return Block(block.coordinates, kernel, block.metric.widened(factors[block.columns]))

    return Plan(plan.context, target, plan.blocks, plan.positions).with_each(widened)
