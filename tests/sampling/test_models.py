"""Default runs of whole models: right and `ok`, or failed with the right cause."""

import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import mhdsl
from mhdsl.sampling.explore.initialise import initialise
from mhdsl.sampling.plan import Context
from mhdsl.sampling.run import Options
from mhdsl.sampling.workers import Workers

CASES = tomllib.loads((Path(__file__).parents[2] / "benchmarks" / "seeds.toml").read_text(encoding="utf-8"))
GROUPS = """
data y[N], g[N] in J
mu ~ Normal(0, 10)
tau ~ HalfCauchy(5)
a[1:J] ~ Normal(mu, tau)
y ~ Normal(a[g], 1)
"""


def sample(text, data=None, **options):
    return mhdsl.parse(text, data).sample(**{"seed": 1, "progress": False} | options)


def grouped_data(groups):
    random, g = np.random.default_rng(0), np.repeat(np.arange(groups), 4)
    return {"y": random.normal(3, 0.5, groups)[g] + random.normal(size=len(g)), "g": g + 1, "J": groups}


@pytest.mark.parametrize("name", CASES)
def test_a_hard_case(name, assert_mean):
    case = CASES[name]
    fit = sample(case["model"], case.get("data"))
    if "fails" in case:
        assert case["fails"] in " ".join(fit.problems)
        return
    assert fit.ok, fit.problems
    for text, expected in case["mean"].items():
        assert_mean(eval(text, {"log": np.log} | {name: fit[name] for name in fit.parameters}), expected, 200)


def test_a_healthy_model_with_a_thousand_parameters_passes_cheaply():
    fit = sample(GROUPS, grouped_data(1000), draws=1000)
    assert fit.ok, fit.problems
    assert fit.run.statistics["n_steps"].mean() < 6


def test_no_start_comes_from_a_prior_that_spans_hundreds_of_orders_of_magnitude():
    starts = mhdsl.parse("precision ~ Gamma(0.001, 0.001)\ntiny ~ LogNormal(-50, 1)").target.starts
    assert np.abs(starts - [0, -50]).max() < 6


@np.errstate(all="ignore")
def plan_at(target, position):
    return initialise(
        Context(Options(chains=1), np.random.default_rng(1), Workers(1)), target, position[None]
    )


def test_a_coordinate_with_a_constant_slope_keeps_a_usable_scale():
    target = mhdsl.parse("x ~ Normal(0, 0.01)\ns ~ HalfNormal(1)").target
    (block,) = plan_at(target, np.array([0.0, -100.0])).blocks
    assert np.log10(block.metric.variances) / 2 == pytest.approx([-2, 0], abs=1)  # the orders of magnitude


def test_no_chain_starts_where_a_scale_has_collapsed():
    """Random effects fit so badly at first that the optimiser gains most by shrinking their scales."""
    random, g = np.random.default_rng(0), np.repeat(np.arange(300), 30)
    x = random.random(len(g)) < 0.3
    y = random.normal(1, 0.3, 300)[g] + random.normal(0, 0.3, 300)[g] * x + random.normal(size=len(g))
    text = """
    data y[N], x[N], g[N] in J
    spread[1:3] ~ HalfNormal(1)
    mean[1:2] ~ Normal(0, 10)
    a[1:J] ~ Normal(mean[1], spread[1])
    b[1:J] ~ Normal(mean[2], spread[2])
    y ~ Normal(a[g] + b[g] * x, spread[3])
    """
    target = mhdsl.parse(text, {"y": y, "x": x, "g": g + 1, "J": 300}).target
    for seed in range(10):
        with np.errstate(all="ignore"):
            plan = initialise(Context(Options(), np.random.default_rng(seed), Workers(1)), target, None)
        assert plan.positions[:, :3].min() > -15


def test_a_hard_constraint_far_from_the_mass_does_not_cost_the_gradient_kernel():
    model = mhdsl.parse("x ~ Normal(50, 1)\nfactor where(x > 0, 0, -inf)")
    assert model.target.has_hard_constraints
    assert model.sample(seed=1, progress=False).run.kernel == "hmc"


@pytest.mark.parametrize(("noise", "is_moved_singly"), [(1, True), (0.01, False)])
def test_a_spike_costs_the_gradient_kernel_only_if_it_is_sharper_than_the_data(noise, is_moved_singly):
    case = CASES["spike_and_slab"]
    fit = sample(case["model"].replace("Normal(b, 1)", f"Normal(b, {noise})"), case["data"])
    assert fit.ok
    assert any("between off and on: 10" in note for note in fit.notes) == is_moved_singly


def test_more_modes_than_can_be_listed_are_tempered_or_fail_the_verdict(assert_mean):
    text = """
    a[1:7] ~ Normal(0, 2)
    b[1:7] ~ Normal(0, 2)
    factor -100 * sum((a * b - 4)^2 + (a - b)^2)
    """
    assert sample(text, draws=10).run.kernel == "tempering"
    assert "more modes" in sample(text, kernel="nuts", draws=10).problems[0]
    padded = sample(text + "pad[1:40] ~ Gamma(2, 1)", draws=500)
    assert padded.run.kernel == "tempering"
    assert_mean(np.stack([padded["a"][..., 0] > 0, padded["pad"][..., 0]], axis=2), [0.5, 2], 30)


def test_two_modes_in_many_dimensions_get_their_weights(assert_mean):
    fit = sample("""
    x[1:120] ~ Normal(0, 20)
    factor logsumexp([log(0.3) - sum((x - 5)^2) / 2, log(0.7) - sum((x + 5)^2) / 2])
    """)
    assert_mean(fit["x"][..., 0] > 0, 0.3)


def test_a_density_that_grows_without_bound_is_called_improper():
    fit = sample("data y[N]\nm ~ Normal(0, 10)\ns ~ HalfNormal(1)\ny ~ Normal(m, s)", {"y": [1, 1, 1, 1]})
    assert fit.problems[0].startswith("`s`")
    assert "improper" in fit.problems[0]


def test_recentred_draws_do_not_depend_on_the_threads():
    one, three = (sample(GROUPS, grouped_data(300), draws=200, threads=count) for count in (1, 3))
    np.testing.assert_array_equal(one["a"], three["a"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_same_draws(tmp_path):
    case, path = CASES["groups_with_weak_data"], tmp_path / "run.checkpoint"
    options = {"seed": 3, "draws": 1000, "thin": 20}
    code = f"""
import signal, mhdsl
from mhdsl.sampling import chains, checkpoint
checkpoint.SHORTEST_INTERVAL, checkpoint.TIME_SHARE, chains.BATCH_SECONDS = 0, 1e9, 1e-3
note = checkpoint.Checkpoint.note
checkpoint.Checkpoint.note = lambda *arguments: (note(*arguments), signal.raise_signal(signal.SIGKILL))
mhdsl.parse({case["model"]!r}, {case["data"]}).sample(checkpoint={str(path)!r}, **{options})
"""
    child = subprocess.run([sys.executable, "-c", code], check=False)
    assert child.returncode == -signal.SIGKILL
    with np.load(path) as saved:
        assert 0 < saved["positions"].shape[1] < options["draws"]
    resumed = sample(case["model"], case["data"], checkpoint=path, resume=True, **options)
    np.testing.assert_array_equal(resumed["theta"], sample(case["model"], case["data"], **options)["theta"])


@pytest.mark.parametrize("size", [6, 21])
def test_an_ordered_vector_with_heavy_tails(size, assert_mean):
    fit = sample(f"x[1:{size}] ~ Cauchy(0, 2) ordered")
    assert fit.ok
    assert fit.draws == 2000
    below = 0.5 + np.arctan(20 / 2) / np.pi
    assert_mean(np.stack([fit["x"][..., -1] < 20, fit["x"][..., 0] > -20], axis=2), below**size)
