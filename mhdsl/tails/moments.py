"""Posterior moments that are known not to exist."""

from __future__ import annotations

import numpy as np

from mhdsl.algebra.indexed import symbols_of
from mhdsl.model.checked import CheckedModel
from mhdsl.model.laws import Family


def missing_moments(model: CheckedModel) -> dict[str, int]:
    """For each quantity that is known to lack one, the lowest moment that does not exist: 1 or 2."""
    if model.likelihoods or model.factors or any(type(d.law) is not Family or d.structure for d in model.draws):
        return {}
    found = {}
    for draw in model.priors:
        if isinstance(draw.law, Family) and sum(d.variable is draw.variable for d in model.priors) == 1:
            bound = draw.law.distribution.moments_below(*draw.law.arguments)
            if not symbols_of(bound) and bound <= 2:
                found[draw.variable.name] = int(np.ceil(float(bound)))
    return found
