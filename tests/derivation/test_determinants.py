"""Each structure's general log determinant, against the determinant that SymPy computes from its map."""

import pytest
import sympy
from sympy import Rational

import mhdsl
from mhdsl.derivation.exact import Exact
from mhdsl.derivation.plain import plain_sympy
from mhdsl.ir.indexed import Element
from mhdsl.passes.joint import reparameterise
from mhdsl.transforms.structured import STRUCTURES

STATEMENTS = [
    "x[1:K] ~ Normal(0, 1) ordered",
    "x[1:K] ~ Exponential(1) ordered",
    "x[1:K] ~ Normal(0, 1) negative ordered",
    "x[1:K] ~ Uniform(-1, 3) ordered",
    "x[1:K] ~ Dirichlet(2)",
    "x[1:K] ~ Dirichlet(2) ordered",
    "x[1:K] ~ Normal(0, 1) sum_to_zero",
    "x[1:K, 1:K] ~ LKJ(2)",
    "x[1:K, 1:K] ~ Wishart(9, diag([1 for k in 1:K]))",
]


def joint(statement, size):
    return reparameterise(mhdsl.parse(f"data K\n{statement}", data={"K": size}).checked)


def test_every_structure_is_covered():
    assert {joint(statement, 2).blocks[0].site.structure for statement in STATEMENTS} == set(STRUCTURES)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_log_determinant(statement, size):
    exact = Exact(joint(statement, size))
    (block,) = exact.joint.blocks
    free = Element(block.site.variable.symbol, *block.indices)  # the elements that fix the rest
    values = sympy.Matrix([plain_sympy(exact.value(free, row)) for row in exact.rows(block.rows)])
    point = {u: Rational((-1) ** k * (k + 2), 7).evalf(40) for k, u in enumerate(exact.coordinates)}
    determinant = values.jacobian(exact.coordinates).xreplace(point).evalf(40).det(method="lu")
    assert abs((sympy.log(abs(determinant)) - exact.plain_log_jacobian.xreplace(point)).evalf(40)) < 1e-30
