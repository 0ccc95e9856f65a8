"""Where a formula may be broken into lines. Marks are put in as it is written, and never within brackets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

# From the best place for a break to the worst. Each stands before a space, and users' text holds none.
CLAUSE, TERM, FACTOR = MARKS = "\x01", "\x02", "\x03"
_UNMARKED = dict.fromkeys(map(ord, MARKS))


def unbroken(text: str) -> str:
    return text.translate(_UNMARKED)


def chunks(text: str) -> list[str]:
    """The stretches that cannot be broken."""
    return re.split(f"[{''.join(MARKS)}]", text)


def filled(text: str, room: float, hang: float, width: Callable[[str], float]) -> list[tuple[str, str]]:
    """Each line, with the mark at which it began. Those after the first have less room, by `hang`."""

    def runs(mark: str, run: str, finer: tuple[str, ...]) -> Iterator[tuple[str, str]]:
        """A run is taken apart only if it would not fit on a line of its own."""
        if not finer or width(unbroken(run)) <= room - hang:
            yield mark, unbroken(run)
            return
        for place, part in enumerate(run.split(finer[0])):
            yield from runs(finer[0] if place else mark, part, finer[1:])

    found = list(runs("", text, MARKS))
    lines: list[tuple[str, str]] = []
    used = 0.0
    for place, (mark, run) in enumerate(found):
        # A term that is broken between its factors shares its lines with no other term.
        beside = found[max(place - 1, 0)][0], found[min(place + 1, len(found) - 1)][0]
        stands_apart = mark == TERM and FACTOR in beside and run.startswith((" + ", " - "))
        used += width(run)
        if lines and ((used <= room and not stands_apart) or not lines[-1][1].strip()):
            lines[-1] = lines[-1][0], lines[-1][1] + run
        else:
            used = width(run) + (hang if lines else 0) + (width("+ ") if mark == FACTOR else 0)
            lines.append((mark, run))
    return lines
