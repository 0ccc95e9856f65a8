"""A page as headed sections of labelled lines, and its setting as text, LaTeX or JSON."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sympy import Expr, S, Symbol

from mhdsl.derivation.nodes import GLOSSARY, is_index, named
from mhdsl.derivation.notation import Latex, Text
from mhdsl.derivation.printer import BREAK, Printer
from mhdsl.ir.indexed import parts_of, size_of, symbols_of

WIDTH, MARGIN = 110, 16
LONGEST_FORMULA = 6000  # nodes


@dataclass(frozen=True)
class Phrase:
    """Fixed signs and words, with a `{}` for each item: an expression, a phrase, or anyone's text."""

    template: str
    items: tuple[Any, ...] = ()

    def expressions(self) -> Iterator[Expr]:
        for item in self.items:
            if not isinstance(item, str):
                yield from item.expressions() if isinstance(item, Phrase) else [S(item)]


def say(template: str, *items: Any) -> Phrase:
    return Phrase(template, items)


def listed(items: Iterable[Any], separator: str = ", ", most: int | None = None) -> Phrase:
    """Past the most items, an ellipsis."""
    remaining = iter(items)
    found = tuple(itertools.islice(remaining, most))
    if next(remaining, None) is not None:
        found += (say("…"),)
    return Phrase(separator.join(["{}"] * len(found)), found)


class Line(NamedTuple):
    label: str
    content: Phrase | str  # a formula, or a sentence


@dataclass
class Section:
    heading: str  # in plain text. Without one, the labels stand at the margin
    lines: list[Line] = field(default_factory=list)
    aside: Phrase | None = None  # beside the heading
    title: str = ""  # for formats in which every section needs a heading

    def add(self, label: str, template: str, *items: Any) -> None:
        self.lines.append(Line(label, Phrase(template, items)))

    def tell(self, label: str, sentence: str) -> None:
        self.lines.append(Line(label, sentence))


def _written(item: Any, printer: Printer, before: str = "") -> str:
    if isinstance(item, str):
        return printer.notation.words(item)
    if isinstance(item, Phrase):
        *fixed, last = item.template.split("{}")
        pairs = zip(fixed, item.items, strict=True)
        parts = (
            printer.notation.signs(sign) + _written(part, printer, sign or before) for sign, part in pairs
        )
        return "".join(parts) + printer.notation.signs(last)
    if size_of(S(item)) > LONGEST_FORMULA:
        return printer.notation.words("(too long to print)")
    return printer.breakable(S(item)) if not before.strip() or before.endswith("= ") else printer(S(item))


def _free_indices(phrase: Phrase) -> list[Symbol]:
    found: dict[Symbol, None] = {}
    for expression in phrase.expressions():
        if free := {symbol for symbol in symbols_of(expression) if is_index(symbol)} - found.keys():
            found |= {part: None for part in parts_of(expression) if part in free}
    return list(found)


def _visible(latex: str) -> int:
    """Roughly how many characters wide it is set."""
    return len(re.sub(r"\\(left|right|frac|mathrm|text|operatorname|,)|[{}_^]|(?<=\\\w)[a-z]+|\\", "", latex))


def _filled(latex: str) -> list[str]:
    """Rows of LaTeX, broken between the terms of a sum."""
    first, *others = latex.split(BREAK)
    rows, used = [first], _visible(first)
    for term in others:
        used += _visible(term)
        if used > 90:
            rows.append("\\quad {}")
            used = _visible(term)
        rows[-1] += f" {term}"
    return rows


def _wrapped(text: str, width: int, hang: int) -> Iterator[str]:
    """Lines of text, broken late, outside brackets and before a sign, as far as those go together."""
    text = text.replace(BREAK, " ")
    depths = list(
        itertools.accumulate((c in "([") - (c in ")]") + 3 * ((c == "{") - (c == "}")) for c in text)
    )

    def merit(at: int) -> float:
        sign = text[at + 1 : at + 3]
        kind = (
            5
            if sign in ("+ ", "- ") or text.startswith("   ", at)
            else 3.5
            if sign in ("/ ", "= ") or text[at - 1] == ","
            else 0
        )
        return kind - 2 * depths[at] + 5 * at / width

    start, indent = 0, 0
    while len(text) - start > width - indent:
        end = start + width - indent
        spaces = (at for at in range(start + 15, end + 1) if text[at] == " " and text[at - 1] != " ")
        end = max(spaces, key=merit, default=end)
        yield " " * indent + text[start:end]
        start, indent = len(text) - len(text[end:].lstrip()), hang
    yield " " * indent + text[start:]


class Document:
    """Subclasses give the sections, and the shape of each name that is taken."""

    def _sections(self) -> list[Section]:
        raise NotImplementedError

    def _shapes(self) -> Mapping[str, Sequence[Expr]]:
        raise NotImplementedError

    @cached_property
    def _content(self) -> list[Section]:
        return self._sections()

    def _set(self, notation: Text) -> list[tuple[Section, str, list[str]]]:
        """Each section with its aside and its lines written out, and then the glossary."""
        printer = Printer(notation, self._shapes())

        def written(content: Phrase | str | None) -> str:
            if not isinstance(content, Phrase):
                return content or ""
            with printer.naming(_free_indices(content)):
                return _written(content, printer)

        def section(part: Section) -> tuple[Section, str, list[str]]:
            return (
                part,
                written(part.aside).replace(BREAK, " "),
                [written(line.content) for line in part.lines],
            )

        found = [section(part) for part in self._content]
        glossary = Section("Notation")
        for name in printer.used:
            sign = say(name) if name in ("[…]", "∂₁") else named(name)
            glossary.add("", "{}  {}", sign, GLOSSARY[name])
        return found + ([section(glossary)] if glossary.lines else [])

    @cached_property
    def _as_text(self) -> list[tuple[Section, str, list[str]]]:
        return self._set(Text())

    @cached_property
    def _as_latex(self) -> list[tuple[Section, str, list[str]]]:
        return self._set(Latex())

    def __str__(self) -> str:
        out: list[str] = []
        joined = False  # one-line results stand together
        for section, aside, contents in self._as_text:
            brief = not section.heading and len(contents) == 1
            out += [""] * (bool(out) and not (joined and brief))
            joined = brief
            if section.heading:
                out += _wrapped(f"{section.heading:<34}    {aside.strip()}".rstrip(), WIDTH, 6)
            margin = MARGIN if any(line.label for line in section.lines) else 2
            for (label, original), content in zip(section.lines, contents, strict=True):
                start = ("  " * bool(section.heading) + label).rstrip().ljust(margin - 1) + " "
                if isinstance(original, str):
                    first, *rest = textwrap.wrap(content, WIDTH - margin) or [""]
                else:
                    first, *rest = _wrapped(content, WIDTH - margin, 6)
                out += [start + first, *(" " * margin + line for line in rest)]
        return "\n".join(out)

    def __repr__(self) -> str:
        return str(self)

    def _latex_rows(self) -> Iterator[tuple[str, list[tuple[str, str]]]]:
        """Each heading, with the label and the mathematics of each row that is set under it."""
        write = Latex()
        for section, aside, contents in self._as_latex:
            rows = [("", aside)] if aside else []
            for (label, original), content in zip(section.lines, contents, strict=True):
                if isinstance(original, str):
                    first, *rest = map(write.words, textwrap.wrap(content, 80) or [""])
                else:
                    first, *rest = _filled(content)
                label = "" if label == section.title.lower() else label
                rows += [(write.words(label), first), *(("", row) for row in rest)]
            yield section.heading or section.title, rows

    def latex_blocks(self) -> list[tuple[str, list[str]]]:
        """Headings in plain text, each with its lines of display mathematics."""
        return [
            (heading, [f"{label} \\qquad {row}" if label else row for label, row in rows])
            for heading, rows in self._latex_rows()
        ]

    def _aligned(self) -> Iterator[str]:
        for heading, rows in self._latex_rows():
            top = [f"& {Latex().words(line)}" for line in textwrap.wrap(heading, 90)]
            labels = (f"\\quad {label} \\quad " if label else "\\qquad " for label, _ in rows)
            yield " \\\\\n".join(
                [*top, *(f"& {label}{row}" for label, (_, row) in zip(labels, rows, strict=True))]
            )

    def latex(self) -> str:
        """One `align*` for each section. It needs only amsmath."""
        return "\n".join(f"\\begin{{align*}}\n{body}\n\\end{{align*}}" for body in self._aligned())

    def _repr_latex_(self) -> str:
        return "\n\n".join(
            f"$\\displaystyle \\begin{{aligned}}\n{body}\n\\end{{aligned}}$" for body in self._aligned()
        )

    def json(self) -> dict[str, Any]:
        """Every line in text and in LaTeX."""
        sections = []
        for (section, aside, texts), (_, _, formulas) in zip(self._as_text, self._as_latex, strict=True):
            lines = [
                {
                    "label": line.label,
                    "text": text.replace(BREAK, " "),
                    "latex": Latex().words(text)
                    if isinstance(line.content, str)
                    else latex.replace(BREAK, " "),
                }
                for line, text, latex in zip(section.lines, texts, formulas, strict=True)
            ]
            sections.append({"heading": section.heading or section.title, "aside": aside, "lines": lines})
        return {"sections": sections}
