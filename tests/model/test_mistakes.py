"""Each mistake gets its kind, place, message and hint; what is merely surprising gets a note."""

import numpy as np
import pytest

import mhdsl
from mhdsl.analysis.outline import notes_on


def test_mistake(mistake):
    with pytest.raises(mhdsl.Error) as caught:
        mistake.model().check()
    error = caught.value
    found = f"{type(error).__name__} {error.span.line}:{error.span.column} {error.message}\n   {error.hint}"
    assert found == mistake.expected
    assert error.hint and "^" in str(error)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("y ~ Normal(m, 1)", "`y`: 1 missing value is integrated out"),
        ("y ~ Normal(m, 1)\nx ~ Normal(y, 1)", "`y`: 1 missing value is imputed"),
        ("x[t] ~ Normal(m * x[t - 1], 1) for t in 2:N", "`x`: 2 of 3 observed"),
        ("x - y ~ Normal(m, 1)", "`x - y` is taken as the observation, with no Jacobian"),
        ("s ~ Normal(m, 1) positive", "normaliser depends on `m`; add `restricted`"),
        ("a ~ Normal([0, 1], 1) ordered", "a constant with no closed form, and is dropped"),
        ("x ~ Normal(0, m)", "the sd of Normal must be positive, but `m` need not be"),
    ],
)
def test_note(text, note):
    model = mhdsl.parse(f"data x[N], y[N]\nm ~ Normal(0, 1)\n{text}", {"x": [1, 2, 4], "y": [1, np.nan, 2]})
    assert any(note in line for line in notes_on(model.joint))


def test_a_long_chain_of_names_stays_within_the_recursion_limit():
    chain = "\n".join(f"a{k + 1} = sin(a{k})" for k in reversed(range(500)))
    assert "in 2 coordinates" in mhdsl.parse(f"b ~ Normal(a500, 1)\n{chain}\na0 ~ Normal(0, 1)").check()


def test_checks_do_not_pair_every_row_with_every_term_of_a_sum():
    x = np.arange(200_000.0)
    x[5] = np.nan
    text = "data x[N], y[N]\nb ~ Normal(0, 1)\nx ~ Normal(0, 1)\nm = b * (x - mean(x))\ny ~ Normal(m, 1)"
    assert mhdsl.parse(text, {"x": x, "y": np.ones(len(x))}).dimension == 2
