import re
from pathlib import Path

import pytest

import mhdsl
from mhdsl.codegen import module
from mhdsl.model.equations import rates
from mhdsl.numerics.solver import events

PAGE = (Path(__file__).parents[2] / "docs" / "equations.md").read_text(encoding="utf-8")


def test_the_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names)
    assert names["fit"].ok
    assert names["halved"]["conc"].mean() < names["fit"]["blood(36)"].mean() / 2  # elimination saturates


@pytest.mark.parametrize("text", re.findall(r"```mh\n(.*?)```", PAGE, re.S), ids=["ages", "doses"])
def test_each_model_is_valid(text):
    data = {
        "A": 2,
        "contact": [[1, 2], [2, 1]],
        "people": [50, 60],
        "age": [1, 2],
        "day": [7, 7],
        "cases": [3, 4],
    }
    doses = {"EVID": [1, 1, 0], "AMT": [5, 4, None], "RATE": [0, 2, None], "CMT": [1, 2, 2], "MDV": [1, 1, 0]}
    data = data if "contact" in text else {"ID": [7, 7, 7], "TIME": [0, 1, 2], "DV": [None, None, 3], **doses}
    assert "ready to sample" in mhdsl.parse(text, data).check()
    assert "Jacobian" in str(mhdsl.parse(text).derive())


def test_the_limits_are_those_of_the_code():
    limits = rates.MOST_STATES, rates.MOST_EXACT_STATES, events.MOST_SWITCHES
    assert all(f" {limit:,}" in PAGE for limit in limits)
    assert float(re.search(r"starts at a tolerance of (\S+)\.", PAGE)[1]) == module.SOLVER_TOLERANCE
