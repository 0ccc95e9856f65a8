"""Expressions that are asked of a fit, fresh or reopened."""

import csv
import pickle

import numpy as np
import pytest

import mhdsl
from mhdsl.results import datatree

TEXT = """\
data y[N], x[N], site[N] in J
a[1:J] ~ Normal(0, 5)
b ~ Normal(0, 2)
z[1:N] ~ Bernoulli(0.3)
def line(t) = a[1] + b * t
centre = mean(x)
gap = a[2] - a[1]
y ~ Normal(a[site] + b * (x - centre) + z, 1)
"""
DATA = {"y": [1.2, np.nan, 1.5, 3.1, 2.6], "x": [1, 2, 3, 4, 6], "site": ["<b>, x"] * 2 + ["south"] * 3}


@pytest.fixture(scope="module")
def fresh():
    return mhdsl.parse(TEXT, DATA).sample(seed=1, draws=300, progress=False)


@pytest.fixture(scope="module", params=["fresh", "reopened"])
def fit(request, fresh, tmp_path_factory):
    if request.param == "fresh":
        return fresh
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    fresh.save(path, keep=["gap"])
    return mhdsl.load_fit(path)


def test_an_expression_is_computed_draw_by_draw(fit, fresh):
    a, b, z = fresh["a"], fresh["b"], fresh["z"]
    np.testing.assert_array_equal(fit['a["south"] > a["<b>, x"]'], a[..., 1] > a[..., 0])
    np.testing.assert_allclose(fit["line(9) + sum(z)"], a[..., 0] + 9 * b + z.sum(-1))
    np.testing.assert_allclose(fit["y - b * x"], DATA["y"] - b[..., None] * DATA["x"])  # the gap stays one
    np.testing.assert_allclose(fit["d[j] = a[j] - a[1] for j in 1:J"], a - a[..., :1])
    assert pickle.loads(pickle.dumps(fit))["2 * centre"].shape == b.shape


def test_summaries_have_labels_named_scalars_and_any_interval(fit):
    assert list(fit.summary()) == ["a[<b>, x]", "a[south]", "b", "gap"]
    summary = fit.summary("exp(a)", "ratio = gap / b", interval=0.95)
    assert list(summary) == ["(exp(a))[<b>, x]", "(exp(a))[south]", "ratio"]
    ends = [summary["ratio"][column] for column in ("q2.5", "q97.5")]
    assert ends == pytest.approx(np.quantile(fit["gap"] / fit["b"], [0.025, 0.975]))
    assert str(summary).split()[2:5] == ["2.5%", "50%", "97.5%"]
    with pytest.raises(mhdsl.Error, match=r"give 0\.95"):
        fit.summary(interval=95)


def test_an_expression_stays_text_in_files_and_pictures(fit, tmp_path):
    asked = '-a["<b>, x"] / 2  # $\\frac{'
    fit.save(tmp_path / "draws.csv", keep=[asked])
    with open(tmp_path / "draws.csv", encoding="utf-8-sig", newline="") as file:
        assert "'" + asked in next(csv.reader(file))
    fit.save(tmp_path / "fit.nc", keep=[asked])
    again = mhdsl.load_fit(tmp_path / "fit.nc")
    assert again.summary()[asked]["mean"] == pytest.approx(-fit["a"][..., 0].mean() / 2)
    fit.report(tmp_path / "fit.html", asked, "exp(a)")
    assert "<b>" not in (tmp_path / "fit.html").read_text(encoding="utf-8")
    fit.plot(asked).savefig(tmp_path / "plot.png", dpi=20)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("b + gapp", r"<expression>:1:5: `gapp` is not defined[\s\S]*did you mean `gap`"),
        ('a["east"]', "<expression>:1:3"),
        ("a[3]", "<expression>:1:1"),
        ("a + x", "has shape"),
        ("b +", "<expression>:1:"),
        ("b ~ Normal(0, 1)", "<expression>:1:3"),
        ("b = 2", "has a `b` already"),
        ("c = 1\nd = 2", "one expression at a time"),
        ("gapp", "did you mean `gap`"),
        (" ", "empty"),
        (3, "not by int"),
    ],
)
def test_mistakes_are_located(fresh, text, words):
    with pytest.raises(mhdsl.Error, match=words):
        fresh[text]


def test_a_model_may_differ_by_lines_that_the_density_does_not_read(fit, tmp_path):
    text = (
        TEXT.replace("a[2] - a[1]", "a[1] - a[2]")
        + "left = y - a[site]\nfirst = left[1]  # reads a gappy y\n"
    )
    fit.with_model(mhdsl.parse(text)).save(tmp_path / "fit.nc")
    changed = mhdsl.load_fit(tmp_path / "fit.nc")
    np.testing.assert_allclose(changed["gap"], -fit["gap"])
    np.testing.assert_allclose(changed["first + 0"], 1.2 - fit["a"][..., 0])
    assert "first" in mhdsl.parse(text).predict(fit, draws=5, seed=1)
    with pytest.raises(mhdsl.DataError, match="`x` differs"):
        fit.with_model(mhdsl.parse(text, DATA | {"x": range(5)}))
    for old, new in (("mean(x)", "median(x)"), ("Normal(0, 2)", "Normal(0, 3)"), ("gap =", "factor -b^2 +")):
        with pytest.raises(mhdsl.Error, match="another model") as raised:
            fit.with_model(mhdsl.parse(TEXT.replace(old, new)))
        assert new in raised.value.span.text


@pytest.mark.parametrize("is_replacing", [False, True])
def test_the_draws_are_on_disk_before_anything_else_is_computed(fresh, tmp_path, monkeypatch, is_replacing):
    def interrupt(*_):
        raise KeyboardInterrupt

    if is_replacing:
        (tmp_path / "fit.nc").write_text("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(datatree, "contents", interrupt)
        fresh.save(tmp_path / "fit.nc")
    bare = mhdsl.load_fit(tmp_path / ("fit.nc.draws" if is_replacing else "fit.nc"))
    tree, whole = bare.to_arviz(keep=["gap"]), fresh.to_arviz(keep=["gap"])
    for group in whole.children:
        np.testing.assert_allclose(*(each[group].to_dataset().to_dataarray() for each in (tree, whole)))
    assert (bare.problems, "Bernoulli" in str(bare.derivation)) == (fresh.problems, True)
    fresh.save(tmp_path / "fit.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_an_expression_that_many_draws_leave_undefined_has_no_quantiles():
    fit = mhdsl.parse("b ~ Normal(0, 1)").sample(seed=1, draws=500, progress=False)
    for interval in (0.9, 0.5):
        summary = fit.summary("log(b)", interval=interval)
        assert np.isnan([summary["log(b)"][column] for column in summary.columns[:5]]).all()
        assert "Some draws give no number for `log(b)`" in summary.notes[0]
    assert not fit.summary("exp(b)").notes


def test_functions_and_spikes_are_known_by_their_own_names():
    text = """
    data x[N], y[N]
    b ~ Mixture([0.5, 0.5], PointMass(0), Normal(0, 1))
    wiggle ~ Gamma(4, 4)
    f ~ Spline(wiggle, knots=5)
    y ~ Normal(b + f(x), 1)
    """
    fit = mhdsl.parse(text, {"x": range(8), "y": np.sin(range(8))}).sample(seed=1, draws=200, progress=False)
    assert set(fit.sensitivity().priors) == {"b", "wiggle"}
    assert fit.sensitivity(priors=["b", "wiggle"]).to_dict() == fit.sensitivity().to_dict()
    assert fit.sensitivity(priors="f").priors == ["f"]
    with pytest.raises(mhdsl.Error, match="`f` is a function"):
        fit["f"]


def test_a_question_reads_the_names_that_others_gave(fit, fresh, tmp_path):
    fit, a, b = fit.with_model(fit.model), fresh["a"], fresh["b"]
    fit.summary("rise = 9 * b", "end[j] = a[j] + rise for j in 1:J", "end[2] > end[1]")
    np.testing.assert_allclose(fit["end[2] - rise"], a[..., 1])
    fit["rise = 2 * b"]
    np.testing.assert_allclose(fit["end"], a + 2 * b[..., None])
    for mistake in "rise = rise + 1", "rise = end[1]", "rise = nothing":
        with pytest.raises(mhdsl.Error):
            fit[mistake]
    np.testing.assert_allclose(fit["rise"], 2 * b)
    fit.save(tmp_path / "fit.nc", keep=["end"])
    reopened = mhdsl.load_fit(tmp_path / "fit.nc")
    np.testing.assert_allclose(reopened["end[1] - rise"], a[..., 0])
    np.testing.assert_allclose(reopened["rise"], 2 * b)
    with pytest.raises(mhdsl.Error, match="has a `rise` already"):
        reopened["rise = b"]


def test_imputed_values_are_read_through_their_column():
    text = "data y[N], x[N]\nx ~ Normal(0, 1)\ny ~ Normal(x, 1)"
    fit = mhdsl.parse(text, {"y": [1, 2, 3], "x": [np.nan, 1, np.nan]}).sample(
        seed=1, draws=20, progress=False
    )
    with pytest.raises(mhdsl.Error, match="write `x`, whose gaps"):
        fit["sum(x_imputed)"]
    np.testing.assert_allclose(fit["x @ missing(x)"], fit["x_imputed"].sum(-1))
