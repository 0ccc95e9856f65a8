"""What files and reports hold beside the draws, within bounds on its size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.inference import Inference
from mhdsl.results.naming import axis_labels
from mhdsl.results.posterior import EVERY, Axis, Chosen, Observations, Quantity

MOST_VALUES = 100_000_000  # of replicates, or of pointwise log likelihoods, over all draws


def observed_quantities(fit: Inference) -> list[Quantity]:
    return [quantity for quantity in fit.posterior.quantities.values() if quantity.role == "observed"]


def spread_draws(length: int, most: int) -> NDArray[np.intp]:
    """Evenly spaced places in a chain: `most` of them, or all."""
    count = min(length, most)
    return np.arange(count) * length // max(count, 1)


def thinned(fit: Inference, most: int) -> Chosen:
    """The places in each chain of about `most` draws in all."""
    return EVERY if most >= fit.chains * fit.draws else spread_draws(fit.draws, max(1, most // fit.chains))


def replicates(fit: Inference, chosen: Chosen = EVERY) -> Mapping[str, NDArray[Any]]:
    """Replicated data. It is empty if the model cannot be simulated."""
    if not (fit.draws and any(quantity.size for quantity in observed_quantities(fit))):
        return {}
    try:
        return fit.posterior.predict(fit.run, fit.seed, chosen)
    except Error:
        return {}


def axes_of_observations(quantity: Quantity, observations: Observations) -> Sequence[Axis]:
    """The data's own, if each element or row is an observation; or else one axis of those that are."""
    places, axes = observations.places, quantity.axes
    while observations.are_vectors and len(axes) > 1 and not np.any(places % axes[-1].length):
        places, axes = places // axes[-1].length, axes[:-1]
    return axes_of_some(axes, places, quantity.name.removesuffix("_observed") + "_observed")


def axes_of_some(axes: Sequence[Axis], places: NDArray[np.intp], name: str) -> Sequence[Axis]:
    """For the elements at these places of a flattened array. They are labelled as they were."""
    shape = [axis.length for axis in axes]
    if len(places) == np.prod(shape):
        return axes
    indices = np.unravel_index(places, shape) if len(places) else [places] * len(axes)
    labels = [[axis_labels(axis)[i] for i in at.tolist()] for axis, at in zip(axes, indices, strict=True)]
    joined = labels[0] if len(axes) == 1 else [",".join(map(str, each)) for each in zip(*labels, strict=True)]
    return [Axis(len(places), name, tuple(joined))]


def unconstrained(fit: Inference, name: str) -> tuple[str, NDArray[Any]] | None:
    """A parameter's coordinate and its draws, if that is a different scale."""
    quantity = fit.quantity(name)
    if quantity.role != "parameter" or quantity.integer:
        return None
    label, values = fit.posterior.unconstrained(name, fit.run)
    return None if label == name or np.array_equal(values, fit[name]) else (label, values)
