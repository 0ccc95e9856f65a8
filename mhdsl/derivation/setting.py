"""Sections, set in one notation as rows that fit a width. A part that cannot be broken to fit gets a name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sympy import S, Symbol

from mhdsl.derivation.breaking import CLAUSE, FACTOR, TERM, chunks, filled, unbroken
from mhdsl.derivation.layout import Item, Line, Phrase, Section, listed, say
from mhdsl.derivation.nodes import is_index, named
from mhdsl.derivation.printer import Printer
from mhdsl.derivation.source import as_mathematics
from mhdsl.ir.indexed import parts_of, size_of, symbols_of
from mhdsl.syntax import tree

LONGEST_FORMULA = 6000  # nodes


class Row(NamedTuple):
    label: str
    content: str


class SetSection(NamedTuple):
    section: Section
    heading: list[str]  # with the aside
    rows: list[Row]
    has_labels: bool


class Setter:
    def __init__(self, printer: Printer, width: float) -> None:
        """The width is in the notation's units, and includes the margin for labels."""
        self.printer, self.write, self.width = printer, printer.notation, width

    def sections(self, sections: Iterable[Section]) -> Iterator[SetSection]:
        """And then a glossary of the notation that they used."""
        yield from map(self._section, sections)
        glossary = Section("Notation")
        for name, meaning in self.printer.glossary.items():
            glossary.add("", "{}  {}", say(name) if "…" in name or name == "∂₁" else named(name), meaning)
        if glossary.lines:
            yield self._section(glossary)

    def whole(self, content: Phrase | str) -> str:
        """On one line, however long."""
        return unbroken(self._marked(content))

    def _section(self, section: Section) -> SetSection:
        self.printer.parts.names.clear()
        has_labels = any(label for label, _ in section.lines)
        room = self.width - (self.write.margin if has_labels else self.write.indent)
        heading = self._heading(section)
        table, lines = self._table(section, room) if section.columns else ([], section.lines)
        rows = [Row("", row) for row in table]
        for label, content in lines:
            for place, (first, *others) in enumerate(self._formulas(content, room)):
                rows += [Row("" if place else label, first), *(Row("", other) for other in others)]
        return SetSection(section, heading, rows, has_labels)

    def _heading(self, section: Section) -> list[str]:
        if section.statement is not None and self.write.is_typeset:
            name = as_mathematics(section.statement, self.printer)
        else:
            name = self.write.sentence(section.name if self.write.is_typeset else section.heading)
        aside = self._marked(section.aside).strip()
        return self._broken(self.write.beside(name, aside), self.width) if name else []

    def _formulas(self, content: Phrase | str, room: float) -> Iterator[list[str]]:
        """The rows of the content, and then those of each part that had to be named."""
        parts, widest = self.printer.parts, room - self.write.hang - self.write.width(self.write.signs("× "))
        text = self._marked(content)
        while [chunk for chunk in chunks(text) if self.write.width(chunk) > widest and parts.shorten(chunk)]:
            text = self._marked(content)
        yield self._broken(text, room, is_prose=isinstance(content, str))
        for place, definition in enumerate(parts.definitions()):
            yield from self._formulas(say(("and {} = {}" if place else "with {} = {}"), *definition), room)

    def _broken(self, text: str, room: float, is_prose: bool = False) -> list[str]:
        (_, first), *others = filled(text, room, 0 if is_prose else self.write.hang, self.write.width)
        return [first, *(self.write.continued(line, is_prose, mark == FACTOR) for mark, line in others)]

    def _table(self, section: Section, room: float) -> tuple[list[str], list[Line]]:
        """The rows that fit, and the lines that would make it too wide."""
        width = self.write.width
        phrases = [content for _, content in section.lines if isinstance(content, Phrase)]
        cells = {phrase: self._cells(phrase) for phrase in phrases}
        header = [self.write.words(name) for name in section.columns]

        def widths(rows: Iterable[list[str]]) -> float:
            return sum(max(map(width, column)) + self.write.gap for column in zip(header, *rows, strict=True))

        while cells and widths(cells.values()) > room:
            del cells[max(cells, key=lambda phrase: widths([cells[phrase]]))]
        wide = (zip(section.columns, phrase.items, strict=True) for phrase in phrases if phrase not in cells)
        lines = [Line("", listed((say(f"{name} {{}}", cell) for name, cell in row), ",  ")) for row in wide]
        return self.write.table(header, list(cells.values())) if cells else [], lines

    def _cells(self, row: Phrase) -> list[str]:
        with self.printer.naming(_free_indices(row)):
            return [unbroken(self._written(cell)) for cell in row.items]

    def _marked(self, content: Phrase | str) -> str:
        if isinstance(content, str):
            return self.write.sentence(content)
        self.printer.parts.written.clear()
        with self.printer.naming(_free_indices(content)):
            return self._written(content)

    def _written(self, item: Item) -> str:
        if isinstance(item, str):
            return self.write.sentence(item)
        if isinstance(item, tree.Node):
            return as_mathematics(item, self.printer)
        if isinstance(item, Phrase):
            first, *fixed = map(self._signs, item.template.split("{}"))
            return first + "".join(self._written(part) + s for part, s in zip(item.items, fixed, strict=True))
        if size_of(S(item)) > LONGEST_FORMULA:
            return self.write.words("(too long to print)")
        return self.printer(S(item))

    def _signs(self, signs: str) -> str:
        """A wide space parts clauses. A line may also break before a relation, and between words."""
        signs = re.sub(r"(?<=[,;])(?= \S| $)|(?= [=≈×~] )", TERM, signs)
        return self.write.signs(re.sub(r"(?<! )(?=  )", CLAUSE, signs))


def _free_indices(phrase: Phrase) -> list[Symbol]:
    found: dict[Symbol, None] = {}
    for expression in phrase.expressions():
        if free := {symbol for symbol in symbols_of(expression) if is_index(symbol)} - found.keys():
            found |= {part: None for part in parts_of(expression) if part in free}
    return list(found)
