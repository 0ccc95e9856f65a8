"""How time and memory grow with the length of a latent series. Linux only.

    python benchmarks/series.py [LENGTH ...]

Each row is a fresh process with an empty model cache and default settings. Times are of the processor.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mhdsl

LENGTHS = 1000, 10_000, 100_000
LEVEL = """data y[T]
tau ~ HalfNormal(1)
sigma ~ HalfNormal(1)
level[1] ~ Normal(0, 10)
level[t] ~ Normal(level[t - 1], tau) for t in 2:T
y ~ Normal(level, sigma)"""
MATERN = """data x[N], y[N]
amplitude ~ HalfNormal(2)
reach ~ LogNormal(0, 1)
sigma ~ HalfNormal(1)
f ~ GaussianProcess(amplitude, reach, smoothness=3/2)
y ~ Normal(f(x), sigma)"""
COLUMNS = "Model | Length | Compiling, s | The run and its checks, s | Draws | ok | Peak, MB | Draws, MB"


def level(generator, length):
    return LEVEL, {"y": generator.normal(generator.normal(0, 0.3, length).cumsum(), 1)}


def matern(generator, length):
    x = generator.uniform(0, 100, length)
    return MATERN, {"x": x, "y": generator.normal(np.sin(x) + np.sin(2.7 * x) / 2, 0.5)}


MODELS = {"Local level": level, "Matérn 3/2": matern}


def measure(name, length):
    began = time.process_time()
    model = mhdsl.parse(*MODELS[name](np.random.default_rng(1), length))
    _ = model.sampled_target
    compiled = time.process_time()
    fit = model.sample(seed=1, progress=False)
    is_ok, ended = fit.ok, time.process_time()
    kept = sum(fit[parameter].nbytes for parameter in fit.parameters)
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(json.dumps([compiled - began, ended - compiled, fit.chains * fit.draws, is_ok, peak, kept]))


def row(name, length):
    with tempfile.TemporaryDirectory() as cache:
        command = sys.executable, __file__, "--measure", name, str(length)
        output = subprocess.check_output(command, env=os.environ | {"MHDSL_CACHE_DIR": cache})
    compiling, sampling, draws, is_ok, peak, kept = json.loads(output)
    cells = f"{compiling:.1f} | {sampling:.1f} | {draws:,} | {is_ok} | {peak / 1e6:,.0f} | {kept / 1e6:,.0f}"
    return f"| {name} | {length:,} | {cells} |"


def main(lengths):
    for simulate in MODELS.values():  # compiles the kernels
        mhdsl.parse(*simulate(np.random.default_rng(0), 300)).sample(progress=False)
    print(f"| {COLUMNS} |\n|" + "---|" * (COLUMNS.count("|") + 1))
    for name in MODELS:
        for length in lengths:
            print(row(name, length), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], int(sys.argv[3]))
    else:
        main([int(length) for length in sys.argv[1:]] or LENGTHS)
