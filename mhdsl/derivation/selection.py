"""The parts of a page that concern some of its variables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Expr, Symbol, Tuple

from mhdsl.derivation.layout import Line, Phrase, Section
from mhdsl.derivation.nodes import Slope
from mhdsl.derivation.worked import Worked
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import array_and_indices, symbols_of
from mhdsl.syntax import tree
from mhdsl.syntax.walk import nodes_in


def about(names: Sequence[str], sections: Sequence[Section], worked: Worked) -> Iterator[Section]:
    """Their statements and their gradients, with the lines that define whatever those read."""
    coordinates = [block.coordinate for block in worked.joint.blocks if block.site.variable.name in names]
    own = {*names, *(coordinate.name for coordinate in coordinates)}
    lines = [line for section in sections if section.statement is None for line in section.lines]

    def reads(array: Symbol) -> list[Symbol]:
        defining = (
            line.content for line in lines if _defined(line) == array and isinstance(line.content, Phrase)
        )
        return [symbol for phrase in defining for symbol in symbols_of(Tuple(*phrase.expressions()))]

    needed = set(reachable(map(Slope.along, coordinates), reads))
    for section in sections:
        if section.name == "Gradient" and coordinates:
            slopes = [line for line in section.lines if _defined(line) in needed or len(section.lines) == 1]
            others = needed - {*map(_defined, slopes)} - {symbol for symbol in needed if symbol.name in own}
            parts = [line for line in lines if _defined(line) in others]
            kept = Section("", title=section.title)
            kept.tell("gradient", *(line.content for line in slopes))
            kept.tell("  where", *(line.content for line in parts))
            yield kept
        elif section.name == "Named expressions":
            yield replace(section, lines=[line for line in section.lines if str(_defined(line)) in own])
        elif own.intersection(_subjects(section)):
            yield section


def _defined(line: Line) -> Expr | None:
    """The array on the left of an equation."""
    expressions = list(line.content.expressions()) if isinstance(line.content, Phrase) else []
    return array_and_indices(expressions[0])[0] if len(expressions) > 1 else None


def _subjects(section: Section) -> list[str]:
    if isinstance(section.statement, tree.Sampling):
        return [node.name for node in nodes_in(section.statement.left) if isinstance(node, tree.Name)]
    return re.findall(r"\w+", section.heading)
