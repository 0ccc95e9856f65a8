"""Replicates of the observations, and what is known of the censored ones that they are compared with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import sympy
from sympy import Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.model.checked import Censored, CheckedModel, SampleSite
from mhdsl.model.scope import located
from mhdsl.passes.joint import Joint
from mhdsl.simulation.ancestral import can_simulate, places
from mhdsl.simulation.blocks import Parameters, in_blocks
from mhdsl.simulation.distributions import Floats, Sampler
from mhdsl.simulation.recovery import drawn_states, table_depth
from mhdsl.simulation.vectors import sample_event


def replicates(
    model: CheckedModel, joint: Joint, parameters: Parameters, generator: np.random.Generator
) -> dict[str, Floats]:
    """Each observed variable that can be simulated, uncensored, given the data that its statements read."""
    refused = {site.variable for site in model.likelihoods if not can_simulate(site)}
    sites = [site for site in model.likelihoods if site.variable not in refused]

    def block(count: int, values: Parameters) -> dict[str, Floats]:
        evaluator = joint.evaluator.branch(count, values)
        evaluator.values.update(drawn_states(joint, evaluator, generator))
        return {symbol.name: found for symbol, found in redrawn(evaluator, sites, generator).items()}

    return in_blocks(block, model, parameters, copies=table_depth(joint))


def redrawn(
    evaluator: Evaluator, sites: Sequence[SampleSite], generator: np.random.Generator
) -> dict[Symbol, Floats]:
    """New values for these statements, which all read the evaluator's values and not each other's."""
    sampler, count = Sampler(evaluator, generator), evaluator.draws or 0
    symbols = (site.variable.symbol for site in sites)
    found = {
        symbol: np.full((count, *evaluator.shape(symbol)), evaluator.array(symbol)) for symbol in symbols
    }
    for site in sites:
        rows = evaluator.grid(site.rows).for_draws(count)
        if not rows.size:
            continue
        with located(site.span):
            values = (
                sample_event(sampler, site, rows) if site.event else sampler.sample(site.distribution, rows)
            )
        found[site.variable.symbol].reshape(count, -1)[:, places(evaluator, site)] = values.reshape(count, -1)
    return found


def censoring_intervals(model: CheckedModel, name: str) -> Floats | None:
    """(low, high] for each element, on a last axis: NaN if it is not observed. None if none is censored."""
    evaluator, sites = model.evaluator, [site for site in model.likelihoods if site.variable.name == name]
    intervals = sympy.Tuple(*(part.interval for site in sites for part in site.censored))
    if not (intervals and evaluator.is_fixed(intervals)):
        return None
    ends = np.full((*evaluator.shape(sites[0].variable.symbol), 2), np.nan)
    for site in sites:
        for part in (Censored("exact", site.uncensored, (site.element, site.element)), *site.censored):
            grid = evaluator.grid(site.element_rows.where(part.condition))
            low, high = (grid.flat(evaluator.at(end, grid)) for end in part.interval)
            if site.distribution.discrete and part.kind != "exact":  # whole numbers include both ends
                low, high = np.ceil(low) - 1, np.floor(high)
            ends.reshape(-1, 2)[places(evaluator, site, part.condition)] = np.column_stack([low, high])
    return ends if np.any(ends[..., 0] < ends[..., 1]) else None
