"""Simulates every data file in this folder, and writes the true values to truth.json.

`times` makes a data set that many times as large, for the benchmarks.
"""

import csv
import json
from pathlib import Path

import numpy as np
from scipy.special import expit

HERE = Path(__file__).parent


def ab_test(rng, times=1):
    visitors, rate = np.full(2 * times, 2000), np.array([0.13, 0.10])
    return {
        "arm": ["new", "old"] * times,
        "visitors": visitors,
        "sales": rng.binomial(visitors, np.tile(rate, times)),
    }, {"rate": rate}


def imputation(rng, times=1):
    n = round(80 * times)
    age = rng.normal(48, 12, n).round()
    pressure = (125 + 0.7 * (age - 50) + 6 * rng.standard_t(4, n)).round()
    age[rng.choice(n, 8 * times)] = pressure[rng.choice(n, 5 * times)] = np.nan
    return {"age": age, "pressure": pressure}, {"age_sd": 12, "level": 125, "slope": 0.7, "sigma": 6}


def radon(rng, times=1):
    names = np.array(["Alder", "Aspen", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Holly", "Larch", "Maple"])
    names = np.concatenate([names, ["Oak", "Pine", "Rowan", "Spruce", "Willow", "Yew"]])
    names = np.array([f"{name}{copy or ''}" for copy in range(times) for name in names])
    uranium = rng.normal(0, 0.6, len(names)).round(2)
    county = np.repeat(np.arange(len(names)), rng.integers(3, 30, len(names)))
    floor = rng.binomial(1, 0.3, len(county))
    level = rng.normal(rng.normal(1.4 + 0.7 * uranium, 0.35)[county] - 0.6 * floor, 0.7)
    table = {"county": names[county], "uranium": uranium[county], "floor": floor, "log_radon": level}
    return table, {"mu": 1.4, "gamma": 0.7, "tau": 0.35, "b": -0.6, "sigma": 0.7}


def zero_inflated(rng, times=1):
    n = round(100 * times)
    hours = rng.integers(1, 7, n)
    return {"hours": hours, "caught": rng.poisson(0.8 * hours) * (rng.random(n) > 0.3)}, {
        "idle": 0.3,
        "rate": 0.8,
    }


def ratings(rng, times=1):
    n = round(150 * times)
    wait, cuts = rng.integers(0, 20, n), [-4.5, -3, -1.5]
    rating = np.array(["poor", "fair", "good", "great"])[np.searchsorted(cuts, rng.logistic(-0.3 * wait))]
    return {"wait": wait, "rating": rating}, {"cuts": cuts, "b": -0.3}


def change_point(rng, times=1):
    accidents = rng.poisson(np.where(np.arange(80 * times) < 34 * times, 3.5, 1))
    return {"accidents": accidents}, {"change": 35, "before": 3.5, "after": 1}


def regimes(rng, times=1):
    n = round(150 * times)
    state = np.cumsum(rng.random(n) < 0.1) % 2
    return {"y": rng.normal(np.array([-1, 2])[state], 0.8)}, {"level": [-1, 2], "sigma": 0.8}


def gaussian_process(rng, times=1):
    n = round(40 * times)
    x = np.sort(rng.uniform(0, 12 * times, n)).round(2)
    covariance = 1.5**2 * np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + 0.3**2 * np.eye(n)
    y = np.linalg.cholesky(covariance) @ rng.normal(size=n)
    return {"x": x, "y": y}, {"amplitude": 1.5, "length": 1, "noise": 0.3}


def dose_response(rng, times=1):
    dose = np.repeat([0, 5, 10, 20, 40, 80, 160], 10 * times)
    response = rng.normal(4 + 15 * dose**2 / (25**2 + dose**2), 2)
    return {"dose": dose, "response": response}, {"placebo": 4, "emax": 15, "ed50": 25, "steepness": 2}


def capture_recapture(rng, times=1):
    n = round(120 * times)
    first, year = rng.integers(0, 4, (n, 1)), np.arange(6)
    alive = (first <= year) & (year < first + rng.geometric(1 - 0.7, (n, 1)))
    seen = (year == first) | (alive & (rng.random((n, 6)) < 0.6))
    return {f"y{t + 1}": seen[:, t] for t in year}, {"survival": 0.7, "detection": 0.6}


def bradley_terry(rng, times=1):
    teams = np.array(["Badgers", "Cranes", "Foxes", "Hares", "Herons", "Otters", "Owls", "Stags"])
    strength, (home, away) = rng.normal(0, 1, 8), np.tile(np.nonzero(1 - np.eye(8)), 4 * times)
    winner = np.where(rng.random(len(home)) < expit(0.6 + strength[home] - strength[away]), home, away)
    return {"home": teams[home], "away": teams[away], "winner": teams[winner]}, {
        "advantage": 0.6,
        "spread": 1,
    }


def holt(rng, times=1):
    n = round(120 * times)
    errors = rng.normal(0, 3, n)
    trend = 1 + 0.15 * (np.cumsum(errors) - errors)
    steps = trend + (0.5 + 0.15) * errors
    return {"sales": 100 + np.cumsum(steps) - steps + errors}, {"alpha": 0.5, "beta": 0.15, "sigma": 3}


def raters(rng, times=1):
    prevalence, accuracy = [0.5, 0.3, 0.2], np.array([0.9, 0.8, 0.8, 0.7, 0.6])
    truth, (item, rater) = rng.choice(3, 80 * times, p=prevalence), np.divmod(np.arange(400 * times), 5)
    answer = (truth[item] + (rng.random(400 * times) > accuracy[rater]) * rng.integers(1, 3, 400 * times)) % 3
    table = {"item": item + 1, "rater": np.array(list("ABCDE"))[rater]}
    return table | {"answer": np.array(["cat", "dog", "fox"])[answer]}, {
        "prevalence": prevalence,
        "accuracy": accuracy,
    }


def cell(value):
    return value if isinstance(value, str) else "NA" if np.isnan(value) else f"{round(float(value), 2):g}"


MODELS = [ab_test, imputation, radon, zero_inflated, ratings, change_point, regimes]
MODELS += [gaussian_process, dose_response, capture_recapture, bradley_terry, holt, raters]


def main():
    truths = {}
    for model in MODELS:
        columns, truths[model.__name__] = model(np.random.default_rng(1))
        with open(HERE / f"{model.__name__}.csv", "w", newline="") as file:
            rows = (map(cell, row) for row in zip(*columns.values(), strict=True))
            csv.writer(file, lineterminator="\n").writerows([columns, *rows])
    lines = (f'  "{name}": {json.dumps(truth, default=np.ndarray.tolist)}' for name, truth in truths.items())
    (HERE / "truth.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
