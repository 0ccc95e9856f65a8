"""A transition made from a plug-in's proposal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba as _numba

from mhdsl.errors import Error
from mhdsl.machine.building import callback, register
from mhdsl.machine.instructions import shifted
from mhdsl.numerics.vectors import add_scaled, copy
from mhdsl.sampling.kernels.walks import WalkState
from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.lowering import declare_casts, numba_type
from mhdsl.sampling.native.points import adapt, begin_candidate, displace, metropolis, step_at, whiten
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Chain, Metric

numba: Any = _numba  # its annotations describe Python, and this code is compiled


class PluginEntry(Entry):
    def __init__(self, name: str, propose: Callable[..., float]) -> None:
        super().__init__(propose)
        self.name = name

    def _load(self) -> Any:
        register(normal, uniform)
        declare_casts()
        propose = numba.njit(error_model="numpy")(getattr(self.source, "py_func", self.source))

        def move(state: WalkState, metric: Metric, chain: Chain) -> None:
            step, count = step_at(state.step), metric.count
            old, new = state.whitened, shifted(state.whitened, count)
            whiten(chain, metric, chain.current.position, old)
            copy(new, old, count)
            current, candidate = numba.carray(old, count), numba.carray(new, count)
            log_hastings = propose(current, candidate, step.size, chain.random)
            add_scaled(new, -1.0, old, count)
            displace(chain, metric, begin_candidate(chain), 1.0, new)
            adapt(chain, step, metropolis(chain, log_hastings))

        # A plug-in may allocate arrays, and its code is not ours to cache.
        try:
            return callback(move, numba.void(*map(numba_type, ("WalkState", "Metric", "Chain"))))
        except numba.NumbaError as error:
            raise Error(f"Numba cannot compile the proposal of the kernel `{self.name}`:\n{error}") from error
