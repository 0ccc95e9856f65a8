"""Chains that follow a plan in compiled code, and their draws."""

from __future__ import annotations

import ctypes
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import tuning
from mhdsl.sampling.evaluate import describe
from mhdsl.sampling.kernels.jumps import AMONG_MODES, Components, JumpState
from mhdsl.sampling.kernels.tempering import EXCHANGE, LadderState
from mhdsl.sampling.kernels.together import STEPS_AHEAD, TOGETHER
from mhdsl.sampling.kernels.walks import RANDOM_WALK
from mhdsl.sampling.metric import Metric
from mhdsl.sampling.native import state
from mhdsl.sampling.native.driver import ADVANCE, Group
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.native.memory import PADDING, Memory, aligned
from mhdsl.sampling.native.state import ALWAYS_STORED, FROZEN, STATISTICS, Chain, Model, Point, Random
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats
from mhdsl.sampling.workers import Workers

BATCH_SECONDS = 0.1  # between returns to Python
# The statistics that sum up all the transitions since the last draw. The others are those of the last one.
OVER_TRANSITIONS: dict[str, Callable[..., Floats]] = {
    "acceptance_rate": np.mean,
    "n_invalid": np.sum,
    "diverging": np.max,
    "n_steps": np.sum,
}


@dataclass
class Draws:
    """Room for draws, of which the first `done` in each chain are made."""

    positions: Floats  # (chains, draws, size)
    stored: Floats  # (the first few STATISTICS, chains, draws)
    constants: dict[str, float]  # the other statistics
    gradients: Floats | None = None
    done: int = 0
    thin: int = 1  # transitions for each draw

    @property
    def planned(self) -> int:
        return int(self.positions.shape[1])

    @property
    def rows(self) -> Floats:
        """All chains' positions, one a row."""
        return self.positions.reshape(-1, self.positions.shape[2])

    def statistic(self, name: str) -> Floats:
        if name in self.constants:
            return np.broadcast_to(float(self.constants[name]), (len(self.positions), self.done))
        return self.stored[STATISTICS.index(name), :, : self.done]

    def after(self, earlier: Draws) -> Draws:
        """Begin with these."""
        self.done = done = earlier.done
        self.positions[:, :done] = earlier.positions[:, :done]
        self.stored[..., :done] = earlier.stored[..., :done]
        return self

    def halved(self) -> Draws:
        """Every second one of an even number of draws, as if twice the thinning had made them."""
        first, second = self.stored[..., : self.done : 2], self.stored[..., 1 : self.done : 2]
        stored = second.copy()
        for k, name in enumerate(STATISTICS[: len(stored)]):
            if name in OVER_TRANSITIONS:
                stored[k] = OVER_TRANSITIONS[name]((first[k], second[k]), axis=0)
        constants = {
            name: 2 * value if name == "n_steps" else value for name, value in self.constants.items()
        }
        return Draws(
            self.positions[:, 1 : self.done : 2], stored, constants, None, self.done // 2, 2 * self.thin
        )


def new_chain(model: Model, current: Any, workers: Workers, memory: Memory) -> Chain:
    """With no moves, given the address of its current position and gradient."""
    size, candidate = (
        model.size,
        memory.zeros(2 * PADDING + 3 * model.size + model.scratch_size) + 8 * PADDING,
    )
    points = Point(current, current + 8 * size), Point(candidate, candidate + 8 * size)
    chain = Chain(Random(), model, *points, candidate + 16 * size, workers.stop_address)
    chain.model.scratch = aligned(candidate + 24 * size)
    return chain


class Chains:
    def __init__(self, plan: Plan, adaptation: int) -> None:
        self.plan, self._adaptation, self._memory = plan, adaptation, (memory := Memory())
        count, size = plan.positions.shape
        self.replicas = [Chains(replica, adaptation) for replica in plan.replicas]
        self._points = np.zeros((count, 2 * size + PADDING))
        self._steps = [b.kernel.step_sizes(len(b.coordinates), count, adaptation) for b in plan.blocks]
        self._metrics = [block.metric.native(block.coordinates, memory) for block in plan.blocks]
        moves = list(map(self._moves, plan.blocks, self._steps, self._metrics))
        model, first = describe(plan.target, memory.shared(plan.target.settings), None), pointer(self._points)
        self._chains: list[Chain] = []
        self.addresses: list[int] = []
        for k, words in enumerate(plan.context.generator.bit_generator.random_raw((count, 4)).tolist()):
            chain = new_chain(model, first + k * self._points.strides[0], plan.context.workers, memory)
            own = [address for each in moves for address in next(each)]
            if self.replicas:
                ladder = memory.integers([replica.addresses[k] for replica in self.replicas])
                own = [EXCHANGE.address, memory.keep(LadderState(ladder, len(self.replicas))), 0, *own]
            chain.random, chain.adaptation = Random(*words), adaptation
            chain.moves, chain.move_count = memory.integers(own), len(own) // 3
            self.addresses.append(memory.keep(chain))
            self._chains.append(chain)
        self.move_to(plan.positions)

    def _moves(self, block: Block, steps: NDArray[Any], metric: int) -> Iterator[tuple[int, int, int]]:
        """For each chain in turn, the addresses of the block's function, its state and its metric."""
        target, memory, count = self.plan.target, self._memory, len(block.coordinates)
        tables = block.mixture and block.mixture.tables(block.coordinates, memory)
        for address in itertools.count(pointer(steps), steps.strides[0]):
            move = block.kernel.entry.address, memory.keep(block.kernel.state(target, count, address, memory))
            if tables:
                jumps = JumpState(Components(*tables, memory.zeros(count)), *move, memory.point(target.size))
                move = AMONG_MODES.address, memory.keep(jumps)
            yield *move, metric

    def use_metric(self, block: int, metric: Metric) -> None:
        """From now on, in the block with this number."""
        address = metric.native(self.plan.blocks[block].coordinates, self._memory)
        ctypes.memmove(self._metrics[block], address, ctypes.sizeof(state.Metric))

    def move_to(self, positions: Floats) -> None:
        self._points[:, : self.plan.target.size] = positions
        for chain in self._chains:
            chain.current.known = 0

    def advanced_plan(self) -> Plan:
        """With the chains' present positions, and the steps that they have tuned between them."""
        blocks = tuple(
            replace(b, kernel=replace(b.kernel, step=np.exp(steps["mean_log"].sum(0) / len(steps))))
            for b, steps in zip(self.plan.blocks, self._steps, strict=True)
        )
        positions = self._points[:, : self.plan.target.size].copy()
        replicas = tuple(replica.advanced_plan() for replica in self.replicas)
        return replace(self.plan, blocks=blocks, positions=positions, replicas=replicas)

    def room(self, count: int, thin: int, with_gradients: bool = False) -> Draws:
        """For this many draws in each chain."""
        plan, constants = self.plan, dict[str, float]()
        block, is_frozen = plan.blocks[0], self._adaptation == FROZEN
        if block.kernel.evaluations and is_frozen and not (plan.blocks[1:] or block.mixture or plan.replicas):
            step = self._steps[0]["size"][0, 0]
            constants = {"diverging": 0, "n_steps": thin * block.kernel.evaluations, "step_size": step}
        positions = np.empty((len(plan.positions), count, plan.target.size))
        stored = np.zeros((ALWAYS_STORED if constants else len(STATISTICS), len(positions), count))
        return Draws(
            positions, stored, constants, np.empty_like(positions) if with_gradients else None, thin=thin
        )

    def _groups(self, draws: Draws, thin: int, driver: Entry) -> Iterator[Group]:
        size, count, memory = self.plan.target.size, len(self._chains), self._memory
        together = -(-count // self.plan.context.workers.threads) if driver is TOGETHER else 1
        positions, statistics = pointer(draws.positions), pointer(draws.stored)
        gradients: Any = 0 if draws.gradients is None else pointer(draws.gradients)
        for first in range(0, count, together):
            members, offset = self.addresses[first : first + together], 8 * first * draws.planned
            group = Group(memory.integers(members), len(members), thin, draws.done, 0, draws.planned)
            group.positions, group.gradients = positions + offset * size, gradients + offset * size
            group.statistics, group.stride = statistics + offset, count * draws.planned
            group.keeps_gradients, group.keeps_all = gradients != 0, not draws.constants
            if driver is TOGETHER:
                group.tables = memory.zeros(len(members) * STEPS_AHEAD * (3 + size) + PADDING)
            memory.keep(group)
            yield group

    def fill(
        self,
        draws: Draws,
        thin: int,
        after_batch: Callable[[Draws], None] = lambda _: None,
        until: int | None = None,
    ) -> Draws:
        """Make the remaining draws, in batches. After Ctrl-C, `done` counts those that all chains made."""
        target, kernel = self.plan.target, self.plan.blocks[0].kernel
        is_plain_walk = draws.constants and kernel.entry is RANDOM_WALK.entry and thin < STEPS_AHEAD
        is_cheap = target.cost < tuning.CHEAP_DENSITY and target.size <= tuning.ALWAYS_DENSE
        driver = TOGETHER if is_plain_walk and is_cheap else ADVANCE
        workers, groups = self.plan.context.workers, list(self._groups(draws, thin, driver))
        driver.address  # noqa: B018  (compiling must not be timed)
        end = min(until or draws.planned, draws.planned)
        while draws.done < end:
            seconds = workers.seconds_per_transition * thin * len(self._chains)
            rows = min(max(int(BATCH_SECONDS / seconds), 1), end - draws.done)
            for group in groups:
                group.last_row = draws.done + rows
            began = time.perf_counter()
            try:
                workers.each(driver, groups, seconds * rows)
            finally:
                self.plan.target.raise_pending()  # first, since the batch's draws are then worthless
                draws.done = min(group.row for group in groups)
            workers.seconds_per_transition *= (time.perf_counter() - began + 1e-7) / (seconds * rows)
            after_batch(draws)
        return draws

    def _changing(self) -> Iterator[NDArray[np.uint8]]:
        """The bytes that change from one kept draw to the next."""
        yield self._points.view(np.uint8).ravel()
        yield from (row.view(np.uint8) for steps in self._steps for row in steps)
        for chain in self._chains:
            yield np.frombuffer(memoryview(chain.random), np.uint8)
            yield np.frombuffer(memoryview(chain.current), np.uint8)[16:]  # after its two pointers
        for replica in self.replicas:
            yield from replica._changing()

    def snapshot(self) -> NDArray[np.uint8]:
        return np.concatenate(list(self._changing()))

    def restore(self, snapshot: NDArray[np.uint8]) -> None:
        for part in self._changing():
            part[:], snapshot = np.split(snapshot, [len(part)])
