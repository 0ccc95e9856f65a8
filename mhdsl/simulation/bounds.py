"""Observations that bound the parameters, as the largest does under `Uniform(0, top)`.

Without such an observation, the posterior would reach where it is impossible. No draw lies there, so
importance sampling overrates it, however even its weights are.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel
from mhdsl.passes.workspace import Workspace
from mhdsl.sampling.target import Floats

NEAR = 0.2  # of the usual distance to a bound
LARGEST_SHARE = 0.01  # of the mass that is near it; about as much may lie beyond


def distances(model: CheckedModel, name: str) -> tuple[Evaluator, list[Symbol]]:
    """An array for each end of a response's support that moves: how far each element is from that end."""
    workspace, arrays = Workspace(model.evaluator), []
    for side, sign in enumerate((1, -1)):
        own = (site for site in model.likelihoods if site.variable.name == name and not site.event)
        if sites := [site for site in own if not workspace.is_fixed(site.support[side])]:
            arrays.append(array := workspace.temporary(sites[0].variable.shape))
            for site in sites:
                for part in site.parts:  # a censored value is possible until its whole interval is passed
                    body = sign * (part.interval[1 - side] - site.support[side])
                    rows = site.rows.where(part.condition)
                    workspace.evaluator.define(Step(array, site.indices, rows, body, site.span))
    return workspace.evaluator, arrays


def is_pressed(distances: Floats, log_likelihoods: Floats, values: Floats) -> NDArray[np.bool_]:
    """Whether the posterior without an observation has mass near its bound. Arrays have a column for each."""
    # An end may be infinite in most draws, and so the spread of the data caps what counts as usual.
    usual = np.minimum(np.median(distances, axis=0), np.nan_to_num(np.nanstd(values)) or np.inf)
    weights = np.exp(log_likelihoods.min(0) - log_likelihoods)
    share = np.sum(weights, axis=0, where=distances <= NEAR * usual) / weights.sum(0)
    return np.asarray(share > LARGEST_SHARE)
