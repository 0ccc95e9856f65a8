"""The recipes against exact answers, and the examples in the manual's pages on this layer."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

from mhdsl.results.diagnostics import estimate

ROOT = Path(__file__).parents[2]
POSTERIOR = stats.gamma(12, scale=1 / 5)


def recipe(tool):
    return runpy.run_path(str(ROOT / "examples" / "recipes" / f"with_{tool}.py"))


def assert_mean(draws, expected):
    assert np.all(np.abs(draws.mean((0, 1)) - expected) < 4.5 * estimate(draws).mcse)


def test_scipy():
    assert recipe("scipy")["estimate"]["rate"] == pytest.approx(12 / 5, 1e-4)


@pytest.mark.parametrize("tool", ["emcee", "nutpie"])
def test_other_samplers(tool):
    assert_mean(recipe(tool)["rate"], POSTERIOR.mean())


def test_formulaic():
    found = recipe("formulaic")
    exact = np.linalg.lstsq(found["design"], found["table"]["growth"])[0]
    assert list(found["fit"].summary()) == ["b[Intercept]", "b[center(dose)]", "b[soil[T.sand]]"]
    assert_mean(found["fit"]["b"], exact)
    assert_mean(found["predictions"]["growth"][None], exact @ [1, 3, 1])


@pytest.fixture
def page(tmp_path, monkeypatch, restored_registries):
    def run(name):
        names = {}
        monkeypatch.chdir(tmp_path)
        for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text("utf-8"), re.S):
            exec(block, names)
        return names

    return run


def test_the_functions_page(page):
    found = page("functions.md")
    assert found["fit"].ok
    assert np.abs(found["curve"]["y"].mean(0) - np.sin(np.linspace(2, 8, 50))).max() < 0.4
    for text in re.findall(r"```mh\n(.*?)```", (ROOT / "docs" / "functions.md").read_text("utf-8"), re.S):
        assert "log density" in str(found["mhdsl"].parse(text).derive())


def test_the_workflow_page(page):
    assert page("workflow.md")["calibration"].ok


def test_the_prediction_page(page):
    found = page("prediction.md")
    assert found["curves"]["y"].shape == (1000, 8)
    assert found["forecast"].shape == (1000, 6)


def test_the_page_of_questions(page):
    found = page("questions.md")
    pyplot.close(found["figure"])
    assert found["day9"].mean() == pytest.approx(found["fit"]["mu"].mean() + 9 * found["fit"]["b"].mean())


def test_the_data_page(page):
    dataset = page("data.md")["model"].dataset
    np.testing.assert_array_equal(dataset.values["radon"], [1.5, 0.25, np.nan])
    assert dataset.values["uranium"].tolist() == [0.1, 0.7]


def test_the_page_on_sampling(page):
    fit = page("samplers.md")["fit"]
    assert fit.ok
    assert_mean((fit["x"] < 15).astype(float), 0.2)
    assert fit.notes[0] in (ROOT / "docs" / "samplers.md").read_text("utf-8")


def test_the_results_page(page):
    found = page("results.md")
    pyplot.close(found["figure"])
    assert found["again"].ok
    assert found["again"]["gap"].mean() > 1


def test_the_page_on_other_tools(page):
    assert_mean(
        page("other-tools.md")["fit"]["theta"], [0, 2]
    )  # sd is Gamma(4, 2) once the mean is integrated out


def test_the_page_on_extending(page):
    assert page("extending.md")["fit"].ok
