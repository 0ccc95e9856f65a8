"""A recurrence as one loop over turns. Its state is what its steps write: numbers, vectors or matrices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.ir.steps import Loop, Rows, Step

RESTS = -1


class Member(NamedTuple):
    """A step of a scan. In a turn it runs one of its `outer` rows, with the whole of its `inner` loops."""

    step: Step
    outer: Rows
    inner: tuple[Loop, ...]
    rows: NDArray[np.intp]  # for each turn, the number of an outer row, or RESTS


@dataclass(frozen=True, eq=False)
class Scan:
    members: tuple[Member, ...]  # in the order in which they run, within a turn

    @property
    def turns(self) -> int:
        return len(self.members[0].rows)


def steps_of(part: Step | Scan) -> list[Step]:
    return [member.step for member in part.members] if isinstance(part, Scan) else [part]
