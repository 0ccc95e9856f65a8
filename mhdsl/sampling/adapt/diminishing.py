"""Metrics that go on adapting after warm-up, ever more rarely.

Each is fitted to all the draws so far, whenever their number has doubled. It depends on those draws and on
warm-up's metric alone, so a resumed run finds it again, and `fit_metric` bounds how far the two can differ.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.adapt.metrics import pooled
from mhdsl.sampling.chains import Chains, Draws
from mhdsl.sampling.fitting import fit_metric
from mhdsl.sampling.metric import Metric
from mhdsl.sampling.plan import Block, Plan


def fill_adapting(chains: Chains, draws: Draws, thin: int, after_batch: Callable[[Draws], None]) -> None:
    plan, first = chains.plan, tuning.FIRST_REFIT * chains.plan.pace // thin + tuning.FEWEST_TO_FIT
    while draws.done < draws.planned:
        following = first << (draws.done // first).bit_length()
        seen = replace(draws, positions=draws.positions[:, : following // 2], done=following // 2)
        for number, block in enumerate(plan.blocks):
            if block.kernel.uses_metric and block.mixture is None and plan.context.options.scale is None:
                chains.use_metric(number, _reshaped(plan, block, seen) if following > first else block.metric)
        chains.fill(draws, thin, after_batch, until=following)


def _reshaped(plan: Plan, block: Block, draws: Draws) -> Metric:
    """With warm-up's volume, for which the step was tuned."""
    metric = fit_metric(block.metric, *pooled(plan, block, draws), plan.context.options.shape)
    count = len(block.coordinates)
    return metric.widened(np.full(count, np.exp((block.metric.log_volume - metric.log_volume) / count)))
