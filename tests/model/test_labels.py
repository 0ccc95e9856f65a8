"""The order of labels, dates in a model, and the count of censored rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mhdsl
from mhdsl.errors import DataError

WEEK = ["Mon", "Tue", "Wed", "Thu", "Fri"]
DATES = ["9/29/2026", "9/30/2026", "10/1/2026", "10/2/2026", "10/3/2026"]
Y = [1, 2, 3, 4, 12]
WALK = "a[1] ~ Normal(0, 1); a[t] ~ Normal(a[t - 1], 1) for t in 2:T"
EACH = "b[1:T] ~ Normal(0, 1)"
STEPS = [
    WALK,
    "a[1] ~ Normal(0, 1); a[t + 1] ~ Normal(a[t], 1) for t in 1:T - 1",
    "a[1] ~ Normal(0, 1); a[2:T] ~ Normal(a[1:T - 1], 1)",
    "a[1] ~ Normal(0, 1); a[t] ~ Normal(a[t - 1], 1) for t in 2:5",
    "a[1:T] ~ Normal(0, 1) ordered",
    "a[1:T] ~ Normal(0, 1); old = a[:T - 1]; new = a[2:]; factor -(new - old)^2",
    "a[1:T] ~ Normal(0, 1); factor -(a - concat(0, a[1:T - 1]))^2",
    "a[1:T] ~ Normal(0, 1); factor -(a[t] - a[mod(t, T) + 1])^2 for t in 1:T",
    "a[1:T] ~ Normal(0, 1); factor -a[day[i] - 1]^2 for i in 1:N if day[i] != first",
    "a[1:T] ~ Normal(0, 1); early = mean(a[1:3])",
    f"{EACH}; a = cumsum(b)",
    f"{EACH}; a[t] = sum(b[1:t]) for t in 1:T",
    f"{EACH}; a[t] = sum(b[k] for k in 1:T if k <= t) for t in 1:T",
    "b[1:T - 1] ~ Normal(0, 1); a = concat(0, cumsum(b))",
    "b ~ Normal(0, 1); a[t] = b * t for t in 1:T",
    "k ~ DiscreteUniform(1, T); b ~ Normal(0, 1); a[t] = where(t < k, 0, b) for t in 1:T",
    "C = [0.5^abs(s - t) for s in 1:T, t in 1:T]; a[1:T] ~ MvNormal(0, C)",
    "a[1:T] ~ MvNormal(0, [0.5^abs(s - t) for s in 1:T, t in 1:T])",
    "b ~ Normal(0, 1); a[t] = where(t > 3, b, 0) for t in 1:T",
    "b ~ Normal(0, 1); half = T / 2; a[t] ~ Normal(b * (t >= half), 1) for t in 1:T",
    "a[1:T] ~ MvNormal([t > 3 for t in 1:T], diag([1 for t in 1:T]))",
    "a[t] = 0 for t in 1:T if t <= 2; a[t] ~ Normal(0, 1) for t in 1:T if t > 2",
    "a[1:T] ~ Normal(0, 1); early = sum(a[t] for t in 1:T if t < 3)",
    "a[1:T] ~ Normal(0, 1); factor -sum(t * a[t] for t in 1:T)^2",
    "a[1:T] ~ Normal(0, 1); factor -a[max(day - 1, 1)]^2",
    "b[1:2] ~ Normal(0, 1); a[t] = b[1 + mod(t, 2)] for t in 1:T",
    "C[s, t] = (s == t) + (s == t + 1 or t == s + 1) / 3 for s in 1:T, t in 1:T; a[1:T] ~ MvNormal(0, C)",
    "C[s, t] = (s == t) + (abs(s - t) == 1) / 3 for s in 1:T, t in 1:T; a[1:T] ~ MvNormal(0, C)",
]
NO_STEPS = [
    "a[1] = 0; a[2:T] ~ Normal(0, 1)",
    "a[1] = 0; a[t] ~ Normal(0, 1) for t in 1:T if t > 1",
    "b[1:T - 1] ~ Normal(0, 1); a = concat(0, b)",
    "b[1:T - 1] ~ Normal(0, 1); a = concat(b, -sum(b))",
    "b[1:T - 1] ~ Normal(0, 1); a[1] = 0; a[t] = b[t - 1] for t in 2:T",
    "a[1:T - 1] ~ Normal(0, 1); a[T] = -sum(a[1:T - 1])",
    "a[1:T] ~ Normal(0, 1) sum_to_zero; gap = a[2] - a[1]",
    'a[1:T] ~ Dirichlet([1 + (t == "Tue") for t in 1:T] / 2)',
    "R[1:T, 1:T] ~ LKJ(2); a[1:T] ~ MvNormal(0, R)",
    f"R[1:T, 1:T] ~ LKJ(2); {EACH}; a = cholesky(R) @ b",
    "a[1:T] ~ Normal(0, 1); rank[t] = sum(a[k] >= a[t] for k in 1:T) for t in 1:T",
    "a[1:T] ~ Normal(0, 1); factor -(a[s] - a[t])^2 for s in 1:T, t in 1:s - 1",
    "a[1:T] ~ Normal(0, 1); factor -(a[day[i]] - a[day[i - 1]])^2 for i in 2:N",
    "a[1:T] ~ Normal(0, 1); c[1:2] ~ Normal(0, 1) ordered; total = cumsum(a[day])",
    f"{EACH}; a[t] = where(t > 1, b[t], 0) + (t < T) for t in 1:T",
    "a[1] = 0; a[2] = 1; a[3:T] ~ Normal(0, 1)",
    "b[1:T - 2] ~ Normal(0, 1); a = concat(0, 1, b)",
    "b[1:T - 2] ~ Normal(0, 1); a = concat(b, [0, 1])",
    "b[1:T - 1] ~ Normal(0, 1); a[t] = where(t == 1, 0, b[max(t - 1, 1)]) for t in 1:T",
    f"{EACH}; a[1:T] ~ Normal(0, 1); both = concat(a, 0, b)",
    "a[1:T] ~ Normal(0, 1); best = sum(t * (a[t] == max(a)) for t in 1:T)",
    "B[1:T, 1:T] ~ Normal(0, 1); C[s, t] = B[min(s, t), max(s, t)] for s in 1:T, t in 1:T; a = C[:, 1]",
    "L[f, f] ~ HalfNormal(1) for f in 1:3; L[t, f] ~ Normal(0, 1) for f in 1:3, t in f + 1:T; "
    "L[t, f] = 0 for t in 1:2, f in t + 1:3; a = L @ [1, 2, 3]",
]


def model_of(lines, days, labels=""):
    lines = lines.replace("; ", "\n").replace("first", '"Fri"' if days == WEEK and not labels else "day[1]")
    text = f"data y[N], day[N] in T {labels}\n{lines}\ny ~ Normal(a[day], 1)"
    return mhdsl.parse(text, {"y": Y, "day": days})


@pytest.mark.parametrize("lines", STEPS)
def test_steps_need_an_order(lines):
    with pytest.raises(DataError, match="no stated order") as caught:
        model_of(lines, WEEK).checked  # noqa: B018
    stated = '= ["Mon", "Tue", "Wed", "Thu", "Fri"]'
    assert f"`in T {stated}`" in caught.value.hint
    assert model_of(lines, WEEK, stated).checked and model_of(lines, DATES).checked


@pytest.mark.parametrize("lines", NO_STEPS)
def test_other_uses_need_none(lines):
    assert model_of(lines, WEEK).checked.dataset.unordered == {"T"}


def test_a_value_that_spoils_a_column_of_dates_is_named():
    with pytest.raises(DataError, match='"2/30/2026" is not a date'):
        model_of(WALK, ["2026-02-01", "2026-02-02", "2026-02-03", "2026-02-04", "2/30/2026"])
    with pytest.raises(DataError, match=r'"07\.10,2026" is not a date'):
        model_of(WALK, ["30.09.2026", "01.10.2026", "02.10.2026", "03.10.2026", "07.10,2026"])


@pytest.mark.parametrize("group", ["", "in T"])
def test_a_date_is_a_number_of_days(group):
    text = f"""
    data y[N], day[N] {group}
    b ~ Normal(0, 1)
    y ~ Normal(b * (day - "2026-09-01") + (day >= "30 Sep 2026") + 2 * (day < "2026-10-01 12:00"), 1)
    factor sum(y * (day == "2026-10-02"))
    """
    means = 0.1 * np.arange(28, 33) + [2, 3, 3, 1, 1]
    expected = stats.norm.logpdf(0.1) + stats.norm.logpdf(Y, means).sum() + 4
    assert mhdsl.parse(text, {"y": Y, "day": DATES}).log_density([0.1]) == pytest.approx(expected)


def test_dates_survive_saving_and_prediction(tmp_path):
    model = model_of(f'{WALK}; gap = a["10/1/2026"] - a["2026-09-30"]', DATES)
    model.sample(seed=1, progress=False).save(tmp_path / "fit.nc")
    fit = mhdsl.load_fit(tmp_path / "fit.nc")
    assert "a[2026-09-29]" in str(fit.summary())
    np.testing.assert_allclose(fit["gap"], fit["a"][..., 2] - fit["a"][..., 1])
    # Alone, the first of these columns could not show that its month comes first.
    for days in (["10/4/2026", "10/2/2026"], pd.to_datetime(["2026-10-04", "2026-10-02"])):
        new = model.predict(fit, data={"day": days}, draws=4000, seed=1)
        y, levels = new["y"].reshape(-1, 2), fit["a"].reshape(-1, 5)[:, [4, 3]]
        np.testing.assert_allclose(y.mean(0), levels.mean(0), atol=5 * y.std(0).max() / np.sqrt(2000))
        np.testing.assert_allclose(y.var(0), levels.var(0) + np.array([2, 1]), rtol=5 * np.sqrt(2 / 2000))
    with pytest.raises(DataError, match="out of order"):
        model.predict(fit, data={"day": ["2026-09-01"]})


def test_raters_may_answer_0_and_1():
    gallery = Path(__file__).parents[2] / "examples" / "gallery"
    rows = pd.read_csv(gallery / "raters.csv").query("item <= 6")
    coded, worded = (
        mhdsl.load(gallery / "raters.mh", data=rows.assign(answer=np.where(rows.answer == "dog", yes, no)))
        for no, yes in [(0, 1), ("no", "yes")]
    )
    point = np.random.default_rng(1).normal(size=coded.dimension)
    assert coded.log_density(point) == worded.log_density(point)


@pytest.mark.parametrize(
    ("clauses", "notes"),
    [
        ("right_censored if event == 0", ["2 of 4 rows are right-censored"]),
        (
            "right_censored if event == 3",
            ["no row is right-censored, as the condition holds in none of the 4"],
        ),
        (
            "left_censored if event == 2 interval_censored (1, 2) if event == 0",
            ["1 of 4 rows is left", "2 of 4"],
        ),
    ],
)
def test_censored_rows_are_counted(clauses, notes):
    text = f"data t[N], event[N]\nb ~ Exponential(1)\nt ~ Exponential(b) {clauses}"
    report = str(mhdsl.parse(text, {"t": [1, 2, 3, 4], "event": [0, 1, 0, 2]}).check())
    assert all(note in " ".join(report.split()) for note in notes)


def test_a_number_that_is_a_label_but_no_position_is_pointed_to_quotes():
    text = "data subject[N] in J\nb[1:J] ~ Normal(0, 1)\nfirst = b[{}]"
    for index, hint in [(308, 'write "308" in quotes'), (307, "never wrap")]:
        with pytest.raises(mhdsl.ModelError, match=hint):
            mhdsl.parse(text.format(index), {"subject": [308, 309]}).check()
