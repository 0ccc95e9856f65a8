"""The target that a run begins with, and a user's starting values as positions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mhdsl.errors import Error
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.target import Floats, Target

if TYPE_CHECKING:
    from mhdsl.api import Model


def starting_target(model: Model, initial: Any, morph: object, scale: object) -> tuple[Target, Floats | None]:
    target = model.target
    if isinstance(morph, Morph) or scale is not None:  # the user speaks of the printed coordinates
        target = replace(target, settings=np.zeros_like(target.settings), recentring=None)
    if initial is None:
        return target, None
    points = [initial] if isinstance(initial, Mapping) else initial
    if not (isinstance(points, Sequence) and points and all(isinstance(point, Mapping) for point in points)):
        raise Error('`initial` gives values by name, as in {"theta": 2}, or is a list of those, one a chain')
    others = model.constrain(np.where(np.arange(target.size) < target.dimension, 0.0, target.starts[0]))
    positions = np.array([model.pipeline.unconstrain(point, others) for point in points])
    if target.recentring is not None and model.program.refit is not None:
        positions = model.program.refit.bound_to(target).from_printed(positions)
    return target, positions
