"""What keeps its fitted value when new rows are predicted, and what is computed from them."""

import random

import numpy as np
import pytest

import mhdsl

HEADER = """
data y[N], x[N], w[N], X[N, K], g[N] in J, u[J] by g
def standard(v) = (v - mean(v)) / sd(v)
"""
# Each gives a column from the columns `$` and `&`, with no lags, running totals or parameters for rows.
COLUMNS = [
    "# = $ - mean(&)",
    "# = standard($)",
    "# = $ / sqrt(& @ &)",
    "# = $ - &[1] + &[N] - &[N - 1]",
    "# = $ * N / 10 + sum(&) / N",
    "# = ($ - min(&)) / (max(&) - min(&))",
    "# = ($ - median(&)) / (quantile(&, 0.9) - quantile(&, 0.1))",
    "# = $ * (& > median(&))",
    "# = $ - mean(&[1:3])",
    "# = $ + softmax(&)",
    "# = $ / var(y) + u[g] - mean(u)",
    "#m = N - 1\n#[i] = $[i] / #m + sum(&[k] for k in 1:#m) / 10 for i in 1:N",
    "#m[j] = mean(&[k] for k in 1:N if g[k] == j) for j in 1:J\n# = $ - #m[g]",
    "#m[j] = median(&[k] for k in 1:N if g[k] == j) for j in 1:J\n# = $ - #m[g]",
    "#[i] = $[i] - sd(&[k] for k in 1:N if g[k] == g[i]) for i in 1:N",
    "#[i] = $[i] / sum(g == g[i]) + mean(&[k] for k in 1:N if g[k] != g[i]) for i in 1:N",
    "#m[j] = min(k for k in 1:N if g[k] == j) for j in 1:J\n# = $ - &[#m[g]]",
    "#[i] = $[i] + mean(& <= &[i]) for i in 1:N",
    "#m[i, k] = exp(-($[i] - $[k])^2) for i in 1:N, k in 1:N\n# = #m @ & / N",
    "#[i] = $[i] + mean(X[i, :]) + sum(X[i, k] - mean(X[:, k]) for k in 1:K) for i in 1:N",
    "# = $ - X @ solve(transpose(X) @ X, transpose(X) @ &)",
    "#m = X @ inverse(cholesky(transpose(X) @ X))\n# = $ + #m[:, 1]",
    "#m = X @ inverse(transpose(X) @ X) @ transpose(X)\n# = $ - #m @ & + diag(#m)",
    "#m[i] = max(k for k in 1:N if g[k] == g[i]) for i in 1:N\n# = $ - &[#m]",
    "#[i] = $[i] + mean(&[k] < &[i] for k in 1:N if g[k] == g[i]) for i in 1:N",
    "#m[1:3] ~ Normal(0, 1)\n# = $ + #m[1 + (& > mean(&)) + (& > max(&) - 0.5)]",
    "#m ~ Normal(0, 1)\n#e = exp(#m * tanh(&))\n# = $ + #e / mean(#e)",
    "#m[1:J] ~ Normal(0, 1)\n# = $ + #m[g] - mean(#m[g])",
    "#t = 1 + floor(sin(&) - min(sin(&)))\n#T = max(#t)\n#m[1:#T] ~ Normal(0, 1)\n# = $ + #m[#t] - mean(#m)",
]


def sampled(text, data):
    model = mhdsl.parse(text, data)
    return model, model.sample(chains=1, warmup=20, draws=4, seed=1, progress=False, kernel="rwm")


def generated(seed):
    """Columns built on each other. Between them, the first five seeds use every kind."""
    chooser, columns, lines = random.Random(seed), ["x", "w"], []
    kinds = random.Random(seed // 5).sample(COLUMNS, len(COLUMNS))[seed % 5 :: 5]
    for number, kind in enumerate(kinds):
        first, second = chooser.choices(columns, k=2)
        lines.append(kind.replace("#", f"c{number}").replace("$", first).replace("&", second))
        columns.append(f"c{number}")
    predictor = " + ".join(f"b[{k}] * {name}" for k, name in enumerate(columns, 1))
    lines += [f"b[1:{len(columns)}] ~ Normal(0, 1)", f"mu = {predictor}", "y ~ Normal(mu, 5)"]
    chooser.shuffle(lines)
    return HEADER + "\n".join(lines)


@pytest.mark.parametrize("seed", range(10))
def test_any_of_the_fitted_rows_get_their_own_values(seed):
    generator = np.random.default_rng(seed)
    rows = {name: generator.normal(size=12) for name in "ywx"} | {"X": generator.normal(size=(12, 2))}
    rows["g"] = generator.permutation(np.repeat(list("abc"), 4))
    model, fit = sampled(generated(seed), rows | {"u": {"a": 0.3, "b": -1, "c": 2}})
    choices = [
        generator.permutation(12),
        generator.permutation(12)[:5],
        [7],
        range(4),
        generator.choice(12, 15),
    ]
    for chosen in map(list, choices):
        new = {name: column[chosen] for name, column in rows.items() if name != "y" or len(chosen) == 5}
        np.testing.assert_allclose(model.predict(fit, new, draws=4)["mu"], fit["mu"][0][:, chosen], 1e-9)


OLD = {"y": [1.0, 0, 3, 2], "x": [1.0, 2, 4, 9], "g": list("aabb")}
NEW = {"x": [3.0, 5, 10], "g": list("bcc")}


def over_b(lines, name="mu"):
    """A quantity that is proportional to `b`, at the new rows, and the notes."""
    model, fit = sampled(f"data y[N], x[N], g[N] in J\nb ~ Normal(1, 1)\ny ~ Normal(mu, 1)\n{lines}", OLD)
    new = model.predict(fit, NEW, draws=4)
    return new[name][0] / fit["b"][0, 0], " ".join(new.notes)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("mu = b * cumsum(x) / sum(x)", np.array([3, 8, 18]) / 16),
        ("mu[1] = b * x[1]\nmu[t] = mu[t - 1] + b * (x[t] - x[1]) for t in 2:N", [3, 7, 16]),
        ("mu[1] = b * x[1] / N\nmu[t] = b * where(t > 2, x[t] - x[1], 0) for t in 2:N", [0.75, 0, 9]),
        ("mu = b * concat(x[1], x[1:N - 1])", [3, 3, 5]),
        ("mu = b * concat(x[2:N], x[N])", [5, 10, 10]),
        ("mu[t] = b * x[N + 1 - t] for t in 1:N", [10, 5, 3]),
        ("mu[t] = b * ((t == N) + 10 * (t > N / 2) + t / N) for t in 1:N", [0.25, 0.5, 11.75]),
        ("mu[i] = b * mean(x[k] for k in 1:N if x[k] <= x[i]) for i in 1:N", [3, 4, 6]),
        ("p[i] = max(k for k in 1:N if x[k] <= max(3, x[i] - 1)) for i in 1:N\nmu = b * x[p]", [3, 3, 5]),
        ("mu[i] = b * mean(x[k] for k in 1:N if k != i) for i in 1:N", [7.5, 6.5, 4]),
        ("m[j] = mean(x[k] for k in 1:N if g[k] == j) for j in 1:J\nmu = b * m[g]", [6.5, 7.5, 7.5]),
        ("mu[i] = b * median(x[k] for k in 1:N if g[k] == g[i]) for i in 1:N", [6.5, 7.5, 7.5]),
    ],
)
def test_lags_running_totals_and_new_groups_come_from_the_new_rows(lines, expected):
    assert over_b(lines)[0] == pytest.approx(expected)


def test_derived_quantities_keep_only_what_the_density_reads():
    lines = """mu = b * (x - mean(x)) / sum(x)
    total = sum(x * mu)
    all = [b * mean(x), b * max(x), mean(b * (x - mean(x))), sum(x * mu) / sum(x), total / sum(x), b * N]"""
    weighted = (3 * -1 + 5 * 1 + 10 * 6) / 16 / 18
    assert over_b(lines, "all")[0] == pytest.approx([4, 10, 2, weighted, weighted, 3])


def test_a_note_lists_the_kept_values():
    notes = over_b("c = x - x[1]\nmu = b * (c / (c @ c) + mean(x) / N + softmax(x))\nother = b * max(x)")[1]
    for phrase in "`x[1]` = 1", "`c @ c` = 74", "`mean(x)` = 4", "`N` = 4", "the sum in `softmax(x)`":
        assert phrase in notes
    assert "`max" not in notes


def test_a_derived_quantity_that_the_new_rows_lack_is_left_out():
    values, notes = over_b("mu = b * x\ngap = mu[4] - mu[1]\ntwice = 2 * gap")
    assert values == pytest.approx(NEW["x"])
    assert "`gap` is left out: `mu` has no element 4" in notes


def test_another_table_is_an_input_and_not_a_summary():
    text = """data y[N], t[N], dose[D], price[K], choice[N] in K
    b ~ Normal(1, 1)
    mu = b * t * sum(dose)
    p = softmax(b * price)
    y ~ Normal(mu, 1)
    choice ~ Categorical(p)"""
    model, fit = sampled(
        text, {"y": [1, 2], "t": [1, 2], "dose": [1], "price": [0, 1], "choice": [1, 2], "K": 2}
    )
    new = model.predict(fit, {"t": [3], "dose": [2, 5], "price": [4, 1]}, draws=4)
    assert new["mu"][:, 0] == pytest.approx(21 * fit["b"][0])
    assert new["p"].sum(1) == pytest.approx(1)


def test_a_summary_of_imputed_data_keeps_each_draw_of_it():
    text = "data y[N], x[N]\nb ~ Normal(1, 1)\nx ~ Normal(0, 3)\nmu = b * (x - mean(x))\ny ~ Normal(mu, 1)"
    model, fit = sampled(text, {"y": [1, 2, 3], "x": [1, None, 5]})
    mu = model.predict(fit, {"x": [7]}, draws=4)["mu"][:, 0]
    assert mu == pytest.approx(fit["b"][0] * (7 - fit["x"][0].mean(1)))


@pytest.mark.parametrize("left", ["(y - mean(y)) / sd(y)", "y / max(y)"])
def test_a_scaled_response_comes_back_on_its_own_scale(left):
    model, fit = sampled(
        f"data y[N], x[N]\nb ~ Normal(0, 1)\n{left} ~ Normal(x, 1e-9 + 0 * b)",
        {"y": [2, 4, 6], "x": [0, 0, 0]},
    )
    expected = {"(": 4 + 2 * 3, "y": 6 * 3}[left[0]]
    assert model.predict(fit, {"x": [3]}, draws=4)["y"] == pytest.approx(expected)


@pytest.mark.parametrize("length", ["K", "max(y)"])
def test_a_parameter_keeps_a_length_that_was_computed_from_the_rows(length):
    text = f"data y[N]\nK = max(y)\np[1:{length}] ~ Dirichlet(1)\ny ~ Categorical(p)\nlast = p[K]"
    model, fit = sampled(text, {"y": [1, 3, 3]})
    for data in {"N": 2}, {"y": [1, 2]}:
        new = model.predict(fit, data, draws=400, seed=1)
        assert set(new["y"].ravel()) == {1, 2, 3}
        if length == "K":
            assert new["last"][::100] == pytest.approx(fit["p"][0, :, 2])
