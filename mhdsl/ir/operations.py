"""Whole-array operations: each node is one element of a result, and its adjoint is declared in numerics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import sympy
from sympy import Expr

from mhdsl.ir.indexed import Node, Operand


class Operation(Node):
    """`Operation(*operands, *indices)`, where each operand is an Operand."""

    kernel: ClassVar[str]  # "module.function" within mhdsl.numerics

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(a for a in self.args if isinstance(a, Operand))

    @property
    def indices(self) -> tuple[Expr, ...]:
        return tuple(self.args[len(self.operands) :])

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.operands[-1].shape

    @staticmethod
    def on_arrays(*operands: Any) -> Any:
        """In NumPy, over any leading axes. NaN where there is no answer."""
        raise NotImplementedError

    @staticmethod
    def exactly(*operands: Any) -> Any:
        """In SymPy, on nested lists; the result is indexed by a tuple."""
        raise NotImplementedError


def _or_nan(function: Callable[..., Any], *operands: Any) -> Any:
    try:
        return function(*operands)
    except np.linalg.LinAlgError:
        leading = np.broadcast_shapes(*(operand.shape[:-2] for operand in operands))
        result = np.full(leading + operands[-1].shape[-2:], np.nan)
        for at in np.ndindex(leading) if leading else ():
            result[at] = _or_nan(
                function, *(np.broadcast_to(o, leading + o.shape[-2:])[at] for o in operands)
            )
        return result


def _symmetric_cholesky(matrix: Any) -> Any:
    diagonal = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    slack = 1e-8 * diagonal[..., None] * diagonal[..., None, :]
    symmetric = (np.abs(matrix - np.swapaxes(matrix, -1, -2)) <= slack).all((-1, -2), keepdims=True)
    return np.where(symmetric, _or_nan(np.linalg.cholesky, matrix), np.nan)


class Cholesky(Operation):
    kernel = "matrices.cholesky"
    on_arrays = staticmethod(_symmetric_cholesky)

    @staticmethod
    def exactly(*operands: Any) -> Any:
        (matrix,) = operands
        factor = sympy.zeros(len(matrix))
        for i, row in enumerate(matrix):
            for j in range(i + 1):
                rest = row[j] - sum(factor[i, k] * factor[j, k] for k in range(j))
                factor[i, j] = sympy.sqrt(rest) if i == j else rest / factor[j, j]
        return factor


class Solve(Operation):
    kernel = "matrices.solve"
    on_arrays = staticmethod(lambda matrix, right: _or_nan(np.linalg.solve, matrix, right))
    exactly = staticmethod(lambda matrix, right: sympy.Matrix(matrix).LUsolve(sympy.Matrix(right)))


class LowerSolve(Operation):
    """Solve with a matrix that is lower triangular whatever the parameters are."""

    kernel = "matrices.lower_solve"
    on_arrays = staticmethod(lambda lower, right: Solve.on_arrays(np.tril(lower), right))

    @staticmethod
    def exactly(*operands: Any) -> Any:
        lower, right = map(sympy.Matrix, operands)
        for i in range(right.rows):
            right[i, :] = (right[i, :] - lower[i, :i] * right[:i, :]) / lower[i, i]
        return right


class MatrixProduct(Operation):
    """A product large enough for BLAS. The compiler finds these among the sums."""

    kernel = "matrices.product"

    @property
    def shape(self) -> tuple[Expr, ...]:
        return (self.operands[0].shape[0], self.operands[1].shape[1])


class Forward(Operation):
    """The forward algorithm: log Σ_z exp(Σ_t single[t, z_t] + Σ_{t>1} pair[t, z_{t-1}, z_t]).

    A `pair` with one leading row holds at every step.
    """

    kernel = "markov.forward"

    @property
    def shape(self) -> tuple[Expr, ...]:
        return ()

    @staticmethod
    def filtered(single: Any, pair: Any) -> Any:
        """log P(z_t = k, everything up to t), over (..., t, k)."""
        steps = [single[..., 0, :]]
        for t in range(1, single.shape[-2]):
            moves = steps[-1][..., None] + pair[..., min(t, pair.shape[-3] - 1), :, :]
            steps.append(np.logaddexp.reduce(moves, axis=-2) + single[..., t, :])
        return np.stack(np.broadcast_arrays(*steps), axis=-2)

    @staticmethod
    def on_arrays(*operands: Any) -> Any:
        return np.logaddexp.reduce(Forward.filtered(*operands)[..., -1, :], axis=-1)

    @staticmethod
    def exactly(*operands: Any) -> Any:
        single, pair = operands
        weights = sympy.Matrix([single[0]]).applyfunc(sympy.exp)
        for t in range(1, len(single)):
            moves = sympy.Matrix(pair[min(t, len(pair) - 1)]).applyfunc(sympy.exp)
            weights = weights * moves * sympy.diag(*map(sympy.exp, single[t]))
        return {(): sympy.log(sum(weights))}
