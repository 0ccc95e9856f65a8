"""The first plan: its blocks, where its chains begin, and a first metric.

Until warm-up divides it, the last block holds every continuous coordinate that has no move of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.chains import Chains
from mhdsl.sampling.explore.constraints import is_rough, rough_coordinates
from mhdsl.sampling.explore.modes import Mode, mode_above
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.explore.starts import drawn_back, finite_starts, gibbs_block, spread_out, start_count
from mhdsl.sampling.explore.switches import with_switches
from mhdsl.sampling.fitting import local_scales
from mhdsl.sampling.kernels.hamiltonian import HMC
from mhdsl.sampling.kernels.walks import RANDOM_WALK, WALK_AND_LEAP, UserProposal
from mhdsl.sampling.limits import fixed_metric
from mhdsl.sampling.metric import Metric, ScaledMetric, diagonal_of, in_shape, unit_metric
from mhdsl.sampling.native.state import SEARCHING
from mhdsl.sampling.plan import Block, Context, Plan
from mhdsl.sampling.registry import AUTOMATIC, kernel_named
from mhdsl.sampling.target import Floats, Target


def initialise(context: Context, target: Target, initial: Floats | None) -> Plan:
    plan, options = _first_blocks(context, target), context.options
    if initial is None:
        plan = _from_search(plan)
    else:
        plan = replace(plan, positions=initial)
        if plan.joint_blocks and options.scale is None:
            plan = _measured(plan)
            plan = _measured(_rough(plan)) if _has_breaks(plan) else plan
    if options.scale is not None:
        return _with_fixed_scale(plan)
    if plan.joint_blocks and plan.may_add_moves:
        plan = with_switches(plan)
    if plan.joint_blocks and options.kernel == "auto":
        plan = _with_single_moves(plan)
    return replace(plan, origins=plan.positions).with_each(lambda block: _with_first_kernel(plan, block))


def _first_blocks(context: Context, target: Target) -> Plan:
    blocks, is_left = [], np.ones(target.size, bool)
    for proposal in target.proposals:
        kernel = UserProposal(function=proposal.function, data=target.data)
        blocks.append(Block(np.sort(proposal.coordinates), kernel, unit_metric(len(proposal.coordinates))))
        is_left[proposal.coordinates] = False
    left = is_left.nonzero()[0]
    if len(integers := left[left >= target.dimension]):
        blocks.append(gibbs_block(target, integers))
    if len(joint := left[left < target.dimension]):
        blocks.append(Block(joint, RANDOM_WALK, unit_metric(len(joint)), is_smooth=target.has_gradient))
    return Plan(context, target, tuple(blocks), np.zeros((context.options.chains, target.size)))


def _with_fixed_scale(plan: Plan) -> Plan:
    """Of what the search found, only the positions are used."""
    options, count = plan.context.options, sum(len(block.coordinates) for block in plan.joint_blocks)
    kernel, metric = kernel_named(options.kernel).fixed_at(1.0), fixed_metric(options.scale, count)
    return plan.with_each(lambda block: Block(block.coordinates, kernel, metric))


def _with_first_kernel(plan: Plan, block: Block) -> Block:
    options, count = plan.context.options, len(block.coordinates)
    if options.kernel not in AUTOMATIC:
        kernel = kernel_named(options.kernel)
    elif block.is_smooth or count > tuning.MOST_FOR_WALKS:
        kernel = HMC if plan.target.has_gradient else RANDOM_WALK
    else:
        kernel = WALK_AND_LEAP
    return replace(block, kernel=kernel, metric=in_shape(block.metric, options.shape))


def _from_search(plan: Plan) -> Plan:
    """By gradients, unless the density turns out to have hard constraints or jumps near its mass."""
    if plan.blocks[-1].is_smooth:
        found = _uphill(plan)
        # A jump near the mass would have shown in the misfit.
        is_plain = found.misfit < tuning.SMALLEST_JUMP / 2 and not plan.target.has_hard_constraints
        if is_plain or not _has_breaks(found):
            return found
        plan = _rough(plan)
    starts = finite_starts(plan, start_count(plan, 2 * plan.target.size))
    plan = _at_ends(plan, starts, _scouted(replace(plan, positions=starts)).positions)
    return _measured(plan) if plan.joint_blocks else plan


def _has_breaks(plan: Plan) -> bool:
    block = plan.blocks[-1]
    return block.is_smooth and is_rough(plan.target, block, plan.positions, plan.context.generator)


def _rough(plan: Plan) -> Plan:
    return plan.with_each(lambda block: replace(block, is_smooth=False))


def _with_metric(plan: Plan, metric: Metric) -> Plan:
    return plan.with_each(lambda block: replace(block, metric=metric))


def _uphill(plan: Plan) -> Plan:
    """To one mode, or part of the way from each start. The audit looks for any others."""
    target, block, context = plan.target, plan.blocks[-1], plan.context
    starts = finite_starts(plan, tuning.FEWEST_STARTS if target.log_concave else start_count(plan))
    is_few = len(plan.blocks) == 1 and len(block.coordinates) <= tuning.MOST_FOR_LAPLACE
    optimiser = Optimiser(target, block.coordinates, context.workers)
    first = starts[0]
    if is_few and target.tolerance:
        # A trajectory can fit in many poor ways, as out of phase, and the height of a start does not tell.
        ends, log_densities = optimiser.optimise(starts, block.metric, tuning.FEW_ITERATIONS)
        first = ends[np.nan_to_num(log_densities, nan=-math.inf).argmax()]
    if is_few and (mode := mode_above(plan, block, first)):
        return _around(replace(plan, landmarks=starts), mode)
    ends = _pulled_in(plan, starts, optimiser.optimise(starts, block.metric, tuning.FEW_ITERATIONS)[0])
    return _measured(_at_ends(plan, starts, ends))


def _at_ends(plan: Plan, starts: Floats, ends: Floats) -> Plan:
    return replace(plan, positions=spread_out(plan, ends), landmarks=np.concatenate((starts, ends)))


def _pulled_in(plan: Plan, starts: Floats, ends: Floats) -> Floats:
    """Steep gains can carry a coordinate far down a gentle slope, so those that went furthest walk alone."""
    excess = np.abs(ends - starts.mean(0)).max(0) / np.fmax(np.ptp(starts, axis=0), 1.0)
    furthest = np.argsort(-excess)[: tuning.MOST_AXES]
    if not len(furthest := np.sort(furthest[excess[furthest] > tuning.FAR_OFF])):
        return ends
    walking = replace(plan, positions=ends, blocks=(gibbs_block(plan.target, furthest),))
    return _scouted(walking).positions


def _around(plan: Plan, mode: Mode) -> Plan:
    """The chains start more widely spread than the mode's approximation, as R-hat assumes."""
    laplace, centers = mode.metric, np.tile(mode.position, (len(plan.positions), 1))
    is_diagonal = len(laplace.center) > tuning.ALWAYS_DENSE and (
        np.linalg.cond(laplace.matrix / np.sqrt(laplace.variances)[:, None]) < tuning.FAR_OFF
    )
    offsets = tuning.OVERDISPERSION * (np.resize(mode.trials, centers.shape) - centers)
    plan = replace(plan, positions=drawn_back(plan.target, centers, offsets), misfit=mode.misfit)
    return _with_metric(plan, diagonal_of(laplace) if is_diagonal else laplace)


def _scouted(plan: Plan) -> Plan:
    """After a short walk in one coordinate at a time, which finds scales however unlike they are."""
    blocks = [block for block in plan.blocks if isinstance(block.kernel, UserProposal)]
    if others := [block.coordinates for block in plan.blocks[len(blocks) :]]:
        blocks.append(gibbs_block(plan.target, np.sort(np.concatenate(others)), tuning.SCOUTING_ACCEPTANCE))
    chains, thin = Chains(replace(plan, blocks=tuple(blocks)), SEARCHING), tuning.SCOUTING_SWEEPS // 10
    chains.fill(chains.room(10, thin), thin)
    return chains.advanced_plan()


def _measured(plan: Plan) -> Plan:
    """With the scales near where the chains are."""
    block, position, generator = plan.blocks[-1], plan.positions[0], plan.context.generator
    if block.is_smooth:
        return _with_metric(plan, local_scales(plan.target, block.coordinates, position, generator))
    scout = _scouted(plan).blocks[-1]
    steps = np.asarray(scout.kernel.step)[np.isin(scout.coordinates, block.coordinates)]
    # A normal target accepts a step of s sds with the probability 2 atan(2 / s) / π.
    sds = steps * math.tan(math.pi / 2 * tuning.SCOUTING_ACCEPTANCE) / 2
    return _with_metric(plan, ScaledMetric(position[block.columns], sds))


def _with_single_moves(plan: Plan) -> Plan:
    """Take the coordinates that have hard constraints or jumps from a large joint block."""
    target, block = plan.target, plan.blocks[-1]
    if block.is_smooth or not target.has_gradient or len(block.coordinates) <= tuning.MOST_FOR_WALKS:
        return plan
    if not len(rough := rough_coordinates(target, block, plan.positions)):
        return plan
    note = f"The density has hard constraints or jumps along {len(rough):,} of the coordinates"
    plan, singles = (
        replace(plan, misfit=math.inf).noting(f"{note}, each moved singly."),
        gibbs_block(target, rough),
    )
    if not len(rest := np.setdiff1d(block.coordinates, rough)):
        return plan.with_block(block, singles)
    remainder = Block(rest, block.kernel, unit_metric(len(rest)), is_smooth=True)
    return _measured(plan.with_block(block, singles, remainder))
