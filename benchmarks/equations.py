"""How the cost of differential equations grows with the subjects, and a fit of an epidemic with 60 states.

    python benchmarks/equations.py [subjects] [epidemic]

The data is simulated by SciPy. Times are of the processor, on one thread.
"""

import sys
import time

import numpy as np
from scipy.integrate import solve_ivp

import mhdsl
from mhdsl.sampling import evaluate

POPULATION = """
data ID[N] in J, TIME[N], AMT[N], DV[N]
typical[1:3] ~ Normal([0, 1, 0], 0.5)
tau[1:3] ~ HalfNormal(0.3)
K ~ LogNormal(2, 0.5)
sigma ~ HalfNormal(0.3)
ka[1:J] ~ LogNormal(typical[1], tau[1])
Vmax[1:J] ~ LogNormal(typical[2], tau[2])
V[1:J] ~ LogNormal(typical[3], tau[3])
gut'(t) = -ka * gut(t)
blood'(t) = ka * gut(t) / V - Vmax * blood(t) / (K + blood(t))
gut(0) = 0
blood(0) = 0
gut[ID](TIME) += AMT
DV ~ LogNormal(log(blood[ID](TIME)), sigma)
"""
DOSES, SAMPLES = [0, 12, 24], [0.5, 2, 6, 11, 14, 23, 26, 30]

EPIDEMIC = """
data contact[A, A], people[A], age[N] in A, day[N], cases[N]
beta ~ LogNormal(-1, 0.5)
gamma ~ LogNormal(log(0.2), 0.2)
seed ~ LogNormal(log(1e-4), 1)
spread ~ HalfNormal(0.3)
susceptibility[1:A] ~ LogNormal(0, spread)
def infections(t) = beta * susceptibility * S(t) * (contact @ (I(t) / people))
S'(t) = -infections(t)
I'(t) = infections(t) - gamma * I(t)
R'(t) = gamma * I(t)
S(0) = people - I(0)
I(0) = seed * people
R(0) = 0
cases ~ Poisson(0.1 * (R[age](day) - R[age](day - 7)))
"""
GROUPS, WEEKS = 20, 14
TRUTH = {"beta": 0.4, "gamma": 0.2, "seed": 1e-4}


def population(subjects, generator):
    """A table in NONMEM's layout. Only the cost is measured, so the concentrations are arbitrary."""
    times = np.sort([*DOSES, *SAMPLES])
    is_dose = np.tile(np.isin(times, DOSES), subjects)
    return {
        "ID": np.repeat(np.arange(subjects) + 1, len(times)),
        "TIME": np.tile(times, subjects),
        "AMT": np.where(is_dose, 20.0, np.nan),
        "DV": np.where(is_dose, np.nan, generator.lognormal(1.5, 0.5, len(is_dose))),
    }


def epidemic(generator):
    people, ages = generator.uniform(2e4, 8e4, GROUPS), np.arange(GROUPS)
    contact = 0.02 + np.exp(-np.abs(ages[:, None] - ages))
    contact /= contact.sum(1, keepdims=True)
    susceptibility = generator.lognormal(0, 0.2, GROUPS)

    def rates(_, state):
        s, i, _ = state.reshape(3, GROUPS)
        infections = TRUTH["beta"] * susceptibility * s * (contact @ (i / people))
        return np.concatenate([-infections, infections - TRUTH["gamma"] * i, TRUTH["gamma"] * i])

    days, first = 7.0 * np.arange(WEEKS + 1), TRUTH["seed"] * people
    start = np.concatenate([people - first, first, 0 * first])
    recovered = solve_ivp(rates, (0, days[-1]), start, t_eval=days, rtol=1e-9, atol=1e-9).y[-GROUPS:]
    rows = {"age": np.repeat(ages + 1, WEEKS), "day": np.tile(days[1:], GROUPS)}
    cases = generator.poisson(0.1 * np.diff(recovered)).ravel()
    return {"A": GROUPS, "contact": contact, "people": people, "cases": cases, **rows}


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def microseconds(target, positions):
    """For a gradient, at the tolerance that sampling starts with."""
    evaluate.gradients(target, target.settings, positions[:2])
    return 1e6 * timed(lambda: evaluate.gradients(target, target.settings, positions))[1] / len(positions)


def subjects():
    print(
        "| Subjects | Reading and compiling, s | A gradient, µs | For each subject, µs |\n|---|---|---|---|"
    )
    mhdsl.parse(POPULATION, population(2, np.random.default_rng(0))).log_density(np.zeros(14))  # the kernels
    for count in (10, 100, 1000):
        generator = np.random.default_rng(1)
        data = population(count, generator)
        target, compiling = timed(lambda data=data: mhdsl.parse(POPULATION, data).target)
        centre = np.concatenate([[0, 1, 0], np.log([0.3] * 3), [2, -1], np.zeros(3 * count)])
        each = microseconds(target, centre + 0.2 * generator.normal(size=(20_000 // count, len(centre))))
        print(f"| {count:,} | {compiling:.1f} | {each:,.0f} | {each / count:.1f} |")


def fit_epidemic():
    model, reading = timed(lambda: mhdsl.parse(EPIDEMIC, epidemic(np.random.default_rng(1))))
    target, compiling = timed(lambda: model.target)
    fit, sampling = timed(lambda: model.sample(seed=1, progress=False, threads=1))
    print(f"\n{3 * GROUPS} states: {reading + compiling:.1f} s to compile, and {sampling:.1f} s to sample.")
    each = microseconds(target, target.starts[:32])
    print(f"A gradient at a draw from the prior takes {each:,.0f} µs. The truth is {TRUTH}.")
    print(fit.summary(*TRUTH))
    if not fit.ok:
        sys.exit("\n".join(fit.problems))


if __name__ == "__main__":
    for name, run in (("subjects", subjects), ("epidemic", fit_epidemic)):
        if name in sys.argv or len(sys.argv) == 1:
            run()
