"""Every registered structure: its inverse, Jacobian and support, its page, and its draws from the prior."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy import stats
from sympy import Rational

import mhdsl
from mhdsl.derivation.exact import Exact
from mhdsl.derivation.plain import plain_sympy
from mhdsl.errors import DataError
from mhdsl.ir.indexed import Element
from mhdsl.ir.steps import Rows
from mhdsl.passes.coordinates import Coordinates
from mhdsl.passes.joint import reparameterise
from mhdsl.transforms.structured import STRUCTURES

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
(RECIPE,) = (code for code in re.findall(r"```py\n(.*?)```", MANUAL, re.S) if "Structure(" in code)
DRAWS = 40


def with_recipe():
    """The built-in records and the manual's, which stays unregistered."""
    before = dict(STRUCTURES)
    exec(RECIPE, {})
    after = dict(STRUCTURES)
    for name in after.keys() - before.keys():
        del STRUCTURES[name]
    return after


RECORDS = with_recipe()
VECTORS = [name for name, structure in RECORDS.items() if structure.rank == 1]
CASES = [
    (name, bounds)
    for name, structure in RECORDS.items()
    for bounds in ([""] if structure.elements else ["", "positive", "negative", "in (-1, 3)"])
]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name, structure in RECORDS.items():
        monkeypatch.setitem(STRUCTURES, name, structure)


def joint(name, bounds, size):
    is_vector = RECORDS[name].rank == 1
    text = f"x[1:K] ~ Flat() {bounds} {name}" if is_vector else "x[1:K, 1:K] ~ LKJ(2)"
    model = mhdsl.parse(f"data K\n{text}", {"K": size}).checked
    model.sites[0] = replace(model.sites[0], structure=RECORDS[name])
    return reparameterise(model)


def are_in_support(site, values, evaluator):
    """For each of the values, along their first axis."""
    knowing = evaluator.branch(len(values), {site.variable.symbol: values})
    low, high = map(float, site.structure.elements or site.support)
    holds = ((low < values) & (values < high)).reshape(len(values), -1).all(1)
    for need in site.structure.conditions(site.along_event(site.element), "x"):
        grid = knowing.grid(Rows(need.loops)).for_draws(len(values))
        holds &= (grid.flat(knowing.at(need.condition, grid)) == 1).reshape(len(values), -1).all(1)
    return holds


@pytest.mark.parametrize("size", [2, 3, 6])
@pytest.mark.parametrize(("name", "bounds"), CASES)
def test_the_map_lands_in_the_support_and_has_its_inverse(name, bounds, size):
    whole = joint(name, bounds, size)
    coordinates, (site,), generator = Coordinates(whole), whole.model.sites, np.random.default_rng(size)
    positions = generator.normal(size=(DRAWS, coordinates.size))
    values = whole.evaluator.branch(DRAWS, coordinates.arrays(positions)).array(site.variable.symbol)
    assert are_in_support(site, values, whole.model.evaluator).all()
    back = coordinates.positions({site.variable.symbol: values}, DRAWS)
    np.testing.assert_allclose(back, positions, atol=1e-7)


@pytest.mark.parametrize(("name", "bounds"), CASES)
def test_the_conditions_hold_only_where_the_map_reaches(name, bounds):
    whole = joint(name, bounds, 3)
    coordinates, (site,), generator = Coordinates(whole), whole.model.sites, np.random.default_rng(0)
    x = site.variable.symbol

    def at(positions):
        return whole.evaluator.branch(DRAWS, coordinates.arrays(positions)).array(x)

    values = at(generator.normal(size=(DRAWS, coordinates.size)))
    values = values + generator.normal(size=values.shape) * (generator.random(values.shape) < 0.3)
    is_reached = np.isclose(at(coordinates.positions({x: values}, DRAWS)), values).reshape(DRAWS, -1).all(1)
    assert not is_reached.all()
    np.testing.assert_array_equal(are_in_support(site, values, whole.model.evaluator), is_reached)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize(("name", "bounds"), CASES)
def test_the_log_determinant_is_that_of_the_map(name, bounds, size):
    exact = Exact(joint(name, bounds, size))
    (block,) = exact.joint.blocks
    free = Element(block.site.variable.symbol, *block.indices)  # the elements that fix the rest
    values = sympy.Matrix([plain_sympy(exact.value(free, row)) for row in exact.rows(block.rows)])
    symbols = list(exact.coordinates.values())
    point = {u: Rational((-1) ** k * (k + 2), 7).evalf(40) for k, u in enumerate(symbols)}
    determinant = values.jacobian(symbols).xreplace(point).evalf(40).det(method="lu")
    declared = sum(exact.each_row([term for term in exact.joint.terms if term.kind == "jacobian"]))
    assert abs((sympy.log(abs(determinant)) - plain_sympy(declared).xreplace(point)).evalf(40)) < 1e-30


@pytest.mark.parametrize("name", VECTORS)
def test_a_constraint_is_printed_and_simulated(name):
    model = mhdsl.parse(f"x[1:4] ~ StudentT(4, 0, 1) {name}")
    assert RECORDS[name].method in " ".join(str(model.derive()).split())
    values = np.reshape(model.predict(draws=DRAWS, seed=1)["x"], (DRAWS, 4))
    assert are_in_support(model.checked.sites[0], values, model.checked.evaluator).all()


def test_the_recipe_gives_a_normal_given_its_sum():
    model = mhdsl.parse("x[1:3] ~ Normal(0, 1) sum_to_one")
    given_sum = stats.multivariate_normal([1 / 3] * 2, np.eye(2) - 1 / 3)
    gaps = [model.log_density(at) - given_sum.logpdf(at) for at in ([0.2, 0.5], [-1, 2])]
    assert gaps[0] == pytest.approx(gaps[1])


def test_an_unknown_constraint_is_refused():
    with pytest.raises(mhdsl.ModelError, match="did you mean `positive`") as caught:
        mhdsl.parse("x ~ Normal(0, 1) postive")
    assert caught.value.span.text == "postive"


@pytest.mark.parametrize("name", VECTORS)
def test_observations_outside_the_support_are_refused(name):
    with pytest.raises(DataError, match="is not valid"):
        mhdsl.parse(f"data y[N]\ns ~ Exponential(1)\ny ~ Normal(0, s) {name} restricted", {"y": [0.4, 0.3]})


@pytest.mark.parametrize("reader", ["", "z ~ Normal(y[1] + y[2], 1)"])
@pytest.mark.parametrize("prior", [*(f"Normal(0, 1) {name}" for name in VECTORS), "Dirichlet(2)"])
def test_a_gap_among_tied_elements_is_refused(prior, reader):
    text = f"data y[N]\ns ~ Normal(0, 1)\ny ~ {prior}\n{reader}"
    with pytest.raises(DataError, match=r"y\[2\] is missing, which leaves its vector incomplete"):
        mhdsl.parse(text, {"y": [0.1, np.nan, 0.6]}).derive()


def test_a_vector_that_is_missing_whole_is_imputed_within_its_support():
    text = "data y[N, K], z\ny[i, :] ~ Dirichlet([2, 3, 4]) for i in 1:N\nz ~ Normal(y[2, 1], 1)"
    model = mhdsl.parse(text, {"y": [[0.2, 0.3, 0.5], [np.nan] * 3], "z": 0.4})
    position, dirichlet = [0.3, -0.6], stats.dirichlet([2, 3, 4])
    seen, imputed = model.constrain(position)["y"]
    expected = dirichlet.logpdf(seen) + dirichlet.logpdf(imputed) + stats.norm(imputed[0]).logpdf(0.4)
    assert model.log_density(position) == pytest.approx(expected + np.log(imputed).sum())
    assert "stick-breaking" in str(model.derive())
