"""Race mhdsl against stanli and nutpie, side by side, and print the tables of docs/performance.md.

python benchmarks/race.py DATA [--set posteriordb,other,large] [--only NAME,...] [--mode sampling,whole,scale]

DATA is a folder of posteriordb's data files, unzipped. Needs Python 3.12 or later, and the `benchmark` extra.
"""

import argparse
import json
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from itertools import cycle, product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import scale
from arviz_stats.base import array_stats
from derive import seconds as process_seconds
from peers import CHAINS, DRAWS, PEERS
from simulated import SIMULATORS

import mhdsl

FOLDER = Path(__file__).parent / "posteriors"
Z_LIMIT = 5.0  # between the two samplers' means, in Monte Carlo errors
STUCK_R_HAT = 1.2  # a peer's run with a stranded chain is left out, which can only help the peer
PEER_COMMAND = (
    "import stanli, sys; print(stanli.Model(stan_file=sys.argv[1], data=sys.argv[2], "
    "fast_math=True).sample(seed=1, refresh=0).summary())"
)


@dataclass
class Posterior:
    name: str
    data: Path
    peer: str
    variables: list[str]
    seeds: range

    def file(self, suffix):
        return FOLDER / f"{self.name}.{suffix}"


class Timed:
    """One run: its smallest effective sample sizes per second, and its means."""

    def __init__(self, seconds, draws):
        blocks = [np.asarray(values, float).reshape(CHAINS, DRAWS, -1) for values in draws.values()]
        columns = np.concatenate(blocks, 2).transpose(2, 0, 1)
        self.bulk = array_stats.ess(columns, method="bulk").min() / seconds
        self.tail = array_stats.ess(columns, method="tail", prob=(0.05, 0.95)).min() / seconds
        self.is_stuck = not array_stats.rhat(columns).max() < STUCK_R_HAT  # NaN if no chain moved
        self.mean, self.error = columns.mean((1, 2)), array_stats.mcse(columns, method="mean")

    def disagreement(self, other):
        return (np.abs(self.mean - other.mean) / np.hypot(self.error, other.error)).max()


def run_mhdsl(model, variables, seed):
    start = time.perf_counter()
    fit = model.sample(chains=CHAINS, draws=DRAWS, seed=seed, progress=False)
    draws = {name: fit[name] for name in variables}
    return Timed(time.perf_counter() - start, draws)


def median(runs, rate):
    return float(np.median([getattr(run, rate) for run in runs]))


def unstuck(runs):
    return [run for run in runs if not run.is_stuck] or runs


def race_sampling(posterior, args):
    model = mhdsl.load(posterior.file("mh"), data=posterior.data)
    model.sample(draws=10, progress=False)  # compiles
    seeds = posterior.seeds
    own = [run_mhdsl(model, posterior.variables, seed) for seed in seeds]
    inputs = posterior.file("stan"), posterior.data, posterior.variables
    settings = PEERS if args.every_peer else [posterior.peer]
    runs = {name: unstuck([Timed(*PEERS[name](*inputs, seed)) for seed in seeds]) for name in settings}
    name, peer = max(runs.items(), key=lambda item: median(item[1], "bulk"))
    bulk, tail = (median(own, rate) / median(peer, rate) for rate in ("bulk", "tail"))
    z = max(mine.disagreement(theirs) for mine, theirs in zip(own, cycle(peer)))
    rates = f"{median(own, 'bulk'):,.0f} | {name} | {median(peer, 'bulk'):,.0f}"
    print(f"| {posterior.name} | {rates} | {bulk:.1f} | {tail:.1f} | {z:.1f} |", flush=True)
    return (bulk, tail) if z < Z_LIMIT else None


def race_whole(posterior, args):
    times = []
    for seed in posterior.seeds:
        command = "-m", "mhdsl", "sample", posterior.file("mh"), "--data", posterior.data, "--seed", seed
        with tempfile.TemporaryDirectory() as cache:
            own = [process_seconds(*command, MHDSL_CACHE_DIR=cache) for _ in range(2)]
        times.append([*own, process_seconds("-c", PEER_COMMAND, posterior.file("stan"), posterior.data)])
    new, again, peer = np.min(times, axis=0)
    ratios = f"{peer / new:.2f} | {peer / again:.2f}"
    print(f"| {posterior.name} | {new:.2f} | {again:.2f} | {peer:.2f} | {ratios} |", flush=True)
    return peer / new, peer / again


MODES = {
    "sampling": (race_sampling, "Bulk ESS/s | Peer | Its bulk ESS/s | Bulk ratio | Tail ratio | Largest z"),
    "whole": (race_whole, "New model, s | Run again, s | stanli, s | Ratio, new | Ratio, again"),
}


def posteriors(entries, args, scratch):
    for name, entry in entries.items():
        if args.only and name not in args.only:
            continue
        data = args.data / entry["data"] if "data" in entry else Path(scratch) / f"{name}.json"
        if "data" not in entry:
            data.write_text(json.dumps(SIMULATORS[name](np.random.default_rng(1)), default=np.ndarray.tolist))
        seeds = range(1, entry.get("seeds", args.seeds) + 1)
        yield Posterior(name, data, entry["peer"], entry["variables"], seeds)


def main():
    def names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--set", type=names, default=["posteriordb", "other", "large"])
    parser.add_argument("--only", type=names)
    parser.add_argument("--mode", type=names, default=[*MODES, "scale"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--every-peer", action="store_true", help="try all four settings, not only the listed one"
    )
    args = parser.parse_args()
    index, is_right = tomllib.loads((FOLDER / "index.toml").read_text()), True
    with tempfile.TemporaryDirectory() as scratch:
        for mode, group in product(args.mode, args.set):
            if mode in MODES and (mode, group) != ("whole", "large"):  # which takes stanli too long
                race, header = MODES[mode]
                print(f"\n| {group} | {header} |\n|" + "---|" * (header.count("|") + 2))
                ratios = [race(posterior, args) for posterior in posteriors(index[group], args, scratch)]
                if None in ratios:
                    is_right = False
                    print("\nThe samplers disagree: see the largest z.")
                elif ratios:
                    means = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
                    print(f"\nGeometric means of the two ratios: {' and '.join(means)}.")
    if "scale" in args.mode and not args.only:
        scale.main()
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
