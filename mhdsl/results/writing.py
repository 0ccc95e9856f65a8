"""Files that appear whole or not at all, and tables as CSV."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.diagnostics import as_columns
from mhdsl.results.naming import element_names, printable, unused_name
from mhdsl.results.posterior import Quantity

if TYPE_CHECKING:
    import matplotlib.figure

NEGATIVE_NUMBER = re.compile(r"-[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")


def check_destination(path: str | os.PathLike[str], suffixes: Sequence[str] = ()) -> Path:
    """The path, if a file with one of these suffixes can be written there."""
    path = Path(path).expanduser()
    folder = Path(os.path.realpath(path)).parent
    if path.exists() and not path.is_file():
        raise Error(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
    if suffixes and path.suffix.lower() not in suffixes:
        raise Error(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if not folder.is_dir():
        raise Error(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise Error(f"cannot write {path}: permission denied")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole."""
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".mhdsl-{os.urandom(6).hex()}")
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # a private file stays private
                temporary.chmod(final.stat().st_mode & 0o777 | 0o600)
            yield file
            file.flush()
            os.fsync(file.fileno())  # some file systems only now find that the disk is full
        _put_in_place(temporary, final)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _put_in_place(temporary: Path, final: Path) -> None:
    """A file that another program has open, or another user owns, may refuse to be replaced."""
    try:
        temporary.replace(final)
    except OSError as error:
        numbered = (final.with_stem(f"{final.stem}-{number}") for number in itertools.count(1))
        spare = temporary.rename(next(path for path in numbered if not os.path.lexists(path)))
        raise Error(f"cannot replace {final}: {error.strerror}", hint=f"the result is in {spare}") from error


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_csv(
    path: Path, draws: Mapping[Quantity, NDArray[Any]], statistics: Mapping[str, NDArray[Any]] | None = None
) -> None:
    """A row for each draw. No cell can be read as a formula."""
    statistics = statistics or {}
    names = [printable(name) for quantity in draws for name in element_names(quantity)]
    header = [unused_name("chain", names), unused_name("draw", names), *names]
    header += [unused_name(f"{name}__", names) for name in statistics]
    blocks = [as_columns(values) for values in (*draws.values(), *statistics.values())]
    chains, length = blocks[0].shape[:2] if blocks else (0, 0)
    blocks = [np.indices((chains, length)).transpose(1, 2, 0) + 1, *blocks]
    _write_tables(
        path,
        header,
        ([c for block in blocks for c in block[chain].T] for chain in range(chains if length else 0)),
    )


def write_columns(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    _write_tables(path, list(map(printable, columns)), [list(columns.values())])


def write_figure(path: Path, figure: matplotlib.figure.Figure) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def _write_tables(path: Path, header: Sequence[str], tables: Iterable[Sequence[NDArray[Any]]]) -> None:
    """One header, and then the rows of each table of columns."""
    import pyarrow as pa
    from pyarrow import csv

    heading = ",".join(_quoted(_inert(name)) for name in header)
    # Without a byte-order mark, Excel takes UTF-8 for a legacy encoding.
    encoding = "utf-8" if heading.isascii() else "utf-8-sig"
    with replacing(path) as file:
        file.write(f"{heading}\n".encode(encoding))
        for columns in tables:
            table = pa.Table.from_arrays(list(map(_arrow, columns)), header)
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def _quoted(name: str) -> str:
    return name if name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _inert(label: str) -> str:
    """A spreadsheet would run text that begins as a formula does, quoted or not."""
    is_formula = label.lstrip().startswith(("=", "+", "-", "@")) and not NEGATIVE_NUMBER.fullmatch(label)
    return f"'{label}" if is_formula else label


def _arrow(column: NDArray[Any]) -> Any:
    import pyarrow as pa

    if column.dtype.kind in "UOM":
        labels = [None if label is None else _inert(str(label)) for label in column.tolist()]
        return pa.array(labels, pa.string())
    numbers = np.ascontiguousarray(column, float if column.dtype.kind == "f" else np.int64)
    # `pa.array` would import pandas.
    kind = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(numbers)])
