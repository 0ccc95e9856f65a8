"""What is known of censored observations, to compare them with their replicates."""

from __future__ import annotations

import numpy as np
import sympy

from mhdsl.model.checked import CheckedModel
from mhdsl.sampling.target import Floats
from mhdsl.simulation.ancestral import places


def censoring_intervals(model: CheckedModel, name: str) -> Floats | None:
    """(low, high] for each element, on a last axis: NaN if it is not observed. None if none is censored."""
    evaluator, sites = model.evaluator, [site for site in model.likelihoods if site.variable.name == name]
    intervals = sympy.Tuple(*(part.interval for site in sites for part in site.censored))
    if not (intervals and evaluator.is_fixed(intervals)):
        return None
    ends = np.full((*evaluator.shape(sites[0].variable.symbol), 2), np.nan)
    for site in sites:
        for part in site.parts:
            grid = evaluator.grid(site.element_rows.where(part.condition))
            low, high = (grid.flat(evaluator.at(end, grid)) for end in part.interval)
            if site.distribution.discrete and part.kind != "exact":  # whole numbers include both ends
                low, high = np.ceil(low) - 1, np.floor(high)
            ends.reshape(-1, 2)[places(evaluator, site, part.condition)] = np.column_stack([low, high])
    return ends if np.any(ends[..., 0] < ends[..., 1]) else None
