"""The kernels by name, and how a plug-in adds one."""

from __future__ import annotations

from collections.abc import Callable

from mhdsl.errors import Error, did_you_mean
from mhdsl.sampling.kernels.base import Kernel
from mhdsl.sampling.kernels.hamiltonian import HMC, MALA
from mhdsl.sampling.kernels.nuts import NUTS
from mhdsl.sampling.kernels.walks import RANDOM_WALK, Walk
from mhdsl.sampling.native.random import normal as normal
from mhdsl.sampling.native.random import uniform as uniform

AUTOMATIC = "auto", "tempering"  # under these names, warm-up looks for a better kernel than the walk
_BUILT_IN: dict[str, Kernel] = dict.fromkeys(AUTOMATIC, RANDOM_WALK)
_BUILT_IN |= {kernel.name: kernel for kernel in (RANDOM_WALK, MALA, HMC, NUTS)}
_registered: dict[str, Kernel] = {}


def register(name: str, propose: Callable[..., float], acceptance: float | None = None) -> None:
    """Add a Metropolis-Hastings kernel.

    `propose(current, candidate, step, random)` fills the array `candidate` and returns the log Hastings
    ratio, log q(current | candidate) - log q(candidate | current). Numba compiles it, and it draws with
    `normal(random)` and `uniform(random)`. Warm-up centres and scales the coordinates so that the target is
    roughly standard normal, and tunes `step` for the `acceptance` rate; with none, `step` is 1.
    """
    from mhdsl.sampling.kernels.plugin import PluginEntry  # it imports Numba

    if name in _BUILT_IN:
        raise Error(f"`{name}` is a built-in kernel, and cannot be replaced")
    if acceptance is not None and not 0 < acceptance < 1:
        raise Error(f"`acceptance` must lie between 0 and 1, not {acceptance!r}")
    kernel = Walk(name=name, entry=PluginEntry(name, propose), acceptance=acceptance)
    _registered[name] = kernel.fixed_at(1.0) if acceptance is None else kernel


def kernel_named(name: str) -> Kernel:
    if name not in (names := [*_BUILT_IN, *_registered]):
        hint = did_you_mean(str(name), names)
        raise Error(f"there is no kernel `{name}`; the kernels are {', '.join(names)}", hint=hint)
    return _BUILT_IN.get(name) or _registered[name]
