"""The functions of a generated module. Blocks that differ only in their numbers share one.

A block is a comment and then lines that stand alone: they use the function's arguments and add to `total`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from mhdsl.codegen.loops import Lines, indented

ARGUMENTS = "position, gradient, data, settings, scratch, mode"
LONGEST_FUNCTION = 250  # lines; LLVM takes more than linear time in the length of a function
FEWEST_SHARING = 8  # blocks; a call costs about 2 ns, and hides the numbers from the optimiser
# An offset into an array, or a float. Lengths and strides stay constants, so that loops vectorise as well.
_NUMBER = re.compile(r"((?<=\[)-?\d+(?!\d| \*)|(?<![\w.])\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+))")


def function(name: str, body: Lines, more: Sequence[str] = ()) -> Lines:
    """It has a density's arguments, and then `more`."""
    arguments = ", ".join([f"{ARGUMENTS}: int", *more])
    return ["", "", f"def {name}({arguments}) -> float:", *indented(body)]


class Definitions:
    """The functions that one long function calls."""

    def __init__(self, name: str) -> None:
        self.name, self.count = name, 0
        self.lines: Lines = []

    def run(self, blocks: Sequence[Lines]) -> Lines:
        """A few lines that run the blocks in order."""
        parts: list[Lines] = [[]]
        for block in self._shared(blocks):
            if parts[-1] and len(parts[-1]) + len(block) > LONGEST_FUNCTION:
                parts.append([])
            parts[-1] += block
        return parts[0] if len(parts) == 1 else [_call(self._define(part)) for part in parts]

    def _define(self, body: Lines, more: Sequence[str] = ()) -> str:
        self.count += 1
        name = f"{self.name}_part{self.count}"
        self.lines += function(name, ["total = 0.0", *body, "return total"], more)
        return name

    def _shared(self, blocks: Sequence[Lines]) -> list[Lines]:
        alike: dict[tuple[str, ...], dict[int, list[str]]] = {}
        for place, (_, *body) in enumerate(blocks):
            pieces = _NUMBER.split("\n".join(body))
            alike.setdefault(tuple(pieces[::2]), {})[place] = pieces[1::2]
        result = list(blocks)
        for texts, numbers in alike.items():
            if len(numbers) >= FEWEST_SHARING:
                holes, parameters = _generalised(list(numbers.values()))
                shared = "".join(text + hole for text, hole in zip(texts, [*holes, ""], strict=True))
                name = self._define(shared.splitlines(), list(parameters))
                for row, place in enumerate(numbers):
                    result[place] = [blocks[place][0], _call(name, *(c[row] for c in parameters.values()))]
        return result


def _call(name: str, *more: str) -> str:
    return f"total += {name}({', '.join([ARGUMENTS, *more])})"


def _generalised(rows: Sequence[Sequence[str]]) -> tuple[list[str], dict[str, Sequence[str]]]:
    """What to write in place of each column of numbers, and the column that each parameter stands for."""
    holes: list[str] = []
    parameters: dict[str, Sequence[str]] = {}
    known: dict[tuple[object, ...], tuple[str, int]] = {}
    for column in zip(*rows, strict=True):
        if len(set(column)) == 1:
            holes.append(column[0])
            continue
        # Offsets that move in step share a parameter, which tells LLVM how far apart they are.
        is_offset = column[0].lstrip("-").isdigit()
        first = int(column[0]) if is_offset else 0
        pattern = tuple(int(text) - first for text in column) if is_offset else column
        if pattern not in known:
            known[pattern] = f"k{len(known)}", first
            parameters[f"k{len(parameters)}: {'int' if is_offset else 'float'}"] = column
        name, base = known[pattern]
        holes.append(name if first == base else f"{name} + {first - base}".replace("+ -", "- "))
    return holes, parameters
