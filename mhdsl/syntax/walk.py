"""Walking a tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mhdsl.syntax import tree


def nodes_in(item: object) -> Iterator[tree.Node]:
    """Every node under a node or a tuple, as written, but for the names of functions and arguments."""
    if isinstance(item, tuple):
        for inner in item:
            yield from nodes_in(inner)
    elif isinstance(item, tree.Call):
        yield item
        yield from nodes_in((item.indices, item.arguments, tuple(value for _, value in item.named)))
    elif isinstance(item, tree.Node):
        yield item
        yield from nodes_in(tuple(vars(item).values()))


def name_of(node: tree.Node) -> str:
    """The name in `x` or `x[i]`. It is empty for anything else."""
    base = node.base if isinstance(node, tree.Index) else node
    return base.name if isinstance(base, tree.Name) else ""


def has_unknown_functions(statements: Sequence[tree.Statement]) -> bool:
    """Whether there is a differential equation, or a name that has a `~` and is called."""
    drawn = {name_of(statement.left) for statement in statements if isinstance(statement, tree.Sampling)}
    return any(
        isinstance(node, tree.Equation) or (isinstance(node, tree.Call) and node.function.name in drawn)
        for node in nodes_in(tuple(statements))
    )
