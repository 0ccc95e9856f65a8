"""Names for the parts of a formula that is too wide."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container

from sympy import Expr, Symbol

from mhdsl.derivation.breaking import unbroken
from mhdsl.derivation.nodes import Defining, Listed, Part, is_index
from mhdsl.derivation.notation import Text
from mhdsl.ir.indexed import parts_of, symbols_of

# To be named, a part must be this share of what is too wide. One that is not a sum or a list counts for less.
SMALLEST_PART, OTHER_PARTS = 0.06, 0.4


class Parts:
    def __init__(self, notation: Text, taken: Container[str]) -> None:
        self.written: list[tuple[Expr, str]] = []  # each part of the latest formula, with its text
        self.names: dict[Expr, Expr] = {}
        self._width, self._undefined = notation.width, list[Expr]()
        self._unused = (name for number in itertools.count(1) if (name := f"A{number}") not in taken)

    def shorten(self, chunk: str) -> bool:
        """Give a name to a part of some text that was just written. A sum or a list is best."""
        width, bare = self._width, re.sub(r"^(\s|[-+=/·]|\\,|\\cdot)*", "", chunk)
        best, merit = None, width(chunk) * SMALLEST_PART
        for node, text in self.written:
            size = width(text) * (1 if node.is_Add or isinstance(node, Listed) else OTHER_PARTS)
            if size > merit and (flat := unbroken(text).lstrip("-")) in bare and flat != bare.rstrip(", "):
                best, merit = node, size
        if best is not None and best not in self.names:
            indices = (part for part in parts_of(best) if part in symbols_of(best) and is_index(part))
            self.names[best] = Part(Symbol(next(self._unused)), *dict.fromkeys(indices))
            self._undefined.append(best)
        return best is not None

    def definitions(self) -> list[tuple[Expr, Expr]]:
        """Each name that has not been defined yet, and what it stands for."""
        nodes, self._undefined = self._undefined, []
        return [(self.names[node], Defining(node)) for node in nodes]
