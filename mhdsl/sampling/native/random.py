"""Random numbers that inline: xoshiro256++ (Blackman and Vigna) and a ziggurat (Marsaglia and Tsang)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mhdsl.machine.instructions import Doubles
from mhdsl.sampling.native.state import Random
from mhdsl.sampling.target import Floats

LAYERS = 256
TAIL_START = 3.6541528853610088  # makes that many layers of equal area end exactly at the top
ULP = 2.0**-53
unsigned: Any = np.uint64
signed: Any = np.int64


def _layer_edges() -> Floats:
    height = math.exp(-(TAIL_START**2) / 2)
    area = TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(TAIL_START / math.sqrt(2))
    edges = [area / height, TAIL_START]
    while len(edges) < LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


EDGES = _layer_edges()
HEIGHTS = np.exp(-(EDGES**2) / 2)


def _bits(random: Random) -> int:
    a, b = random.a, random.b
    total = a + random.d
    c, d = random.c ^ a, random.d ^ b
    random.a, random.b = a ^ d, b ^ c
    random.c = c ^ (b << unsigned(17))
    random.d = (d << unsigned(45)) | (d >> unsigned(19))
    result: int = signed(((total << unsigned(23)) | (total >> unsigned(41))) + a)
    return result


def uniform(random: Random) -> float:
    """On (0, 1), ends excluded."""
    return (((_bits(random) >> 11) & (2**53 - 1)) | 1) * ULP


def _normal_beyond(random: Random, layer: int, x: float) -> float:
    """A point outside its layer's core: from the tail, or in the wedge. NaN if it is rejected."""
    if layer > 0:
        height = HEIGHTS[layer] + uniform(random) * (HEIGHTS[layer + 1] - HEIGHTS[layer])
        return x if height < math.exp(-0.5 * x * x) else math.nan
    while True:
        excess = -math.log(uniform(random)) / TAIL_START
        if excess * excess < -2 * math.log(uniform(random)):
            return math.copysign(TAIL_START + excess, x)


def normal(random: Random) -> float:
    """Standard normal."""
    while True:
        bits = _bits(random)
        layer = bits & (LAYERS - 1)
        x: float = (bits >> 10) * ULP * EDGES[layer]
        if abs(x) < EDGES[layer + 1]:
            return x
        x = _normal_beyond(random, layer, x)
        if x == x:
            return x


def fill_normal(random: Random, vector: Doubles, count: int) -> None:
    for i in range(count):
        vector[i] = normal(random)
