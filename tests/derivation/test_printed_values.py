"""The formulas on the page, evaluated as they stand, give the compiled density and gradient."""

import numpy as np
import pytest
import sympy

import mhdsl
from mhdsl.derivation.nodes import Slope
from mhdsl.derivation.worked import Worked
from mhdsl.ir.grid import Grid
from mhdsl.passes.joint import reparameterise


def page_values(model, position):
    worked = Worked(reparameterise(model.checked))
    base, places, arrays, start = worked.joint.evaluator, [], {}, 0
    for block in worked.joint.blocks:
        grid = base.grid(block.rows)
        at = grid.flat(base.positions(block.coordinate, block.indices, grid))
        array = arrays.setdefault(block.coordinate, np.full((1, *base.shape(block.coordinate)), np.nan))
        array.reshape(-1)[at] = position[start : start + len(at)]
        start += len(at)
        places += [] if block.integer else [(Slope.along(block.coordinate), at)]
    evaluator = base.branch(1, arrays)
    evaluator.steps = {array: steps for array, steps in base.steps.items() if array not in base.varying}
    evaluator.shapes |= worked.shapes | {Slope.along(array): shape for array, shape in worked.shapes.items()}
    evaluator.varying |= worked.varying | {step.array for step in worked.slopes}
    for step in [*worked.steps, *worked.slopes]:
        evaluator.define(step)
    value = sum(np.sum(evaluator.at(total, Grid().for_draws(1))) for total in worked.totals)
    return value, np.concatenate([evaluator.array(slope).reshape(-1)[at] for slope, at in places])


def test_page_and_plain_sympy_match_the_compiled_model(case):
    model = mhdsl.parse(case["model"], data=case.get("data"))
    derivation = model.derive()
    position = np.random.default_rng(1).uniform(0.1, 0.9, model.dimension)
    position[[k for k, symbol in enumerate(derivation.coordinates) if symbol.is_integer]] = 7
    value, gradient = model.log_density_and_gradient(position)
    assert np.isfinite(value)

    printed_value, printed_gradient = page_values(model, position)
    assert printed_value == pytest.approx(value, rel=1e-10)
    assert printed_gradient == pytest.approx(gradient[: len(printed_gradient)], rel=1e-8, abs=1e-10)

    plain = sympy.lambdify(derivation.coordinates, derivation.log_density, "mpmath")
    assert float(plain(*position.tolist())) == pytest.approx(value, rel=1e-10)
