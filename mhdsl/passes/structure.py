"""Use the structure of matrices and of rows. Only a model that is large enough imports each module."""

from __future__ import annotations

from mhdsl.ir.operations import Cholesky
from mhdsl.numerics.matrices import BLAS_SIZE
from mhdsl.passes.flatten import Program
from mhdsl.passes.products import compress_products
from mhdsl.passes.workspace import row_count

FEWEST_REORDERED = 1000  # rows


def use_matrices(program: Program) -> Program:
    factors = (node for step in (*program.steps, *program.terms) for node in step.body.atoms(Cholesky))
    if any(program.workspace.evaluator.integer(factor.shape[0]) >= BLAS_SIZE for factor in factors):
        from mhdsl.passes.covariances import factor_covariances

        program = factor_covariances(program)
    return compress_products(program)


def use_structure(program: Program) -> Program:
    program = use_matrices(program)
    if any(
        s.accumulates and row_count(s.rows.loops) >= FEWEST_REORDERED
        for s in (*program.steps, *program.terms)
    ):
        from mhdsl.passes.reorder import reorder

        program = reorder(program, FEWEST_REORDERED)
    return program
