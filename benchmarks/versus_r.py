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
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats

import mhdsl

STEPS, MORPHED_R_STEPS = 1_000_000, 100_000
GAMMA_SCALE, T_SCALE = 1.5, 2.0  # each accepts about 40% of steps
R_PROGRAM = """
library(mcmc)
set.seed({seed})
seconds <- system.time(out <- {call})
writeBin(c(seconds[["user.self"]] + seconds[["sys.self"]], out$batch), commandArgs(TRUE)[1])
"""
R_GAMMA = f"metrop(function(x) 3 * x - 2 * exp(x), 0, {STEPS}, scale = {GAMMA_SCALE})"
R_T = f"""morph.metrop(
    function(x) -2 * log1p(x^2 / 3), 0, {MORPHED_R_STEPS}, scale = {T_SCALE}, morph = morph(b = 1))"""


class Timed(NamedTuple):
    seconds: float
    draws: np.ndarray

    @property
    def steps_per_second(self) -> float:
        return self.draws.size / self.seconds

    @property
    def ess_per_second(self) -> float:
        return float(array_stats.ess(self.draws.reshape(1, -1), method="bulk")) / self.seconds


def in_r(call: str, seed: int) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        script, output = Path(folder, "run.R"), Path(folder, "out")
        script.write_text(R_PROGRAM.format(seed=seed, call=call))
        subprocess.run(["Rscript", script, output], check=True)
        numbers = np.fromfile(output)
    return Timed(numbers[0], numbers[1:])


def in_mhdsl(model: mhdsl.Model, seed: int, **options: Any) -> Timed:
    began = time.process_time()
    fit = model.sample("rwm", chains=1, draws=STEPS, seed=seed, threads=1, progress=False, **options)
    draws = fit["x"]
    return Timed(time.process_time() - began, draws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    seeds = range(parser.parse_args().repeats)
    gamma, student = mhdsl.parse("x ~ Gamma(3, 2)"), mhdsl.parse("x ~ StudentT(3, 0, 1)")
    same_morph = {"morph": mhdsl.Morph(b=1), "scale": T_SCALE}
    contests = [
        ("Gamma(3, 2), same step", "steps", R_GAMMA, gamma, {"morph": "none", "scale": GAMMA_SCALE}),
        ("t(3), same morph and step", "ess", R_T, student, same_morph),
        ('t(3), `morph="auto"`', "ess", R_T, student, {}),
    ]
    print("| Target | Measure | R | mhdsl | Ratio |\n|---|---|---|---|---|")
    for name, unit, call, model, options in contests:
        in_mhdsl(model, 0, **options)  # compiles
        pairs = [(in_r(call, seed), in_mhdsl(model, seed, **options)) for seed in seeds]
        theirs, ours = (
            getattr(min(runs, key=lambda run: run.seconds), f"{unit}_per_second")
            for runs in zip(*pairs, strict=True)
        )
        measure = "steps" if unit == "steps" else "bulk ESS"
        print(f"| {name} | {measure} per second | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.0f}x |")


if __name__ == "__main__":
    main()
