"""A page as headed sections of labelled lines, and its setting as text, LaTeX or JSON."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from sympy import Expr, S, Symbol

from mhdsl.derivation.nodes import GLOSSARY, is_index, named
from mhdsl.derivation.notation import Latex, Text
from mhdsl.derivation.printer import BREAK, Printer
from mhdsl.ir.indexed import parts_of, size_of, symbols_of

WIDTH, MARGIN = 110, 16
LONGEST_FORMULA = 6000  # nodes
_DEPTHS = {"(": 1, ")": -1, "[": 1, "]": -1, "{": 3, "}": -3}  # braces hold the range of a sum

Json: TypeAlias = "str | Sequence[Json] | Mapping[str, Json]"


@dataclass(frozen=True)
class Phrase:
    """Fixed signs and words, with a `{}` for each item: an expression, a phrase, or anyone's text."""

    template: str
    items: tuple[Expr | Phrase | str, ...] = ()

    def expressions(self) -> Iterator[Expr]:
        for item in self.items:
            if not isinstance(item, str):
                yield from item.expressions() if isinstance(item, Phrase) else [S(item)]


def say(template: str, *items: Expr | Phrase | str) -> Phrase:
    return Phrase(template, items)


def listed(items: Iterable[Expr | Phrase | str], separator: str = ", ", most: int | None = None) -> Phrase:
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
    aside: Phrase | str = ""  # beside the heading
    title: str = ""  # for formats in which every section needs a heading

    @property
    def name(self) -> str:
        return self.heading or self.title

    def add(self, label: str, template: str, *items: Expr | Phrase | str) -> None:
        self.lines.append(Line(label, Phrase(template, items)))

    def tell(self, label: str, *contents: Phrase | str) -> None:
        """Lines that share one label."""
        self.lines += [Line("" if k else label, content) for k, content in enumerate(contents)]


def _written(item: Expr | Phrase | str, printer: Printer, before: str = "") -> str:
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
    depths = list(itertools.accumulate(_DEPTHS.get(character, 0) for character in text))

    def merit(at: int) -> float:
        lateness = 5 * at / width - 2 * depths[at]
        if text.startswith((" + ", " - ", "   "), at):
            return lateness + 5
        return lateness + 3.5 if text.startswith((" / ", " = "), at) or text[at - 1] == "," else lateness

    start, indent = 0, 0
    while len(text) - start > width - indent:
        end = start + width - indent
        spaces = (at for at in range(start + 15, end + 1) if text[at] == " " and text[at - 1] != " ")
        end = max(spaces, key=merit, default=end)
        yield " " * indent + text[start:end]
        start, indent = len(text) - len(text[end:].lstrip()), hang
    yield " " * indent + text[start:]


class _Set(NamedTuple):
    """A section with its aside and the content of each line written out."""

    section: Section
    aside: str
    contents: list[str]


def _text_lines(section: Section, aside: str, contents: list[str]) -> Iterator[str]:
    if section.heading:
        yield from _wrapped(f"{section.heading:<34}    {aside.strip()}".rstrip(), WIDTH, 6)
    margin = MARGIN if any(line.label for line in section.lines) else 2
    for (label, original), content in zip(section.lines, contents, strict=True):
        if isinstance(original, str):
            first, *rest = textwrap.wrap(content, WIDTH - margin) or [""]
        else:
            first, *rest = _wrapped(content, WIDTH - margin, 6)
        start = f"  {label}" if section.heading and label else label
        yield from (f"{start:<{margin - 1}} {first}", *(" " * margin + line for line in rest))


def _latex_rows(part: _Set, labelled: str, bare: str) -> list[str]:
    """The templates are for rows with a label and without one."""
    words, rows = Latex().words, [bare.format(part.aside)] if part.aside else []
    for (label, original), content in zip(part.section.lines, part.contents, strict=True):
        is_sentence = isinstance(original, str)
        first, *rest = map(words, textwrap.wrap(content, 80) or [""]) if is_sentence else _filled(content)
        is_labelled = label not in ("", part.section.title.lower())
        rows.append(labelled.format(words(label), first) if is_labelled else bare.format(first))
        rows += map(bare.format, rest)
    return rows


def _json_lines(text: _Set, latex: _Set) -> Iterator[Json]:
    for line, plain, typeset in zip(text.section.lines, text.contents, latex.contents, strict=True):
        typeset = Latex().words(plain) if isinstance(line.content, str) else typeset.replace(BREAK, " ")
        yield {"label": line.label, "text": plain.replace(BREAK, " "), "latex": typeset}


class Document:
    """Subclasses give the sections, and the shape of each name that is taken."""

    def _sections(self) -> Iterable[Section]:
        raise NotImplementedError

    def _shapes(self) -> Mapping[str, Sequence[Expr]]:
        raise NotImplementedError

    @cached_property
    def _content(self) -> list[Section]:
        return [section for section in self._sections() if section.lines]

    def _set(self, notation: Text) -> list[_Set]:
        """Each section, and then a glossary of the notation that they used."""
        printer = Printer(notation, self._shapes())

        def written(content: Phrase | str) -> str:
            if isinstance(content, str):
                return content
            with printer.naming(_free_indices(content)):
                return _written(content, printer)

        def set_out(section: Section) -> _Set:
            aside = written(section.aside).replace(BREAK, " ")
            return _Set(section, aside, [written(line.content) for line in section.lines])

        found, glossary = list(map(set_out, self._content)), Section("Notation")
        for name in printer.used:
            glossary.add("", "{}  {}", say(name) if name in ("[…]", "∂₁") else named(name), GLOSSARY[name])
        return [*found, set_out(glossary)] if glossary.lines else found

    @cached_property
    def _as_text(self) -> list[_Set]:
        return self._set(Text())

    @cached_property
    def _as_latex(self) -> list[_Set]:
        return self._set(Latex())

    def __repr__(self) -> str:
        lines: list[str] = []
        follows_brief = False  # one-line results stand together
        for part in self._as_text:
            is_brief = not part.section.heading and len(part.contents) == 1
            if lines and not (follows_brief and is_brief):
                lines.append("")
            lines += _text_lines(*part)
            follows_brief = is_brief
        return "\n".join(lines)

    def latex_blocks(self) -> list[tuple[str, list[str]]]:
        """Headings in plain text, each with its lines of display mathematics."""
        return [(part.section.name, _latex_rows(part, r"{} \qquad {}", "{}")) for part in self._as_latex]

    def _aligned(self) -> Iterator[str]:
        for part in self._as_latex:
            heading = map(Latex().words, textwrap.wrap(part.section.name, 90))
            rows = _latex_rows(part, r"\quad {} \quad {}", r"\qquad {}")
            yield " \\\\\n".join(f"& {row}" for row in (*heading, *rows))

    def latex(self) -> str:
        """One `align*` for each section. It needs only amsmath."""
        return "\n".join(f"\\begin{{align*}}\n{body}\n\\end{{align*}}" for body in self._aligned())

    def _repr_latex_(self) -> str:
        blocks = (f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}" for body in self._aligned())
        return "\n\n".join(f"$\\displaystyle {block}$" for block in blocks)

    def _json_sections(self) -> list[dict[str, Json]]:
        return [
            {"heading": text.section.name, "aside": text.aside, "lines": list(_json_lines(text, latex))}
            for text, latex in zip(self._as_text, self._as_latex, strict=True)
        ]

    def json(self) -> dict[str, Json]:
        """Every line in text and in LaTeX."""
        return {"sections": self._json_sections()}
