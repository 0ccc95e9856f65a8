"""How wide TeX sets a formula, in ems of Computer Modern. An estimate that is seldom too small."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

SCRIPT = 0.76  # the size of a subscript, whose letters are wide for their height
_TOKEN = re.compile(
    r"\\(?:begin|end)\{cases\}|\\(?:text|texttt|mathrm|operatorname)\{[^{}]*\}|\\[a-zA-Z]+|\\.|\S"
)
_OPERATORS = {"+", "-", "=", "<", ">", r"\le", r"\ge", r"\ne", r"\sim", r"\approx", r"\times", r"\to", r"\in"}
_WIDTHS = {
    **dict.fromkeys("()[]|,.:'ijl", 0.39),
    **dict.fromkeys(("m", "w", r"\mid", r"\cdot", r"\sqrt"), 0.9),
    **dict.fromkeys((r"\quad", r"\infty", "M", "W"), 1.05),
    **dict.fromkeys((r"\left", r"\right", r"\,", r"\;"), 0.17),
    **dict.fromkeys((r"\log", r"\exp", r"\det", r"\sin", r"\cos", r"\tan", r"\ldots"), 1.6),
    **dict.fromkeys((r"\min", r"\max", r"\sinh", r"\cosh", r"\tanh"), 2.1),
    **dict.fromkeys((r"\sum", r"\prod", r"\int"), 1.3),
    "\x01": 0.0, "\x02": 0.0, "\x03": 0.0,
}  # fmt: skip


@lru_cache(4096)
def latex_width(latex: str) -> float:
    return _row(iter(_TOKEN.findall(latex)), is_script=False)[0]


def _row(tokens: Iterator[str], is_script: bool) -> tuple[float, str]:
    """The width up to the end of a group or a cell, and the token that ended it."""
    total = script = 0.0
    for token in tokens:
        if token in ("}", "&", "\\\\", r"\end{cases}"):
            return total + script, token
        if token in ("_", "^"):  # one stands over the other
            script = max(script, SCRIPT * _item(next(tokens, ""), tokens, is_script=True))
        else:
            total, script = total + script + _item(token, tokens, is_script), 0.0
    return total + script, ""


def _cells(tokens: Iterator[str], is_script: bool) -> list[float]:
    cells = [_row(tokens, is_script)]
    while cells[-1][1] in ("&", "\\\\"):
        cells.append(_row(tokens, is_script))
    return [width for width, _ in cells]


def _item(token: str, tokens: Iterator[str], is_script: bool) -> float:
    if token == "{":
        return _row(tokens, is_script)[0]
    if token == r"\frac":
        return 0.25 + max([_item(next(tokens), tokens, is_script) for _ in range(2)])
    if token == r"\substack":
        next(tokens)
        return max(_cells(tokens, is_script))
    if token == r"\begin{cases}":
        cells = _cells(tokens, is_script)
        return 2.2 + max(cells[::2]) + max(cells[1::2])
    if token.endswith("}") and "{" in token:
        return (0.53 if "texttt" in token else 0.46) * len(token.partition("{")[2])
    if token in _OPERATORS:
        return 0.8 if is_script else 1.25
    return _WIDTHS.get(token, 0.85 if token.lstrip("\\")[:1].isupper() else 0.52)
