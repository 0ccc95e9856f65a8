"""Rows of text, laid out for a terminal or as HTML."""

from __future__ import annotations

import html
import math
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mhdsl.results.naming import UnknownName, printable

if TYPE_CHECKING:
    import pandas

Row = dict[str, float]

PROSE_WIDTH = 100


@dataclass(frozen=True)
class Table:
    """The first column holds names and the others numbers. A row of one cell is a remark."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        rows = [[printable(row[0]), *row[1:]] for row in (self.header, *self.rows)]
        columns = zip(*(row for row in rows if len(row) > 1), strict=True)
        widths = [max(map(_width, column)) for column in columns]
        lines = [_aligned(row, widths) for row in rows]
        return "\n".join([*lines, *([""] if self.notes else []), *map(wrapped, self.notes)])

    def html(self) -> str:
        header = "".join(f"<th>{html.escape(title)}</th>" for title in self.header)
        rows = "".join(map(self._html_row, self.rows))
        return f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>{paragraphs(self.notes)}"

    def _html_row(self, row: Sequence[str]) -> str:
        name, *cells = map(html.escape, row)
        span = "" if cells else f' colspan="{len(self.header)}"'
        numbers = "".join(f"<td>{cell}</td>" for cell in cells)
        return f'<tr><th style="text-align:left"{span}>{name}</th>{numbers}</tr>'


class Tabular(ABC):
    """A result that shows itself as a table, in a terminal and in a notebook."""

    @abstractmethod
    def table(self) -> Table: ...

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table().html()


class Rows(Tabular, Mapping[str, Row]):
    """A table whose numbers can be had by row and column: `table["a[2]"]["mean"]`."""

    @property
    @abstractmethod
    def rows(self) -> dict[str, Row]: ...

    def __getitem__(self, name: str) -> Row:
        if name not in self.rows:
            raise UnknownName.among(name, self.rows, "the table")
        return self.rows[name]

    def __contains__(self, name: object) -> bool:
        return name in self.rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def to_dict(self) -> dict[str, dict[str, float | None]]:
        """Every row, ready for JSON: None stands for whatever is not finite."""
        return {
            name: {column: value if math.isfinite(value) else None for column, value in row.items()}
            for name, row in self.rows.items()
        }

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame.from_dict(self.rows, orient="index")


def wrapped(sentence: str, bullet: str = "") -> str:
    indent = " " * len(bullet)
    return textwrap.fill(
        sentence, PROSE_WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def inline_html(sentence: str) -> str:
    """Escaped, with `names` as code."""
    pieces = html.escape(sentence).split("`")
    return "".join(f"<code>{piece}</code>" if i % 2 else piece for i, piece in enumerate(pieces))


def paragraphs(sentences: Iterable[str]) -> str:
    return "".join(f"<p>{inline_html(sentence)}</p>" for sentence in sentences)


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    name = row[0] + " " * (widths[0] - _width(row[0]))
    return "  ".join([name, *map(str.rjust, row[1:], widths[1:])]).rstrip()


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
