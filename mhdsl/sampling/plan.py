"""How a target is sampled: blocks of coordinates, each with a kernel and a metric."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.jumps import ModeMixture
from mhdsl.sampling.metric import Metric, restricted
from mhdsl.sampling.run import Options
from mhdsl.sampling.target import Floats, Indices, Target
from mhdsl.sampling.workers import Workers

POSITIONS = "positions", "origins", "landmarks", "apart", "failures"  # the fields of a plan that hold them


@dataclass(frozen=True)
class Block:
    coordinates: Indices  # in ascending order
    kernel: Kernel
    metric: Metric
    mixture: ModeMixture | None = None  # the kernel then runs in each mode's metric, with jumps between
    is_smooth: bool = False  # near the mass, so that gradients tell of modes and scales
    has_heavy_tails: bool = False

    @property
    def columns(self) -> Indices | slice:
        """The coordinates, as the quickest index for them."""
        count = len(self.coordinates)
        return slice(count) if self.coordinates[-1] == count - 1 else self.coordinates

    def offsets(self, steps: Floats, size: int) -> Floats:
        """Rows of steps in the block's coordinates, as changes of a whole position."""
        whole = np.zeros((len(steps), size))
        whole[:, self.columns] = steps
        return whole


@dataclass(frozen=True)
class Finding:
    """Where the audit found the mass of an independent part, which the draws must bear out."""

    coordinates: Indices
    mixture: ModeMixture
    shares: Floats  # the least mass for which each of its components is responsible
    modes: Floats  # whole positions: the separate ones of real mass, unless a block lists them


@dataclass(frozen=True)
class Context:
    """What stays the same through a run."""

    options: Options
    generator: np.random.Generator
    workers: Workers
    effort: float = 1.0  # thousands of steps that are expected in each chain


@dataclass(frozen=True)
class Plan:
    """A transition exchanges positions with the replicas, if there are any, and moves each block in turn."""

    context: Context
    target: Target  # with the settings and the morph that warm-up has chosen so far
    blocks: tuple[Block, ...]
    positions: Floats  # a row for each chain
    replicas: tuple[Plan, ...] = ()  # for tempered targets, the coldest first

    # What has been learnt. Positions are rows.
    origins: Floats | None = None  # where the chains began
    landmarks: Floats | None = None  # dispersed positions that tempering should be able to reach
    apart: Floats | None = None  # places with mass, between which the blocks' kernels cannot move
    failures: Floats | None = None  # of the arithmetic, near the mass
    misfit: float = math.inf  # of the normal approximation, if there is one mode
    findings: tuple[Finding, ...] = ()
    is_rearranged: bool = False  # the audit has moved the chains, so what was learnt before may not hold
    notes: tuple[str, ...] = ()
    problems: tuple[tuple[int | None, str], ...] = ()
    warmup: int = 0  # steps so far
    repeats: int = 0  # of the present window
    evaluations: float = 1.0  # of the density, in a transition of the latest window

    @property
    def name(self) -> str:
        return "tempering" if self.replicas else self.blocks[-1].kernel.name

    @property
    def pace(self) -> int:
        """How many transitions make a fairly new draw."""
        return max(block.kernel.pace(len(block.coordinates)) for block in self.blocks)

    @property
    def draw_cost(self) -> float:
        """Of a fairly new draw in one chain."""
        return self.pace * self.evaluations * self.target.step_cost

    @property
    def is_improper(self) -> bool:
        return any(coordinate is not None for coordinate, _ in self.problems)

    @property
    def is_hopeless(self) -> bool:
        """The verdict will fail, so no remedy is worth its time."""
        return self.is_improper or self.failures is not None

    @property
    def may_add_moves(self) -> bool:
        """Not where the user has prescribed the proposal, by its step or by a kernel and a limited shape."""
        options = self.context.options
        return options.scale is None and (options.kernel == "auto" or options.shape in ("auto", "full"))

    @property
    def joint_blocks(self) -> list[Block]:
        """Those whose kernel uses its metric."""
        return [block for block in self.blocks if block.kernel.uses_metric]

    def with_each(self, change: Callable[[Block], Block]) -> Plan:
        """With each joint block changed."""
        return replace(self, blocks=tuple(change(b) if b.kernel.uses_metric else b for b in self.blocks))

    def with_block(self, old: Block, *new: Block) -> Plan:
        return replace(self, blocks=tuple(each for b in self.blocks for each in (new if b is old else [b])))

    def without(self, coordinates: Indices) -> Plan:
        """With these in no joint block."""
        plan = self
        for block in self.joint_blocks:
            rest = np.flatnonzero(~np.isin(block.coordinates, coordinates))
            if not len(rest):
                plan = plan.with_block(block)
            elif len(rest) < len(block.coordinates):
                kernel, metric = replace(block.kernel, step=None), restricted(block.metric, rest)
                smaller = replace(block, coordinates=block.coordinates[rest], metric=metric, mixture=None)
                plan = plan.with_block(block, replace(smaller, kernel=kernel))
        return plan

    def keeping(self, coordinates: Indices) -> Plan:
        """Recentring leaves these as they are from now on, so that what is fitted in them stays valid."""
        recentring = self.target.recentring and self.target.recentring.keeping(coordinates)
        return replace(self, target=replace(self.target, recentring=recentring))

    def noting(self, note: str) -> Plan:
        return self if note in self.notes else replace(self, notes=(*self.notes, note))

    def in_coordinates(self, target: Target, move: Callable[[Floats], Floats]) -> Plan:
        """For the same distribution in other coordinates, to which `move` takes rows of positions."""
        names = [name for name in POSITIONS if getattr(self, name) is not None]
        rows, moved = move(np.concatenate([getattr(self, name) for name in names])), {}
        for name in names:
            moved[name], rows = np.split(rows, [len(getattr(self, name))])
        plan = replace(self, target=target, **moved)  # type: ignore[arg-type]

        def with_moved_modes(block: Block) -> Block:
            return replace(block, mixture=block.mixture and block.mixture.moved(block.coordinates, move))

        return plan.with_each(with_moved_modes)
