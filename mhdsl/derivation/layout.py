"""A page as headed sections of labelled lines."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from sympy import Expr, S

from mhdsl.syntax import tree

Item: TypeAlias = "Expr | tree.Node | Phrase | str"


@dataclass(frozen=True)
class Phrase:
    """Fixed signs and words, with a `{}` for each item: mathematics, a phrase, or anyone's text."""

    template: str
    items: tuple[Item, ...] = ()

    def expressions(self) -> Iterator[Expr]:
        for item in self.items:
            if not isinstance(item, str | tree.Node):
                yield from item.expressions() if isinstance(item, Phrase) else [S(item)]


def say(template: str, *items: Item) -> Phrase:
    return Phrase(template, items)


def listed(items: Iterable[Item], separator: str = ", ", most: int | None = None) -> Phrase:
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
    statement: tree.Node | None = None  # what LaTeX sets in place of the heading
    columns: tuple[str, ...] = ()  # if there are any, it is a table, and each line's items are its cells

    @property
    def name(self) -> str:
        return self.heading or self.title

    def add(self, label: str, template: str, *items: Item) -> None:
        self.lines.append(Line(label, Phrase(template, items)))

    def tell(self, label: str, *contents: Phrase | str) -> None:
        """Lines that share one label."""
        self.lines += [Line("" if k else label, content) for k, content in enumerate(contents)]
