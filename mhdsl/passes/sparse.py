"""Integrate out Gaussian effects that depend on one another, where a sparse factorisation is cheaper."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import sympy
from sympy import S, Symbol, Tuple

from mhdsl.ir.array import Array
from mhdsl.ir.indexed import Element, Operand, symbols_of
from mhdsl.ir.sparse.fronts import Elimination, eliminate
from mhdsl.ir.sparse.long_rows import with_links
from mhdsl.ir.sparse.operations import SparseDraw, SparseIntegral, drawn
from mhdsl.ir.steps import Rows, Step
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.gaussian import Gaussian
from mhdsl.passes.joint import Factored, Joint, Term
from mhdsl.passes.matrix import Matrix
from mhdsl.passes.squares import Unsuited

WIDEST_DRAW = 1e10  # in a direction that no square holds, only rounding keeps a draw finite

# What a draw costs, in nanoseconds. A gradient of the squares has a cost for each entry and each effect.
ENTRY_COST, EFFECT_COST = 0.6, 3.0
SET_UP_COST = 5000  # a draw's share of this pass
# Factorisations for a draw: independence proposals serve few coordinates, and more need gradients.
FEW_COORDINATES, FEW_FACTORISATIONS, MANY_FACTORISATIONS = 10, 3, 20


def factored(joint: Joint, gaussian: Gaussian, gradients: float) -> Joint:
    """Without the effects, if that is cheaper than so many `gradients` for each draw."""
    discrete = {block.coordinate for block in joint.blocks if block.integer}
    if discrete & joint.ancestors(square.body for _, square in gaussian.squares):
        raise Unsuited  # the factorisation would tie them together
    matrix = Matrix(joint, gaussian)
    joint = replace(joint, blocks=tuple(block for block in joint.blocks if block not in matrix.blocks))
    gradient = ENTRY_COST * len(matrix.entries.rows) + EFFECT_COST * matrix.entries.size
    is_few = sum(joint.evaluator.grid(block.rows).size for block in joint.blocks) <= FEW_COORDINATES
    most_cost = (gradients * gradient - SET_UP_COST) / (FEW_FACTORISATIONS if is_few else MANY_FACTORISATIONS)
    entries, constant = with_links(matrix.entries, lambda value: int(matrix.source(S(value))), most_cost)
    elimination = eliminate(entries, most_cost)
    if elimination is None:
        raise Unsuited
    reduced = _with_integral(joint, gaussian, matrix, elimination, constant + matrix.log_normaliser)
    if not _is_proper(reduced, matrix, elimination):
        raise Unsuited
    return reduced


def _with_integral(
    joint: Joint, gaussian: Gaussian, matrix: Matrix, elimination: Elimination, constant: float
) -> Joint:
    """In place of the squares. Steps draw the effects from noise."""
    table, noise = matrix.workspace.column(elimination.table), sympy.Dummy("ε", real=True)
    operands = _whole(matrix.values, matrix.count), _whole(table, len(elimination.table))
    counts, normals = (elimination.space, round(elimination.cost)), _whole(noise, elimination.size)
    body = SparseIntegral(*operands, elimination.size, *counts) + constant
    draws = []
    for block in matrix.blocks:
        draw = SparseDraw(*operands, normals, *counts, 1 + matrix.column(block.element))
        draws.append(Step(block.coordinate, block.indices, block.rows, draw, block.site.span))
    rests = (
        replace(term, body=gaussian.rests[term]) if term in gaussian.rests else term for term in joint.terms
    )
    squares = tuple(replace(term, rows=square.rows, body=square.body) for term, square in gaussian.squares)
    found = Factored(
        gaussian.effects, squares, gaussian.definitions, elimination.size - 1, elimination.widest - 1
    )
    read, known = symbols_of(Tuple(table, *(step.body for step in matrix.steps))), matrix.evaluator.values
    return replace(
        joint,
        steps=(*joint.steps, *matrix.steps, *draws),
        terms=(
            *(term for term in rests if term.body != 0),
            Term("integral", Rows(), body, matrix.blocks[0].site.span),
        ),
        shapes=joint.shapes | {matrix.values: (S(matrix.count),), noise: (S(elimination.size),)},
        stored=joint.stored | {matrix.values, *matrix.starts},
        tables=joint.tables | {array: known[array] for array in read if array in known},
        integrated=(*joint.integrated, found),
        noise=(*joint.noise, noise),
    )


def _whole(array: Symbol, length: int) -> Operand:
    return Array((S(length),), lambda k: Element(array, k)).operand()


def _is_proper(reduced: Joint, matrix: Matrix, elimination: Elimination) -> bool:
    """Flat priors may leave a direction free. The sampler then finds it, and says so."""
    if not any(block.site.distribution.name == "Flat" for block in matrix.blocks):
        return True
    coordinates, generator = Coordinates(reduced), np.random.default_rng(0)
    values = coordinates.at_position(generator.uniform(0.1, 1, coordinates.size)).array(matrix.values)[0]
    noise = generator.standard_normal(elimination.size)
    gap = drawn(values, elimination, noise) - drawn(values, elimination, -noise)
    return bool(np.abs(gap[: matrix.entries.size - 1]).max() < WIDEST_DRAW)
