"""Every pass keeps the density, and the model can be printed after each."""

from functools import cached_property

import numpy as np
import pytest
from scipy import special, stats

import mhdsl
from mhdsl.cli.main import main
from mhdsl.passes.recentre import ENABLED
from mhdsl.pipeline import STAGES, Pipeline

TEXT = """\
data y[N], g[N] in J, x[M]
tau ~ HalfNormal(1)
a[1:J] ~ Normal(0, tau)
y ~ Poisson(exp(a[g]))
z[1:M] ~ Bernoulli(0.3)
x ~ Normal(z * tau, 1)
"""
DATA = {"y": np.arange(60) % 7, "g": np.arange(60) % 3 + 1, "x": [0.4, 1.5]}


@pytest.fixture(scope="module")
def model():
    return mhdsl.parse(TEXT, DATA)


def test_the_stages_are_listed_in_the_order_of_the_page():
    passes = [name for name, member in vars(Pipeline).items() if isinstance(member, cached_property)]
    assert list(STAGES.values())[1:] == passes[: passes.index("compiled")]


@pytest.mark.parametrize(
    ("stage", "present", "absent"),
    [
        ("check", "tau ~ HalfNormal(1) in (0, oo)  # line 2", "u_tau"),
        ("reparameterise", "total += u_tau  # line 2, jacobian", "v_a"),
        ("recentre", "coordinate v_a[j] for j in 1:J", "exp(2*u_tau)"),
        ("inline", "-exp(2*u_tau)/2", "marginal"),
        ("marginalise", "marginal", "coordinate z"),
        ("flatten", "for i0 in 1:60", "1:N"),
        ("collapse", "# Line 4: 60 terms are computed from", "in 1:60"),
        ("lower", "= exp(2*u_tau)", "log(2*pi)"),
        ("differentiate", "def density(", "tau"),
    ],
)
def test_a_stage_shows_what_its_pass_did(model, stage, present, absent):
    text = model.after_stage(stage)
    assert present in text
    assert absent not in text


def test_the_last_stage_is_what_is_compiled(model):
    assert model.after_stage("differentiate") == model.program.source


def test_the_stages_are_those_of_the_density_that_is_sampled():
    model = mhdsl.parse(TEXT.replace("Poisson(exp(a[g]))", "Normal(a[g], 2)"), DATA)
    assert "coordinate a[j]" in model.after_stage("rearrange")
    assert "coordinate a[j]" not in model.after_stage("integrate")
    assert model.after_stage("differentiate") == model.sampled.source != model.program.source


def test_the_passes_keep_the_density(model):
    log_tau, *a = position = np.array([0.3, -1.0, 0.5, 2.0])
    tau, effects = np.exp(log_tau), np.array(a)
    either = [np.log(p) + stats.norm.logpdf(DATA["x"], z * tau) for z, p in enumerate([0.7, 0.3])]
    expected = stats.halfnorm.logpdf(tau) + log_tau + stats.norm.logpdf(effects, 0, tau).sum()
    expected += stats.poisson.logpmf(DATA["y"], np.exp(effects[DATA["g"] - 1])).sum()
    expected += special.logsumexp(either, axis=0).sum()

    joint = model.pipeline.marginalised
    (prior,) = joint.recentred
    known = {joint.blocks[0].coordinate: log_tau[None], prior.block.coordinate: effects[None]}
    known |= {ENABLED: np.zeros(1), prior.precision: np.zeros((1, 3)), prior.centre: np.zeros((1, 3))}
    evaluator = joint.evaluator.branch(1, known)
    grids = [(term, evaluator.grid(term.rows).for_draws(1)) for term in joint.terms]
    total = sum(grid.flat(evaluator.at(term.body, grid)).sum() for term, grid in grids)
    assert [total, model.log_density(position)] == pytest.approx([expected] * 2, rel=1e-12)


def test_the_early_stages_need_no_data(tmp_path, capsys):
    (path := tmp_path / "model.mh").write_text(TEXT)
    assert main(["derive", str(path), "--stage", "marginalise"]) == 0
    assert "for i in 1:N" in capsys.readouterr().out
    assert main(["derive", str(path), "--stage", "flatten"]) == 2
    assert "no data was given" in capsys.readouterr().err
    assert main(["derive", str(path), "--stage", "inlne"]) == 2
    assert "did you mean `inline`" in capsys.readouterr().err
