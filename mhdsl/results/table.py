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
WIDEST_TABLE = 1_000_000  # so that no name or number is wrapped, whatever the terminal


@dataclass(frozen=True)
class Table:
    """The first column holds names and the others numbers. A row of one cell is a remark."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        from rich import console, table, text

        grid = table.Table.grid(padding=(0, 2))
        columns = itertools.zip_longest(self.header, *self.rows, fillvalue="")
        # Each column is one tall cell, which Rich lays out four times as fast as a cell for each number.
        cells = [text.Text("\n".join(map(printable, column)), justify="right") for column in columns]
        cells[0].justify = "left"
        grid.add_row(*cells)
        screen = console.Console(width=WIDEST_TABLE, height=1, force_jupyter=False)
        rendered = screen.render_lines(grid, pad=False)
        lines = ["".join(piece.text for piece in line).rstrip() for line in rendered]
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
