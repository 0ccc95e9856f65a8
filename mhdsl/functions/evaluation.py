"""Helpers for evaluating primitives on numbers."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from mpmath.libmp import prec_to_dps
from sympy import Expr

from mhdsl.functions.primitive import Primitive


def scipy_special() -> Any:
    """`scipy.special`, imported on first use because it is slow to load."""
    import scipy.special

    return scipy.special


def quietly(function: Callable[..., Any]) -> Any:
    """An `on_arrays` method that gives infinities and NaN without a warning."""
    return staticmethod(np.errstate(all="ignore")(function))


def by_kernel(kernel: str, *arguments: Any) -> Any:
    """Apply a compiled kernel to each element, for what NumPy and SciPy cannot compute."""
    from mhdsl.machine.kernels import on_arrays  # LLVM is slow to load

    module, name = kernel.split(".")
    return on_arrays(getattr(import_module(f"mhdsl.numerics.{module}"), name))(*arguments)


class Iterative(Primitive):
    """A function that its kernel computes by a series or by quadrature."""

    cost = 300.0
    # SymPy would find the sign of a number in mpmath, which is slow here and fails for large arguments.
    is_number = False

    @classmethod
    def on_arrays(cls, *arguments: Any) -> Any:
        return by_kernel(cls.kernel, *arguments)

    def _eval_evalf(self, precision: int) -> Expr | None:
        # Sums and integrals have only the public `evalf`.
        return None if self.free_symbols else self.definition(*self.args).evalf(prec_to_dps(precision))
