"""Whatever the user passes as data, opened by the reader for its kind."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping

from mhdsl.data import objects
from mhdsl.data.columns import Origin, Supply, Wanted, quote
from mhdsl.data.dates import is_value
from mhdsl.data.files import read_file
from mhdsl.errors import DataError


def open_all(data: object, wanted: Wanted) -> list[Supply]:
    if data is None:
        return []
    if not isinstance(data, list | tuple):
        return _open(data, wanted)
    return [supply for item in data for supply in _open(item, wanted)]


def _open(data: object, wanted: Wanted) -> list[Supply]:
    if isinstance(data, Supply):  # opened already, since a pipe can be read only once
        return [data]
    if isinstance(data, Mapping):
        return [objects.from_pairs(data.items(), Origin())]
    if objects.is_frame(data):
        return [objects.from_frame(data, Origin(is_table=True))]
    if not isinstance(data, str | os.PathLike):
        raise DataError(
            f"data is a path, a mapping, a data frame or a list of these, not {type(data).__name__}",
            hint='give values their name, as in data={"y": values}',
        )
    assignment = re.fullmatch(r"\s*([^\W\d]\w*)\s*=(.*)", data, re.DOTALL) if isinstance(data, str) else None
    if assignment and not os.path.exists(data):
        return [_assigned(assignment[1], assignment[2].strip())]
    return read_file(os.fspath(data), wanted)


def _assigned(name: str, text: str) -> Supply:
    """`n=10` or `y=[1, 2]`, as given to `--data`."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        listed = text.startswith("[") and text.endswith("]")
        items = text[1:-1].split(",") if listed else [text]
        if not text or "," in items[0] or not all(map(is_value, items)):
            hint = f'write {name}=10, {name}=[1,2] or, for labels, \'{name}=["a","b"]\'; a file must exist'
            raise DataError(f"cannot read {quote(text)} as the value of `{name}`", hint=hint) from None
        value = items if listed else text
    return objects.from_pairs([(name, value)], Origin(f"--data {name}"))
