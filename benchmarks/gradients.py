"""Time one gradient of each construct against stanli's, and print the ratios as a table, the worst first.

    python benchmarks/gradients.py [WORD ...]      # the constructs whose names hold one of the words

Needs Python 3.12+ with stanli. The constructs are in `gradients.toml`. Each time is the least of many, less
that of a call that does nothing. Exits with 1 if two gradients in the same coordinates differ.
"""

from __future__ import annotations

import argparse
import re
import sys
import time
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import stanli

import mhdsl
from mhdsl.machine.threads import one_blas_thread
from mhdsl.sampling import evaluate
from mhdsl.sampling.target import GRADIENT

ROWS, SECONDS = 1000, 0.02


class Construct(NamedTuple):
    name: str
    model: str
    stan: str
    same_coordinates: bool


def simulated() -> dict[str, Any]:
    generator = np.random.default_rng(1)
    sizes = {"N": ROWS, "J": 50, "K": 5, "P": 20, "M": 100}
    return sizes | {
        "x": generator.normal(size=ROWS),
        "y": generator.normal(size=ROWS),
        "w": generator.gamma(3, 0.5, ROWS),
        "q": generator.beta(2, 2, ROWS),
        "hit": generator.integers(2, size=ROWS),
        "count": generator.binomial(20, 0.2, ROWS),
        "kind": generator.integers(1, 6, ROWS),
        "g": generator.integers(1, 51, ROWS),
        "X": generator.normal(size=(ROWS, 20)),
        "Y": generator.normal(size=(ROWS, 5)),
        "Q": generator.dirichlet([2] * 5, ROWS),
        "C": generator.multinomial(20, [0.2] * 5, ROWS),
    }


def constructs() -> Iterator[Construct]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    common = listed.pop("common")
    for name, parts in listed.items():
        is_same = parts.get("same_coordinates", True)
        blocks = {
            "data": common["data"],
            "transformed data": parts.get("prepared", ""),
            "parameters": common["parameters"] + parts.get("parameters", ""),
            "model": (common["eta"] if re.search(r"\beta\b", parts["stan"]) else "") + parts["stan"],
        }
        stan = "\n".join(f"{block} {{ {text} }}" for block, text in blocks.items())
        yield Construct(name, f"{common['model']}\n{parts['model']}", stan, is_same)


def least_time(call: Callable[[], object]) -> float:
    """In microseconds."""
    least, end = np.inf, time.thread_time() + SECONDS
    while time.thread_time() < end:
        began = time.perf_counter()
        call()
        least = min(least, time.perf_counter() - began)
    return 1e6 * least


def measure(construct: Construct, data: dict[str, Any]) -> tuple[float, float, float, bool]:
    """Our time, our counted cost, stanli's time, and whether the gradients agree."""
    model = mhdsl.parse(construct.model, data)
    target, peer = model.target, stanli.Model(stan_code=construct.stan, data=data, fast_math=True)
    position, theirs = (
        np.random.default_rng(2).normal(0, 0.2, n) for n in (target.size, peer.n_unconstrained)
    )
    arrays = position, np.zeros(target.size), target.data, target.settings, np.zeros(target.scratch_size)
    pointers, density = [array.ctypes.data for array in arrays], evaluate.PROTOTYPE(target.density.address)
    with one_blas_thread():
        ours = least_time(lambda: density(*pointers, GRADIENT))
    agree = True
    if construct.same_coordinates:  # Stan's derivative of log Φ has about four digits
        gradient = model.log_density_and_gradient(position)[1]
        agree = np.allclose(
            gradient, peer.log_prob_grad(position)[1], 0, 1e-3 * np.abs(gradient).max() + 1e-9
        )
    return ours, target.cost / 1000, least_time(lambda: peer.log_prob_grad(theirs)), agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    words, data = parser.parse_args().words, simulated()
    empty, *others = constructs()
    our_call, _, their_call, _ = measure(empty, data)
    rows, wrong = [], []
    for construct in others:
        if not words or any(word in construct.name for word in words):
            ours, counted, theirs, agree = measure(construct, data)
            ours, theirs = max(ours - our_call, 0.1), max(theirs - their_call, 0.1)
            rows.append((theirs / ours, construct.name, ours, counted, theirs))
            if not agree:
                wrong.append(construct.name)
    print("| Construct | mhdsl, µs | Counted, µs | stanli, µs | Ratio |\n|---|---|---|---|---|")
    for ratio, name, *times in sorted(rows):
        print(f"| {name} | {' | '.join(f'{value:,.1f}' for value in (*times, ratio))} |")
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log([row[0] for row in rows]))):.1f}.")
    if wrong:
        print(f"The gradients differ for: {', '.join(wrong)}.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
