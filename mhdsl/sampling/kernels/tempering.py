"""Tempered targets, and the kernel that moves a chain's replicas and swaps their positions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mhdsl.sampling.native.entries import Entry
from mhdsl.sampling.native.layout import Integers, Struct, pointer, struct
from mhdsl.sampling.target import Floats, Target

EXCHANGE = Entry("kernels.compiled.tempering", "exchange")
_TEMPERED_DENSITY = Entry("kernels.compiled.tempering", "tempered_density")


@struct
class LadderState(Struct):
    replicas: Integers  # chains, the coldest first
    count: int


def tempered(target: Target, inverse_temperature: float, center: Floats, spread: Floats) -> Target:
    """target^β reference^(1 - β), for a normal reference. It needs the target to outlive it."""
    header = target.density.address, pointer(target.data), target.size, inverse_temperature
    return replace(target, density=_TEMPERED_DENSITY, data=np.concatenate((header, center, spread)))
