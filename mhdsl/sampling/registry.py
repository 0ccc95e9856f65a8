"""The kernels by name, and how a plug-in adds one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mhdsl.errors import Error, did_you_mean
from mhdsl.sampling.native.entries import Entry, hamiltonian, independence, no_u_turn, random_walk

if TYPE_CHECKING:
    from mhdsl.sampling.kernels.plugin import Propose

SLOWEST_PACE = 200


@dataclass(frozen=True)
class Kernel:
    """A move, and what warm-up must know to tune it. The functions take the number of coordinates."""

    name: str
    move: Entry
    aim: Callable[[int], float] | None  # the acceptance rate to tune the step for; None if it has no step
    first_step: Callable[[int], float]
    pace: Callable[[int], int] = lambda _: 1  # transitions that make a fairly new draw
    largest_step: float = 1e100
    needs_gradient: bool = False
    has_length: bool = False  # of a trajectory, which warm-up sets
    statistics: tuple[str, ...] = ()  # beyond those that every kernel has
    companion: Entry | None = None  # an untuned move made before each step


RANDOM_WALK = Kernel(
    "rwm",
    random_walk,
    aim=lambda free: 0.234 + 0.206 / free,  # the optimal rates in one dimension and in many
    first_step=lambda free: 2.38 / math.sqrt(free),
    pace=lambda free: min(2 + 3 * free, SLOWEST_PACE),
)
# A leapfrog step is an angle, and past these the kernels would turn too far in one.
MALA = Kernel(
    "mala",
    hamiltonian,
    aim=lambda _: 0.574,
    first_step=lambda _: 0.7,
    pace=lambda free: math.ceil(2 * free ** (1 / 3)),
    largest_step=1.5,
    needs_gradient=True,
    statistics=("energy",),
)
HMC = replace(MALA, name="hmc", aim=lambda _: 0.88, pace=lambda _: 1, largest_step=2.6, has_length=True)
NUTS = Kernel(
    "nuts",
    no_u_turn,
    aim=lambda _: 0.8,
    first_step=lambda _: 0.5,
    largest_step=0.8,
    needs_gradient=True,
    statistics=("energy", "tree_depth"),
)
WALK_AND_LEAP = replace(RANDOM_WALK, name="rwm with independence proposals", companion=independence)
# Warm-up adds the ladder, and gives the coldest rung a gradient kernel where it can.
TEMPERING = replace(RANDOM_WALK, name="tempering")

_BUILT_IN = {kernel.name: kernel for kernel in (RANDOM_WALK, MALA, HMC, NUTS, TEMPERING)}
_registered: dict[str, Kernel] = {}


def __getattr__(name: str) -> Any:
    """`normal` and `uniform`, for plug-ins. They import Numba, so they wait to be asked for."""
    if name not in ("normal", "uniform"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mhdsl.sampling.native import random

    return getattr(random, name)


def register(name: str, propose: Propose, acceptance: float | None = None) -> None:
    """Add a Metropolis-Hastings kernel.

    `propose(current, candidate, step, random)` fills the array `candidate` and returns the log Hastings
    ratio, log q(current | candidate) - log q(candidate | current). Numba compiles it, and it draws with
    `normal(random)` and `uniform(random)`. Warm-up centres and scales the coordinates so that the target is
    roughly standard normal, and tunes `step` for the `acceptance` rate; with none, `step` is 1.
    """
    from mhdsl.sampling.kernels.plugin import PluginMove

    if name == "auto" or name in _BUILT_IN:
        raise Error(f"`{name}` is a built-in kernel, and cannot be replaced")
    if acceptance is not None and not 0 < acceptance < 1:
        raise Error(f"`acceptance` must lie between 0 and 1, not {acceptance!r}")
    aim = None if acceptance is None else lambda _: acceptance
    _registered[name] = Kernel(name, PluginMove(name, propose), aim, lambda _: 1.0, RANDOM_WALK.pace)


def kernel_named(name: str) -> Kernel:
    if name not in (names := ["auto", *_BUILT_IN, *_registered]):
        hint = did_you_mean(str(name), names)
        raise Error(f"there is no kernel `{name}`; the kernels are {', '.join(names)}", hint=hint)
    return _BUILT_IN.get(name) or _registered[name]
