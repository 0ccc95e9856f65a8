"""A page as text, as LaTeX or as JSON."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from json import dumps
from typing import TypeAlias

from mhdsl.derivation import tex
from mhdsl.derivation.layout import Section
from mhdsl.derivation.notation import Latex, Text
from mhdsl.derivation.printer import Printer, Vocabulary
from mhdsl.derivation.setting import SetSection, Setter

WIDTH = 110  # characters of text
WIDE, NARROW = 47, 32  # ems: of a page of its own, and of the text in LaTeX's article class
SUFFIXES = (".tex", ".txt", ".json")

Json: TypeAlias = "str | Sequence[Json] | Mapping[str, Json]"


class Document:
    """Subclasses give the sections, and what the model's names and numbers are."""

    title = ""

    def _sections(self) -> Iterable[Section]:
        raise NotImplementedError

    def _vocabulary(self) -> Vocabulary:
        raise NotImplementedError

    @cached_property
    def _content(self) -> list[Section]:
        return [section for section in self._sections() if section.lines]

    def _setter(self, notation: Text, width: float) -> Setter:
        return Setter(Printer(notation, self._vocabulary()), width)

    @cached_property
    def _as_text(self) -> list[SetSection]:
        return list(self._setter(Text(), WIDTH).sections(self._content))

    @cached_property
    def _as_latex(self) -> list[SetSection]:
        return list(self._setter(Latex(), WIDE).sections(self._content))

    def __repr__(self) -> str:
        lines: list[str] = []
        follows_brief = False  # one-line results stand together
        for part in self._as_text:
            is_brief = not part.heading and len(part.section.lines) == 1
            if lines and not (follows_brief and is_brief):
                lines.append("")
            lines += _text_lines(part)
            follows_brief = is_brief
        return "\n".join(lines)

    def latex_blocks(self) -> list[tuple[str, list[str]]]:
        """Headings in plain text, each with its lines of display mathematics."""
        setter = self._setter(Latex(), WIDE)

        def lines(part: SetSection) -> Iterator[str]:
            if part.section.aside:
                yield setter.whole(part.section.aside)
            for label, content in tex.labelled(part):
                yield rf"\text{{{label}}} \qquad {content}" if label else content

        return [(part.section.name, list(lines(part))) for part in self._as_latex]

    def latex(self) -> str:
        """`align*` environments, narrow enough for the article class. They need only amsmath."""
        return "\n".join(tex.alignments(self._setter(Latex(), NARROW).sections(self._content), NARROW))

    def latex_document(self) -> str:
        """A whole file for pdflatex."""
        return tex.document(self.title, self._as_latex)

    def _repr_latex_(self) -> str:
        bodies = (" \\\\\n".join(tex.aligned(part)) for part in self._as_latex)
        return "\n\n".join(
            f"$\\displaystyle \\begin{{aligned}}\n{body}\n\\end{{aligned}}$" for body in bodies
        )

    def _json_sections(self) -> list[dict[str, Json]]:
        text, latex = self._setter(Text(), WIDTH), self._setter(Latex(), WIDE)

        def record(section: Section) -> dict[str, Json]:
            lines = [
                {"label": label, "text": text.whole(content), "latex": latex.whole(content)}
                for label, content in section.lines
            ]
            return {"heading": section.name, "aside": text.whole(section.aside), "lines": lines}

        return [record(part.section) for part in self._as_text]

    def json(self) -> dict[str, Json]:
        """Every line in text and in LaTeX, unbroken."""
        return {"sections": self._json_sections()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a whole LaTeX document (.tex), as text (.txt) or as JSON (.json)."""
        from mhdsl.results.writing import check_destination, write_text

        file = check_destination(path, SUFFIXES)
        formats: dict[str, Callable[[], str]] = {
            ".tex": self.latex_document,
            ".txt": self.__repr__,
            ".json": lambda: dumps(self.json(), indent=2, ensure_ascii=False),
        }
        write_text(file, formats[file.suffix.lower()]() + "\n")


def _text_lines(part: SetSection) -> Iterator[str]:
    yield from part.heading
    margin = int(Text.margin if part.has_labels else Text.indent)
    for label, content in part.rows:
        start = f"  {label}" if part.heading and label else label
        yield f"{start:<{margin - 1}} {content}".rstrip()
