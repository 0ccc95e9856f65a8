"""A compiled target seen through a morph. One C function serves every model and every morph."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from mhdsl.codegen.morph_data import INVERT, PLACE, Wrapping
from mhdsl.errors import Error
from mhdsl.machine.loading import Code, Function
from mhdsl.sampling import evaluate
from mhdsl.sampling.morph import Morph, MorphedTarget
from mhdsl.sampling.native.entries import installed
from mhdsl.sampling.native.layout import pointer
from mhdsl.sampling.target import Floats, Target


@functools.cache
def _density() -> Function:
    def build() -> Code:
        from mhdsl.codegen.morphed_density import build

        return build()

    return installed(
        "morphed", build, "codegen/morph_data.py", "codegen/morphed_density.py", "transforms/radial.py"
    )


class _Maps:
    """The morphed density's code and data, and the maps between γ and β."""

    def __init__(self, target: Target, morph: Morph) -> None:
        self._original, self._center = target, morph.center_in(target.dimension)
        scale = morph.scale_in(target.dimension)
        self._scale, self._transposed = np.array(scale, order="C"), np.array(scale.T, order="C")
        wrapping = Wrapping(
            density=target.density.address,
            data=pointer(target.data),
            scratch_size=target.scratch_size,
            size=target.size,
            dimension=target.dimension,
            b=morph.b or 0,
            r=morph.r or 0,
            p=morph.p or 0,
            center=pointer(self._center),
            dense=scale.ndim == 2,
            rows=pointer(self._scale),
            columns=pointer(self._transposed),
            log_volume=morph.log_volume(target.dimension),
        )
        data = np.frombuffer(bytes(wrapping)).copy()
        scratch_size = target.scratch_size + 2 * target.size
        self.wrapped = replace(target, density=_density(), data=data, scratch_size=scratch_size)

    def to_original(self, gammas: Floats) -> tuple[Floats, Floats]:
        wrapped = self.wrapped
        log_jacobians, betas = evaluate.at_rows(wrapped, wrapped.settings, gammas, PLACE, wrapped.size)
        return betas, log_jacobians

    @np.errstate(all="ignore")  # prior draws may be wild
    def from_original(self, betas: Floats) -> Floats:
        wrapped, scale, gammas = self.wrapped, self._scale, np.array(betas, np.float64)
        offsets = gammas[:, : wrapped.dimension] - self._center
        images = np.linalg.solve(scale, offsets.T).T if scale.ndim == 2 else offsets / scale
        lengths = gammas[:, 0] = np.hypot.reduce(np.abs(images), axis=1)
        radii, _ = evaluate.at_rows(wrapped, wrapped.settings, gammas, INVERT, 0)
        gammas[:, : wrapped.dimension] = images * (radii / np.where(lengths > 0, lengths, 1.0))[:, None]
        return gammas


def morphed(target: Target, morph: Morph) -> MorphedTarget:
    """The density of γ, which the morph takes to the target's position β. Its `maps` go both ways."""
    if target.proposals:
        raise Error("a morph mixes all the coordinates, so it cannot be combined with `propose`")
    maps = _Maps(target, morph)
    explain = target.explain
    changes: dict[str, Any] = {
        "starts": maps.from_original(target.starts),
        "mode_starts": None if target.mode_starts is None else maps.from_original(target.mode_starts),
        "cost": target.cost + 20,
        "parts": None,
        "recentring": None,
        "labelled": None,
        "neighbours": (),
        "mixed": np.arange(target.size) if len(target.mixed) else target.mixed,
        "explain": explain and (lambda gamma: explain(maps.to_original(gamma[None])[0][0])),
    }
    return MorphedTarget(**vars(maps.wrapped) | changes, morph=morph, maps=maps)
