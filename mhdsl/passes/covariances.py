"""Compute what is wanted of each large covariance by its structure.

A matrix that is symmetric by its form has only one triangle computed. One that is A ⊗ B + s I, once its rows
are put in some order, is never computed at all, where only its log determinant and distances are wanted.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.primitive import Equal, Less
from mhdsl.functions.record import record_of
from mhdsl.ir.array import Array, log_diagonal, over, sum_of_squares, transpose
from mhdsl.ir.factored import KroneckerDistance, Spectrum, TriangleCholesky
from mhdsl.ir.indexed import Operand, Total, rewrite, symbols_of
from mhdsl.ir.operations import Cholesky, LowerSolve, Operation
from mhdsl.ir.operations.cholesky import JITTER, Indefinite
from mhdsl.ir.steps import Step
from mhdsl.model.scope import located
from mhdsl.numerics.matrices import BLAS_SIZE
from mhdsl.passes.flatten import Program
from mhdsl.passes.kronecker import COLUMN, ROW, Separated, separate
from mhdsl.passes.workspace import Workspace


def factor_covariances(program: Program) -> Program:
    workspace, sentences = program.workspace, []

    def whole(matrix: Operand) -> tuple[Expr, int] | None:
        """Its element at ROW and COLUMN and its size, if it is large and varies."""
        size = workspace.evaluator.integer(matrix.shape[0])
        return None if size < BLAS_SIZE or workspace.is_fixed(matrix) else (matrix.at(ROW, COLUMN), size)

    @cache
    def as_kronecker(body: Expr, size: int) -> _Kronecker | _NoisyKronecker | None:
        found = separate(body, size, workspace)
        return found and (_Kronecker(found) if found.noise == 0 else _NoisyKronecker(found))

    is_symmetric = cache(partial(_is_symmetric, workspace=workspace))

    def visit(step: Step) -> Step:
        def say(size: int, method: str) -> None:
            if step.span is not None and not step.array.is_integer:
                sentences.append(f"Line {step.span.line}: a covariance of {size:,} rows {method}.")

        def by_parts(node: Expr) -> Expr:
            matrix, gap = (node.operands[0], None) if isinstance(node, Indefinite) else _parts(node)
            if matrix is None or not (large := whole(matrix)) or not (found := as_kronecker(*large)):
                return node
            say(large[1], found.method)
            if isinstance(node, Indefinite):
                return found.indefinite()
            return found.log_determinant() / 2 if gap is None else found.distance(gap)

        def by_triangle(node: Expr) -> Expr:
            if isinstance(node, Cholesky) and (large := whole(*node.operands)) and is_symmetric(*large):
                say(large[1], "is symmetric by its form, so one triangle is computed")
                return TriangleCholesky(*node.args)
            return node

        if not step.body.has(Cholesky, Indefinite):
            return step
        with located(step.span):
            return step.with_body(rewrite(rewrite(step.body, by_parts), by_triangle))

    steps, terms = (tuple(map(visit, part)) for part in (program.steps, program.terms))
    collapses = (*program.collapses, *dict.fromkeys(sentences))
    return replace(program, steps=steps, terms=terms, collapses=collapses)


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
        if not is_even:
            return node
        factors = (-f if f.could_extract_minus_sign() else f for f in sympy.Mul.make_args(node.args[0]))
        return node.func(sympy.Mul(*factors), *node.args[1:])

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
