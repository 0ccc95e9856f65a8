"""Python values to columns: mappings, lists, NumPy arrays, and pandas, xarray, Polars and Arrow objects.

The libraries are recognised by their modules' names, so none is imported unless it is in use.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.data.columns import Cells, Column, Origin, Supply, encode, has_vast, tidy
from mhdsl.errors import DataError

NOT_A_TIME = np.datetime64("NaT").astype(np.int64)


def _is_from(value: object, *libraries: str) -> bool:
    return any(kind.__module__.partition(".")[0] in libraries for kind in type(value).__mro__)


def is_frame(value: object) -> bool:
    return hasattr(type(value), "columns") and _is_from(value, "pandas", "polars", "pyarrow")


def from_pairs(pairs: Iterable[tuple[object, object]], origin: Origin) -> Supply:
    return Supply(origin, [_column(tidy(name), value, origin) for name, value in pairs])


def from_frame(frame: Any, origin: Origin) -> Supply:
    pairs = _frame_columns(frame)
    if _is_from(frame, "pandas"):
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        pairs += [(name, frame.index.get_level_values(name)) for name in levels]
    return from_pairs(pairs, origin)


def _frame_columns(frame: Any) -> list[tuple[object, object]]:
    if _is_from(frame, "pandas"):
        return list(frame.items())
    if _is_from(frame, "pyarrow"):
        return list(zip(frame.column_names, frame.columns, strict=True))
    return list(frame.lazy().collect().to_dict().items())


def _column(header: str, value: Any, origin: Origin) -> Column:
    column = Column(header, origin, partial(cells_of, header, value))
    keys: list[tuple[object, object]] = []
    if is_frame(value):
        column.parts = from_pairs(_frame_columns(value), origin).columns
    if isinstance(value, Mapping):
        column.read, keys = partial(cells_of, header, list(value.values())), [("", list(value))]
    elif _is_from(value, "pandas") and hasattr(value, "index") and not origin.is_table:
        levels = enumerate(value.index.names)
        keys = [(name or "index", value.index.get_level_values(level)) for level, name in levels]
    elif _is_from(value, "xarray") and hasattr(value, "coords") and value.ndim:
        along = [coordinate for coordinate in value.coords.values() if coordinate.dims == value.dims[:1]]
        keys = [(key.name, key.to_index()) for key in sorted(along, key=lambda key: key.name not in key.dims)]
        if value.ndim == 2 and value.dims[1] in value.coords:
            column.parts = from_pairs(value.to_pandas().reset_index(drop=True).items(), origin).columns
    column.keys = from_pairs(keys, origin).columns
    return column


def cells_of(header: str, value: Any) -> Cells:
    if isinstance(value, list | tuple | range | int | float | str):
        return _nested_cells(header, value)
    if _is_from(value, "pandas") and getattr(value, "ndim", 0) == 1:
        return _pandas_cells(header, getattr(value, "array", value))
    if _is_from(value, "polars"):
        return arrow_cells(header, value.to_arrow(), keep_order=str(value.dtype).startswith("Enum"))
    if _is_from(value, "pyarrow") and hasattr(value, "null_count"):
        return arrow_cells(header, value, keep_order=False)
    if isinstance(value, np.ma.MaskedArray):
        return _nested_cells(header, value.tolist())
    array = value.toarray() if _is_from(value, "scipy") and hasattr(value, "toarray") else np.asarray(value)
    if array.dtype.kind in "biuf":
        return Cells(array)
    if array.dtype.kind == "M":
        return Cells(array.astype("datetime64[us]"))
    if array.dtype.kind in "mcV":
        raise DataError(f"`{header}` has the type {array.dtype}", hint="convert it to real numbers or text")
    return _nested_cells(header, (array.astype(str) if array.dtype.kind == "S" else array).tolist())


def _nested_cells(header: str, value: object) -> Cells:
    uneven = DataError(
        f"`{header}` is not a rectangular array of numbers or labels",
        hint="every row needs the same length; pad short ones with missing values",
    )
    try:
        array = np.array(value, dtype=object)  # any other dtype would retype a mixed list
    except ValueError:
        raise uneven from None
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if kinds <= {int, float, bool, type(None)}:
        with contextlib.suppress(OverflowError):
            numbers = array.astype(np.float64)
            if int not in kinds or not has_vast(numbers):
                return Cells(numbers)
    if any(issubclass(kind, Iterable) and not issubclass(kind, str) for kind in kinds):
        raise uneven
    codes, distinct = encode(items)
    distinct = [None if type(item).__name__ in ("NAType", "NaTType") else item for item in distinct]
    return Cells(codes.reshape(array.shape), distinct)


def _pandas_cells(header: str, values: Any) -> Cells:
    dtype = values.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        return arrow_cells(header, values.__arrow_array__(), keep_order=False)
    if dtype.name == "category":
        distinct = [*values.categories.tolist(), None]
        codes = values.codes.astype(np.intp) % len(distinct)  # pandas codes a missing value as -1
        return Cells(codes, distinct, categorical=True, ordered=bool(values.ordered))
    if dtype.kind == "M":
        return Cells(values.to_numpy(dtype="datetime64[us]"))  # in UTC, if it has a time zone
    if dtype.kind == "f":
        return Cells(values.to_numpy(dtype=np.float64, na_value=np.nan))
    if dtype.name == "object" or (dtype.kind in "iub" and not values.isna().any()):
        return cells_of(header, np.asarray(values))
    codes, distinct = values.factorize()
    return Cells(codes % (len(distinct) + 1), [*distinct.tolist(), None])


def arrow_cells(header: str, array: Any, keep_order: bool) -> Cells:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_timestamp(kind):
        return Cells(_arrow_values(array, "int64", NOT_A_TIME).astype(f"M8[{kind.unit}]").astype("M8[us]"))
    if pa.types.is_date32(kind):
        return Cells(_arrow_values(array, "int32", NOT_A_TIME).astype("M8[D]").astype("M8[us]"))
    if pa.types.is_floating(kind):
        return Cells(_arrow_values(array, f"float{kind.bit_width}", np.nan))
    if pa.types.is_integer(kind):
        numbers = _arrow_values(array, str(kind), np.nan)
        if not (array.null_count and has_vast(numbers)):
            return Cells(numbers)
    is_dictionary = pa.types.is_dictionary(kind)
    if is_dictionary and not (keep_order or kind.ordered):  # only a way of storing the values
        return arrow_cells(header, array.cast(kind.value_type), keep_order)
    if not (is_dictionary or pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return _nested_cells(header, array.to_pylist())
    coded = array if is_dictionary else array.dictionary_encode()
    distinct = [*coded.dictionary.to_pylist(), None]
    codes = _arrow_values(coded.indices, str(coded.indices.type), np.intp(len(distinct) - 1)).astype(np.intp)
    return Cells(codes, distinct, categorical=is_dictionary, ordered=is_dictionary and kind.ordered)


def _arrow_values(array: Any, dtype: str, missing: float | np.integer) -> NDArray[Any]:
    """An Arrow array of fixed width as a NumPy one. Arrow's own `to_numpy` would import pandas."""
    if len(array) == 0:
        return np.empty(0, dtype)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype, count=rows.stop)[rows]
    if not array.null_count:
        return values
    is_present = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
    return np.where(is_present, values, missing)
