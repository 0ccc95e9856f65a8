"""A fact about an expression, from the same fact about its parts: the one recursion of the analyses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Generic, TypeVar

Part = TypeVar("Part")
Fact = TypeVar("Fact")


@dataclass(frozen=True)
class Fold(Generic[Part, Fact]):
    known: Callable[[Part], Fact | None]  # the fact of every leaf, and of any other part that needs no more
    combine: Callable[[Part, list[Fact]], Fact]
    parts: Callable[[Part], Iterable[Part]] = attrgetter("args")
    in_a_cycle: Any = None  # what a recurrence reads of itself
    facts: dict[Part, Fact] = field(default_factory=dict)

    def __call__(self, part: Part) -> Fact:
        if part not in self.facts:
            self.facts[part] = self.in_a_cycle
            fact = self.known(part)
            self.facts[part] = self.combine(part, list(map(self, self.parts(part)))) if fact is None else fact
        return self.facts[part]
