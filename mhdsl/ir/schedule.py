"""An order for steps, and for the rows of recurrences, in which everything is written before it is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.errors import ModelError
from mhdsl.ir.graphs import components
from mhdsl.ir.indexed import Choose, array_and_indices, symbols_of
from mhdsl.ir.reads import reads
from mhdsl.ir.steps import Step

if TYPE_CHECKING:
    from mhdsl.ir.evaluator import Evaluator

Integers = NDArray[np.intp]


@dataclass(frozen=True)
class Group:
    """One step whose rows are independent, or a recurrence: `steps[which[n]]` runs its row `rows[n]`."""

    steps: tuple[Step, ...]
    which: Integers | None = None
    rows: Integers | None = None

    @property
    def in_loop_order(self) -> bool:
        return self.rows is None or (len(self.steps) == 1 and bool(np.all(np.diff(self.rows) == 1)))

    def batches(self) -> Iterator[tuple[Step, Integers | None]]:
        if self.which is None or self.rows is None:
            yield self.steps[0], None
        else:
            yield from ((self.steps[w], self.rows[n : n + 1]) for n, w in enumerate(self.which))


def schedule(steps: Sequence[Step], evaluator: Evaluator) -> list[Group]:
    writers: dict[Symbol, list[Step]] = defaultdict(list)
    for step in steps:
        writers[step.array].append(step)
    place = {step: n for n, step in enumerate(steps)}

    def needs(step: Step) -> list[Step]:
        return sorted(
            (w for array in symbols_of(step.body) for w in writers.get(array, ())), key=place.__getitem__
        )

    groups = []
    for members in components(steps, needs):
        if len(members) == 1 and members[0].array not in symbols_of(members[0].body):
            groups.append(Group((members[0],)))
        else:
            groups += _Recurrence(sorted(members, key=place.__getitem__), evaluator).groups()
    return groups


class _Recurrence:
    """Steps that read each other's arrays, as a graph with one node for each row."""

    def __init__(self, steps: list[Step], evaluator: Evaluator) -> None:
        self.steps = steps
        grids = [evaluator.grid(step.rows) for step in steps]
        self.starts = np.cumsum([0] + [grid.size for grid in grids])
        self.step_of = np.repeat(np.arange(len(steps)), np.diff(self.starts))
        nodes = [
            np.arange(g.size).reshape(g.shape) + start for g, start in zip(grids, self.starts, strict=False)
        ]
        written = [
            g.flat(evaluator.positions(s.array, s.indices, g)) for s, g in zip(steps, grids, strict=True)
        ]
        self.element = np.concatenate(written)
        # One slot more than the array has, for position -1.
        writer = {s.array: np.full(np.prod(evaluator.shape(s.array), dtype=int) + 1, -1) for s in steps}
        for step, positions, numbers in zip(steps, written, nodes, strict=True):
            writer[step.array][positions] = numbers.ravel()
        edges = [np.empty((2, 0), np.intp)]
        for step, grid, numbers in zip(steps, grids, nodes, strict=True):
            for node, inner, active, _ in reads(step.body, grid, evaluator, writer.keys(), writer.keys()):
                array, indices = array_and_indices(node)
                if isinstance(node, Choose) or array not in writer:
                    continue
                if not all(evaluator.is_fixed(i) and symbols_of(i).isdisjoint(writer) for i in indices):
                    raise ModelError(
                        f"`{array.name}` is in a recurrence, so its indices must be data", step.span
                    )
                first = writer[array][evaluator.positions(array, indices, inner)]
                first, then, real = np.broadcast_arrays(first, numbers, active & (first >= 0))
                edges.append(np.stack([first[real], then[real]]))
        self.edges = np.concatenate(edges, axis=1)

    def _step_components(self, edges: Integers) -> list[list[int]]:
        count = len(self.steps)
        needs: list[list[int]] = [[] for _ in self.steps]
        for code in np.unique(self.step_of[edges[0]] * count + self.step_of[edges[1]]).tolist():
            needs[code % count].append(code // count)
        return components(range(count), needs.__getitem__)

    def groups(self) -> Iterator[Group]:
        for members in map(sorted, self._step_components(self.edges)):
            edges = self.edges[:, np.isin(self.step_of[self.edges], members).all(axis=0)]
            steps = tuple(self.steps[member] for member in members)
            if not edges.size:
                yield Group(steps)
                continue
            order = self._order(np.flatnonzero(np.isin(self.step_of, members)), edges)
            yield Group(
                steps, np.searchsorted(members, self.step_of[order]), order - self.starts[self.step_of[order]]
            )

    def _order(self, nodes: Integers, edges: Integers) -> Any:
        # Most recurrences run in the order of the elements that they write.
        ties = self._step_components(edges[:, self.element[edges[0]] == self.element[edges[1]]])
        rank = np.argsort([step for members in ties for step in members])
        time = self.element * len(self.steps) + rank[self.step_of]
        if np.all(time[edges[0]] < time[edges[1]]):
            return nodes[np.argsort(time[nodes])]
        first, then = edges[:, np.argsort(edges[1], kind="stable")]
        ends = np.searchsorted(then, np.arange(len(self.step_of) + 1)).tolist()
        earlier = first.tolist()
        found = components(nodes.tolist(), lambda node: earlier[ends[node] : ends[node + 1]])
        cycle = next((members for members in found if len(members) > 1), first[first == then][:1].tolist())
        if cycle:
            steps = [self.steps[step] for step in np.unique(self.step_of[cycle])]
            names = ", ".join(dict.fromkeys(f"`{step.array.name}`" for step in steps))
            message = f"an element depends on itself, in a cycle through {names}"
            raise ModelError(
                message, steps[0].span, "an element may refer only to others that do not need it"
            )
        return np.array(found).ravel()
