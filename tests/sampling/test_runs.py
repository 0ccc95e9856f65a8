"""Options, length, threads, interruption and checkpoints."""

import _thread
import ctypes
import math
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy import stats

from mhdsl.errors import Error, ModelError
from mhdsl.machine.building import register
from mhdsl.sampling import chains, evaluate, limits, registry, tuning, workers
from mhdsl.sampling.native.lowering import numba_type
from mhdsl.sampling.native.random import normal, uniform
from mhdsl.sampling.native.state import Random
from mhdsl.sampling.run import Options
from mhdsl.sampling.runner import sample


@pytest.fixture
def short_batches(monkeypatch):
    """Return to Python every few draws, and use threads however little the work."""
    monkeypatch.setattr(chains, "BATCH_SECONDS", 2e-4)
    monkeypatch.setattr(workers, "WORTH_A_THREAD", 0)


def assert_same(first, second):
    np.testing.assert_array_equal(first.positions, second.positions)
    np.testing.assert_equal(first.statistics, second.statistics)


def interrupt_after(draws):
    def progress(stage, done, planned):
        if stage == "Sampling" and done >= draws:
            raise KeyboardInterrupt

    return progress


def test_a_second_run_imports_neither_numba_nor_sympy(tmp_path):
    code = """
import sys, mhdsl
model = mhdsl.parse("x ~ Gamma(3, 2)")
for morph in ("auto", mhdsl.Morph(b=1)):
    assert model.sample(seed=1, morph=morph).ok
assert mhdsl.parse("k ~ Poisson(2)\\nx ~ Gamma(k + 1, 1)").sample("rwm", seed=1).ok
print(sorted({"numba", "sympy"} & set(sys.modules)))
"""
    environment = os.environ | {"MHDSL_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) for _ in range(2)
    )
    assert ("sympy" in first, second.strip()) == (True, "[]")


def test_the_generator_is_xoshiro_and_its_normals_are_normal():
    register(uniform, normal)

    @numba.cfunc(numba.void(numba_type("Random"), numba.types.CPointer(numba.float64), numba.int64))
    def fill(random, out, count):
        for i in range(count):
            out[i] = uniform(random) if i < 2 else normal(random)

    state, out = Random(1 << 20, 2, 3, 4 << 20), np.empty(4_000_002)
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(fill.address)
    call(ctypes.addressof(state), out.ctypes.data, len(out))
    assert out[0] == ((((5 << 43) + (1 << 20)) >> 11) | 1) / 2**53
    edges = np.r_[-np.inf, np.linspace(-4.4, 4.4, 89), np.inf]
    expected = np.diff(stats.norm.cdf(edges)) * (len(out) - 2)
    assert stats.chisquare(np.histogram(out[2:], edges)[0], expected).pvalue > 1e-5


def test_evaluation(targets):
    target, rows = targets.normal([1, 2], np.eye(2)), np.array([[0.0, 0.0], [1.0, 3.0]])
    assert evaluate.density(target, target.settings, [0, 0]) == -2.5
    np.testing.assert_equal(evaluate.density_and_gradient(target, target.settings, rows[1]), (-0.5, [0, -1]))
    np.testing.assert_equal(
        evaluate.gradients(target, target.settings, rows), ([-2.5, -0.5], [[1, 2], [0, -1]])
    )
    np.testing.assert_equal(evaluate.values(target, target.settings, rows[::-1], 1), [[2], [0]])
    with pytest.raises(ValueError, match="2 coordinates"):
        evaluate.density(target, target.settings, [0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "`chains` must be a whole number"),
        ({"draws": 1.5}, "`draws` must be a whole number"),
        ({"draws": 10**12}, "4 GB"),
        ({"warmup": -1}, "`warmup`"),
        ({"seed": -1}, "`seed`"),
        ({"thin": True}, "`thin`"),
        ({"kernel": "nut"}, "did you mean `nuts`"),
        ({"shape": "dense"}, "`shape` must be one of"),
        ({"morph": "yes"}, "`morph` must be one of"),
        ({"resume": True}, "needs the `checkpoint`"),
        ({"initial": [1, 2, 3]}, "`initial` has the shape"),
        ({"initial": [800, 0]}, "not finite"),
        ({"scale": [1, 0]}, "`scale` must be positive"),
        ({"scale": 1, "kernel": "nuts"}, "does not apply"),
    ],
)
def test_bad_options_are_refused(options, message, targets):
    with pytest.raises(Error, match=message):
        sample(targets.skewed(), Options(**options))


def test_a_gradient_kernel_is_refused_without_a_gradient(targets):
    with pytest.raises(Error, match="needs a gradient"):
        sample(replace(targets.skewed(), has_gradient=False), Options(kernel="nuts"))


def test_wild_starts_fall_back_to_boxes_and_then_to_an_explanation(targets):
    wild = replace(targets.skewed(), starts=np.array([[math.nan, 0], [1e300, math.inf]]))
    assert np.abs(sample(wild, Options(draws=50, seed=1)).positions).max() < 20
    nowhere = replace(targets.normal([math.nan], [[1]]), explain=lambda position: ModelError("that line"))
    with pytest.raises(ModelError, match="that line"):
        sample(nowhere, Options(seed=1))


def test_chains_start_exactly_where_they_are_told(targets):
    initial = np.array([[5.0, 5.0], [-7.0, 3.0]])
    run = sample(targets.skewed(), Options(chains=2, draws=1, warmup=0, initial=initial, scale=1e-9, seed=1))
    np.testing.assert_allclose(run.positions[:, 0], initial, atol=1e-7)


@pytest.mark.parametrize("kernel", ["auto", "rwm", "nuts", "tempering"])
@pytest.mark.parametrize("warmup", [0, 1, 7, 333])
def test_the_lengths_asked_for_are_kept(kernel, warmup, targets):
    run = sample(targets.funnel(1, 2), Options(kernel, chains=1, draws=3, warmup=warmup, seed=1))
    assert (run.positions.shape, run.warmup) == ((1, 3, 2), warmup)


@pytest.mark.parametrize("thin", [1, 3])
def test_a_walks_constant_statistics_are_read_like_the_others_and_take_no_memory(thin, targets):
    run = sample(targets.skewed(), Options(draws=500, scale=0.8, thin=thin, seed=1))
    for name, value in {"diverging": False, "n_steps": thin, "n_invalid": 0, "step_size": 1.0}.items():
        np.testing.assert_array_equal(run.statistics[name], np.full((4, 500), value), strict=True)
        assert run.statistics[name].strides == (0, 0)
    expected = evaluate.densities(targets.skewed(), run.settings, run.positions.reshape(-1, 2))
    np.testing.assert_allclose(run.statistics["lp"].ravel(), expected)


def test_thinning_keeps_every_kth_draw(targets):
    target = targets.skewed()
    every, thinned = (sample(target, Options(draws=300 // k, thin=k, seed=1)) for k in (1, 3))
    np.testing.assert_array_equal(thinned.positions, every.positions[:, 2::3])


def test_a_run_goes_on_until_it_is_long_enough_or_the_budget_is_spent(targets, monkeypatch):
    target = targets.skewed()
    assert (
        7000
        <= sample(target, Options(seed=1), lambda run: 7000 / run.positions.shape[1]).positions.shape[1]
        < 20_000
    )
    monkeypatch.setattr(limits, "MOST_EVALUATIONS", 100_000)
    run = sample(target, Options(seed=1), lambda run: 2.0)
    assert 80_000 < run.statistics["n_steps"].sum() < 110_000
    assert "stopped at its budget" in run.notes[-1]


def test_a_run_that_could_not_pass_within_the_budget_stops_early(targets):
    run = sample(targets.skewed(), Options(seed=1), lambda run: 100.0)
    assert run.positions.shape[1] < limits.MOST_DRAWS / 10
    assert "would not be enough" in run.notes[-1]


def test_a_costly_run_sees_after_a_short_first_batch_that_it_could_not_pass(targets, monkeypatch):
    monkeypatch.setattr(limits, "MOST_EVALUATIONS", 10_000)
    run = sample(targets.skewed(), Options("nuts", seed=1), lambda run: 10.0)
    assert run.statistics["n_steps"].sum() < 6000
    assert "would not be enough" in run.notes[-1]


def test_a_costly_run_overshoots_its_need_by_less_than_half(targets):
    costly, options = replace(targets.skewed(), cost=1e6), Options("hmc", seed=1)
    run = sample(costly, options, lambda run: 1.05 if run.positions.shape[1] < 3000 else 1.0)
    assert 3000 <= run.positions.shape[1] < 4500


@pytest.mark.parametrize("kernel", ["nuts", "rwm"])
def test_a_long_run_of_large_draws_is_thinned_as_it_goes(kernel, targets, monkeypatch, tmp_path):
    target, path = targets.skewed(), tmp_path / "run.checkpoint"

    def shortfall(run):
        return 4.0 if run.positions.shape[1] == 2000 and run.statistics["n_steps"].mean() < 10 else 1.0

    whole = sample(target, Options(kernel, seed=1), shortfall)
    monkeypatch.setattr(tuning, "MOST_CHECKED", 1)
    thinned = sample(target, Options(kernel, seed=1), shortfall)
    assert (whole.positions.shape[1], thinned.positions.shape[1]) == (8000, 2000)
    np.testing.assert_array_equal(thinned.positions, whole.positions[:, 3::4])
    np.testing.assert_array_equal(thinned.statistics["lp"], whole.statistics["lp"][:, 3::4])
    for name, combine in ("n_steps", np.sum), ("diverging", np.any), ("acceptance_rate", np.mean):
        expected = combine(whole.statistics[name].reshape(4, -1, 4), axis=2)
        np.testing.assert_allclose(thinned.statistics[name], expected)

    def interrupt(stage, done, planned):
        if stage == "Sampling" and has_checked:
            raise KeyboardInterrupt

    has_checked = []
    options = Options(kernel, seed=1, checkpoint=path)
    assert sample(target, options, lambda run: has_checked.append(1) or 4.0, interrupt).interrupted
    assert_same(sample(target, replace(options, resume=True), shortfall), thinned)


@pytest.mark.parametrize("kernel", ["auto", "rwm"])
def test_a_generated_seed_repeats_the_run_on_any_number_of_threads(kernel, targets, request):
    target = targets.funnel(1, 3)
    first = sample(target, Options(kernel, draws=500, threads=1))
    request.getfixturevalue("short_batches")
    assert_same(first, sample(target, Options(kernel, draws=500, threads=3, seed=first.seed)))
    assert not np.array_equal(first.positions[0], first.positions[1])
    assert not np.array_equal(
        first.positions, sample(target, Options(kernel, draws=500, seed=first.seed + 1)).positions
    )


def test_ctrl_c_reaches_a_run_that_is_inside_compiled_code(targets):
    """One draw here would take days, so the run ends only if the threads are told to stop."""
    target = targets.skewed()
    sample(target, Options(draws=1, warmup=100, seed=1))
    threading.Timer(0.5, _thread.interrupt_main).start()
    run = sample(target, Options(draws=2, warmup=100, thin=10**12, seed=1))
    assert run.interrupted
    assert run.positions.shape == (4, 0, 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("skewed", {}),
        ("skewed", {"kernel": "rwm", "thin": 2}),
        ("skewed", {"kernel": "rwm", "adaptation": "diminishing"}),
        ("modes", {"kernel": "tempering"}),
        ("switch", {}),
        ("funnel", {"kernel": "nuts"}),
    ],
)
def test_an_interrupted_run_keeps_its_draws_and_resumes(name, options, targets, tmp_path, short_batches):
    target = {
        "skewed": targets.skewed(),
        "modes": targets.mixture(0.3, 8, 1, 1),
        "switch": targets.switch(1),
        "funnel": targets.funnel(1.5, 2),
    }[name]
    path = tmp_path / "run.checkpoint"

    def shortfall(run):
        return 3000 / run.positions.shape[1]

    whole = sample(target, Options(seed=5, **options), shortfall)
    part = sample(target, Options(seed=5, checkpoint=path, **options), shortfall, interrupt_after(2100))
    done = part.positions.shape[1]
    assert part.interrupted
    assert 2100 <= done < whole.positions.shape[1]
    stages = []
    resumed = sample(
        target, Options(checkpoint=path, resume=True, **options), shortfall, lambda *s: stages.append(s)
    )
    assert_same(resumed, whole)
    assert next(made for stage, made, _ in stages if stage == "Sampling") > done


def test_checkpoints_that_cannot_be_used_are_refused(targets, tmp_path):
    target, path = targets.skewed(), tmp_path / "run.checkpoint"
    options = Options(draws=50, checkpoint=path, resume=True)
    with pytest.raises(Error, match="no checkpoint"):
        sample(target, options)
    with pytest.raises(Error, match="cannot write"):
        sample(target, Options(checkpoint=tmp_path / "absent" / "run"))
    sample(target, replace(options, resume=False, seed=1))
    with pytest.raises(Error, match="with the seed 1"):
        sample(target, replace(options, seed=2))
    with pytest.raises(Error, match="different run"):
        sample(targets.funnel(1, 2), options)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(Error, match="damaged"):
        sample(target, options)


def test_a_plugin_kernel_is_tuned_and_run(targets, assert_mean, monkeypatch):
    def box(current, candidate, step, random):
        candidate[:] = current + step * (np.array([uniform(random), uniform(random)]) - 0.5)
        return 0.0

    monkeypatch.setattr(registry, "_registered", {})
    registry.register("box", box, acceptance=0.5)
    run = sample(targets.normal([3, 4], [[100, 0], [0, 1e-4]]), Options("box", draws=10_000, seed=1))
    assert run.kernel == "box"
    assert run.statistics["acceptance_rate"].mean() == pytest.approx(0.5, abs=0.05)
    assert_mean(run.positions, [3, 4])
    with pytest.raises(Error, match="built-in"):
        registry.register("nuts", box)
