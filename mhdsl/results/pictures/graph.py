"""A model's graph: which name reads which, and the plate that each is repeated over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from mhdsl.syntax import tree
from mhdsl.syntax.walk import name_of, nodes_in

Kind = Literal["input", "parameter", "observed", "expression", "factor"]


class Vertex(NamedTuple):
    name: str
    kind: Kind
    plate: str  # empty for a single value
    parents: tuple[str, ...]


def vertices(statements: Sequence[tree.Statement], sizes: Mapping[str, Sequence[str]]) -> list[Vertex]:
    """`sizes` has the lengths of the arrays that the `data` lines do not declare."""
    data = {s.name.name: [size.span.text for size in s.shape] for s in statements if isinstance(s, tree.Data)}
    definitions = {s.name.name: s for s in statements if isinstance(s, tree.Function)}

    def read(item: object) -> Iterator[str]:
        for node in nodes_in(item):
            if isinstance(node, tree.Name):
                yield node.name
            elif isinstance(node, tree.Call) and (function := definitions.get(node.function.name)):
                yield from set(read(function.body)) - {parameter.name for parameter in function.parameters}
            elif isinstance(node, tree.Call):
                yield node.function.name

    kinds: dict[str, Kind] = dict.fromkeys(data, "input")
    parents: dict[str, list[str]] = defaultdict(list)
    # Plain left sides come first, as they settle what is new in `b - a ~ ...`.
    for statement in sorted(statements, key=lambda s: isinstance(s, tree.Sampling) and not name_of(s.left)):
        for name, kind in _given(statement, kinds, sizes):
            kinds[name] = kind
            own = getattr(statement, "left", None)
            parents[name] += (parent for parent in read(statement) if parent != name)
            if own is not None and name in read(getattr(statement, "right", None)):
                parents[name].append(name)  # a recurrence
    used = {parent for found in parents.values() for parent in found}
    shapes = {**sizes, **data}
    return [
        Vertex(name, kind, " × ".join(shapes.get(name, ())), tuple(sorted(kinds.keys() & set(parents[name]))))
        for name, kind in kinds.items()
        if kind != "input" or name in used
    ]


def _given(
    statement: tree.Statement, kinds: Mapping[str, Kind], sizes: Mapping[str, Sequence[str]]
) -> list[tuple[str, Kind]]:
    if isinstance(statement, tree.Define):
        return [(name_of(statement.left), kinds.get(name_of(statement.left), "expression"))]
    if isinstance(statement, tree.Equation):
        return [(name_of(statement.state), "expression")]
    if isinstance(statement, tree.Factor):
        return [(f"factor, line {statement.span.line}", "factor")]
    if not isinstance(statement, tree.Sampling):
        return []
    names = [node.name for node in nodes_in(statement.left) if isinstance(node, tree.Name)]
    if first := name_of(statement.left):
        return [(first, "observed" if kinds.get(first) in ("input", "observed") else "parameter")]
    if new := [name for name in names if name in sizes and name not in kinds]:
        return [(name, "parameter") for name in new]
    first = next(name for name in names if name in kinds)
    return [(first, "parameter" if kinds[first] == "parameter" else "observed")]
