"""Compiled arrays against the NumPy evaluator, at random draws."""

import numpy as np
import pytest

import mhdsl
from mhdsl.codegen.arrays import computed
from mhdsl.errors import Error
from mhdsl.simulation import blocks

COUNT = 37
DATA = {"y": [0.4, None, 1.1, 3.0, -2.0], "g": [1, 2, 2, 1, 2]}
PRIORS = "data y[N], g[N] in J\nm ~ Normal(0, 1)\na[1:J] ~ Normal(0, 1)\ny ~ Normal(m, 1)\n"


def drawn(lines):
    checked = mhdsl.parse(PRIORS + lines, DATA).checked
    generator, evaluator = np.random.default_rng(1), checked.evaluator
    symbols = (site.variable.symbol for site in checked.priors)
    return checked, {symbol: generator.normal(size=(COUNT, *evaluator.shape(symbol))) for symbol in symbols}


@pytest.mark.parametrize(
    "lines",
    [
        "q = m + a[g]",
        "q = sum(exp(a[g])) / N",
        "q = 2 * g",
        "q[1] = m\nq[t] = q[t - 1] / 2 + a[g[t]] for t in 2:N",
        "K[i, j] = exp(-abs(i - j) * m^2) + (i == j) for i in 1:N, j in 1:N\nq = cholesky(K) @ a[g]",
        "q = where(log(m) > 0, 1, 2)",
        "q = a[1 + (sqrt(m) > 1)]",
    ],
)
def test_against_the_evaluator(lines):
    checked, given = drawn(lines)
    q, m = (checked.variables[name].symbol for name in "qm")
    found = computed(checked.evaluator, [q, m], given, COUNT)
    expected = np.broadcast_to(checked.evaluator.branch(COUNT, given).array(q), found[q].shape)
    assert len(found[q]) == COUNT
    assert found[q] == pytest.approx(expected, nan_ok=True)
    assert np.array_equal(found[m], given[m])


def test_blocks_show_progress_and_do_not_depend_on_the_threads():
    checked, given = drawn("q = m + a[g]")
    q, reports = checked.variables["q"].symbol, []
    with blocks.running(lambda *report: reports.append(report), threads=3):
        several = computed(checked.evaluator, [q], given, COUNT, "Asking")[q]
    with blocks.running(False, threads=1):
        assert np.array_equal(several, computed(checked.evaluator, [q], given, COUNT)[q])
    assert len(reports) > 8
    assert reports[-1] == ("Asking", COUNT, COUNT)


def test_too_many_values_are_refused():
    checked, given = drawn("q = m + a[g]")
    with pytest.raises(Error, match="too many to hold"):
        computed(checked.evaluator, [checked.variables["q"].symbol], given, 10**9)
