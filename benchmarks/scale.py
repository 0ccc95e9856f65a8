"""How time and memory grow with the data and with the model. Linux only.

    python benchmarks/scale.py

Each row is a fresh process with an empty model cache, given its data as a NumPy file.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from derive import EXAMPLES, hierarchy, seconds
from simulated import large_logistic, many_groups, regression

import mhdsl

FOLDER = Path(__file__).parent / "posteriors"
GAUSSIAN = "data y[N], X[N, K]\nb[1:K] ~ Normal(0, 5)\ns ~ HalfNormal(2)\ny ~ Normal(X @ b, s)"
LOGISTIC, GROUPS = ((FOLDER / f"{name}.mh").read_text() for name in ("large_logistic", "many_groups"))
CASES = {
    "Gaussian regression, 10³ rows": (GAUSSIAN, partial(regression, rows=10**3)),
    "Gaussian regression, 10⁶ rows": (GAUSSIAN, partial(regression, rows=10**6)),
    "Logistic regression, 10⁶ rows": (LOGISTIC, large_logistic),
    "10⁴ groups, 10⁵ rows": (GROUPS, many_groups),
} | {f"{count} statements": (hierarchy(count), lambda _: {}) for count in (50, 125, 250, 500)}
COLUMNS = "Model | Reading and compiling, s | Warm-up, s | A draw, µs | Peak memory, MB | Allowed, MB"


def row(name, scratch):
    text, simulate = CASES[name]
    data, model, file = (
        simulate(np.random.default_rng(1)),
        Path(scratch, "model.mh"),
        Path(scratch, "data.npz"),
    )
    model.write_text(text)
    np.savez(file, **data)
    command = sys.executable, Path(__file__).with_name("measure.py"), model, *([file] if data else [])
    environment = os.environ | {"MHDSL_CACHE_DIR": scratch}
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    compiling, warming, per_draw, peak, draws = json.loads(output)
    allowed = 300e6 + 3 * (file.stat().st_size + draws)
    times = f"{compiling:.2f} | {warming:.3f} | {per_draw:,.1f}"
    return f"| {name} | {times} | {peak / 1e6:,.0f} | {allowed / 1e6:,.0f} |"


def first_run():
    """With no kernel compiled yet."""
    with tempfile.TemporaryDirectory() as empty:
        return seconds("-m", "mhdsl", "sample", EXAMPLES[0], XDG_CACHE_HOME=empty, MHDSL_CACHE_DIR=empty)


def main():
    mhdsl.parse(hierarchy(4)).sample(progress=False)  # compiles the kernels
    print(f"\n| {COLUMNS} |\n|" + "---|" * (COLUMNS.count("|") + 1))
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            print(row(name, scratch), flush=True)
    print(f"\nThe first run after installing takes {first_run():.1f} s.")


if __name__ == "__main__":
    main()
