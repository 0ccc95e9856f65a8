"""Find the log determinant and the distances of each large covariance, and compute them by its structure.

A matrix that is symmetric by its form has only one triangle computed. One that is A ⊗ B + s I, once its rows
are put in some order, is never computed at all.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.primitive import Equal, Less
from mhdsl.functions.record import record_of
from mhdsl.ir.array import Array, log_diagonal, over, sum_of_squares, transpose
from mhdsl.ir.factored import Distance, Factor, KroneckerDistance, LogDeterminant, LowerPart, Spectrum
from mhdsl.ir.indexed import Operand, Total, rewrite, symbols_of
from mhdsl.ir.operations import Cholesky, LowerSolve, Operation
from mhdsl.ir.operations.cholesky import JITTER, Indefinite
from mhdsl.ir.steps import Step
from mhdsl.model.scope import located
from mhdsl.numerics.matrices import BLAS_SIZE
from mhdsl.passes.flatten import Program
from mhdsl.passes.kronecker import COLUMN, ROW, Separated, separate
from mhdsl.passes.workspace import Workspace


class Covariance(Protocol):
    method: str

    def log_determinant(self) -> Expr: ...
    def distance(self, gap: Array) -> Expr: ...
    def indefinite(self) -> Expr: ...


def factor_covariances(program: Program) -> Program:
    workspace, sentences = program.workspace, []

    @cache
    def structure(body: Expr, size: int) -> Covariance:
        found = separate(body, size, workspace)
        if found is None:
            return _Dense(body, size, workspace)
        return _Kronecker(found) if found.noise == 0 else _NoisyKronecker(found)

    def visit(step: Step) -> Step:
        def covariance(matrix: Operand) -> Covariance | None:
            size = workspace.evaluator.integer(matrix.shape[0])
            if size < BLAS_SIZE or workspace.is_fixed(matrix):
                return None
            return structure(matrix.at(ROW, COLUMN), size)

        def rule(node: Expr) -> Expr:
            if isinstance(node, Indefinite) and (found := covariance(*node.operands)):
                return found.indefinite()
            matrix, gap = _parts(node)
            if matrix is None or (found := covariance(matrix)) is None:
                return node
            if step.span is not None:
                size = workspace.evaluator.integer(matrix.shape[0])
                sentences.append(f"Line {step.span.line}: a covariance of {size:,} rows {found.method}.")
            return found.log_determinant() / 2 if gap is None else found.distance(gap)

        with located(step.span):
            return step.with_body(rewrite(step.body, rule)) if step.body.has(Cholesky, Indefinite) else step

    steps, terms = (tuple(map(visit, part)) for part in (program.steps, program.terms))
    return replace(
        program, steps=steps, terms=terms, collapses=(*program.collapses, *dict.fromkeys(sentences))
    )


def _parts(node: Expr) -> tuple[Operand | None, Array | None]:
    """A from Σ log chol(A)[k, k]; or A and b from Σ (chol(A)⁻¹ b)[k]²."""
    if not isinstance(node, Total) or node.args[2] != 1:
        return None, None
    body, k, _, size = node.args
    inner = body.args[0] if body.args else body
    if k not in getattr(inner, "indices", ()) or any(k in symbols_of(part) for part in inner.operands):
        return None, None
    if isinstance(body, sympy.log) and isinstance(inner, Cholesky) and inner.indices == (k, k):
        return (inner.operands[0] if inner.shape[0] == size else None), None
    if body == inner**2 and isinstance(inner, LowerSolve) and inner.shape == (size, 1):
        lower, gap = inner.operands
        factor = lower.args[0]
        is_whole = (
            isinstance(factor, Cholesky) and factor.indices == lower.bound and factor.shape == lower.shape
        )
        if is_whole and symbols_of(factor.operands[0]).isdisjoint(lower.bound):
            return factor.operands[0], Array((size,), lambda i: gap.at(i, S.One))
    return None, None


class _Dense:
    def __init__(self, body: Expr, size: int, workspace: Workspace) -> None:
        matrix = Array((S(size), S(size)), lambda i, j: body.xreplace({ROW: i, COLUMN: j}))
        self.matrix = self.triangle = matrix.operand()
        self.method = "is symmetric by its form, so one triangle is computed"
        if not _is_symmetric(body, size, workspace):
            self.triangle = _whole(LowerPart(self.matrix))
            self.method = "is factored once, and its gradient comes from its inverse"
        self.factor = _whole(Factor(self.triangle))

    def log_determinant(self) -> Expr:
        return LogDeterminant(self.triangle, self.factor)

    def distance(self, gap: Array) -> Expr:
        return Distance(self.triangle, self.factor, gap.operand())

    def indefinite(self) -> Expr:
        return Indefinite(self.matrix)


def _whole(call: Operation) -> Operand:
    """The result of an operation that has no indices yet."""
    return Array(call.shape, lambda *at: call.func(*call.args, *at)).operand()


def _is_symmetric(body: Expr, size: int, workspace: Workspace) -> bool:
    """Whether it is its own transpose, once equal data has one name and even functions have one sign."""
    evaluator = workspace.evaluator
    grid = workspace.grid(workspace.loops(size, size))
    grid = grid.with_values(dict(zip((ROW, COLUMN), grid.indices.values(), strict=True)))
    swap = {ROW: COLUMN, COLUMN: ROW}
    mirrors: dict[Expr, tuple[Symbol, int]] = {}  # a name for some data, and the sign of its transpose

    def name_data(node: Expr) -> None:
        if not {ROW, COLUMN} <= symbols_of(node):
            return
        if not workspace.is_fixed(node) or evaluator.has_counters(node, but=swap):
            for argument in node.args:
                name_data(argument)
            return
        values: Any = np.broadcast_to(evaluator.at(node, grid), grid.shape)
        for sign in (1, -1):
            if np.array_equal(values, sign * values.T):
                mirrors[node] = Symbol(f"data{len(mirrors)}", real=True), sign

    def one_sign(node: Expr) -> Expr:
        is_even = node.exp.is_even if node.is_Pow else node.is_Function and record_of(node).mirrors
        if is_even and node.args[0].could_extract_minus_sign():
            return node.func(-node.args[0], *node.args[1:])
        return node

    body = body.xreplace({Equal(ROW, COLUMN): 0, Equal(COLUMN, ROW): 0})  # the diagonal does not matter
    name_data(body)
    named = body.xreplace({node: name for node, (name, _) in mirrors.items()})
    mirrored = named.xreplace(swap | {name: sign * name for name, sign in mirrors.values()})
    return bool(rewrite(named, one_sign) == rewrite(mirrored, one_sign))


class _Kronecker:
    """|A ⊗ B| = |A|ᵐ |B|ⁿ, and the distance is the sum of squares of chol(A)⁻¹ Y chol(B)⁻ᵀ."""

    def __init__(self, parts: Separated) -> None:
        self.parts, self.factors = parts, (Cholesky.of(parts.left), Cholesky.of(parts.right))
        self.method = f"is a Kronecker product, of {_sizes(parts)} rows, and each part is factored"

    def log_determinant(self) -> Expr:
        left, right = self.factors
        return 2 * (right.shape[0] * log_diagonal(left) + left.shape[0] * log_diagonal(right))

    def distance(self, gap: Array) -> Expr:
        left, right = self.factors
        return sum_of_squares(LowerSolve.of(right, transpose(LowerSolve.of(left, self.parts.arranged(gap)))))

    def indefinite(self) -> Expr:
        return Indefinite(self.parts.left.operand()) + Indefinite(self.parts.right.operand())


class _NoisyKronecker:
    """A ⊗ B + s I has the eigenvalues λ_i μ_j + s."""

    def __init__(self, parts: Separated) -> None:
        self.parts, self.shape = parts, (parts.left.shape[0], parts.right.shape[0])
        self.operands = parts.left.operand(), parts.right.operand()
        self.spectra = [Spectrum(operand, operand.shape[0] + 1) for operand in self.operands]
        self.method = (
            f"is a Kronecker product, of {_sizes(parts)} rows, plus noise: two eigendecompositions serve"
        )

    def _product(self, *at: Expr) -> Expr:
        """λ_i μ_j."""
        pairs = zip(self.spectra, at, strict=True)
        return sympy.Mul(*(Spectrum(*each.args, each.shape[0], k) for each, k in pairs))

    def log_determinant(self) -> Expr:
        (n, m), parts = self.shape, self.parts
        own = over(n, lambda i: over(m, lambda j: sympy.log(self._product(i, j) + parts.noise)))
        return own + 2 * m * over(n, lambda i: sympy.log(parts.scales.at(i)))

    def distance(self, gap: Array) -> Expr:
        noise = Array((S.One,), lambda _: self.parts.noise).operand()
        spectra = map(_whole, self.spectra)
        return KroneckerDistance(*self.operands, noise, *spectra, self.parts.arranged(gap).operand())

    def indefinite(self) -> Expr:
        (n, m), noise = self.shape, self.parts.noise
        slack = JITTER * abs(self._product(n, m))
        return sympy.Add(
            *(Less(self._product(*at) + noise, -slack) for at in [(1, 1), (1, m), (n, 1), (n, m)])
        )


def _sizes(parts: Separated) -> str:
    return f"{int(parts.left.shape[0]):,} and {int(parts.right.shape[0]):,}"
