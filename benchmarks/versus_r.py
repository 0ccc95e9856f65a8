"""Random-walk Metropolis beside R's `mcmc` package, on one core. Needs Rscript and mcmc (r-cran-mcmc).

python benchmarks/versus_r.py [--repeats 3]

Times are CPU seconds, the least of the repeats. They leave out starting R or Python and compiling the
model, and include all else that a call does: for mhdsl, its warm-up and its draws on the user's scale.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats

import mhdsl

STEPS, MORPHED_R_STEPS, THIN = 1_000_000, 100_000, 5
CHAINS = 4  # that share mhdsl's steps; R runs one
GAMMA_SCALE, T_SCALE = 1.5, 2.0  # each accepts about 40% of steps
R_PROGRAM = """
library(mcmc)
set.seed({seed})
seconds <- system.time(out <- {call})
writeBin(c(seconds[["user.self"]] + seconds[["sys.self"]], out$batch), commandArgs(TRUE)[1])
"""
BY_HAND, BY_DGAMMA = "3 * x - 2 * exp(x)", "dgamma(exp(x), 3, 2, log = TRUE) + x"


class Timed(NamedTuple):
    seconds: float
    draws: np.ndarray

    def ess(self) -> float:
        return float(array_stats.ess(np.atleast_2d(self.draws), method="bulk"))


def in_r(call: str, seed: int) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        script, output = Path(folder, "run.R"), Path(folder, "out")
        script.write_text(R_PROGRAM.format(seed=seed, call=call))
        subprocess.run(["Rscript", script, output], check=True)
        numbers = np.fromfile(output)
    return Timed(numbers[0], numbers[1:])


def in_mhdsl(model: mhdsl.Model, seed: int, options: dict[str, Any]) -> Timed:
    began = time.process_time()
    draws = model.sample(chains=CHAINS, seed=seed, threads=1, progress=False, **options)["theta"]
    return Timed(time.process_time() - began, draws)


def fastest(call: str, model: mhdsl.Model, options: dict[str, Any], repeats: int) -> list[Timed]:
    """R's run and ours, taken in turns so that both meet the same load."""
    in_mhdsl(model, 0, options)  # compiles
    pairs = [(in_r(call, seed), in_mhdsl(model, seed, options)) for seed in range(repeats)]
    return [min(runs, key=lambda run: run.seconds) for runs in zip(*pairs, strict=True)]


def show(name: str, theirs: float, ours: float) -> None:
    print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.0f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats

    print("| Gamma(3, 2), steps per second | `metrop` | mhdsl | Ratio |\n|---|---|---|---|")
    gamma = mhdsl.parse("theta ~ Gamma(3, 2)")
    for density, thin in product((BY_DGAMMA, BY_HAND), (1, THIN)):
        call = f"metrop(function(x) {density}, 0, {STEPS // thin}, nspac = {thin}, scale = {GAMMA_SCALE})"
        options = {
            "kernel": "rwm",
            "morph": "none",
            "scale": GAMMA_SCALE,
            "draws": STEPS // thin // CHAINS,
            "thin": thin,
        }
        runs = fastest(call, gamma, options, repeats)
        show(f"R given `{density}`; 1 step in {thin} kept", *(STEPS / run.seconds for run in runs))

    print("\n| t(3), bulk ESS per second | `morph.metrop` | mhdsl | Ratio |\n|---|---|---|---|")
    student = mhdsl.parse("theta ~ StudentT(3, 0, 1)")
    call = f"""morph.metrop(
        function(x) -2 * log1p(x^2 / 3), 0, {MORPHED_R_STEPS}, scale = {T_SCALE}, morph = morph(b = 1))"""
    for name, options in {
        "The same walk, morph and step": {"kernel": "rwm", "morph": mhdsl.Morph(b=1), "scale": T_SCALE},
        '`kernel="rwm"`, with its own morph and step': {"kernel": "rwm"},
        "The default kernel and morph": {},
    }.items():
        runs = fastest(call, student, options | {"draws": STEPS // CHAINS}, repeats)
        show(name, *(run.ess() / run.seconds for run in runs))


if __name__ == "__main__":
    main()
