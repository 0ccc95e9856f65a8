"""What the morphed density is handed: its data, and its further modes."""

from __future__ import annotations

from mhdsl.sampling.native.layout import Doubles, Struct, struct

PLACE = 3  # leave β in `gradient`, and return the log Jacobian
INVERT = 4  # return the s for which f(s) is the first coordinate


@struct
class Wrapping(Struct):
    """The morphed target's data."""

    density: int  # of the original target
    data: Doubles
    scratch_size: int
    size: int
    dimension: int
    b: float  # 0 for no exponential map
    r: float
    p: float  # 0 for no polynomial map
    center: Doubles
    dense: int
    rows: Doubles  # of the scale, or its diagonal if it is not dense
    columns: Doubles
    log_volume: float
