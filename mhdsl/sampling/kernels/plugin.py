"""A move made from a plug-in's proposal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba as _numba

from mhdsl.errors import Error
from mhdsl.machine.building import callback, register
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.lowering import numba_type
from mhdsl.sampling.native.points import try_whitened
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Chain, Random
from mhdsl.sampling.target import DENSITY, Floats

numba: Any = _numba  # its annotations describe Python, and this code is compiled
Propose = Callable[[Floats, Floats, float, Random], float]


class PluginMove(Entry):
    def __init__(self, name: str, propose: Propose) -> None:
        super().__init__("kernels.plugin", name)
        self._propose = propose

    def _load(self) -> Any:
        register(normal, uniform)
        propose = numba.njit(error_model="numpy")(getattr(self._propose, "py_func", self._propose))

        def move(chain: Chain) -> None:
            current = numba.carray(chain.current.whitened, chain.free)
            candidate = numba.carray(chain.candidate.whitened, chain.free)
            for i in range(chain.free):
                candidate[i] = current[i]
            log_hastings = propose(current, candidate, chain.dial[0], chain.random)
            chain.acceptance = try_whitened(chain, log_hastings, DENSITY)

        # A plug-in may allocate arrays, and its code is not ours to cache.
        try:
            return callback(move, numba.void(numba_type("Chain")))
        except numba.NumbaError as error:
            raise Error(f"Numba cannot compile the proposal of the kernel `{self.name}`:\n{error}") from error
