"""What a Python function refers to, which is what must be compiled or exported along with it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def references(function: Callable[..., Any]) -> dict[str, Any]:
    """The values of the names that it takes from its surroundings."""
    found = inspect.getclosurevars(function)
    return {**found.globals, **found.nonlocals}


def reached_from(*roots: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The roots, and each Python function that they name, directly or through one another."""
    reached = list(roots)
    for function in reached:  # it grows meanwhile
        for value in references(function).values():
            if inspect.isfunction(value) and value not in reached:
                reached.append(value)
    return reached
