"""What the writer and the reader of a saved fit agree on, beyond ArviZ's schema."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.naming import printable, unused_name
from mhdsl.results.netcdf import Arrays, Attributes
from mhdsl.results.posterior import Quantity

FORMAT = 2
SAMPLE_DIMENSIONS = ("chain", "draw")
RUN_FIELDS = ("kernel", "warmup", "notes", "interrupted", "seconds")  # those that the record holds


def checksum(attributes: Attributes, groups: Arrays) -> int:
    """Of what HDF5's own checksums leave out: the root's long texts, and scalars among the data."""
    texts = [str(attributes[name]) for name in ("model", "seed", "mhdsl_record")]
    data = {**groups.get("observed_data", {}), **groups.get("constant_data", {})}
    scalars = [float(data[name]).hex() for name in sorted(data) if not data[name].ndim]
    return zlib.crc32("".join(texts + scalars).encode())


def stored_names(names: Iterable[str]) -> dict[str, str]:
    """What each quantity is called in a file, where `chain`, `draw` and `/` have meanings of their own."""
    stored: dict[str, str] = {}
    taken = set(SAMPLE_DIMENSIONS)
    for name in names:
        stored[name] = unused_name(printable(name).replace("/", "∕"), taken)
        taken.add(stored[name])
    return stored


def stored_values(quantity: Quantity, positions: NDArray[Any]) -> NDArray[Any]:
    """A response's labels, if they are numbers. ArviZ cannot plot text, so that stays as positions."""
    is_own = quantity.labels is None or quantity.is_text
    return positions if is_own else np.asarray(quantity.labelled(positions), float)


def label_positions(quantity: Quantity, stored: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `stored_values`."""
    if quantity.labels is None or quantity.is_text:
        return stored
    labels = np.array([*quantity.labels, np.nan], float)
    order = np.argsort(labels)
    return np.where(np.isnan(stored), np.nan, 1 + order[np.searchsorted(labels[order], stored)])
