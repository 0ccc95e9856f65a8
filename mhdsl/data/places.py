"""Where each element of a dataset came from. Holds no cells, and can be pickled."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

from mhdsl.data.columns import Integers, Origin
from mhdsl.data.dataset import element_name


@dataclass(frozen=True)
class Stack:
    """The rows of one or more origins, end to end."""

    origins: Sequence[Origin]
    starts: Sequence[int] = (0,)

    def cite(self, row: int) -> str:
        which = bisect.bisect_right(self.starts, row) - 1
        return self.origins[which].cite(row - self.starts[which])


@dataclass(frozen=True)
class Places:
    stacks: dict[str, Stack] = field(default_factory=dict)
    # For a variable joined with `by`: each group's label, and its row in the stack or -1.
    joins: dict[str, tuple[Sequence[object], Integers]] = field(default_factory=dict)

    def __call__(self, name: str, index: tuple[int, ...]) -> str:
        element, row = element_name(name, index), index[0] if index else 0
        if name in self.joins and index:
            labels, rows = self.joins[name]
            element = f"{name}[{', '.join(map(str, (labels[row], *(i + 1 for i in index[1:]))))}]"
            row = int(rows[row])
        return element + (self.stacks[name].cite(row) if name in self.stacks and row >= 0 else "")
