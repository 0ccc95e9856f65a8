"""Models that have a density, but that no run could sample."""

from __future__ import annotations

from mhdsl.analysis.reach import require_reach
from mhdsl.errors import DataError, Error
from mhdsl.model.propriety import require_posterior
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import Joint


def require_samplable(joint: Joint) -> None:
    model = joint.model
    require_posterior(model)
    if model.dataset is not None and not (joint.summed or Coordinates(joint).size):
        raise DataError("with this data the parameters have no elements, so there is nothing to sample")
    require_reach(model)


def is_samplable(joint: Joint) -> bool:
    try:
        require_samplable(joint)
    except Error:
        return False
    return True
