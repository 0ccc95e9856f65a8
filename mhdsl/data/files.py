"""Data files, by suffix. Each library is imported only when its format is met."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mhdsl.data import objects
from mhdsl.data.columns import Cells, Column, Origin, Supply, Wanted, tidy
from mhdsl.errors import DataError

MAX_BYTES = 2**30  # of a file, and of its content once decompressed
MAX_ROWS = 100_000_000  # of a Parquet file, where a few bytes can stand for any number of rows
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FORMATS = "the formats are CSV, TSV, JSON, xlsx, Parquet and npz, told apart by the file's suffix"
# A few accents cannot tell one Windows code page from another: given the choice, "Café" is read as "Cafй".
ENCODINGS = ["utf_16", "utf_32", "cp1252"]


def read_file(path: str, wanted: Wanted) -> list[Supply]:
    supplies = _read(path, wanted)
    for supply in supplies:  # notes travel with a saved fit, so they leave out the file's folder
        supply.notes = [note.replace(path, os.path.basename(path), 1) for note in supply.notes]
    return supplies


def _read(path: str, wanted: Wanted) -> list[Supply]:
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    content = _read_bytes(path)
    if not content:
        raise DataError(f"{path} is empty")
    if suffix in WORKBOOKS:
        return _read_workbook(path, content, wanted)
    if suffix in (".parquet", ".pq"):
        return [_read_parquet(path, content)]
    if suffix == ".npz":
        return [_read_npz(path, content)]
    content, notes = _as_utf8(path, content)
    if suffix == ".json" or content[:100].lstrip().startswith((b"{", b"[{")):
        supply = _read_json(path, content.decode())
    else:
        from mhdsl.data.delimited import read_delimited

        supply = read_delimited(path, content, wanted)
    supply.notes += notes
    return [supply]


@contextlib.contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    """The libraries raise many unrelated types for a damaged file."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        raise DataError(f"cannot read {path} as {kind}: {error}", hint=FORMATS) from None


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


def _as_utf8(path: str, content: bytes) -> tuple[bytes, list[str]]:
    """The text as UTF-8 with no byte-order mark, and a note if its encoding was a guess."""
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in content and (content.isascii() or content.decode()):
            return content.removeprefix(codecs.BOM_UTF8), []
    from charset_normalizer import from_bytes

    best = from_bytes(content, cp_isolation=ENCODINGS, threshold=1).best()
    if best is None or "\0" in str(best):
        raise DataError(f"{path} is not text in a known encoding", hint=f"save it as UTF-8; {FORMATS}")
    notes = (
        [] if best.bom else [f"{path} was read as {best.encoding}; if its text looks wrong, save it as UTF-8"]
    )
    return str(best).removeprefix("\ufeff").encode(), notes


class _JsonObject(dict[str, Any]):
    """Keeps repeated keys in `pairs`, where a plain dictionary would keep only the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _read_json(path: str, text: str) -> Supply:
    try:
        content = json.loads(text, object_pairs_hook=_JsonObject)
    except json.JSONDecodeError as error:
        message = f"{path}, line {error.lineno}, column {error.colno}, is not valid JSON: {error.msg}"
        raise DataError(message, hint='write {"n": 10, "y": [1.5, null, 2]}') from None
    except (ValueError, RecursionError):
        raise DataError(f"{path} has a number too long, or lists nested too deeply, to be read") from None
    if isinstance(content, _JsonObject):
        return objects.from_pairs(content.pairs, Origin(path))
    if isinstance(content, list) and content and all(isinstance(row, _JsonObject) for row in content):
        names = dict.fromkeys(name for row in content for name in row)
        pairs = ((name, [row.get(name) for row in content]) for name in names)
        return objects.from_pairs(pairs, Origin(path, is_table=True))
    raise DataError(f"{path} does not name its values", hint='write {"y": [1, 2]} or [{"y": 1}, {"y": 2}]')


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


def _read_parquet(path: str, content: bytes) -> Supply:
    import pyarrow as pa
    from pyarrow import parquet

    with _reading(path, "Parquet"):
        file = parquet.ParquetFile(pa.BufferReader(content))
        schema = file.schema_arrow
    if file.metadata.num_rows > MAX_ROWS:
        raise DataError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
    # Other writers list an unordered dictionary in order of appearance, which means nothing.
    from_pandas = b"pandas" in (schema.metadata or {})

    def read(name: str) -> Cells:
        with _reading(path, "Parquet"):
            return objects.arrow_cells(name, file.read([name]).column(name), keep_order=from_pandas)

    origin = Origin(path, is_table=True)
    return Supply(origin, [Column(tidy(name), origin, partial(read, name)) for name in schema.names])


def _read_workbook(path: str, content: bytes, wanted: Wanted) -> list[Supply]:
    from mhdsl.data.workbooks import read_workbook

    with _reading(path, "a workbook"):
        if content.startswith(b"PK"):
            _check_unzipped_size(path, content)
        return read_workbook(path, content, wanted)
