"""How time and memory grow with the data and with the model. Linux only.

    python benchmarks/scale.py

Each row is a fresh process with an empty model cache, given its data as a NumPy file.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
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


def measure(name, data_file):
    began = time.perf_counter()
    model = mhdsl.parse(CASES[name][0], data_file or None)
    _ = model.target
    compiling = time.perf_counter() - began
    fit = model.sample(draws=1000, seed=1, progress=False)
    fit.summary()
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    per_draw = 1e6 * fit.run.seconds["sampling"] / (fit.chains * fit.draws)
    print(json.dumps([compiling, fit.run.seconds["warmup"], per_draw, peak, fit.run.positions.nbytes]))


def row(name, scratch):
    data, file = CASES[name][1](np.random.default_rng(1)), Path(scratch) / "data.npz"
    np.savez(file, **data)
    command = sys.executable, __file__, name, file if data else ""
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
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
