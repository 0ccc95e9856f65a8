"""Kernels that step one coordinate at a time: for integers, and along hard constraints, jumps and spikes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mhdsl.sampling import tuning
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Doubles, Struct, struct
from mhdsl.sampling.native.memory import Memory
from mhdsl.sampling.target import Floats, Indices, Spikes, Target

LONGEST_STEP = 1e15  # doubles hold whole numbers exactly a little beyond this
_SWEEP = Entry("kernels.compiled.gibbs", "sweep")
_SPIKE_SWEEP = Entry("kernels.compiled.spikes", "spike_sweep")


@struct
class SweepState(Struct):
    steps: int  # one for each coordinate
    ranges: Doubles
    has_followers: int
    followers: Doubles


@dataclass(frozen=True, kw_only=True)
class Gibbs(Kernel):
    """Metropolis within Gibbs. Each table has a row for each coordinate."""

    ranges: Floats  # of an integer: its lowest start, and how far above that the highest is
    followers: Floats | None = None  # how the position moves with it; with its logarithm, for an integer
    acceptance: float = tuning.GIBBS_ACCEPTANCE
    name: str = "metropolis"
    entry: Entry = _SWEEP
    largest_step: float = LONGEST_STEP
    uses_metric: bool = False

    @staticmethod
    def over(target: Target, coordinates: Indices, steps: Floats) -> Gibbs:
        seen = np.nan_to_num(target.starts[:, coordinates], posinf=0, neginf=0).round()
        seen = seen if len(seen) else np.zeros((1, len(coordinates)))
        ranges = np.column_stack((seen.min(0), np.maximum(np.ptp(seen, axis=0), 1.0)))
        smallest = np.where(coordinates < target.dimension, 1 / LONGEST_STEP**2, 1.0)
        return Gibbs(ranges=ranges, step=steps, smallest_step=smallest)

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        followers = None if self.followers is None else memory.shared(self.followers)
        return SweepState(steps, memory.shared(self.ranges), followers is not None, followers)

    def target_acceptance(self, count: int) -> float:
        return self.acceptance

    def pace(self, count: int) -> int:
        return tuning.GIBBS_PACE


@struct
class SpikeState(Struct):
    sweep: SweepState
    centers: Doubles
    widths: Doubles
    reaches: Doubles
    partners: Doubles


@dataclass(frozen=True, kw_only=True)
class SpikeGibbs(Gibbs):
    """The same, with jumps into and out of each coordinate's spike."""

    spikes: Spikes
    partners: Floats  # for each pair of coordinates, how the second may move with the first
    entry: Entry = _SPIKE_SWEEP

    def state(self, target: Target, count: int, steps: int, memory: Memory) -> Struct:
        tables = self.spikes.centers, self.spikes.widths, self.spikes.reaches, self.partners
        return SpikeState(super().state(target, count, steps, memory), *map(memory.shared, tables))
