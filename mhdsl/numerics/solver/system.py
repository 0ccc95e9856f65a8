"""What the compiler writes for each system, in place of this file.

The two functions have the signature in `sampling.target`. Their position is the state and then the constants.
"""

from __future__ import annotations

from collections.abc import Sequence

from mhdsl.machine.instructions import Doubles as Doubles

Table = Sequence[float]

STATES = 1  # of one subject
CONSTANTS = 1  # the parts of one subject's rates that do not change with time
SCRATCH_SIZE = 1
RATES_AT, SWITCH_AT = 0, 0  # where in scratch the mode VALUES leaves the results
IS_EXACT = False  # linear, with constant coefficients between switches
IS_FORCED = False  # the rates read the time, and not just through switches
HAS_SWITCHES = False
HAS_UNKNOWN_TIMES = False  # of the start, a jump, a switch or a reading


def _system(
    position: Doubles, gradient: Doubles, data: Doubles, settings: Doubles, scratch: Doubles, mode: int
) -> float:
    """The rates. Its gradient is that of their sum, weighted by the seeds in its settings."""
    raise NotImplementedError


def next_switch(
    position: Doubles, gradient: Doubles, data: Doubles, settings: Doubles, scratch: Doubles, mode: int
) -> float:
    """The first switch after the moment in its settings. Its gradient is weighted by the first seed."""
    raise NotImplementedError
