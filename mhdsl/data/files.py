"""Data files, by suffix. Each library is imported only when its format is met."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mhdsl.data import objects, statistical
from mhdsl.data.columns import Cells, Column, Origin, Supply, Wanted, tidy
from mhdsl.errors import DataError

MAX_BYTES = 2**30  # of a file, and of its content once decompressed
MAX_ROWS = 100_000_000  # of a Parquet file, where a few bytes can stand for any number of rows
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
JSON_LINES = (".jsonl", ".ndjson")
FORMATS = (
    "the formats are CSV, TSV, JSON, JSON Lines, xlsx, Parquet, npz, dta, sav and rds, "
    "told apart by the file's suffix"
)


def split_sheet(address: str) -> tuple[str, str | None]:
    """`survey.xlsx:Wave 2` is one sheet of a workbook, and `all.RData:homes` one object of a workspace."""
    path, _, sheet = address.rpartition(":")
    return (path, sheet) if path.lower().endswith((*WORKBOOKS, *statistical.R)) else (address, None)


def read_file(address: str, wanted: Wanted) -> list[Supply]:
    path, sheet = split_sheet(address)
    supplies = _read(path, sheet, wanted)
    for supply in supplies:  # notes travel with a saved fit, so they leave out the file's folder
        supply.notes = [note.replace(path, os.path.basename(path), 1) for note in supply.notes]
    return supplies


def _read(path: str, sheet: str | None, wanted: Wanted) -> list[Supply]:
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    content = _read_bytes(path)
    if not content:
        raise DataError(f"{path} is empty")
    if suffix in WORKBOOKS:
        return _read_workbook(path, content, wanted, sheet)
    if suffix in (".parquet", ".pq"):
        return [_read_parquet(path, content, wanted)]
    if suffix == ".npz":
        return [_read_npz(path, content)]
    if suffix in statistical.R:
        with _reading(path, "a file of R"):
            return statistical.read_r(path, content, sheet)
    if suffix in statistical.READSTAT:
        with _reading(path, f"a {suffix} file"):
            return [statistical.read_readstat(path, suffix, content, wanted)]
    if suffix in (".json", *JSON_LINES) or re.match(rb"(\xef\xbb\xbf)?\s*\[?\s*\{", content):
        return [_read_json(path, content, suffix in JSON_LINES)]
    from mhdsl.data.delimited import read_delimited

    content, encoding = _as_utf8(path, content)
    supply = read_delimited(path, content, wanted)
    if encoding == "cp1252":
        supply.notes.append(f"{path} was read as cp1252; if its text looks wrong, save it as UTF-8")
    return [supply]


@contextlib.contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    """The libraries raise many unrelated types for a damaged file."""
    try:
        yield
    except DataError:
        raise
    except ModuleNotFoundError as error:
        raise DataError(f"reading {path} needs {error.name}", hint='pip install "mhdsl[formats]"') from None
    except Exception as error:
        cause = str(error) or "it holds something that is not data"
        raise DataError(f"cannot read {path} as {kind}: {cause}", hint=FORMATS) from None


def _check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        message = f"{path} holds more than the limit of {MAX_BYTES / 2**30:g} GiB"
        raise DataError(message, hint="keep only the columns that the model uses, or pass a data frame")


def _read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_size(path, size)
            content = file.read(size or MAX_BYTES + 1)  # a pipe has no size
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read the data file {path}: {getattr(error, 'strerror', error)}") from None
    if path.lower().endswith(".gz"):
        import gzip

        with _reading(path, "a gzip file"), gzip.open(io.BytesIO(content)) as unpacked:
            content = unpacked.read(MAX_BYTES + 1)
    _check_size(path, len(content))
    return content


def _check_unzipped_size(path: str, content: bytes) -> None:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))


def _as_utf8(path: str, content: bytes) -> tuple[bytes, str]:
    """The text, and the encoding that it was in."""
    from charset_normalizer import from_bytes

    # The first encoding that fits, with no sample scored: from a few accents, "£5" would become "Â£5".
    text = from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if text is None or re.match(r"[^\r\n]*\0", str(text)):
        raise DataError(f"{path} is not text in a known encoding", hint=f"save it as UTF-8; {FORMATS}")
    is_unchanged = text.encoding == "utf_8" and not text.bom
    return content if is_unchanged else text.output(), text.encoding


class _JsonObject(dict[str, Any]):
    """Keeps repeated keys in `pairs`, where a plain dictionary would keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _read_json(path: str, content: bytes, is_lines: bool) -> Supply:
    try:
        documents = _json_documents(path, content)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not text in UTF-8, as JSON must be", hint="save it as UTF-8") from None
    except (ValueError, RecursionError):
        raise DataError(f"{path} has a number too long, or lists nested too deeply, to be read") from None
    records, origin = documents.get(0), Origin(path, is_table=True)
    if records is None:
        records, origin = list(documents.values()), Origin(path, True, np.array(list(documents)))
    if isinstance(records, _JsonObject):
        if not is_lines:
            return objects.from_pairs(records.pairs, Origin(path))
        records = [records]
    if isinstance(records, list) and records and all(isinstance(row, _JsonObject) for row in records):
        names = dict.fromkeys(name for row in records for name in row)
        return objects.from_pairs(((name, [row.get(name) for row in records]) for name in names), origin)
    raise DataError(f"{path} does not name its values", hint='write {"y": [1, 2]} or [{"y": 1}, {"y": 2}]')


def _json_documents(path: str, content: bytes | str, line: int = 0) -> dict[int, Any]:
    """The whole file under 0 or, if it has a document on each line, each under the number of its line."""
    try:
        return {line: json.loads(content, object_pairs_hook=_JsonObject)}
    except json.JSONDecodeError as error:
        if line or error.msg != "Extra data" or "\n" in error.doc[: error.pos].strip():
            message = (
                f"{path}, line {line or error.lineno}, column {error.colno}, is not valid JSON: {error.msg}"
            )
            raise DataError(message, hint='write {"n": 10, "y": [1.5, null, 2]}') from None
        lines = enumerate(re.split(r"\r\n?|\n", error.doc), 1)
    return {number: _json_documents(path, text, number)[number] for number, text in lines if text.strip()}


def _read_npz(path: str, content: bytes) -> Supply:
    with _reading(path, "an npz archive"):
        _check_unzipped_size(path, content)
        archive = np.load(io.BytesIO(content), allow_pickle=False)

    def read(name: str) -> Cells:
        try:
            return objects.cells_of(name, archive[name])
        except DataError:
            raise
        except Exception as error:
            hint = "Python objects are never unpickled: save numbers, or text with .astype(str)"
            raise DataError(f"cannot read `{name}` from {path}: {error}", hint=hint) from None

    origin = Origin(path)
    return Supply(origin, [Column(tidy(name), origin, partial(read, name)) for name in archive.files])


def _read_parquet(path: str, content: bytes, wanted: Wanted) -> Supply:
    import pyarrow as pa
    from pyarrow import parquet

    with _reading(path, "Parquet"):
        file = parquet.ParquetFile(pa.BufferReader(content))
        schema = file.schema_arrow
        pandas_columns = (schema.pandas_metadata or {}).get("columns", [])
        ordered = [entry["name"] for entry in pandas_columns if (entry.get("metadata") or {}).get("ordered")]
    if file.metadata.num_rows > MAX_ROWS:
        raise DataError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
    # Other writers list an unordered dictionary in order of appearance, which means nothing.
    from_pandas = bool(pandas_columns)

    def read(name: str) -> Cells:
        with _reading(path, "Parquet"):
            return objects.arrow_cells(name, file.read([name]).column(name), keep_order=from_pandas)

    origin = Origin(path, is_table=True)
    supply = Supply(origin, [Column(tidy(name), origin, partial(read, name)) for name in schema.names])
    for field in schema:
        is_lost = field.name in ordered and not pa.types.is_dictionary(field.type)
        if is_lost and tidy(field.name).casefold() in wanted.labels:
            supply.notes.append(
                f"{path} does not record the order of the categories of `{field.name}`, as they are not "
                "text; they go by value unless the labels are stated with `= [...]`"
            )
    return supply


def _read_workbook(path: str, content: bytes, wanted: Wanted, sheet: str | None) -> list[Supply]:
    from mhdsl.data.workbooks import read_workbook

    with _reading(path, "a workbook"):
        if content.startswith(b"PK"):
            _check_unzipped_size(path, content)
        return read_workbook(path, content, wanted, sheet)
