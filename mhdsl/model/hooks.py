"""What a model needs from the layers above it. `workflow.plugins` fills this in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mhdsl.ir.equations import Solver, System

# There is one solver of differential equations, the compiled one, and the evaluator uses it too.
write_solver: Callable[[System], Solver]
