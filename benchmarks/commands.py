"""Time each command on a small and a large fit: the least CPU time of a few runs, on one thread.

The rows for `--watch` are the least seconds on the clock from saving a new prior to seeing the result.

python benchmarks/commands.py [--repeats 3] [--only summary,report]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZES = {"small": (8, 80), "large": (1000, 10_000)}  # groups and rows
MODEL = """\
data y[N], x[N], group[N] in J
mu ~ Normal(0, 5)
slope ~ Normal(0, {slope_sd})
tau ~ HalfNormal(2)
sigma ~ HalfNormal(2)
a[1:J] ~ Normal(mu, tau)
y ~ Normal(a[group] + slope * x, sigma)
"""
SAMPLE = "sample model.mh --data data.csv --seed 1 --draws 1000 --threads 1"
COMMANDS = {
    "check": "check model.mh --data data.csv",
    "derive": "derive model.mh --data data.csv",
    "tails": "tails model.mh --data data.csv",
    "export": "export model.mh --data data.csv",
    "sample": SAMPLE,
    "sample to .csv": f"{SAMPLE} --out draws.csv",
    "sample to .nc": f"{SAMPLE} --out fit.nc",
    "summary": "summary fit.nc",
    "report": "report fit.nc",
    "predict": "predict model.mh --fit fit.nc --seed 1",
    "compare": "compare fit.nc rival.nc",
    "expression": "summary fit.nc --var mu+9*slope",
    "loo": "loo fit.nc",
    "loo by group": "loo fit.nc --by group",
    "evidence": "evidence fit.nc",
    "sensitivity": "sensitivity fit.nc",
    "calibrate": "calibrate model.mh --data data.csv --runs 10 --seed 1",
    "sample --watch": f"{SAMPLE.replace('model.mh', 'edited.mh')} --watch",
    "derive --watch": "derive edited.mh --data data.csv --watch",
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(line: str, folder: Path) -> float:
    start = children_seconds()
    command = [sys.executable, "-m", "mhdsl", *line.split()]
    ended = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if ended.returncode not in (0, 3):
        sys.exit(f"mhdsl {line}\n{ended.stderr}")
    return children_seconds() - start


def seconds_after_an_edit(line: str, folder: Path) -> float:
    """Every edit is a model that no cache has seen."""

    def edit() -> None:
        (folder / "edited.mh").write_text(
            MODEL.format(slope_sd=f"{np.random.default_rng().uniform(1, 2):.9f}")
        )

    edit()
    command = [sys.executable, "-m", "mhdsl", *line.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=folder, **pipes) as watcher:

        def wait_for(words: str) -> None:
            if not any(printed.startswith(words) for printed in watcher.stdout):
                sys.exit(f"mhdsl {line} ended")

        try:
            wait_for("Waiting")
            start = time.perf_counter()
            edit()
            wait_for("sigma ")  # its row of the summary, or its statement on the page
            return time.perf_counter() - start
        finally:
            watcher.terminate()


def prepare(folder: Path, groups: int, rows: int) -> None:
    """Write the inputs. Making the two fits also fills the caches."""
    rng = np.random.default_rng(0)
    group, x = np.arange(rows) % groups, rng.normal(size=rows)
    y = rng.normal(size=groups)[group] + 0.5 * x + rng.normal(size=rows)
    lines = (f"g{g},{a:.4f},{b:.4f}\n" for g, a, b in zip(group, x, y, strict=True))
    (folder / "data.csv").write_text("group,x,y\n" + "".join(lines))
    (folder / "model.mh").write_text(MODEL.format(slope_sd=1))
    (folder / "rival.mh").write_text(MODEL.format(slope_sd=0.01))
    seconds(COMMANDS["sample to .nc"], folder)
    seconds(f"{SAMPLE.replace('model.mh', 'rival.mh')} --out rival.nc", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(COMMANDS))
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, size) for size in SIZES]
        for folder in folders:
            folder.mkdir()
            prepare(folder, *SIZES[folder.name])
        print(f"{'Seconds':16}" + "".join(f"{size:>8}" for size in SIZES))
        for name in options.only:
            measure = seconds_after_an_edit if "--watch" in name else seconds
            times = (min(measure(COMMANDS[name], f) for _ in range(options.repeats)) for f in folders)
            print(f"{name:16}" + "".join(f"{best:8.2f}" for best in times), flush=True)


if __name__ == "__main__":
    main()
