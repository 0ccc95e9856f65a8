"""Following a posterior out along each axis, with the other coordinates at their best.

Where two variances can stand in for each other, the mass bends away from the mode in a long, narrow arm.
Neither a fit to the bulk nor a change of one coordinate comes upon it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.explore.optimise import Optimiser
from mhdsl.sampling.explore.survey import Survey
from mhdsl.sampling.metric import DenseMetric, restricted
from mhdsl.sampling.target import Floats
from mhdsl.sampling.workers import Workers


def along_ridges(
    survey: Survey, workers: Workers, bulk: DenseMetric, typical: float, known: Callable[[Floats], Floats]
) -> Iterator[DenseMetric]:
    """The shape of the mass wherever the log density is above the `known` one, and near the typical one."""
    coordinates, covariance = survey.coordinates, bulk.matrix @ bulk.matrix.T
    if len(coordinates) < 2 or survey.is_integer.any() or not survey.target.has_gradient:
        return
    for axis in range(len(coordinates)):
        others = np.delete(np.arange(len(coordinates)), axis)
        optimiser, metric = Optimiser(survey.target, coordinates[others], workers), restricted(bulk, others)
        step = tuning.FIRST_REACH * covariance[axis] / np.sqrt(covariance[axis, axis])
        points = bulk.center + np.array([-step, step])
        for _ in range(tuning.MOST_REACHES):
            ends, levels = optimiser.optimise(
                survey.whole(points), metric, tuning.FEW_ITERATIONS, tuning.ROUGH_TOLERANCE
            )
            if not (is_high := levels > typical - tuning.RIDGE_DROP).any():
                break
            ends, points = ends[is_high], ends[is_high][:, coordinates]
            for end in ends[levels[is_high] > known(points)]:
                if across := optimiser.curvature(end, metric.as_dense()):
                    length = abs(end[coordinates[axis]] - bulk.center[axis]) / 3
                    yield _shape(end[coordinates], axis, length, across.metric)
            points[:, axis] += points[:, axis] - bulk.center[axis]


def _shape(point: Floats, axis: int, length: float, across: DenseMetric) -> DenseMetric:
    matrix = np.insert(np.insert(across.matrix, axis, 0.0, axis=0), axis, 0.0, axis=1)
    matrix[axis, axis] = length
    return DenseMetric(point, matrix, np.linalg.inv(matrix).astype(float))
