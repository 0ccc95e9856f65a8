"""One small plot, apart from how it is drawn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# Okabe and Ito's colours, which colour-blind readers can tell apart.
CHAIN_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#999999")
MAIN, ALARM, INK = CHAIN_COLOURS[0], "#d62700", "#222222"
MARGIN = 0.04


@dataclass(frozen=True)
class Mark:
    """A line is broken at each NaN. An area lies between its line and zero, and a band within its line."""

    kind: Literal["line", "area", "band", "points"]
    x: NDArray[Any]
    y: NDArray[Any]
    colour: str = MAIN
    opacity: float = 1.0
    width: float = 1.0


@dataclass(frozen=True)
class Panel:
    title: str
    marks: Sequence[Mark]
    x_label: str = ""
    y_label: str = ""
    y_ticks: bool = True
    x_names: Sequence[str] = ()  # to show at x = 1, 2, ... in place of numbers

    def limits(self, axis: Literal["x", "y"]) -> tuple[float, float]:
        values = np.concatenate([[], *(getattr(mark, axis) for mark in self.marks)])
        if axis == "y" and any(mark.kind == "area" for mark in self.marks):
            values = np.append(values, 0)
        if axis == "x" and self.x_names:
            return 0.5, len(self.x_names) + 0.5
        values = drawable(values)
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        margin = MARGIN * (high - low) if resolvable(low, high) else max(abs(low) * MARGIN, 1e-3)
        return low - margin, high + margin


def drawable(values: NDArray[Any]) -> NDArray[Any]:
    """Those that are finite, with room left for arithmetic."""
    return np.asarray(values[np.abs(values) < 1e150], float)


def resolvable(low: float, high: float) -> bool:
    """Whether floating point can divide this range into many steps."""
    return high - low > max(1e-12 * abs(low), 1e-150)


def uprights(x: NDArray[Any], low: NDArray[Any], high: NDArray[Any], **style: Any) -> Mark:
    """A vertical stroke at each x."""
    gaps = np.full(len(x), np.nan)
    return Mark("line", np.repeat(x, 3), np.column_stack([low, high, gaps]).ravel(), **style)
