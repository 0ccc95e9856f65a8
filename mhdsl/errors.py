"""Mistakes in a model or its data, and the one way they are shown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Source:
    """A model's text, and the name that messages give it."""

    text: str = field(repr=False)
    name: str = "<model>"


@dataclass(frozen=True)
class Span:
    """The characters `start:end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def excerpt(self) -> str:
        """The span's first line, with carets under the span."""
        line = self.source.text[self.start - self.column + 1 :].partition("\n")[0].rstrip()
        skipped = max(0, self.column - 1 - EXCERPT_WIDTH * 2 // 3)
        shown = "".join(c if c.isprintable() else " " for c in line[skipped : skipped + EXCERPT_WIDTH])
        indent = self.column - 1 - skipped
        carets = "^" * max(1, min(self.end - self.start, len(shown) - indent))
        margin = " " * len(str(self.line))
        return f"  {self.line} | {shown}\n  {margin} | {' ' * indent}{carets}"


class Error(Exception):
    """A mistake that the user can correct."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.span is not None:
            place = f"{self.span.source.name}:{self.span.line}:{self.span.column}"
            lines = [f"{place}: {self.message}", self.span.excerpt()]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


class ModelError(Error):
    """A mistake in the model's text."""


class DataError(Error):
    """A mistake in the data, or data that the model cannot explain."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the closest known spelling, if one is close."""
    import difflib  # only a mistake needs it

    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f"did you mean `{by_folded[close[0]]}`?" if close else None
