"""A random walk on t(3) and Cauchy targets, with and without the morph that their tails call for.

python benchmarks/heavy_tails.py [--runs 1000] [--steps 100000] [--picture docs/heavy-tails.png]
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import mhdsl

THRESHOLD, BATCHES, CHAINS_AT_ONCE = 5, 50, 10
FAR, CAP, LEG, RETURNS = 1e6, 10**7, 10**6, 9
TARGETS = {"t(3)": 3, "Cauchy": 1}  # degrees of freedom
STEP_SIZES = {"plain": 4.0, "morphed": 2.0}  # each accepts 35% to 50% of steps


class Walk(NamedTuple):
    model: mhdsl.Model
    name: str

    def draws(self, start: float, chains: int, steps: int, seed: int) -> np.ndarray:
        morph = self.model.tails().morph if self.name == "morphed" else "none"
        fit = self.model.sample(
            "rwm", chains, steps, warmup=0, seed=seed, morph=morph, progress=False,
            initial={"x": start}, scale=STEP_SIZES[self.name], threads=1,
        )  # fmt: skip
        return fit["x"]

    def batch_means(self, runs: int, steps: int) -> np.ndarray:
        """Of |x| > THRESHOLD, over (runs, batches)."""
        groups = (self.draws(0, CHAINS_AT_ONCE, steps, seed) for seed in range(runs // CHAINS_AT_ONCE))
        return np.vstack([(np.abs(x) > THRESHOLD).reshape(len(x), BATCHES, -1).mean(axis=2) for x in groups])

    def steps_to_return(self, seed: int) -> float:
        """Infinite if the cap is reached. Long walks are made in legs, each from where the last one ended."""
        position = FAR
        for leg in range(CAP // LEG):
            (path,) = self.draws(position, 1, LEG, seed * CAP + leg)
            if (inside := np.abs(path) < THRESHOLD).any():
                return leg * LEG + int(inside.argmax()) + 1
            position = float(path[-1])
        return np.inf


def coverage(batch_means: np.ndarray, truth: float) -> float:
    half_widths = stats.t.ppf(0.975, BATCHES - 1) * stats.sem(batch_means, axis=1)
    return float(np.mean(np.abs(batch_means.mean(axis=1) - truth) <= half_widths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help=f"a multiple of {CHAINS_AT_ONCE}")
    parser.add_argument("--steps", type=int, default=100_000, help=f"a multiple of {BATCHES}")
    parser.add_argument("--picture", type=Path, default=Path(__file__).parents[1] / "docs/heavy-tails.png")
    arguments = parser.parse_args()

    figure = Figure(figsize=(8, 6), layout="constrained")
    print("| Target | Walk | Coverage | Root mean square error | Steps to return: median | Longest |")
    print("|---|---|---|---|---|---|")
    for row, (target, df) in zip(figure.subplots(2, 2), TARGETS.items(), strict=True):
        model, truth = mhdsl.parse(f"x ~ StudentT({df}, 0, 1)"), 2 * stats.t.sf(THRESHOLD, df)
        for axes, name in zip(row, STEP_SIZES, strict=True):
            walk = Walk(model, name)
            means = walk.batch_means(arguments.runs, arguments.steps)
            returns = [walk.steps_to_return(seed) for seed in range(RETURNS)]
            times = [
                f"{n:,.0f}" if n < np.inf else f"over {CAP:,}" for n in (np.median(returns), max(returns))
            ]
            error = np.sqrt(np.mean((means.mean(axis=1) - truth) ** 2))
            print(f"| {target} | {name} | {coverage(means, truth):.1%} | {error:.2g} | {' | '.join(times)} |")

            (normal, ordered), (slope, intercept, _) = stats.probplot(means[:, -1])
            axes.plot(normal, intercept + slope * normal, color="0.6", linewidth=1)
            axes.plot(normal, ordered, ".", markersize=3)
            axes.set(
                title=f"{target}, {name}", xlabel="normal quantile", ylabel=f"share with |x| > {THRESHOLD}"
            )
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
