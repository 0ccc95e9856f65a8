"""Dependency order, with cycles kept together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """The roots and all that they need, with what is needed first."""
    return [node for group in components(roots, needs) for node in group]


def components(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """Strongly connected components reachable from the roots, each after all that it needs.

    Tarjan's algorithm with an explicit stack, since a chain of statements may be long.
    """
    number: dict[T, int] = {}
    lowest: dict[T, int] = {}  # only for nodes that have no component yet
    unplaced: list[T] = []
    found: list[list[T]] = []

    def enter(node: T) -> tuple[T, Iterable[T], int]:
        number[node] = lowest[node] = len(number)
        unplaced.append(node)
        return node, iter(needs(node)), len(unplaced) - 1

    for root in roots:
        path = [] if root in number else [enter(root)]
        while path:
            node, remaining, start = path[-1]
            for other in remaining:
                if other not in number:
                    path.append(enter(other))
                    break
                lowest[node] = min(lowest[node], lowest.get(other, lowest[node]))
            else:
                path.pop()
                if lowest[node] < number[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                found.append(unplaced[start:])
                del unplaced[start:]
                for member in found[-1]:
                    del lowest[member]
    return found
