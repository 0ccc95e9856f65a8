"""What files and reports hold beside the draws, within bounds on its size."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.inference import Inference
from mhdsl.results.posterior import Quantity

MOST_REPLICATED_VALUES = 2_000_000
MOST_LIKELIHOOD_VALUES = 100_000_000


def observed_quantities(fit: Inference) -> list[Quantity]:
    return [quantity for quantity in fit.posterior.quantities.values() if quantity.role == "observed"]


def spread_draws(length: int, most: int) -> NDArray[np.intp]:
    """Evenly spaced places in a chain: `most` of them, or all."""
    count = min(length, most)
    return np.arange(count) * length // max(count, 1)


def replicates(fit: Inference) -> Mapping[str, NDArray[Any]]:
    """Replicated data for `spread_draws` of each chain. Empty if the model cannot be simulated."""
    size = sum(quantity.size for quantity in observed_quantities(fit))
    if not (size and fit.draws):
        return {}
    chosen = spread_draws(fit.draws, max(1, MOST_REPLICATED_VALUES // (size * fit.chains)))
    statistics = {name: values[:, chosen] for name, values in fit.run.statistics.items()}
    positions = np.ascontiguousarray(fit.run.positions[:, chosen])
    try:
        return fit.posterior.predict(replace(fit.run, positions=positions, statistics=statistics), fit.seed)
    except Error:
        return {}


def log_likelihood(fit: Inference, name: str) -> NDArray[Any]:
    """(chains, draws, observations)."""
    values = fit.chains * fit.draws * sum(quantity.size for quantity in observed_quantities(fit))
    if values > MOST_LIKELIHOOD_VALUES:
        raise Error(
            f"the pointwise log likelihood would have {values:,} values, over the limit of "
            f"{MOST_LIKELIHOOD_VALUES:,}",
            hint="keep fewer draws, with `thin`",
        )
    return fit.posterior.log_likelihood(name, fit.run)


def unconstrained(fit: Inference, name: str) -> tuple[str, NDArray[Any]] | None:
    """A parameter's coordinate and its draws, if that is a different scale."""
    quantity = fit.quantity(name)
    if quantity.role != "parameter" or quantity.integer:
        return None
    label, values = fit.posterior.unconstrained(name, fit.run)
    return None if label == name or np.array_equal(values, fit[name]) else (label, values)
