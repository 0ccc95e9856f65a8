"""A move made from a plug-in's proposal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba.core.errors import NumbaError

from mhdsl.errors import Error
from mhdsl.sampling.native.machine import Entry
from mhdsl.sampling.native.points import try_whitened
from mhdsl.sampling.native.state import Chain, Random
from mhdsl.target import DENSITY, Floats

Propose = Callable[[Floats, Floats, float, Random], float]


class _PluginMove(Entry[Chain]):
    name: str

    def _compile(self) -> Any:
        # A plug-in may allocate arrays, and its code is not ours to cache.
        try:
            return numba.cfunc(numba.void(Chain.record), error_model="numpy")(self.function)
        except NumbaError as error:
            raise Error(f"Numba cannot compile the proposal of the kernel `{self.name}`:\n{error}") from error


def proposal_move(name: str, propose: Propose) -> Entry[Chain]:
    compiled_propose = numba.njit(error_model="numpy")(getattr(propose, "py_func", propose))

    def move(chain: Chain) -> None:
        current = numba.carray(chain.current.whitened, chain.free)
        candidate = numba.carray(chain.candidate.whitened, chain.free)
        for i in range(chain.free):
            candidate[i] = current[i]
        log_hastings = compiled_propose(current, candidate, chain.dial[0], chain.random)
        chain.acceptance = try_whitened(chain, log_hastings, DENSITY)

    result = _PluginMove(move, Chain)
    result.name = name
    return result
