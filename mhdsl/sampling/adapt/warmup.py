"""Warm-up: windows of draws, pooled across the chains, after each of which a stage improves the plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.adapt.audit import audit
from mhdsl.sampling.adapt.crossing import are_separated, have_mixed, note_separation, temper
from mhdsl.sampling.adapt.kernels import choose_kernels, is_chosen_by_warmup, take_more_care
from mhdsl.sampling.adapt.metrics import fit_metrics, is_unsettled, spread
from mhdsl.sampling.adapt.proposal import fit_proposal, propose_if_cheaper
from mhdsl.sampling.adapt.stages import Stage, in_turn, look_for_failures, recentring, rescuing
from mhdsl.sampling.adapt.stragglers import has_stragglers, hasten_stragglers
from mhdsl.sampling.adapt.tails import examine_tails, look_for_runaway
from mhdsl.sampling.chains import Chains, Draws
from mhdsl.sampling.explore.tails import probe_tails
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.hamiltonian import HMC
from mhdsl.sampling.kernels.nuts import NoUTurn
from mhdsl.sampling.native.state import WARMING
from mhdsl.sampling.plan import Plan
from mhdsl.sampling.run import Progress


class Repeat(NamedTuple):
    """While the condition holds, this stage runs in place of the window's, which is drawn again."""

    condition: Callable[[Plan, Draws], bool]
    stage: Stage
    most: int
    growth: int = 1


class Window(NamedTuple):
    length: int  # in fairly new draws. Step sizes adapt throughout.
    stage: Stage = in_turn()
    repeat: Repeat | None = None


def _fit_across_chains(plan: Plan, draws: Draws) -> Plan:
    return fit_metrics(plan, draws, within_chains=are_separated(draws))


def _needs_longer(plan: Plan, draws: Draws) -> bool:
    if plan.is_hopeless or plan.apart is not None:
        return False
    if plan.is_rearranged and plan.joint_blocks and not plan.repeats:
        return True
    for block in plan.joint_blocks:
        # One chain that spreads much further than the others was still arriving, which would spoil the fit.
        sds = np.sort(draws.positions[..., block.columns].std(1), axis=0)
        if (sds[-1] > tuning.FAR_OFF * sds[(len(sds) - 1) // 2]).any():
            return True
        # The last recentring may have come before its scales had settled.
        if plan.target.recentring and not plan.repeats and spread(plan, block, draws) > tuning.FAR_OFF:
            return True
    return not have_mixed(draws)


_learn = recentring(rescuing(fit_metrics))
_learn_across_chains = recentring(rescuing(_fit_across_chains))
_until_mixed = Repeat(_needs_longer, _learn_across_chains, tuning.MOST_DOUBLINGS, growth=2)
_leave_nuts_early = partial(choose_kernels, longest=tuning.WELL_FITTED)
_audit = in_turn(look_for_failures, audit)
_choose = in_turn(look_for_failures, note_separation, _fit_across_chains, choose_kernels)

# The last window of each schedule tunes the step sizes, for the plan that is then frozen.
GENERAL = (
    Window(10, rescuing(fit_metrics)),
    Window(15, _learn),
    Window(25, _learn, Repeat(is_unsettled, _learn, tuning.MOST_REPEATS)),
    Window(25, recentring(rescuing(in_turn(fit_metrics, _leave_nuts_early, examine_tails)))),
    Window(8, _audit),
    Window(50, in_turn(_choose, look_for_runaway, temper), _until_mixed),
    Window(
        40, in_turn(propose_if_cheaper, hasten_stragglers), Repeat(has_stragglers, in_turn(), 1, growth=10)
    ),
)
NO_METRIC_TO_FIT = Window(20, _audit), Window(40, in_turn(note_separation, temper), _until_mixed), Window(40)
NEARLY_NORMAL = Window(25, in_turn(_choose, temper), _until_mixed), Window(25)
NORMAL = (Window(12),)
AFTER_DIVERGENCES = Window(15, take_more_care), Window(70)


def warm_up(plan: Plan, progress: Progress) -> Plan:
    """By the shortest schedule that suits what initialisation found."""
    options = plan.context.options
    first: Kernel = NoUTurn(max_depth=tuning.EARLY_DEPTH)  # until a length is known
    schedule: Sequence[Window] = GENERAL
    if options.scale is not None or not plan.joint_blocks:
        schedule = NO_METRIC_TO_FIT
    elif _has_regular_mode(plan):
        progress("Warm-up", 0, 0)
        fitted = fit_proposal(plan, _gradients_for_a_draw(plan.misfit) * plan.target.step_cost)
        if fitted is not None or (plan.misfit < tuning.SOUND_MISFIT and not plan.target.recentring):
            progress("Warm-up", 0, 0)
            plan = audit(plan if fitted is None else fitted.started(plan))
            if plan.is_rearranged or plan.findings:
                schedule = GENERAL[-2:]
            elif fitted is not None:
                return run_windows(fitted.in_use(plan), NORMAL, progress)
            else:
                is_exact = plan.misfit < tuning.EXACT_MISFIT and options.kernel == "auto"
                schedule = NORMAL if is_exact else NEARLY_NORMAL
                first = replace(HMC, step=0.9 * tuning.TURN)  # a whole trajectory in about one step
    started = plan.with_each(lambda b: replace(b, kernel=first) if is_chosen_by_warmup(plan, b) else b)
    return run_windows(started, schedule, progress)


def _has_regular_mode(plan: Plan) -> bool:
    """With light tails around it."""
    block = plan.blocks[-1]
    if not (plan.misfit < math.inf and block.kernel.needs_gradient):
        return False
    return not probe_tails(plan.target, block, plan.positions[0], plan.context.generator).some_heavy


def _gradients_for_a_draw(misfit: float) -> float:
    """Roughly what HMC takes, once it is tuned."""
    return 1.2 + 2 * min(misfit, tuning.SOUND_MISFIT)


def run_windows(plan: Plan, windows: Sequence[Window], progress: Progress) -> Plan:
    total, lengths = plan.context.options.warmup, [window.length for window in windows]
    if total is None:  # a long run is worth a longer warm-up
        stretch = min(max(math.sqrt(plan.context.effort), 1.0), tuning.LONGEST_STRETCH) * plan.pace
        lengths = [round(stretch * length) for length in lengths]
    else:
        lengths = np.diff(np.round(np.cumsum([0, *lengths]) / sum(lengths) * total)).astype(int).tolist()
    for number, (_, stage, repeat) in enumerate(windows):
        length, left = lengths[number], sum(lengths[number + 1 :])
        if total is None:
            length = max(length, tuning.LADDER_STEPS * len(plan.replicas))
        plan, draws = _draw(plan, 0, length, left, progress)
        while repeat and total is None and plan.repeats < repeat.most and repeat.condition(plan, draws):
            length *= repeat.growth
            plan, draws = _draw(repeat.stage(plan, draws), plan.repeats + 1, length, left, progress)
        plan = stage(plan, draws)
    return plan


def _draw(plan: Plan, repeats: int, steps: int, left: int, progress: Progress) -> tuple[Plan, Draws]:
    """A long window is thinned."""
    most = max(tuning.MOST_NUMBERS // plan.positions.size, tuning.FEWEST_TO_FIT)
    thin = max(min(plan.pace, steps // (2 * tuning.FEWEST_TO_FIT)), -(-steps // most), 1)
    chains, (count, spare), end = Chains(plan, WARMING), divmod(steps, thin), plan.warmup + steps
    if spare:
        chains.fill(chains.room(1, spare), spare)
    draws = chains.room(count, thin, with_gradients=plan.target.has_gradient and bool(plan.joint_blocks))
    chains.fill(draws, thin, lambda made: progress("Warm-up", end - (count - made.done) * thin, end + left))
    evaluations = float(draws.statistic("n_steps").sum()) / max(len(draws.rows) * thin, 1)
    return replace(chains.advanced_plan(), warmup=end, repeats=repeats, evaluations=evaluations), draws
