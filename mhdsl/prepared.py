"""All that sampling a model needs, in a form that is cached whole and opens without SymPy or Numba."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mhdsl.codegen.compiled import CompiledModel
from mhdsl.data.dataset import Dataset
from mhdsl.errors import Error, Source
from mhdsl.machine.loading import host_stamp
from mhdsl.machine.store import Entry, model_folder, sources_stamp
from mhdsl.results.posterior import Quantity

if TYPE_CHECKING:
    from mhdsl.pipeline import Pipeline

MOST_CACHED_VALUES = 200_000  # with more data, only the machine code is cached


@dataclass(frozen=True, repr=False)
class Prepared:
    product: CompiledModel
    quantities: dict[str, Quantity]
    notes: tuple[str, ...]
    missing_moments: dict[str, int]
    has_mixture: bool
    is_samplable: bool


def prepare(pipeline: Pipeline) -> Prepared:
    from mhdsl.analysis.tails.moments import missing_moments

    try:
        pipeline.require_samplable()
        is_samplable = True
    except Error:  # its density can still be evaluated
        is_samplable = False
    product, moments = pipeline.assembly.product(), missing_moments(pipeline.checked)
    return Prepared(
        product, pipeline.outline.quantities, pipeline.notes, moments, pipeline.has_mixture, is_samplable
    )


def cache_entry(source: Source, dataset: Dataset, purpose: str = "") -> Entry | None:
    from mhdsl.plugins import in_use

    if in_use() or sum(values.size for values in dataset.values.values()) > MOST_CACHED_VALUES:
        return None
    shapes = {name: values.shape for name, values in dataset.values.items()}
    facts = (
        shapes,
        dataset.sizes,
        dataset.labels,
        sorted(dataset.unordered),
        sorted(dataset.supplied),
        dataset.notes,
    )
    arrays = (np.ascontiguousarray(values).tobytes() for values in dataset.values.values())
    return Entry(
        model_folder(), ascii((purpose, source.text, facts)), sources_stamp("."), host_stamp(), *arrays
    )
