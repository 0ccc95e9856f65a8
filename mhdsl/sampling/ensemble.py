"""The chains of one target: their memory, what they are set to do, and running them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mhdsl.sampling.evaluate import describe, seconds_per_call
from mhdsl.sampling.frames import Frame, unit_frame
from mhdsl.sampling.native.entries import Entry, advance, climb, held_sweep, user_proposals
from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.native.state import DIAL, SPIKE, STATISTICS, WORK_VECTORS, Chain, Point, Random
from mhdsl.sampling.spikes import Couplings
from mhdsl.sampling.target import Floats, Target
from mhdsl.sampling.workers import Workers

BLOCK_SECONDS = 0.1  # between returns to Python
TOLERANCE = 1e-4  # of a climb's log density; a mode is wanted only to within a fraction of its width
PADDING = 16  # doubles between two chains' memory, so that threads share no cache line
SPIKE_SPREAD = 0.7  # of the log distance to the rest of the prior
STEP_OVERHEAD = 60  # nanoseconds that a step costs besides the density


@dataclass
class Draws:
    """Room for draws, of which the first `done` in each chain are made."""

    positions: Floats  # (chains, draws, size)
    statistics: Floats  # (STATISTICS, chains, draws)
    gradients: Floats | None = None
    done: int = 0

    @staticmethod
    def empty(chains: int, count: int, size: int, with_gradients: bool = False) -> Draws:
        positions = np.empty((chains, count, size))
        gradients = np.empty_like(positions) if with_gradients else None
        return Draws(positions, np.empty((len(STATISTICS), chains, count)), gradients)

    @property
    def planned(self) -> int:
        return int(self.positions.shape[1])

    def statistic(self, name: str) -> Floats:
        return self.statistics[STATISTICS.index(name), :, : self.done]

    def resized(self, count: int) -> Draws:
        chains, _, size = self.positions.shape
        other = Draws.empty(chains, count, size)
        other.done = done = self.done
        other.positions[:, :done] = self.positions[:, :done]
        other.statistics[..., :done] = self.statistics[..., :done]
        return other


class Ensemble:
    def __init__(
        self,
        target: Target,
        count: int,
        generator: np.random.Generator,
        workers: Workers,
        rough: Sequence[int] = (),
    ) -> None:
        """`rough` coordinates have walls, jumps or spikes, and take steps of their own."""
        self.target, self.generator, self.workers = target, generator, workers
        self.settings = np.array(target.settings, np.float64)
        self._order_coordinates(rough)
        self.is_smooth = target.has_gradient  # near the mass, so that gradients tell of modes and scales
        self._slopes: Floats | None = None
        self.known_slopes: Floats | None = None  # from the curvature, before there are any draws
        self.climbing_steps = 0
        self.step_cost = target.cost + STEP_OVERHEAD + 2 * target.size  # nanoseconds
        self._seconds_per_step = max(1e-9 * self.step_cost, seconds_per_call(target))  # only for scheduling
        self._seconds_per_transition = self._seconds_per_step * (10 + len(self.swept))
        self._alive: dict[str, object] = {}  # what the chains point to
        self.replicas = np.empty((count, 0))  # the tempering ladder's, if there is one

        free, size = self.free_count, target.size
        point = 2 * (free + size)
        state = point + DIAL * (1 + size)
        width = state + 3 * point + (WORK_VECTORS + 2) * size + target.scratch_size + PADDING
        self._memory = np.zeros((count, width))
        self._state = self._memory[:, :state]
        self.whitened = self._memory[:, :free]
        self.positions = self._memory[:, 2 * free : 2 * free + size]
        self.dials = self._memory[:, point : point + DIAL]
        self.coordinate_steps = self._memory[:, point + DIAL : state : DIAL]
        self.coordinate_steps[:] = 1.0
        self.coordinate_turns = self._memory[:, point + DIAL + 1 : state : DIAL]
        streams = generator.bit_generator.random_raw((count, 4)).tolist()
        start, shared = pointer(self._memory), self._shared_fields()
        self.chains = [self._chain(start + 8 * width * k, streams[k], shared) for k in range(count)]
        self.use_frame(unit_frame(free))

    def _order_coordinates(self, rough: Sequence[int]) -> None:
        """Those that the kernel moves come first. The others are held, and have moves of their own."""
        target, self.rough = self.target, rough
        self.order = np.arange(target.size)
        self.free_count = target.dimension
        self.free: Any = slice(target.dimension)  # indexes the last axis of positions
        self.swept = self.order[target.dimension :]
        if target.proposals or rough:
            proposed = np.array([k for proposal in target.proposals for k in proposal.coordinates], int)
            others = np.setdiff1d(self.order, proposed)
            is_swept = (others >= target.dimension) | np.isin(others, rough)
            self.free, self.swept = others[~is_swept], others[is_swept]
            self.free_count = len(self.free)
            self.order = np.concatenate((self.free, proposed, self.swept))
        self.held_moves = [user_proposals] * bool(target.proposals) + [held_sweep] * bool(len(self.swept))

    def _shared_fields(self) -> dict[str, Any]:
        target = self.target
        fields = {"free": self.free_count, "order": pointer(self.order), "stop": pointer(self.workers.stop)}
        fields |= {"permuted": not isinstance(self.free, slice), "swept": len(self.swept)}
        if target.proposals:
            table = np.array([(p.function.address, len(p.coordinates)) for p in target.proposals], np.int64)
            fields |= {"proposals": self.keep("proposals", table), "proposal_count": len(table)}
        if target.integers:
            seen = np.nan_to_num(target.starts[:, target.dimension :], posinf=0, neginf=0).round()
            seen = seen if len(seen) else np.zeros((1, target.integers))
            fields["ranges"] = self.keep("ranges", np.c_[seen.min(0), np.maximum(np.ptp(seen, axis=0), 1.0)])
        if len(self.swept):
            fields["spikes"] = self.keep("spikes", np.zeros((len(self.swept), SPIKE)))
        return fields | {"model": describe(target, self.settings, None)}

    def _chain(self, address: int, stream: list[int], shared: dict[str, Any]) -> Chain:
        free, size = self.free_count, self.target.size

        def take(doubles: int) -> Any:
            nonlocal address
            address += 8 * doubles
            return address - 8 * doubles

        def point() -> Point:
            return Point(take(free), take(free), take(size), take(size))

        chain = Chain(random=Random(*stream), current=point(), **shared)
        chain.dial, chain.coordinate_dials = take(DIAL), take(DIAL * size)
        chain.candidate, chain.spare, chain.pick = point(), point(), point()
        chain.work, chain.mapping = take(WORK_VECTORS * size), take(2 * size)
        chain.model.scratch = take(self.target.scratch_size)
        return chain

    def keep(self, role: str, array: Any) -> Any:
        """The address of an array, which now lives until another takes its role."""
        self._alive[role] = array = np.ascontiguousarray(array)
        return pointer(array)

    def set(self, **fields: Any) -> None:
        for chain in self.chains:
            for name, value in fields.items():
                setattr(chain, name, value)

    def use_frame(self, frame: Frame, positions: Floats | None = None) -> None:
        self.frame = frame
        compiled, self._alive["frame"] = frame.as_map()
        self.set(frame=compiled)
        if self._slopes is not None:
            self.follow(self._slopes)
        self.move_to(self.positions if positions is None else positions)

    def follow(self, slopes: Floats) -> None:
        """Let the free coordinates move with each swept one, by a row of these."""
        self._slopes = slopes
        whitened = self.frame.whiten(self.frame.center + slopes)
        self.set(followers=self.keep("followers", whitened), has_followers=bool(slopes.any()))

    def use_spikes(self, couplings: Couplings) -> None:
        """For those of their coordinates that are swept."""
        spikes = couplings.spikes
        _, rows, known = np.intersect1d(self.swept, spikes.coordinates, return_indices=True)
        table, partners = np.zeros((len(self.swept), SPIKE)), np.zeros((len(self.swept),) * 2)
        spreads = SPIKE_SPREAD * np.log1p(spikes.reaches / spikes.widths)
        table[rows] = np.c_[spikes.centers, spikes.widths, spreads][known]
        partners[np.ix_(rows, rows)] = couplings.partners[np.ix_(known, known)]
        self.set(spikes=self.keep("spikes", table), partners=self.keep("partners", partners))
        self.known_slopes = np.zeros((len(self.swept), self.free_count))
        self.known_slopes[rows] = couplings.followers[known][:, self.free]
        self.follow(self.known_slopes)

    def move_to(self, positions: Floats) -> None:
        self.positions[:] = positions
        self.whitened[:] = self.frame.whiten(self.positions[:, self.free])
        for chain in self.chains:
            chain.current.known = 0

    def use_moves(self, moves: Sequence[Entry]) -> None:
        """These follow the held coordinates' moves, and the last of all gives the acceptance rate."""
        addresses = np.array([move.address for move in (*self.held_moves, *moves)], np.int64)
        self.set(moves=self.keep("moves", addresses), move_count=len(addresses))

    @property
    def densities(self) -> Floats:
        return np.array([chain.current.density for chain in self.chains])

    def climb(self, starts: Floats, iterations: int, tolerance: float = TOLERANCE) -> tuple[Floats, Floats]:
        """Where each start ends after going uphill, and the log density there."""
        ends, heights, count = starts.copy(), np.empty(len(starts)), len(self.chains)
        whitened = self.frame.whiten(starts[:, self.free])
        self.set(iterations=iterations, tolerance=tolerance)
        for first in range(0, len(starts), count):
            chains = self.chains[: len(starts) - first]
            rows, used = slice(first, first + count), slice(len(chains))
            self.positions[used], self.whitened[used] = starts[rows], whitened[rows]
            for chain in chains:
                chain.current.known = chain.evaluations = 0
            self.workers.each(climb, chains, self._seconds_per_step * min(iterations, 40) * len(chains))
            self.target.raise_pending()
            self.climbing_steps += sum(chain.evaluations for chain in chains)
            ends[rows], heights[rows] = self.positions[used], [chain.current.density for chain in chains]
        return ends, heights

    def fill(self, draws: Draws, thin: int, adaptation: int, after_block: Callable[[Draws], None]) -> None:
        """Make the remaining draws, in blocks. After Ctrl-C, `done` counts those that all chains made."""
        positions, statistics = pointer(draws.positions), pointer(draws.statistics)
        gradients: Any = 0 if draws.gradients is None else pointer(draws.gradients)
        count, stride = len(self.chains), draws.planned * self.target.size * 8
        for k, chain in enumerate(self.chains):
            chain.positions, chain.gradients = positions + k * stride, gradients + k * stride
            chain.statistics = statistics + 8 * k * draws.planned
            chain.statistics_stride, chain.keeps_gradients = count * draws.planned, gradients != 0
            chain.thin, chain.adaptation, chain.row = thin, adaptation, draws.done
        advance.address  # noqa: B018  (compiling must not be timed)
        while draws.done < draws.planned:
            seconds = self._seconds_per_transition * thin * count
            block = min(max(int(BLOCK_SECONDS / seconds), 1), draws.planned - draws.done)
            self.set(last_row=draws.done + block)
            began = time.perf_counter()
            try:
                self.workers.each(advance, self.chains, seconds * block)
            finally:
                self.target.raise_pending()  # first, since the block's draws are then worthless
                draws.done = min(chain.row for chain in self.chains)
            self._seconds_per_transition = (time.perf_counter() - began + 1e-7) / (block * thin * count)
            after_block(draws)

    def snapshot(self) -> dict[str, Any]:
        """All that changes from one kept draw to the next."""
        words = [
            (c.random.a, c.random.b, c.random.c, c.random.d, c.current.known, c.transitions)
            for c in self.chains
        ]
        arrays = {"state": self._state.copy(), "replicas": self.replicas.copy()}
        return arrays | {"densities": self.densities, "words": np.array(words, np.uint64)}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._state[:], self.replicas[:] = snapshot["state"], snapshot["replicas"]
        for chain, words, density in zip(
            self.chains, snapshot["words"].tolist(), snapshot["densities"], strict=True
        ):
            chain.random, chain.current.density = Random(*words[:4]), density
            chain.current.known, chain.transitions = words[4:]
