"""The files of Stata, SPSS, SAS and R, which need the extra `mhdsl[formats]`."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mhdsl.data import objects
from mhdsl.data.columns import Cells, Origin, Supply, Wanted, quote, some
from mhdsl.errors import DataError

READSTAT = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
R = (".rds", ".rda", ".rdata")


def read_readstat(path: str, suffix: str, content: bytes, wanted: Wanted) -> Supply:
    import pyreadstat

    columns, metadata = getattr(pyreadstat, f"read_{READSTAT[suffix]}")(
        io.BytesIO(content), output_format="dict"
    )
    supply = objects.from_pairs(columns.items(), Origin(path, is_table=True))
    for column in supply.columns:
        names = metadata.variable_value_labels.get(column.header)
        if names and column.header.casefold() in wanted.labels:
            column.read = partial(_value_labels, columns[column.header], names)
    return supply


def _value_labels(codes: list[Any], names: Mapping[Any, str]) -> Cells:
    """The names of the codes that occur, in the order of the codes. Codes that share a name stay apart."""
    present = sorted({code for code in codes if code not in (None, "") and code == code})
    labels = [names.get(code, code if isinstance(code, str) else quote(code)) for code in present]
    position = {code: place for place, code in enumerate(present)}
    array = np.array([position.get(code, len(present)) for code in codes], dtype=np.intp)
    distinct = labels if len(set(labels)) == len(labels) else present
    return Cells(
        array, [*distinct, None], categorical=True, ordered=not any(isinstance(c, str) for c in present)
    )


def read_r(path: str, content: bytes, name: str | None) -> list[Supply]:
    """A data frame or a named list; of a workspace, its values and each of its data frames."""
    import rdata

    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": lambda days, _: _moments(days, 86_400),
        "POSIXct": lambda seconds, _: _moments(seconds, 1),
    }
    with warnings.catch_warnings(action="ignore"):  # of each class that is read as its plain values
        found = rdata.conversion.convert(rdata.parser.parse_data(content), constructors)
    if name is not None and isinstance(found, Mapping):
        if name not in found:
            raise DataError(f"{path} has no object {quote(name)}; it has {some(list(map(str, found)))}")
        found = found[name]
    if objects.is_frame(found):
        return [objects.from_frame(found, Origin(path, is_table=True))]
    if not isinstance(found, Mapping):
        raise DataError(f"{path} does not name its values", hint="save a data frame or a named list")
    frames = [
        objects.from_frame(value, Origin(f"{path}, {key}", is_table=True, address=f"{path}:{key}"))
        for key, value in found.items()
        if objects.is_frame(value)
    ]
    return [objects.from_pairs(found.items(), Origin(path)), *frames]


def _moments(counts: Any, seconds_each: int) -> Any:
    seconds = np.ma.filled(counts.astype(float), np.nan) * seconds_each
    return (seconds * 1e6).round().astype("datetime64[us]")
