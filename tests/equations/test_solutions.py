"""Compiled solutions and their gradients, against SciPy's solvers."""

import itertools

import numpy as np
import pytest
from scipy import integrate, linalg

import mhdsl
from mhdsl.sampling import evaluate


def solved(rates, initial, times, start=0.0, jumps=(), switches=(), method="DOP853"):
    """A row for each time. `rates(t, y, middle)` is told the middle of the stretch between breaks."""
    breaks = sorted({start, *times, *switches, *(jump[0] for jump in jumps)})
    state, found = np.array(initial, float), {}
    for before, after in itertools.pairwise([start, *(t for t in breaks if start <= t <= max(times))]):
        if after > before:
            options = {"args": ((before + after) / 2,), "rtol": 1e-11, "atol": 1e-14, "method": method}
            state = integrate.solve_ivp(rates, (before, after), state, **options).y[:, -1]
        for _, target, amount in (jump for jump in jumps if jump[0] == after):
            state[target] += amount
        found[after] = state.copy()
    return np.array([found[time] for time in times])


def agrees(text, data, oracle, at, tolerance=1e-7):
    """The model has parameters `u`, and gives `out`. Each element of that gets a weight of its own."""
    at = np.array(at, float)
    weights = np.cos(np.arange(np.size(oracle(at))))
    declared = f"data weights[W]\nu[1:{len(at)}] ~ Flat()\nfactor weights * out\n"
    model = mhdsl.parse(declared + text, {**data, "weights": weights})

    def expected(position):
        return weights @ np.ravel(oracle(position))

    value, gradient = model.log_density_and_gradient(at)
    direction = np.sin(1.0 + np.arange(len(at)))
    slope = (expected(at + 1e-5 * direction) - expected(at - 1e-5 * direction)) / 2e-5
    assert value == model.log_density(at) == pytest.approx(expected(at), tolerance, tolerance)
    assert gradient @ direction == pytest.approx(slope, 100 * tolerance, 100 * tolerance)
    return model


TIMES = np.array([3.0, 0.4, 7.5, 0.0, 3.0, 1.7])


def test_a_forced_system_with_readings_of_both_states():
    text = """data time[N]
        x'(s) = v(s)
        v'(s) = -u[1] * sin(x(s)) - u[2] * v(s) + cos(u[3] * s)
        x(0) = u[4]
        v(0) = 1 - x(0)^2
        out = concat(x(time), v(time / 2))"""

    def oracle(u):
        def rates(t, y, _):
            return [y[1], -u[0] * np.sin(y[0]) - u[1] * y[1] + np.cos(u[2] * t)]

        return [solved(rates, [u[3], 1 - u[3] ** 2], TIMES / (k + 1))[:, k] for k in (0, 1)]

    model, exported = agrees(text, {"time": TIMES}, oracle, at := [2, 0.3, 1.1, 0.5]), {}
    exec(model.export(), exported)
    for got, wanted in zip(
        exported["log_density_and_gradient"](at), model.log_density_and_gradient(at), strict=True
    ):
        np.testing.assert_allclose(got, wanted, 1e-8)


@pytest.mark.parametrize("power", [1, 2], ids=["exact", "adaptive"])
def test_every_kind_of_time_may_be_a_parameter(power):
    text = f"""data time[N], when[D], dose[D]
        gut'(t) = -u[1] * gut(t)
        blood'(t) = u[1] * gut(t) - u[2] * blood(t)^{power} + where(t > u[3] and t < 2 * u[3] + 1, u[4], 0)
        gut(u[5]) = 1
        blood(u[5]) = u[2]
        gut(when + u[6]) += u[7] * dose
        blood(4) += 2
        out = concat(blood(time), blood(time * u[8]), blood(2 * u[3] + 1))"""
    when, doses = np.array([5, 0.5, 2.5, 90]), np.array([1, 2, 3, 4])

    def oracle(u):
        def rates(t, y, middle):
            return [-u[0] * y[0], u[0] * y[0] - u[1] * y[1] ** power + u[3] * (u[2] < middle < 2 * u[2] + 1)]

        jumps = [(4, 1, 2), *((t + u[5], 0, u[6] * dose) for t, dose in zip(when, doses, strict=True))]
        times, switches = [*TIMES, *(TIMES * u[7]), 2 * u[2] + 1], [u[2], 2 * u[2] + 1]
        return solved(rates, [1, u[1]], times, u[4], jumps, switches)[:, 1]

    data = {"time": TIMES, "when": when, "dose": doses}
    model = agrees(text, data, oracle, [1.3, 0.4, 1.1, 2, -0.6, 0.75, 0.8, 0.9])
    assert ("exponential(" in model.program.source) == (power == 1)


def test_coinciding_and_far_apart_rates_are_solved_exactly():
    text = """data time[N]
        a'(t) = 1e9 - u[1] * a(t)
        b'(t) = u[1] * a(t) - u[2] * b(t)
        c'(t) = 1e12 * (b(t) - c(t))
        a(0) = 0
        b(0) = 0
        c(0) = 0
        out = c(time) / 1e9"""

    def oracle(u):
        return [linalg.expm(t * np.array([[-u[0], 0, 1], [u[0], -u[1], 0], [0, 0, 0]]))[1, 2] for t in TIMES]

    agrees(text, {"time": TIMES}, oracle, [0.7, 0.7], 1e-10)


def test_a_stiff_oscillator():
    text = """data time[N]
        x'(t) = y(t)
        y'(t) = 1e5 * u[1] * ((1 - x(t)^2) * y(t) - x(t))
        x(0) = u[2]
        y(0) = 0
        x(0.3) += u[3]
        out = x(time / 10)"""

    def oracle(u):
        def rates(t, y, _):
            return [y[1], 1e5 * u[0] * ((1 - y[0] ** 2) * y[1] - y[0])]

        return solved(rates, [u[1], 0], TIMES / 10, jumps=[(0.3, 0, u[2])], method="LSODA")[:, 0]

    agrees(text, {"time": TIMES}, oracle, [1, 2, 0.2], 1e-6)


def test_age_groups_that_read_each_other():
    text = """data time[N], age[N] in A, contact[A, A], size[A]
        force[a] = u[1] * exp(u[2] * a) for a in 1:A
        S'(t) = -force * S(t) * (contact @ (I(t) / size))
        I[a]'(t) = (force[a] * S[a](t) * sum(contact[a, b] * I[b](t) / size[b] for b in 1:A) - u[3] * I[a](t)
            + where(a > 1, u[4] * I[a - 1](t), 0)) for a in 1:A
        seen'(t) = sum(I(t))
        S(0) = size - I(0)
        I[1](0) = 5
        I[2:A](0) = 0
        seen(0) = 0
        out = concat(I[age](time), seen(2)) / 100"""
    generator, count = np.random.default_rng(1), 15
    contact, size = generator.uniform(0, 0.3, (count, count)), generator.uniform(100, 900, count)
    ages = np.array([1, 15, 3, 4, 9, 2])

    def oracle(u):
        def rates(t, y, _):
            s, i = y[:count], y[count:-1]
            new = u[0] * np.exp(u[1] * np.arange(1, count + 1)) * s * (contact @ (i / size))
            return [*-new, *(new - u[2] * i + u[3] * np.append(0, i[:-1])), i.sum()]

        first = 5.0 * (np.arange(count) == 0)
        found = solved(rates, [*(size - first), *first, 0], [*TIMES, 2])
        return np.append(found[np.arange(6), count + ages - 1], found[-1, -1]) / 100

    data = {"time": TIMES, "age": ages, "contact": contact, "size": size, "A": count}
    page = str(agrees(text, data, oracle, [0.8, 0.02, 0.5, 0.1]).derive())
    assert "Jacobian" in page and "∂I′[a]/∂S[a]" in page


def test_switches_that_recur_or_hide_in_other_functions():
    text = """data time[N]
        level = [u[1], u[2], u[1] * u[2], 1]
        x'(t) = (level[floor(t / 2) + 1] + where(mod(t - u[3], 1.5) < 1e-3, 500, 0) + max(t - u[4], 0)
            + 300 * (abs(t - 5) < 1e-3) - sqrt(x(t)))
        x(0) = 1
        out = x(time)"""

    def oracle(u):
        def rates(t, y, m):
            pulses = 500 * ((m - u[2]) % 1.5 < 1e-3) + 300 * (abs(m - 5) < 1e-3)
            return [u[0], u[1], u[0] * u[1], 1][int(m // 2)] + pulses + max(t - u[3], 0) - np.sqrt(y)

        pulses = u[2] + 1.5 * np.arange(6)
        return solved(rates, [1], TIMES, switches=[2, 4, 6, u[3], 4.999, 5.001, *pulses, *(pulses + 1e-3)])

    agrees(text, {"time": TIMES}, oracle, [0.5, 1.5, 0.3, 2.2])


NONMEM = """ID,TIME,EVID,AMT,RATE,CMT,MDV,DV
b,0,0,.,.,2,0,0.1
b,0,1,10,0,1,1,.
b,2,0,.,.,2,0,3
b,4,0,.,.,2,0,2
b,4,1,5,0,2,1,.
b,4,0,.,.,2,0,7
b,9,0,.,.,2,1,.
a,1,1,12,4,2,1,.
a,2,0,0,0,2,0,3
a,3,1,6,3,2,1,.
a,6,0,0,0,2,0,5
"""
INFUSIONS = {
    "a state": (
        "drip(t)",
        """drip'(t) = 0
        drip(0) = 0
        drip[ID](TIME) += RATE
        drip[ID](TIME + AMT / RATE) += -RATE""",
    ),
    "a sum": (
        "[sum(RATE[r] * (t > TIME[r] and t < TIME[r] + AMT[r] / RATE[r])"
        " for r in 1:N if ID[r] == j and EVID[r] == 1) for j in 1:J]",
        "",
    ),
}


@pytest.mark.parametrize("written", INFUSIONS)
def test_a_nonmem_table(tmp_path, written):
    (path := tmp_path / "doses.csv").write_text(NONMEM)
    model = mhdsl.parse(
        """data ID[N] in J, TIME[N], EVID[N], AMT[N], RATE[N], CMT[N], MDV[N], DV[N]
        k[1:J] ~ Flat()
        F ~ Flat()
        absorbed = F * AMT
        gut'(t) = -gut(t)
        blood'(t) = gut(t) - k * blood(t) + {}
        gut(0) = 0
        blood(0) = 0
        {}
        gut[ID](TIME) += where(CMT == 1, absorbed, 0)
        blood[ID[r]](TIME[r]) += AMT[r] for r in 1:N if EVID[r] == 1 and CMT[r] == 2 and RATE[r] == 0
        DV ~ Normal(blood[ID](TIME), 1)""".format(*INFUSIONS[written]),
        path,
    )

    def expected(u):
        def rates(k, infused):
            return lambda t, y, m: [-y[0], y[0] - k * y[1] + infused * (4 * (1 < m < 4) + 3 * (3 < m < 5))]

        b = solved(rates(u[1], 0), [0, 0], [0, 2, 4, 4], jumps=[(0, 0, 10 * u[2]), (4, 1, 5)])[:, 1]
        a = solved(rates(u[0], 1), [0, 0], [2, 6], switches=[1, 3, 4, 5])[:, 1]
        residuals = np.array([*(b - [0, 0, 5, 0]), *a]) - [0.1, 3, 2, 7, 3, 5]
        return -0.5 * (residuals @ residuals + 6 * np.log(2 * np.pi))

    at = np.array([0.3, 0.5, 0.8])
    value, gradient = model.log_density_and_gradient(at)
    assert value == pytest.approx(expected(at), 1e-9)
    slopes = [(expected(at + step) - expected(at - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(gradient, slopes, 1e-6)


def test_subjects_with_their_own_starts_compartments_and_a_shared_state():
    text = """data time[N], who[N] in J, first[J]
        A[j, 1]'(t) = -u[j] * A[j, 1](t)^2 for j in 1:J
        A[j, c]'(t) = u[4] * (A[j, c - 1](t) - A[j, c](t)) for j in 1:J, c in 2:3
        A[j, c](first[j]) = j * (c == 1) for j in 1:J, c in 1:3
        source'(t) = -u[5] * source(t)
        pond'(t) = source(t) - u[1:3] * pond(t)
        source(0) = 1
        pond(0) = 0
        source(1) += 2
        out = concat(A[who, 3](time), pond[who](time), source(2))"""
    who, first = np.array([2, 1, 1, 3, 2, 2]), [0.1, -1, 0]

    def oracle(u):
        def chain(j, time):
            def rates(t, y, _):
                return [-u[j] * y[0] ** 2, *(u[3] * -np.diff(y))]

            return solved(rates, [j + 1, 0, 0], [time], first[j])[0, 2]

        def pond(j, time):
            return solved(lambda t, y, _: [-u[4] * y[0], y[0] - u[j] * y[1]], [1, 0], [time], 0, [(1, 0, 2)])[
                0
            ]

        rows = list(zip(who - 1, TIMES, strict=True))
        return [*itertools.starmap(chain, rows), *(pond(*row)[1] for row in rows), pond(0, 2)[0]]

    agrees(text, {"time": TIMES, "who": who, "first": first, "J": 3}, oracle, [0.5, 1, 2, 0.7, 0.3])


def test_units_do_not_matter_and_a_long_run_outgrows_its_tape():
    text = """x'(t) = 1e-21 * u[1] * v(t) * (1 + 0 * t)
        v'(t) = -1e21 * x(t) * (1 + (1e12 * x(t))^2)
        x(0) = 1e-12
        v(0) = 0
        out = [1e12 * x(60)]"""

    def oracle(u):
        return solved(lambda t, y, _: [u[0] * y[1], -y[0] * (1 + y[0] ** 2)], [1, 0], [60])[:, 0]

    agrees(text, {}, oracle, [0.8], 1e-6)


def test_a_hill_function_at_the_end_of_an_empty_chain():
    text = """data time[N]
        x[1]'(t) = -u[1] * x[1](t)
        x[k]'(t) = u[1] * (x[k - 1](t) - x[k](t)) for k in 2:8
        effect'(t) = x[8](t)^u[2] / (0.01 + x[8](t)^u[2]) + where(x[8](t) > 1e9, 1, 0)
        x[k](0) = k == 1 for k in 1:8
        effect(0) = 0
        out = effect(time)"""

    def oracle(u):
        def rates(t, y, _):
            hill = ((u[0] * t) ** 7 * np.exp(-u[0] * t) / 5040) ** u[1]
            return [hill / (0.01 + hill)]

        return solved(rates, [0], TIMES)

    agrees(text, {"time": TIMES}, oracle, [2, 1.5])


def test_a_state_that_runs_out_abruptly_stays_above_zero():
    model = mhdsl.parse("u ~ Flat()\nx'(t) = -x(t) / (exp(u) + x(t))\nx(0) = 1\nfactor x(3)")
    left = evaluate.densities(model.target, model.target.settings, np.arange(-15.0, -3)[:, None])
    np.testing.assert_allclose(left, 0, atol=1e-7)
