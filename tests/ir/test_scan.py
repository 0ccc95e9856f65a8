"""Recurrences with vector and matrix state, and in any order, against loops in NumPy."""

import functools

import numpy as np
import pytest
from scipy import special, stats

import mhdsl
from mhdsl.ir.scan import Scan

STEPS, STATES, SERIES = 9, 3, 2
HEADER = """
data y[T, D], A[K, K], H[D, K], seen[T]
a ~ Flat()
q ~ Flat()
r ~ Flat()
F = a * A
Q = diag([exp(q) for k in 1:K])
R = [[exp(r), 0.1], [0.1, 1]]
Id = diag([1 for k in 1:K])
"""
START = "m[1, 1:K] = 0\nP[1, 1:K, 1:K] = Id\n"
INNOVATION = "S[t, 1:D, 1:D] = H @ P[t, :, :] @ transpose(H) + R for t in 1:T\n"
OBSERVED = "y[t, :] ~ MvNormal(H @ m[t, :], S[t, :, :]) for t in 1:T"
FILTERS = {
    "textbook": f"""{START}{INNOVATION}
        G[t, 1:K, 1:D] = P[t, :, :] @ transpose(H) @ inverse(S[t, :, :]) for t in 1:T
        mf[t, 1:K] = m[t, :] + G[t, :, :] @ (y[t, :] - H @ m[t, :]) for t in 1:T
        Pf[t, 1:K, 1:K] = (Id - G[t, :, :] @ H) @ P[t, :, :] for t in 1:T
        m[t, 1:K] = F @ mf[t - 1, :] for t in 2:T
        P[t, 1:K, 1:K] = F @ Pf[t - 1, :, :] @ transpose(F) + Q for t in 2:T
        {OBSERVED}""",
    "solves, one step ahead": f"""{START}{INNOVATION}
        e[t, 1:D] = y[t, :] - H @ m[t, :] for t in 1:T
        m[t + 1, 1:K] = F @ (m[t, :] + P[t,:,:] @ transpose(H) @ solve(S[t,:,:], e[t, :])) for t in 1:T - 1
        P[t + 1, 1:K, 1:K] = Q + F @ (
            P[t, :, :] - P[t, :, :] @ transpose(H) @ solve(S[t, :, :], H @ P[t, :, :])
        ) @ transpose(F) for t in 1:T - 1
        factor -(D * log(2 * pi) + logdet(S[t,:,:]) + e[t, :] @ solve(S[t,:,:], e[t, :])) / 2 for t in 1:T""",
    "functions, Joseph's form": f"""{START}
        def gain(C) = transpose(solve(H @ C @ transpose(H) + R, H @ C))
        def sandwich(B, C) = B @ C @ transpose(B)
        def updated(C) = sandwich(Id - gain(C) @ H, C) + sandwich(gain(C), R)
        m[t, 1:K] = F @ (m[t-1, :] + gain(P[t-1, :, :]) @ (y[t-1, :] - H @ m[t-1, :])) for t in 2:T
        P[t, 1:K, 1:K] = sandwich(F, updated(P[t - 1, :, :])) + Q for t in 2:T
        y[t, :] ~ MvNormal(H @ m[t, :], sandwich(H, P[t, :, :]) + R) for t in 1:T""",
    "factors, time last, a running total": """
        m[1:K, 1] = 0
        P[1:K, 1:K, 1] = Id
        L[1:D, 1:D, t] = cholesky(H @ P[:, :, t] @ transpose(H) + R) for t in 1:T
        W[1:D, 1:K, t] = solve(L[:, :, t], H @ P[:, :, t]) for t in 1:T
        w[1:D, t] = solve(L[:, :, t], y[t, :] - H @ m[:, t]) for t in 1:T
        m[1:K, t] = F @ (m[:, t - 1] + w[:, t - 1] @ W[:, :, t - 1]) for t in 2:T
        Pf[i, j, t] = P[i, j, t] - sum(W[d, i, t] * W[d, j, t] for d in 1:D) for i in 1:K, j in 1:K, t in 1:T
        P[1:K, 1:K, t] = F @ Pf[:, :, t - 1] @ transpose(F) + Q for t in 2:T
        total[1] = 0
        total[t + 1] = total[t] + logpdf(MvNormal(H @ m[:, t], cholesky=L[:, :, t]), y[t, :]) for t in 1:T
        factor total[T + 1]""",
    "information form": f"""{START}{INNOVATION}
        Pf[t, 1:K, 1:K] = inverse(inverse(P[t, :, :]) + transpose(H) @ inverse(R) @ H) for t in 1:T
        mf[t, 1:K] = Pf[t, :, :] @ (solve(P[t, :, :], m[t, :]) + solve(R, y[t, :]) @ H) for t in 1:T
        m[t, 1:K] = F @ mf[t - 1, :] for t in 2:T
        P[t, 1:K, 1:K] = F @ Pf[t - 1, :, :] @ transpose(F) + Q for t in 2:T
        {OBSERVED}""",
    "gaps, by if": f"""{START}{INNOVATION}
        G[t, 1:K, 1:D] = transpose(solve(S[t, :, :], H @ P[t, :, :])) for t in 1:T
        mf[t, 1:K] = m[t, :] + G[t, :, :] @ (y[t, :] - H @ m[t, :]) for t in 1:T if seen[t]
        Pf[t, 1:K, 1:K] = (
            P[t, :, :] - P[t, :, :] @ transpose(H) @ solve(S[t, :, :], H @ P[t, :, :])
        ) for t in 1:T if seen[t]
        mf[t, 1:K] = m[t, :] for t in 1:T if not seen[t]
        Pf[t, 1:K, 1:K] = P[t, :, :] for t in 1:T if not seen[t]
        m[t, 1:K] = F @ mf[t - 1, :] for t in 2:T
        P[t, 1:K, 1:K] = F @ Pf[t - 1, :, :] @ transpose(F) + Q for t in 2:T
        {OBSERVED} if seen[t]""",
    "gaps, by where": f"""{INNOVATION}
        G[t, 1:K, 1:D] = transpose(solve(S[t, :, :], H @ P[t, :, :])) for t in 1:T
        mf[t, 1:K] = m[t, :] + where(seen[t], G[t, :, :] @ (y[t, :] - H @ m[t, :]), 0) for t in 1:T
        Pf[t, 1:K, 1:K] = P[t, :, :] - seen[t] * (G[t, :, :] @ H @ P[t, :, :]) for t in 1:T
        m[t, 1:K] = where(t == 1, 0, F @ mf[t - 1, :]) for t in 1:T
        P[t, 1:K, 1:K] = where(t == 1, Id, F @ Pf[t - 1, :, :] @ transpose(F) + Q) for t in 1:T
        {OBSERVED} if seen[t]""",
}


def series(name, steps=STEPS, states=STATES):
    generator = np.random.default_rng(0)
    seen = np.isin(np.arange(steps) % 7, [1, 2, 5]) if "gaps" in name else np.ones(steps, bool)
    y = np.where(seen[:, None], generator.normal(size=(steps, SERIES)), 99.0)
    moves = np.linalg.qr(generator.normal(size=(states, states)))[0]
    return {"y": y, "A": moves, "H": generator.normal(size=(SERIES, states)), "seen": seen.astype(int)}


def kalman(position, y, A, H, seen, vague=1.0):
    """Each step's log likelihood."""
    a, q, r = position
    mean, variance, terms = np.zeros(len(A)), vague * np.eye(len(A)), []
    for value, is_seen in zip(y, seen, strict=True):
        if is_seen:
            spread = H @ variance @ H.T + [[np.exp(r), 0.1], [0.1, 1]]
            gap = value - H @ mean
            terms.append(-(np.linalg.slogdet(2 * np.pi * spread)[1] + gap @ np.linalg.solve(spread, gap)) / 2)
            gain = variance @ H.T @ np.linalg.inv(spread)
            mean, variance = mean + gain @ gap, variance - gain @ spread @ gain.T
        mean, variance = a * A @ mean, a**2 * A @ variance @ A.T + np.exp(q) * np.eye(len(A))
    return np.array(terms)


def assert_matches(model, expected, position):
    """The compiled density and gradient, and the evaluator's density."""
    position, steps = np.array(position), 1e-5 * np.eye(len(position))
    value, gradient = model.log_density_and_gradient(position)
    assert value == pytest.approx(expected(position), 1e-10)
    slopes = [(expected(position + h) - expected(position - h)) / 2e-5 for h in steps]
    np.testing.assert_allclose(gradient, slopes, 1e-6, 1e-7)
    joint = model.pipeline.reparameterised
    evaluator = joint.evaluator.branch(1, model.pipeline.outline.coordinates.arrays(position[None]))
    grids = [(term, evaluator.grid(term.rows).for_draws(1)) for term in joint.terms]
    assert sum(g.flat(evaluator.at(term.body, g)).sum() for term, g in grids) == pytest.approx(value, 1e-10)


@pytest.mark.parametrize("name", FILTERS)
def test_a_kalman_filter(name):
    data = series(name)
    model = mhdsl.parse(HEADER + FILTERS[name], data)
    assert_matches(model, lambda at: kalman(at, **data).sum(), [0.8, -0.5, 0.3])
    assert "∂ℓ/∂a" in str(model.derive())


@pytest.mark.parametrize("name", ["textbook", "gaps, by if"])
def test_a_filter_grows_in_proportion_to_its_steps(name):
    short, long = (mhdsl.parse(HEADER + FILTERS[name], series(name, n)).pipeline for n in (70, 700))
    for size in (lambda m: m.scratch_size, lambda m: len(m.data), lambda m: m.cost):
        assert size(long.differentiated) <= 10.5 * size(short.differentiated)
    assert len(long.differentiated.source) < 1.2 * len(short.differentiated.source)


def test_a_filter_takes_one_turn_for_each_step_and_no_table():
    pipeline = mhdsl.parse(HEADER + FILTERS["textbook"], series("textbook")).pipeline
    assert {part.turns for part in pipeline.scheduled.order if isinstance(part, Scan)} == {STEPS}
    assert "int(data[" not in pipeline.differentiated.source


def test_a_filter_may_start_from_a_vague_prior():
    data, position = series("textbook", states=SERIES), [0.8, -0.5, 0.3]
    model = mhdsl.parse(HEADER + FILTERS["textbook"].replace("] = Id\n", "] = 1e9 * Id\n"), data)
    assert model.log_density(position) == pytest.approx(kalman(position, **data, vague=1e9).sum(), abs=1e-3)


def test_a_fit_of_a_filter_has_its_states_and_likelihoods():
    data = series("textbook", 40)
    fit = mhdsl.parse(HEADER.replace("Flat()", "Normal(0, 0.5)") + FILTERS["textbook"], data).sample(
        seed=1, progress=False
    )
    assert fit.ok
    assert fit["P"].shape[2:] == (40, STATES, STATES)
    expected = kalman([fit[name][0, 0] for name in "aqr"], **data)
    np.testing.assert_allclose(fit.posterior.log_likelihood("y", fit.run)[0, 0], expected)


X = np.random.default_rng(1).normal(size=(6, 14))
PARENT = np.array([4, 0, 1, 2, 2, 3])


def filled(shape, order, rule):
    values = np.full(shape, np.nan)
    for at in order:
        values[at] = rule(values, *np.atleast_1d(at))
    return values


# Each gives `v`, which the second item computes from `u` with indices from 0.
RECURRENCES = {
    "a tree": (
        "v[i] = u for i in 1:N if parent[i] == 0\n"
        "v[i] = sin(v[parent[i]] + x[i, 1]) for i in 1:N if parent[i]",
        lambda u: filled(
            6, [1, 3, 4, 0, 2, 5], lambda v, i: np.sin(v[PARENT[i] - 1] + X[i, 0]) if PARENT[i] else u
        ),
    ),
    "a table": (
        "v[i, j] = sin(u * x[i, j] + where(i > 1, v[i - 1, j], 0) + where(j < M, v[i, j + 1], 1))"
        " for i in 1:N, j in 1:M",
        lambda u: filled(
            X.shape,
            [(i, j) for i in range(6) for j in range(13, -1, -1)],
            lambda v, i, j: np.sin(u * X[i, j] + (v[i - 1, j] if i else 0) + (v[i, j + 1] if j < 13 else 1)),
        ),
    ),
    "a panel that is wider than it is long": (
        "v[1, 1:M] = u\nv[i, j] = sin(v[i - 1, j] * x[i, j]) + u for j in 1:M, i in 2:N",
        lambda u: filled(X.shape, range(6), lambda v, i: np.sin(v[i - 1] * X[i]) + u if i else u),
    ),
    "backwards, coupled": (
        "v[N, 1:M] = u\nw[i] = mean(v[i, :]^2) for i in 1:N\n"
        "v[i, 1:M] = cos(w[i + 1] * x[i, :]) for i in 1:N - 1",
        lambda u: filled(
            X.shape, range(5, -1, -1), lambda v, i: np.cos(np.mean(v[i + 1] ** 2) * X[i]) if i < 5 else u
        ),
    ),
    "odd and even rows": (
        """v[1] = u
        v[2 * k] = cos(v[2 * k - 1]) for k in 1:7
        v[2 * k + 1] = u * v[2 * k] + v[k] for k in 1:6""",
        lambda u: filled(
            14,
            range(14),
            lambda v, t: np.cos(v[t - 1]) if t % 2 else u * v[t - 1] + v[t // 2 - 1] if t else u,
        ),
    ),
    "all of the past": (
        "v[t] = cos(u + sum(exp(v[k]) for k in 1:t - 1)) for t in 1:M",
        lambda u: filled(14, range(14), lambda v, t: np.cos(u + np.exp(v[:t]).sum())),
    ),
    "a long reduction of the state": (
        "v[1, 1:M] = u\nv[i, j] = logsumexp(v[i - 1, :] * x[i, j]) + median(v[i - 1, :] + x[1, :]) / 9"
        " for i in 2:N, j in 1:M",
        lambda u: filled(
            X.shape,
            range(6),
            lambda v, i: (
                special.logsumexp(np.outer(X[i], v[i - 1]), 1) + np.median(v[i - 1] + X[0]) / 9 if i else u
            ),
        ),
    ),
    "a density of the state": (
        """v[1, 1:2] = u
        v[i, 1:2] = sin(x[i, 1:2] * logpdf(
            MvNormal(v[i - 1, :], outer(v[i - 1, :], v[i - 1, :]) + [[1, 0], [0, 2]]), x[i, 3:4]
        )) for i in 2:N""",
        lambda u: filled(
            (6, 2),
            range(6),
            lambda v, i: (
                np.sin(
                    X[i, :2]
                    * stats.multivariate_normal.logpdf(
                        X[i, 2:4], v[i - 1], np.outer(v[i - 1], v[i - 1]) + np.diag([1, 2])
                    )
                )
                if i
                else u
            ),
        ),
    ),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_elements_may_refer_to_each_other_in_any_order(name):
    text, values = RECURRENCES[name]
    model = mhdsl.parse(
        f"data x[N, M], parent[N]\nu ~ Flat()\n{text}\nfactor v^2", {"x": X, "parent": PARENT}
    )
    assert_matches(model, lambda at: np.sum(values(at[0]) ** 2), [0.4])


@pytest.mark.parametrize("seed", range(8))
def test_random_coupled_recurrences(seed):
    """Three tables read each other at random offsets, each of which is earlier in one hidden order."""
    generator = np.random.default_rng(seed)
    signs, axes, arrays = generator.choice([-1, 1], 2), generator.permutation(2), generator.permutation(3)
    shifts = [(k, di, dj) for k in range(3) for di in range(-2, 3) for dj in range(-1, 2)]

    def earlier(own):
        def place(k, *shift):
            return *(signs * shift)[axes], arrays[k]

        found = [read for read in shifts if place(*read) < place(own, 0, 0)]
        return [found[n] for n in generator.choice(len(found), 2, replace=False)]

    # Each table has one rule for the rows that are picked, and another for the rest.
    picked, rules = X[:, 0] > generator.choice([0, -9]), [(earlier(k), earlier(k)) for k in range(3)]
    lines = ["data x[N, M], picked[N]", "u ~ Flat()", "factor v0 + v1 * v2"]
    for k, picking in np.ndindex(3, 2):
        reads = (
            f"where(i + {di} >= 1 and i + {di} <= N and j + {dj} >= 1 and j + {dj} <= M, "
            f"v{other}[i + {di}, j + {dj}], u)"
            for other, di, dj in rules[k][picking]
        )
        rows = f"for i in 1:N, j in 1:M if picked[i] == {picking}"
        lines.append(f"v{k}[i, j] = sin(x[i, j] + ({' + '.join(reads)}) / 2) {rows}")

    @functools.cache
    def value(u, k, i, j):
        if not (0 <= i < X.shape[0] and 0 <= j < X.shape[1]):
            return u
        reads = rules[k][int(picked[i])]
        return np.sin(X[i, j] + sum(value(u, other, i + di, j + dj) for other, di, dj in reads) / 2)

    def expected(position):
        tables = [[value(position[0], k, *at) for at in np.ndindex(X.shape)] for k in range(3)]
        return np.sum(tables[0]) + np.dot(tables[1], tables[2])

    assert_matches(mhdsl.parse("\n".join(lines), {"x": X, "picked": picked}), expected, [0.4])
