"""Time what comes after sampling, on every gallery model at ten times its size.

Saving, predicting, reporting and comparing should each take at most twice the sampling time plus a second.
A "!" marks a time over that limit. "Floor" is the time to write as many bytes as the fit's file holds.
Every model is compiled afresh, so compiling counts. Imports do not, nor do kernels
that are built once for each installation, nor does ArviZ's own time in comparing.

python benchmarks/afterwards.py [--times 10] [--only radon,holt] [--cpu]
"""

import argparse
import os
import runpy
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from arviz_stats.base import array_stats

import mhdsl

GALLERY = Path(__file__).parents[1] / "examples" / "gallery"
SIMULATORS = {simulate.__name__: simulate for simulate in runpy.run_path(GALLERY / "simulate.py")["MODELS"]}
KALMAN = """\
data X[T, K]
phi ~ Uniform(-1, 1)
noise ~ HalfNormal(1)
Id = diag([1 for k in 1:K])
m[1, 1:K] = 0
P[1, 1:K, 1:K] = Id
S[t, 1:K, 1:K] = P[t, :, :] + noise^2 * Id for t in 1:T
gain[t, 1:K, 1:K] = P[t, :, :] @ inverse(S[t, :, :]) for t in 1:T
m[t + 1, 1:K] = phi * (m[t, :] + gain[t, :, :] @ (X[t, :] - m[t, :])) for t in 1:T - 1
P[t + 1, 1:K, 1:K] = phi^2 * (Id - gain[t, :, :]) @ P[t, :, :] + Id for t in 1:T - 1
X[t, :] ~ MvNormal(m[t, :], S[t, :, :]) for t in 1:T
"""
TASKS = ("save", "predict", "report", "compare")
Case = tuple[str, str, dict, dict]  # a title, a model, its data, and options for sampling


def from_gallery(name: str, times: float, title: str = "") -> Case:
    data = SIMULATORS[name.removesuffix("_pooled")](np.random.default_rng(1), times)[0]
    return title or name, (GALLERY / f"{name}.mh").read_text(), data, {}


def cases(times: int) -> Iterator[Case]:
    for path in sorted(GALLERY.glob("*.mh")):
        yield from_gallery(path.stem, times)
    yield from_gallery("change_point", 2.5, "change_point_200")
    yield from_gallery("regimes", 40, "regimes_6000")
    yield from_gallery("holt", 50, "holt_6000")
    generator, states = np.random.default_rng(1), np.zeros((200, 5))
    for t in range(1, len(states)):
        states[t] = 0.7 * states[t - 1] + generator.normal(size=5)
    yield "kalman_5", KALMAN, {"X": generator.normal(states, 0.8)}, {"draws": 50}


def measure(case: Case, folder: Path, clock: Callable[[], float]) -> dict[str, float]:
    _, text, data, options = case
    seconds, file, in_arviz = {}, folder / "fit.nc", []

    def timed(name: str, task: Callable[[], object]) -> object:
        began = clock()
        result = task()
        seconds[name] = clock() - began
        return result

    def psislw(*arguments: object, smooth: Callable = array_stats.psislw, **keywords: object) -> object:
        began = clock()
        try:
            return smooth(*arguments, **keywords)
        finally:
            in_arviz.append(clock() - began)

    def sample() -> mhdsl.Fit:
        fit = mhdsl.parse(text, data).sample(seed=1, progress=False, **options)
        repr(fit)
        return fit

    fit = timed("sample", sample)
    timed("save", lambda: fit.save(file))
    timed("predict", lambda: repr(fit.predict(seed=1)))
    timed("report", lambda: fit.report(folder / "fit.html"))
    with mock.patch.object(array_stats, "psislw", psislw):
        timed("compare", lambda: mhdsl.compare({"fresh": fit, "saved": file}))
    seconds["compare"] -= sum(in_arviz)
    content = file.read_bytes()
    with open(folder / "floor", "wb") as plain:
        timed("floor", lambda: (plain.write(content), plain.flush(), os.fsync(plain.fileno())))
    return seconds | {"megabytes": len(content) / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=10, help="the size, as a multiple of the gallery's")
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--cpu", action="store_true", help="CPU seconds, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MHDSL_CACHE_DIR"] = str(Path(scratch, "cache"))
        for name in "raters", "regimes", "gaussian_process":  # to import everything, and build the kernels
            measure(from_gallery(name, 4), Path(scratch), clock)
        print("| Model | Sampling | Limit | Save | Predict | Report | Compare | File (MB) | Floor |")
        print("|---" + "|--:" * 8 + "|")
        for case in cases(options.times):
            if options.only and case[0] not in options.only:
                continue
            found = measure(case, Path(scratch), clock)
            limit = 2 * found["sample"] + 1
            times = (f"{found[task]:.2f}{' !' if found[task] > limit else ''}" for task in TASKS)
            cells = [case[0], f"{found['sample']:.2f}", f"{limit:.2f}", *times]
            print(
                "|",
                " | ".join([*cells, f"{found['megabytes']:.0f}", f"{found['floor']:.2f}"]),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
