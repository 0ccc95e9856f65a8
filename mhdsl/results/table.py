"""Rows of text, laid out for a terminal or as HTML."""

from __future__ import annotations

import itertools
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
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
        from rich.cells import cell_len  # Rich's own tables take 15 ms to import

        columns: list[list[str]] = []
        for cells in itertools.zip_longest(self.header, *self.rows, fillvalue=""):
            texts = list(map(printable, cells))
            width = max(map(cell_len, texts))
            padded = [(text, " " * (width - cell_len(text))) for text in texts]
            columns.append([gap + text if columns else text + gap for text, gap in padded])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        if self.notes:
            lines += ["", *map(wrapped, self.notes)]
        return "\n".join(lines)

    def html(self) -> str:
        from mhdsl.results import markup

        return markup.table(self.header, self.rows) + markup.paragraphs(self.notes)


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
