"""An order for steps in which all is written before it is read. Steps that need each other form a scan."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Symbol

from mhdsl.errors import ModelError
from mhdsl.ir.graphs import components
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, array_and_indices, parts_of, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.reads import Evaluates, visits
from mhdsl.ir.scan import RESTS, Member, Scan
from mhdsl.ir.steps import Step

Integers = NDArray[np.intp]
Carried = Collection[tuple[Step, Symbol]]  # loops whose rows a scan takes one at a time


def schedule(steps: Sequence[Step], evaluator: Evaluates) -> list[Step | Scan]:
    writers: dict[Symbol, list[Step]] = defaultdict(list)
    for step in steps:
        writers[step.array].append(step)
    place = {step: n for n, step in enumerate(steps)}

    def needs(step: Step) -> list[Step]:
        found = (writer for array in symbols_of(step.body) for writer in writers.get(array, ()))
        return sorted(found, key=place.__getitem__)

    order: list[Step | Scan] = []
    for members in components(steps, needs):
        if len(members) == 1 and members[0].array not in symbols_of(members[0].body):
            order += members
        else:
            members.sort(key=place.__getitem__)
            order += _recurrence(members, _candidates(members, evaluator), evaluator)
    return order


def _candidates(steps: list[Step], evaluator: Evaluates) -> list[Carried]:
    """What time might be: each set of loops along the same axes, the longest first; and then all loops."""
    arrays = {step.array for step in steps}
    # A loop is linked to each axis of the recurrence's arrays that it indexes, and has the length of one.
    lengths: dict[Any, int] = {(step, index): 0 for step in steps for index in _counters(step)}
    links: dict[Hashable, list[Hashable]] = {loop: [] for loop in lengths}
    for step, counter in lengths:
        elements = (part.args for part in (step.left, *parts_of(step.body)) if isinstance(part, Element))
        for array, *indices in elements:
            for axis, index in enumerate(indices):
                if array in arrays and counter in symbols_of(index):
                    links[step, counter].append((array, axis))
                    links.setdefault((array, axis), []).append((step, counter))
                    lengths[step, counter] = evaluator.shape(array)[axis]
    alike: list[Any] = [lengths.keys() & group for group in components(links, links.__getitem__)]
    alike.sort(key=lambda loops: -max(map(lengths.__getitem__, loops)))
    return [*alike, lengths.keys()] if len(alike) > 1 else [lengths.keys()]


def _counters(step: Step) -> tuple[Symbol, ...]:
    """Without those of a result that one call of an operation writes whole."""
    is_whole_call = isinstance(step.body, Operation) and not step.body.indices
    return step.rows.indices[: len(step.rows.loops) - (len(step.body.shape) if is_whole_call else 0)]


def _recurrence(steps: list[Step], candidates: list[Carried], evaluator: Evaluates) -> Iterator[Step | Scan]:
    """With the first choice of time that lets the rows be ordered."""
    graph = _Graph(steps, candidates[0], evaluator)
    for members in _in_order(len(steps), graph.step_of[graph.edges]):
        inside = np.isin(np.arange(len(steps)), members)[graph.step_of]
        edges = graph.edges[:, inside[graph.edges].all(axis=0)]
        if not edges.size:
            yield steps[members[0]]
        elif scan := graph.in_step(members, edges) or graph.in_any_order(np.flatnonzero(inside), edges):
            yield scan
        elif candidates[1:]:
            yield from _recurrence([steps[k] for k in sorted(members)], candidates[1:], evaluator)
        else:
            cycle = [steps[k] for k in np.unique(graph.step_of[graph.cycle])]
            names = ", ".join(dict.fromkeys(f"`{step.array.name}`" for step in cycle))
            hint = "an element may refer only to others that do not need it"
            raise ModelError(f"an element depends on itself, in a cycle through {names}", cycle[0].span, hint)


def _in_order(count: int, edges: Integers) -> list[list[int]]:
    """The strongly connected components of a small graph, whose edges may repeat."""
    needs: list[list[int]] = [[] for _ in range(count)]
    for code in np.unique(edges[0] * count + edges[1]).tolist():
        needs[code % count].append(code // count)
    return components(range(count), needs.__getitem__)


class _Graph:
    """A node for each outer row of each step, and an edge from it to each that reads what it writes."""

    def __init__(self, steps: list[Step], carried: Carried, evaluator: Evaluates) -> None:
        self.steps = steps
        self.splits = [s.rows.split([i for i in s.rows.indices if (s, i) in carried]) for s in steps]
        outer = [evaluator.grid(rows) for rows, _ in self.splits]
        self.starts = np.cumsum([0] + [grid.size for grid in outer])
        self.step_of = np.repeat(np.arange(len(steps)), np.diff(self.starts))
        self.cycle: list[int] = []  # the last that was found
        self.edges = np.concatenate([np.empty((2, 0), np.intp), *self._edges(outer, evaluator)], axis=1)

    def _edges(self, outer: list[Grid], evaluator: Evaluates) -> Iterator[Integers]:
        # The node that writes each element. There is one slot more than the array has, for position -1.
        writer = {s.array: np.full(math.prod(evaluator.shape(s.array)) + 1, -1) for s in self.steps}
        placed = []
        for step, (_, inner), rows, start in zip(self.steps, self.splits, outer, self.starts, strict=False):
            nodes = start + np.arange(rows.size).reshape(rows.shape + (1,) * len(inner))
            grid = evaluator.within(rows, inner)
            written = evaluator.positions(step.array, step.indices, grid)
            writer[step.array][np.broadcast_to(written, grid.shape)] = nodes
            placed.append((step, grid, nodes))
        for step, grid, readers in placed:
            for node, at, active, _ in visits(step.body, grid, evaluator, writer.keys(), writer.keys()):
                array, indices = array_and_indices(node)
                if array not in writer or not at.size:
                    continue
                if not all(evaluator.is_fixed(i) and symbols_of(i).isdisjoint(writer) for i in indices):
                    message = f"`{array.name}` is in a recurrence, so its indices must be data"
                    raise ModelError(message, step.span)
                sources = np.where(active, writer[array][evaluator.positions(array, indices, at)], -1)
                first, then = np.broadcast_arrays(_thinned(sources), readers)
                yield np.stack([first[first >= 0], then[first >= 0]])

    def in_step(self, members: list[int], edges: Integers) -> Scan | None:
        """Each step runs its rows in order, forwards or backwards, after a delay of its own."""
        count, steps = len(self.steps), self.step_of[edges]
        pairs, which = np.unique(steps[0] * count + steps[1], return_inverse=True)
        first, then = np.divmod(pairs, count)
        rows = edges - self.starts[steps]
        for direction in (1, -1):
            # For each pair of steps, how many turns the reader must start after the writer.
            lags = np.full(len(pairs), np.iinfo(np.intp).min)
            np.maximum.at(lags, which, direction * (rows[0] - rows[1]))
            delays = np.zeros(count, np.intp)
            for _ in members:  # Bellman and Ford's longest paths
                np.maximum.at(delays, then, delays[first] + lags)
            slack = delays[then] - delays[first] - lags
            same_turn = np.stack([first, then])[:, slack == 0]
            order = _in_order(count, same_turn)
            if slack.min() >= 0 and len(order) == count and np.all(same_turn[0] != same_turn[1]):
                lengths = np.diff(self.starts)
                turns = {k: delays[k] + direction * np.arange(lengths[k]) for (k,) in order if k in members}
                return self._scan(turns)
        return None

    def in_any_order(self, nodes: Integers, edges: Integers) -> Scan | None:
        """The rows are sorted one by one, and a turn ends whenever the order goes back to an earlier step."""
        self.cycle = edges[0, edges[0] == edges[1]][:1].tolist()
        if self.cycle:
            return None
        first, then = edges[:, np.argsort(edges[1], kind="stable")]
        earlier, ends = first.tolist(), np.searchsorted(then, np.arange(len(self.step_of) + 1)).tolist()
        found = components(nodes.tolist(), lambda node: earlier[ends[node] : ends[node + 1]])
        if len(found) < len(nodes):
            self.cycle = next(members for members in found if len(members) > 1)
            return None
        order = np.ravel(found)
        # Within a turn, the steps run in the order in which they first appear.
        members, debuts, which = np.unique(self.step_of[order], return_index=True, return_inverse=True)
        turns = np.empty(len(self.step_of), np.intp)
        turns[order] = np.cumsum(np.diff(debuts[which], prepend=0) <= 0)
        return self._scan({k: turns[self.starts[k] : self.starts[k + 1]] for k in members[debuts.argsort()]})

    def _scan(self, turns: dict[Any, Integers]) -> Scan:
        """Given each member's number, in order, and the turn of each of its rows."""
        every, members = np.concatenate(list(turns.values())), []
        for k, own in turns.items():
            rows = np.full(np.ptp(every) + 1, RESTS)
            rows[own - every.min()] = np.arange(len(own))
            outer, inner = self.splits[k]
            members.append(Member(self.steps[k], outer, inner, rows))
        return Scan(tuple(members))


def _thinned(sources: Any) -> Any:
    """Without the axes along which it is constant, such as those of a matrix that one node writes."""
    for axis in range(np.ndim(sources)):
        if np.all(sources == (one := sources.take([0], axis))):
            sources = one
    return sources
